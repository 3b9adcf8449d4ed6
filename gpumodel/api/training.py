"""`train`: a run like any other, on arrays or on files, which ends in a `Model`."""

import hashlib
import os
import re
import sys
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from numpy.typing import ArrayLike

from gpumodel.api.callbacks import Callback, Listeners
from gpumodel.api.model import Model, open_model, table_values
from gpumodel.api.pixelwise import pixel_request, take_asked
from gpumodel.driver.startup import load_for
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, starter_for
from gpumodel.experiments.array_data import ArrayData, Pair, choose_layout
from gpumodel.experiments.command import has_checkpoint
from gpumodel.experiments.pixelwise.run import PixelRequest, kind_asked, prepared_pixel_run
from gpumodel.experiments.transfer import SCRATCH
from gpumodel.experiments.transfer.photos import Preparation
from gpumodel.experiments.transfer.pretrained import open_backbone, weights_digest
from gpumodel.experiments.transfer.recipe import Budget, fine_tuning_for
from gpumodel.experiments.transfer.run import BACKBONE_FOLDER, Request, excuse_options, prepared_run
from gpumodel.inference import DeviceName, InputError, PrecisionName, StrPath, as_numbers
from gpumodel.inference.trained import CHANNELS_FIRST
from gpumodel.model import ConvNet
from gpumodel.model.options import Settings
from gpumodel.options import OptionsParser
from providers.datasets.images import LARGEST_SIZE
from providers.datasets.sources import Reading
from providers.datasets.splitting import TEST, TRAIN
from providers.paths import expand_home
from providers.pixelwise.task import UNPAIRED
from providers.recipe import FITS
from providers.sides import parse_sides
from providers.tasks import TASKS

FINGERPRINT = "arrays_fingerprint"  # its key in a checkpoint
EPOCHS = 10  # for the caller's own net; the starter net brings its number


def train(
    x: ArrayLike | StrPath,
    y: ArrayLike | None = None,
    layers: StrPath | None = None,
    params: StrPath | None = None,
    *,
    masks: ArrayLike | StrPath | None = None,
    targets: ArrayLike | StrPath | None = None,
    model: StrPath | Model | None = None,
    test: Pair | None = None,
    task: Literal["classes", "labels", "regression", "denoise", "autoencode"] | None = None,
    class_names: Sequence[str] | None = None,
    channels_first: bool | None = None,
    layout: Literal["nhwc", "nchw", "nhw", "nlc", "ncl", "nl"] | None = None,
    epochs: int | None = None,
    minibatch: int | None = None,
    seed: int = 0,
    run_folder: StrPath | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool | None = None,
    verbose: bool = False,
    device: DeviceName = "auto",
    precision: PrecisionName = "auto",
    threads: int = 0,
    gpu: int | None = None,
    options: Mapping[str, object] | None = None,
) -> Model:
    """Trains a net on the inputs `x` and the labels `y`, or on a folder or a CSV file `x`, and returns it.

    - `layers` and `params` are two cfg files of your own, or their text. `dataIdx=0` is `x`, and `dataIdx=1` is `y`.
    - `masks` or `targets`, in place of `y`, give each picture's mask or what it is to become. Like `x` they are a
      folder, or arrays of any sizes. The tasks "denoise" and "autoencode" need none of these.
    - `model` is the net to start from: a name of timm's, a folder, an ONNX file, a `Model` or "scratch". By default
      files get a pretrained net, and arrays a starter net.
    - `test` is `(x, y)`, which is tested after each epoch. Options that go by tests, such as `patience`, need it.
    - `task` is "classes", "labels" or "regression", if `y` leaves that open. `class_names` names its classes.
    - `channels_first` and `layout` name x's axes, if its shape leaves them open. The layouts are those of `make-data`.
    - `epochs` and `minibatch`, the batch size, follow from the data. For your own layers on arrays, 10 and 128.
    - `run_folder` keeps the checkpoints, and is resumed if it has any.
    - Each of the `callbacks` gets an `Epoch`. A subclass of `Observer` among them hears all the run's events.
    - `progress` shows a bar, by default in a notebook. `verbose` prints a line for each epoch.
    - `seed`, `device`, `precision`, `threads` and `gpu` are as on the command line.
    - `options` are further ones of `gpumodel train`, such as `{"inner-size": 24}`.
    """
    if (layers is None) != (params is None):
        raise InputError("Give both layers and params, or neither for a starter net.")
    if seed < 0:
        raise InputError(f"seed={seed} is negative. Give 0 or more.")
    if task not in (None, *TASKS, *UNPAIRED):
        raise InputError(f"task={task!r} is not one of {', '.join(TASKS + UNPAIRED)}.")
    listeners = Listeners(callbacks, progress, verbose)
    device_options = {"device": device, "precision": precision, "threads": threads, "gpu": gpu}
    with TemporaryDirectory(prefix="gpumodel-") as name:
        scratch = Path(name)
        chosen = {"epochs": epochs, "mini": minibatch, "seed": seed, "save-file": run_folder or scratch / "run"}
        chosen |= {
            "layer-def": _as_file(layers, scratch / LAYERS_FILE),
            "layer-params": _as_file(params, scratch / PARAMS_FILE),
        }
        given = {key.lstrip("-").replace("_", "-"): value for key, value in (options or {}).items()}
        settings = {key: value for key, value in (chosen | device_options | given).items() if value is not None}
        start = _start(model, scratch)
        if masks is not None or targets is not None or task in UNPAIRED:
            if any(each is not None for each in (y, channels_first, layout)):
                raise InputError(
                    "A net that learns each pixel takes pictures with their channels last, and no labels. "
                    "Leave out y, layout and channels_first."
                )
            preparation = _take_preparation(settings, task)
            asked = take_asked(settings, preparation, class_names)
            kind = kind_asked(masks is not None, targets is not None, task, asked, preparation)
            assert kind
            request = pixel_request(kind, x, targets if masks is None else masks, test, asked, start.model)
            convnet = _convnet_for_pixels(replace(request, model_digest=start.digest), settings, listeners)
        elif isinstance(x, str | os.PathLike):
            if any(each is not None for each in (y, test, class_names, channels_first, layout)):
                raise InputError(
                    f"{x} has its own labels and parts. Leave out y, test, class_names, layout and channels_first."
                )
            convnet = _convnet_for_files(expand_home(x), task, start, settings, listeners)
        elif y is None:
            raise InputError(
                "Arrays need their labels, y. Give those, masks or targets, or the path of a folder or a CSV file as x."
            )
        else:
            x = as_numbers(x, "x")
            axes = choose_layout(x, layout, channels_first, _may_read_signals(settings.get("layer-def")))
            data = ArrayData((x, y), test, task, class_names, seed, axes)
            if axes.note:
                listeners.say(axes.note)
            for note in data.notes:
                warnings.warn(note, stacklevel=2)
            for line in data.count_lines() if verbose else ():
                print(line, file=sys.stderr)
            settings = _array_options(data, start, settings, scratch, listeners) | settings
            convnet = _convnet_for_arrays(data, start, settings, listeners)
        try:
            convnet.run()
        except KeyboardInterrupt:
            convnet.interrupt_batch()
            raise
        trained = open_model(convnet.save_file, device_options, expects_best=bool(start.model or y is None))
    if not Path(convnet.save_file).exists():  # so that no page or message names the scratch folder
        trained.checkpoint.path = None
    return trained


@dataclass(frozen=True)
class _Start:
    """The net to start from."""

    model: str | None = None  # as --model takes it
    digest: str | None = None  # of a `Model`, whose file has another name in each call


def _start(model: StrPath | Model | None, scratch: Path) -> _Start:
    if model is None or isinstance(model, str | os.PathLike):
        return _Start(None if model is None else os.fspath(model))
    if not isinstance(model, Model):
        raise InputError(f'model= is a {type(model).__name__}. Give a name, a path, a gpumodel.Model or "{SCRATCH}".')
    (file := scratch / "model").write_bytes(model.checkpoint_bytes())
    digest = hashlib.sha256()
    for name in model.net.trainable:
        for array in (*model.trained.layers[name]["weights"], model.biases(name)):
            digest.update(array.tobytes())
    return _Start(str(file), digest.hexdigest())


def _as_file(given: StrPath | None, place: Path) -> StrPath | None:
    if not (isinstance(given, str) and "\n" in given):
        return given
    place.write_text(given, "utf-8")
    return place


# Files


def _convnet_for_files(
    source: Path, task: str | None, start: _Start, settings: dict[str, Any], listeners: Listeners
) -> ConvNet:
    preparation = _take_preparation(settings, task)
    # A pretrained net's weights would not fit the caller's own layers.
    model = start.model or (SCRATCH if "layer-def" in settings and "init-from" not in settings else None)
    op = _parsed(settings)
    with prepared_run(Request(source, model, preparation, start.digest), op, listeners.say, warnings.warn):
        return ConvNet(*load_for(op), observers=listeners, owns_process=False)


def _convnet_for_pixels(request: PixelRequest, settings: Mapping[str, Any], listeners: Listeners) -> ConvNet:
    op = _parsed(settings)
    with prepared_pixel_run(request, op, listeners.say, warnings.warn):
        return ConvNet(*load_for(op), observers=listeners, owns_process=False)


def _parsed(settings: Mapping[str, Any]) -> OptionsParser:
    op = ConvNet.get_options_parser()
    excuse_options(op)
    op.parse_values(settings)
    return op


def _take_preparation(settings: dict[str, Any], task: str | None) -> Preparation:
    """Takes the options for reading and storing files out of the settings."""
    names = (field.name for field in fields(Reading) if field.name != "task")
    reading = {name: settings.pop(name.replace("_", "-"), None) for name in names}
    size, fit, share = (settings.pop(name, None) for name in ("size", "fit", "test-share"))
    try:
        size = None if size is None else parse_sides(size, 2, LARGEST_SIZE)
    except ValueError as error:
        raise InputError(f"The option size: {error}.") from None
    if fit not in (None, *FITS):
        raise InputError(f"The option fit is {fit!r}. Give one of {', '.join(FITS)}.")
    if share is not None and not (isinstance(share, float) and 0 < share < 0.5):
        raise InputError(f"The option test-share is {share!r}. Give a number between 0 and 0.5.")
    return Preparation(Reading(task, **table_values(reading)), size=size, fit=fit, test_share=share)


# Arrays


def _may_read_signals(definition: object) -> bool:
    """The caller's own net is for images, unless it has a window of one row."""
    if definition is None:
        return True
    path = expand_home(str(definition))
    return path.is_file() and bool(re.search(rb"[=:,]\s*1\s*[xX]\s*\d", path.read_bytes()))


def _array_options(
    data: ArrayData, start: _Start, given: Mapping[str, Any], scratch: Path, listeners: Listeners
) -> dict[str, Any]:
    """Gives the options that follow from the data and the start, for the `given` ones to override."""
    options: dict[str, Any] = {"data-provider": "cifar", "epochs": EPOCHS}
    parts, backbone = data.meta["parts"], None
    if start.model not in (None, SCRATCH):
        backbone, weights = open_backbone(str(start.model), scratch / BACKBONE_FOLDER, listeners.say)
        if not has_checkpoint(expand_home(given["save-file"])):
            options["init-from"] = weights
    if "layer-def" not in given:
        budget = Budget.of(given["device"], given["threads"])
        starter = (
            fine_tuning_for(data.meta, backbone, budget, False, "normalize" in given)
            if backbone
            else starter_for(data.meta)
        )
        starter.write(scratch)
        options |= {key.lstrip("-"): value for key, value in starter.options.items()}
        options |= {"layer-def": scratch / LAYERS_FILE, "layer-params": scratch / PARAMS_FILE}
    # A test and a checkpoint follow each epoch. A run needs a test range even without test cases.
    ranges = {"train-range": list(parts[TRAIN]), "test-range": list(parts.get(TEST, [1]))}
    return options | ranges | {"test-freq": len(parts[TRAIN])}


def _convnet_for_arrays(data: ArrayData, start: _Start, settings: Mapping[str, Any], listeners: Listeners) -> ConvNet:
    op = ConvNet.get_options_parser()
    op.options["data_path"].default = ""
    op.parse_values(settings)
    op, checkpoint = load_for(op)
    fingerprint = _fingerprint(data, start, Settings(op))
    # A notebook's cell is often edited and run again, and a resume would then quietly give the old model.
    if checkpoint and not op.get_value("load_file") and checkpoint.model_state.get(FINGERPRINT) != fingerprint:
        folder = op.get_value("save_file_override")
        raise InputError(
            f"{folder} holds a run with other data or layers, or from another model. Choose another run_folder."
        )
    convnet = ConvNet(
        op,
        checkpoint,
        observers=listeners,
        providers=partial(data.make_provider, op.get_value("dp_type")),
        owns_process=False,
        has_test_data=TEST in data.meta["parts"],
    )
    if not convnet.has_test_data and (convnet.goes_by_metric() or convnet.max_test_err is not None):
        raise InputError("These options go by the test error, and there are no test cases. Give test=(x, y).")
    convnet.set_var(FINGERPRINT, fingerprint)
    convnet.set_var(CHANNELS_FIRST, data.layout.axes in ("nchw", "ncl"))
    return convnet


def _fingerprint(data: ArrayData, start: _Start, settings: Settings) -> int:
    definition = settings.cfg_path(settings.layer_def)
    origin = b""
    if start.model and start.model != SCRATCH:
        origin = os.fsencode(start.digest or weights_digest(start.model) or start.model)
    return zlib.crc32((definition.read_bytes() if definition.is_file() else b"") + origin, data.fingerprint())
