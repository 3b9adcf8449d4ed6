"""Trains on arrays with the loop, the checkpoints and the random numbers of any other run."""

import sys
import warnings
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from numpy.typing import ArrayLike

from gpumodel.api.model import Model, open_model
from gpumodel.checkpoint import Output
from gpumodel.driver.startup import load_for
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, starter_for
from gpumodel.experiments.array_data import ArrayData, Pair
from gpumodel.inference import DeviceName, InputError, PrecisionName, StrPath
from gpumodel.model import ConvNet
from gpumodel.model.options import Settings
from gpumodel.observers import Observer, events
from gpumodel.observers.console import Console
from gpumodel.observers.events import Event
from gpumodel.observers.files import LogFile
from gpumodel.runs.progress import add_outputs
from providers.datasets.splitting import TEST, TRAIN

FINGERPRINT = "arrays_fingerprint"  # its key in a checkpoint
EPOCHS = 10  # for the caller's own net; the starter net brings its number


def train(
    x: ArrayLike,
    y: ArrayLike,
    layers: StrPath | None = None,
    params: StrPath | None = None,
    *,
    test: Pair | None = None,
    task: Literal["classes", "labels", "regression"] | None = None,
    class_names: Sequence[str] | None = None,
    epochs: int | None = None,
    minibatch: int | None = None,
    seed: int = 0,
    run_folder: StrPath | None = None,
    verbose: bool = False,
    device: DeviceName = "auto",
    precision: PrecisionName = "auto",
    threads: int = 0,
    gpu: int | None = None,
    options: Mapping[str, object] | None = None,
) -> Model:
    """Trains a net on the inputs `x` and the labels `y`, and returns it.

    `layers` and `params` are the two cfg files, or their text; without them, a starter net is made to fit.
    `run_folder` keeps the checkpoints, and is resumed if it has any. `options` are further ones of convnet.py, such as
    `{"inner-size": 24}`.
    """
    if (layers is None) != (params is None):
        raise InputError("Give both layers and params, or neither for a starter net.")
    if seed < 0:
        raise InputError(f"seed={seed} is negative. Give 0 or more.")
    data = ArrayData((x, y), test, task, class_names, seed)
    for note in data.notes:
        warnings.warn(note, stacklevel=2)
    for line in data.count_lines() if verbose else ():
        print(line, file=sys.stderr)
    device_options = {"device": device, "precision": precision, "threads": threads, "gpu": gpu}
    with TemporaryDirectory(prefix="gpumodel-") as name:
        scratch = Path(name)
        chosen = {"epochs": epochs, "mini": minibatch, "seed": seed, "save-file": run_folder or scratch / "run"}
        given = {key.lstrip("-").replace("_", "-"): value for key, value in (options or {}).items()}
        settings = _net_options(data, layers, params, scratch) | _data_options(data)
        settings |= {key: value for key, value in (chosen | device_options | given).items() if value is not None}
        folder = _run(data, settings, verbose)
        return open_model(folder, device_options)


def _net_options(data: ArrayData, layers: StrPath | None, params: StrPath | None, scratch: Path) -> dict[str, Any]:
    options: dict[str, Any] = {"data-provider": "cifar", "epochs": EPOCHS}
    if layers is None or params is None:
        starter = starter_for(data.meta)
        layers, params = starter.layers, starter.params
        options |= {key.lstrip("-"): value for key, value in starter.options.items()}
    files = {
        "layer-def": _as_file(layers, scratch / LAYERS_FILE),
        "layer-params": _as_file(params, scratch / PARAMS_FILE),
    }
    return options | files


def _as_file(given: StrPath, place: Path) -> StrPath:
    if not (isinstance(given, str) and "\n" in given):
        return given
    place.write_text(given, "utf-8")
    return place


def _data_options(data: ArrayData) -> dict[str, Any]:
    """The ranges, and a test and a checkpoint after each epoch. A run needs a test range even without test cases."""
    parts = data.meta["parts"]
    ranges = {"train-range": list(parts[TRAIN]), "test-range": list(parts.get(TEST, [1]))}
    return ranges | {"test-freq": len(parts[TRAIN])}


def _run(data: ArrayData, settings: Mapping[str, Any], verbose: bool) -> str:
    """Trains, and returns the run's folder."""
    op = ConvNet.get_options_parser()
    op.options["data_path"].default = ""
    op.parse_values(settings)
    op, checkpoint = load_for(op)
    fingerprint = _fingerprint(data, Settings(op))
    # A notebook's cell is often edited and run again, and a resume would then quietly give the old model.
    if checkpoint and not op.get_value("load_file") and checkpoint.model_state.get(FINGERPRINT) != fingerprint:
        folder = op.get_value("save_file_override")
        raise InputError(f"{folder} holds a run with other data or layers. Choose another run_folder.")
    model = ConvNet(
        op,
        checkpoint,
        observers=partial(_observers, verbose),
        providers=partial(data.make_provider, op.get_value("dp_type")),
        owns_process=False,
        has_test_data=TEST in data.meta["parts"],
    )
    if not model.has_test_data and (model.goes_by_metric() or model.max_test_err is not None):
        raise InputError("These options go by the test error, and there are no test cases. Give test=(x, y).")
    model.set_var(FINGERPRINT, fingerprint)
    try:
        model.run()
    except KeyboardInterrupt:
        model.interrupt_batch()
        raise
    return model.save_file


def _fingerprint(data: ArrayData, settings: Settings) -> int:
    definition = settings.cfg_path(settings.layer_def)
    return zlib.crc32(definition.read_bytes() if definition.is_file() else b"", data.fingerprint())


def _observers(verbose: bool, model: ConvNet) -> list[Observer]:
    """Those of any run, without its log."""
    silent = [observer for observer in model.make_observers() if not isinstance(observer, Console | LogFile)]
    return [PythonWarnings(model), *([EpochLog(model)] if verbose else []), *silent]


class PythonWarnings(Observer):
    """Passes a run's warnings to Python's, where the caller can filter them."""

    def notify(self, event: Event) -> None:
        if isinstance(event, events.Notice) and event.warning:
            warnings.warn(event.text, stacklevel=1)


class EpochLog(Observer):
    """Prints a line for each epoch. The console's log would offer commands, which cannot reach the arrays."""

    model: ConvNet

    def notify(self, event: Event) -> None:
        model = self.model
        ends_epoch = model.batchnum == model.train_batch_range[-1]
        if isinstance(event, events.TrainingStarted):
            print(f"Training on {model.describe_device()}", flush=True)
        elif isinstance(event, events.TestFinished):
            self._print_epoch(event.output)
        elif isinstance(event, events.RoundFinished) and not model.has_test_data and ends_epoch:
            self._print_epoch(None)

    def _print_epoch(self, test: Output | None) -> None:
        model = self.model
        print(f"Epoch {model.epoch} of {model.num_epochs}  train ", end="")
        model.print_costs(add_outputs(model.train_outputs[-len(model.train_batch_range) :]))
        if test:
            print(" test ", end="")
            model.print_costs(test)
        print(flush=True)
