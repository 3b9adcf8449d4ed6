"""Trains on arrays with the loop, the checkpoints and the random numbers of any other run."""

import os
import sys
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from numpy.typing import ArrayLike

from gpumodel.api.dataset import ArrayData, Pair
from gpumodel.api.errors import InputError
from gpumodel.api.model import DeviceName, Model, PrecisionName, StrPath, open_model
from gpumodel.checkpoint import Checkpoint, Output
from gpumodel.driver.feeds import Feed
from gpumodel.driver.startup import parse_and_load
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, starter_for
from gpumodel.model import ConvNet
from gpumodel.observers import Observer, events
from gpumodel.observers.console import Console
from gpumodel.observers.events import Event
from gpumodel.observers.files import LogFile
from gpumodel.options import OptionsParser
from gpumodel.runs.progress import add_outputs
from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProvider
from providers.datasets.splitting import TEST, TRAIN
from providers.folder import as_ranges
from providers.paths import expand_home

PROVIDERS = {"cifar": CIFARDataProvider, "cifar-cropped": CroppedCIFARDataProvider}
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
    """`layers` and `params` are the two cfg files, or their text; without them, a starter net is made to fit.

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
    """Each epoch ends with a test of the whole range, and a checkpoint. A run needs a test range even if it is idle."""
    parts = data.meta["parts"]
    ranges = {"train-range": as_ranges(list(parts[TRAIN])), "test-range": as_ranges(list(parts.get(TEST, [1])))}
    return ranges | {"test-freq": len(parts[TRAIN])}


def _run(data: ArrayData, settings: Mapping[str, Any], verbose: bool) -> str:
    op = ConvNet.get_options_parser()
    op.options["data_path"].default = ""
    words = [f"--{key}={_as_text(value)}" for key, value in settings.items()]
    model = ArrayConvNet(*parse_and_load(op, words), data, verbose)
    try:
        model.run()
    except KeyboardInterrupt:
        model.interrupt_batch()
        raise
    return model.save_file


def _as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(int(value) if isinstance(value, bool) else value)


class ArrayConvNet(ConvNet):
    owns_process = False

    def __init__(self, op: OptionsParser, load_dic: Checkpoint | None, data: ArrayData, verbose: bool) -> None:
        self._data, self._verbose = data, verbose
        self.has_test_data = TEST in data.meta["parts"]
        super().__init__(op, load_dic)
        if not self.has_test_data and (self.is_steered() or self.watching.keep_best or self.max_test_err is not None):
            raise InputError("These options go by the test error, and there are no test cases. Give test=(x, y).")

    def make_observers(self) -> list[Observer]:
        silent = [observer for observer in super().make_observers() if not isinstance(observer, Console | LogFile)]
        return [EpochLog(self), *silent] if self._verbose else silent

    def notify(self, event: Event) -> None:
        if isinstance(event, events.Notice) and event.warning:
            warnings.warn(event.text, stacklevel=1)
        super().notify(event)

    def init_model_state(self) -> None:
        """A notebook's cell is often edited and run again, and a resume would then quietly give the old model."""
        definition = expand_home(Path(self.settings.layer_path, self.settings.layer_def))
        fingerprint = zlib.crc32(definition.read_bytes() if definition.is_file() else b"", self._data.fingerprint())
        if self.load_dic and not self.load_file and self.model_state.get("arrays_fingerprint") != fingerprint:
            raise InputError(f"{self.save_file} holds a run with other data or layers. Choose another run_folder.")
        super().init_model_state()
        self.model_state["arrays_fingerprint"] = fingerprint

    def init_data_providers(self) -> None:
        if self.dp_type not in PROVIDERS:
            raise InputError(f"Arrays are served by {' or '.join(PROVIDERS)}, not by {self.dp_type}. Choose one.")
        provider = self._data.provider_class(PROVIDERS[self.dp_type])
        epoch, batchnum = self.next_position
        self.train_data_provider = provider("x", self.train_batch_range, epoch, batchnum, self.dp_params, False)
        self.test_data_provider = provider("test x", self.test_batch_range, 1, None, self.dp_params, True)

    def make_sample_provider(self, feed: Feed) -> DataProvider:
        provider = self._data.provider_class(PROVIDERS[self.dp_type])
        return provider("x", self.train_batch_range, 1, None, self.dp_params, True)


class EpochLog(Observer):
    """A line for each epoch. The console's log would offer commands, which cannot reach the arrays."""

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
