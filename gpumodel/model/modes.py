"""What a `ConvNet` does with a batch. The classes keep the names that cuda-convnet2 gave them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gpumodel.inference.batches import Checked, as_floats
from gpumodel.inference.multiview import named_logreg
from gpumodel.model.gradient_check import check_gradients
from gpumodel.model.options import Settings
from gpumodel.model.provider_params import averaging_for
from gpumodel.model.session import Floats, Session, TrainingTurn
from gpumodel.net import Net
from gpumodel.observers.events import Event, Notice
from gpumodel.options import OptionException
from providers import BATCH_META_FILE, DataProvider, save_pickle
from providers.folder import batch_path
from providers.outputs import OutputPath
from providers.paths import expand_home


@dataclass(frozen=True)
class OutputRules:
    """What decides whether a run's output may replace a file."""

    force: bool
    inputs: list[Path]  # the run's own files, which nothing may replace
    source: str  # names the weights that the output is made with


class DrivenNet(Protocol):
    """What a driver may ask of its `ConvNet`. There is no session yet when the driver is made."""

    settings: Settings
    net: Net
    session: Session
    test_data_provider: DataProvider
    test_batch_range: list[int]
    load_file: str
    save_file: str

    @property
    def libmodel(self) -> Any: ...
    def check_for_engine(self, matrices: Sequence[Any]) -> Checked: ...
    def get_training_turn(self, cases: int) -> TrainingTurn: ...
    def get_output_rules(self) -> OutputRules: ...
    def notify(self, event: Event) -> None: ...


class Driver:
    def __init__(self, convnet: DrivenNet) -> None:
        self.convnet = convnet

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        """Starts the batch. A script's driver does so with one of `libmodel`'s start calls."""
        raise NotImplementedError(f"{type(self).__name__} must define on_start_batch")

    def on_finish_batch(self) -> None:
        """Called once the batch's results are there."""


class TrainingDriver(Driver):
    """Plain training and testing."""

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        model = self.convnet
        batch = model.check_for_engine(batch_data[2])
        if train:
            model.session.start_training(batch, model.get_training_turn(batch.cases))
        else:
            model.session.start_test(batch)


class GradCheckDriver(Driver):
    """--check-grads. It does the whole check at once, so there is no batch to finish."""

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        model = self.convnet
        check_gradients(
            model.session, model.check_for_engine(batch_data[2]).select(slice(model.settings.minibatch_size))
        )


class MultiviewTestDriver(TrainingDriver):
    """--multiview-test and --tta, and --test-out, which writes their probabilities."""

    def __init__(self, convnet: DrivenNet) -> None:
        super().__init__(convnet)
        settings = convnet.settings
        self._averaging = averaging_for(settings, convnet.test_data_provider)
        self._classes = 0
        if settings.logreg_name or settings.test_out:
            self._classes = named_logreg(convnet.net, settings.logreg_name).sources[1].outputs
        if settings.test_out:
            self._folder, self._rules = _make_folder("--test-out", settings.test_out), convnet.get_output_rules()
            for number in convnet.test_batch_range:
                self._output(number)  # so that a refusal comes before the work
        self._batchnum = 0
        self._probs: Floats | None = None

    def _output(self, batchnum: int) -> OutputPath:
        path = self._folder / f"test_preds_{batchnum}"
        return OutputPath(path, "--test-out", force=self._rules.force, inputs=self._rules.inputs)

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        self._probs = None
        if train:
            super().on_start_batch(batch_data, train)
            return
        model = self.convnet
        batch = model.check_for_engine(batch_data[2])
        self._batchnum = batch_data[1]
        if model.settings.test_out:
            self._probs = np.empty((batch.cases // self._averaging.views, self._classes), np.float32)
        model.session.start_multiview(batch, self._averaging, model.settings.logreg_name, self._probs)

    def on_finish_batch(self) -> None:
        model = self.convnet
        if self._probs is not None and model.session.interrupted_after is None:
            file = self._output(self._batchnum)
            _write(file, {"data": self._probs, "note": f"generated from {model.save_file}"})
            model.notify(Notice(f"Wrote predictions to {file.path}"))


class FeatureWriterDriver(Driver):
    """--write-features: writes a layer's outputs on the test range, as a batch folder."""

    def __init__(self, convnet: DrivenNet) -> None:
        super().__init__(convnet)
        net, self._layer = convnet.net, convnet.settings.write_features
        self._outputs = net.layers[net.feature_layer(self._layer)].outputs
        self._folder = _make_folder("--feature-path", convnet.settings.feature_path)
        self._rules = convnet.get_output_rules()
        self._meta = self._output(self._folder / BATCH_META_FILE)
        self._files = {number: self._output(batch_path(self._folder, number)) for number in convnet.test_batch_range}
        if not self._rules.force:
            self._check_other_batches()
        self._largest_batch = 0
        self._batchnum = 0
        self._content: dict[str, Any] = {}

    def _output(self, path: Path, force: bool = False) -> OutputPath:
        rules, command = self._rules, f"--write-features {self._layer}"
        return OutputPath(path, command, force=force or rules.force, inputs=rules.inputs, source=rules.source)

    def _check_other_batches(self) -> None:
        """Refuses foreign batches in the folder, since they would be read together with the new ones."""
        for path in sorted(set(self._folder.glob("data_batch_*")) - {file.path for file in self._files.values()}):
            if not (path.is_file() and self._output(path, force=True).is_current()):
                raise OptionException(
                    f"{path} does not hold features of this layer and checkpoint, and would be mixed with them. "
                    "Give --feature-path a new or empty folder, or write there all the same with --force."
                )

    def on_start_batch(self, batch_data: Any, train: bool) -> None:
        batch = self.convnet.check_for_engine(batch_data[2])
        self._batchnum = batch_data[1]
        self._largest_batch = max(self._largest_batch, batch.cases)
        self._content = {"data": np.empty((batch.cases, self._outputs), np.float32)}
        if len(batch) > 1:
            self._content["labels"] = as_floats(batch[1])
        self.convnet.session.start_features(batch, [self._layer], [self._content["data"]])

    def on_finish_batch(self) -> None:
        model = self.convnet
        if model.session.interrupted_after is not None:
            return
        file = self._files.get(self._batchnum) or self._output(batch_path(self._folder, self._batchnum))
        _write(file, self._content)
        model.notify(Notice(f"Wrote feature file {file.path}"))
        if self._batchnum == model.test_batch_range[-1]:
            batch_size = getattr(model.test_data_provider, "batch_meta", {}).get("batch_size", self._largest_batch)
            _write(self._meta, {"source_model": model.load_file, "num_vis": self._outputs, "batch_size": batch_size})


def driver_class(settings: Settings) -> type[Driver]:
    jobs = [name for name in ("check_grads", "write_features", "test_out") if getattr(settings, name)]
    if len(jobs) > 1:
        raise OptionException(f"{' and '.join('--' + job.replace('_', '-') for job in jobs)} need a run each.")
    if settings.check_grads:
        return GradCheckDriver
    if settings.write_features:
        return FeatureWriterDriver
    if settings.multiview_test or settings.test_out or settings.test_views != "off":
        return MultiviewTestDriver
    return TrainingDriver


def _make_folder(option: str, name: str) -> Path:
    folder = expand_home(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionException(f"{option} {name}: {error.strerror}. Name a folder that you can write to.") from error
    return folder


def _write(file: OutputPath, content: dict[str, Any]) -> None:
    with file.stage() as path:
        save_pickle(path, content)
