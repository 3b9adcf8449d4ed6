"""A trained net that predicts with nothing but its checkpoint. The public `Model` adds what needs other packages."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.checkpoint import Checkpoint, take_snapshot
from gpumodel.checkpoint.contents import HISTORIES
from gpumodel.inference.batches import Checked
from gpumodel.inference.hardware import DEVICES, MAX_THREADS, PRECISIONS, DeviceOptions
from gpumodel.inference.head import Head, Prediction, needed_for
from gpumodel.inference.predictor import Floats, ForwardEngine, Predictor
from gpumodel.inference.preprocessor import InputError, Preprocessor, StoredImages, as_numbers
from gpumodel.inference.trained import TrainedNet
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.layers.trainable import Trainable
from gpumodel.plan import Purpose
from providers import conform
from providers.checks import Matrix
from providers.decoding import UnreadableImage
from providers.outputs import OutputPath
from providers.paths import find_files

StrPath = str | os.PathLike[str]
Inputs = ArrayLike | Mapping[int, ArrayLike]  # a mapping is by dataIdx, for a net with several inputs
DeviceName = Literal["auto", "cpu", "cuda"]
PrecisionName = Literal["auto", "fp32", "tf32", "bf16", "fp16"]
ViewsName = Literal["off", "mirror", "six"]
Item = TypeVar("Item")

USUAL_MINIBATCH = 128
VALUES_AT_A_TIME = 1 << 23
MOST_CASES_AT_A_TIME = 1024


@dataclass(frozen=True)
class History:
    """A run's costs, by layer: (batches or tests, values). A classifier's columns are the cost and the error rate."""

    train: dict[str, NDArray[np.float64]]
    test: dict[str, NDArray[np.float64]]
    best_test: int | None = None  # the row of the model's own test, if it is its run's best checkpoint


class InferenceModel:
    """A checkpoint on a device. Threads may share it."""

    def __init__(
        self,
        trained: TrainedNet,
        choices: Mapping[str, Any],
        output: str | None = None,
        newest: Checkpoint | None = None,
        warn: Callable[[str], object] = warnings.warn,
    ) -> None:
        """`choices` are the device's options by name. If the checkpoint is a run's best, `newest` gives its history."""
        self._outputs = [(newest or trained.checkpoint).model_state[key] for key in HISTORIES]
        self._choices, self.output_layer, self._warn = dict(choices), output, warn
        self._take(trained)

    def _take(self, trained: TrainedNet) -> None:
        self.trained, self.checkpoint, self.net = trained, trained.checkpoint, trained.net
        self.preprocessor = Preprocessor(trained)
        self._matrices_for: dict[str, set[int]] = {}  # that each layer needs; worked out once, as a picture is quick
        # With the run's minibatch and precision, a case gets the very values that it gets in a test.
        # But see Engine.suited.
        minibatch, precision = map(self.checkpoint.op.builtin, ("minibatch_size", "precision"))
        self.minibatch: int = (minibatch and minibatch.value) or USUAL_MINIBATCH
        self.device_options = _device_options(self._choices, (precision and precision.value) or "auto")
        self._engines: dict[int, ForwardEngine] = {}
        self._engine = self.engine_of(self.minibatch)

    def engine_of(self, minibatch: int) -> ForwardEngine:
        if engine := self._engines.get(minibatch):
            return engine
        made = ForwardEngine(self.trained, self.device_options, minibatch, self._warn)
        return self._engines.setdefault(minibatch, made)  # another thread may have come first

    def __repr__(self) -> str:
        return f"<gpumodel.Model of {len(self.net.layers)} layers, for cases of shape {self.input_shape}>"

    # What it is

    @cached_property
    def head(self) -> Head:
        return Head(self.net, self.output_layer, self.trained.preprocessing)

    @property
    def task(self) -> str:
        """One of classes, labels and regression; or for each pixel one of masks, pictures, denoise and autoencode."""
        return pixelwise.kind if (pixelwise := self.trained.preprocessing.pixelwise) else self.head.task

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, labels or targets, in the order of the outputs."""
        record = self.trained.preprocessing
        return list(record.class_names if record.pixelwise else self.head.names)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one case: (height, width, channels), (length, channels) or (values,)."""
        return self.preprocessor.sides

    @property
    def layer_names(self) -> list[str]:
        """The names that `features` and `weights` take."""
        return list(self.net.layers)

    @property
    def notes(self) -> list[str]:
        """Warnings about the checkpoint."""
        return [*self.checkpoint.warnings, *self.trained.notes]

    @property
    def history(self) -> History:
        """The costs of the whole run, as a `History`."""

        def per_case(outputs: list[Any]) -> dict[str, NDArray[np.float64]]:
            return {
                name: np.array([cost.per_case(sums[name], cases) for sums, cases in outputs])
                for name, cost in self.net.costs.items()
                if outputs and name in outputs[0][0]
            }

        train, test = (per_case(outputs) for outputs in self._outputs)
        if _tested_on_its_training_arrays(self.checkpoint):
            return History(train, {})
        own_test = len(self.checkpoint.model_state["test_outputs"]) - 1
        return History(train, test, own_test if self.checkpoint.is_best else None)

    def weights(self, layer: str, index: int = 0) -> Floats:
        """A copy of the matrix for the layer's input `index`, in the checkpoint's layout."""
        return np.array(self.trained.layers[self._trainable(layer, index).name]["weights"][index])

    def biases(self, layer: str) -> Floats:
        """A copy of the layer's biases, as a vector."""
        return np.array(self.trained.layers[self._trainable(layer).name]["biases"]).ravel()

    def _trainable(self, layer: str, index: int = 0) -> Trainable:
        if layer not in self.net.trainable:
            raise InputError(
                f"The net has no layer {quoted(layer)} with weights; {suggestion(layer, self.net.trainable)}"
            )
        found = self.net.trainable[layer]
        if not 0 <= index < len(found.owners):
            raise InputError(f"Layer {quoted(layer)} has no input {index}. Give 0 to {len(found.owners) - 1}.")
        return found

    def save(self, path: StrPath, force: bool = False) -> None:
        """Writes one checkpoint file, for `load` and the commands. `force` replaces what `save` did not write."""
        checkpoint = self.checkpoint
        if checkpoint.imported_version:
            raise InputError(
                f"{checkpoint.source} is cuda-convnet's. To convert it, give it to --test-only --force-save."
            )
        snapshot = take_snapshot(checkpoint.model_state, checkpoint.op, checkpoint.progress)
        with OutputPath(path, "Model.save", force=force, force_option="force=True").open() as file:
            snapshot.write(file)

    # What it computes

    def predict(self, x: Inputs, multiview: bool = False, tta: ViewsName | None = None) -> Prediction:
        """Predicts arrays. `tta` names the views to average, as --tta does; by default, those of the run's tests."""
        return self.head.read(self._compute(x, self.head.layer, self.preprocessor.choose_views(multiview, tta)))

    def features(self, x: Inputs, layer: str, multiview: bool = False, tta: ViewsName = "off") -> Floats:
        """Computes a layer's (cases, outputs), as --write-features gives them."""
        return self._compute(x, self.net.feature_layer(layer), self.preprocessor.choose_views(multiview, tta))

    def predict_files(
        self,
        paths: StrPath | Iterable[StrPath],
        multiview: bool = False,
        on_unreadable: Callable[[UnreadableImage], None] | None = None,
        tta: ViewsName | None = None,
    ) -> Iterator[tuple[list[Path], Prediction]]:
        """Predicts image files and folders, some hundreds at a time. Without `on_unreadable`, a bad file raises."""
        files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        views = self.preprocessor.choose_views(multiview, tta)
        return ((chunk, self.predict_stored(images, views)) for chunk, images in self.read_files(files, on_unreadable))

    def read_files(
        self, files: Sequence[Path], on_unreadable: Callable[[UnreadableImage], None] | None
    ) -> Iterator[tuple[list[Path], StoredImages]]:
        """Yields the readable files with their images, `chunk_size` at a time."""
        for chunk in in_chunks(self.preprocessor.decode(files, on_unreadable), self.chunk_size):
            places, _, pixels = zip(*chunk, strict=True)
            yield [files[place] for place in places], pixels

    def predict_stored(self, images: StoredImages, views: str) -> Prediction:
        """Predicts up to `chunk_size` images, as a batch stores them. `views` is from `preprocessor.choose_views`."""
        return self.head.read(self._averaged(images, {}, self.head.layer, views))

    @property
    def chunk_size(self) -> int:
        """How many cases are predicted at a time, in whole minibatches."""
        mini = self.minibatch
        return mini * max(min(VALUES_AT_A_TIME // self.preprocessor.shape.size, MOST_CASES_AT_A_TIME) // mini, 1)

    def _compute(self, x: Inputs, layer: str, views: str) -> Floats:
        given = dict(x) if isinstance(x, Mapping) else {0: x}
        if 0 not in given:
            raise InputError(
                "x has no matrix 0. A mapping's keys are the numbers that the data layers give as dataIdx."
            )
        images = self.preprocessor.images(given.pop(0))
        others = {index: self._other_matrix(index, array, len(images)) for index, array in given.items()}
        values = np.empty((len(images), self.net.layers[layer].outputs), np.float32)
        for start in range(0, len(images), self.chunk_size):
            part = slice(start, start + self.chunk_size)
            matrices = {index: array[part].T for index, array in others.items()}
            values[part] = self._averaged(images[part], matrices, layer, views)
        return values

    def _other_matrix(self, index: int, given: ArrayLike, cases: int) -> NDArray[Any]:
        array, width = as_numbers(given, f"x[{index!r}]"), self.net.matrices.get(index)
        if width is None:
            raise InputError(f"The net reads no matrix {index!r}, only {sorted(self.net.matrices)}. Leave it out.")
        if len(array) != cases or array.size != cases * width:
            raise InputError(f"x[{index}] has shape {array.shape}. Give {(cases, width)}.")
        return array.reshape(cases, width)

    def _averaged(self, images: StoredImages, others: Mapping[int, NDArray[Any]], layer: str, views: str) -> Floats:
        if layer not in self._matrices_for:
            self._matrices_for[layer] = set(needed_for(self.net, [layer]).matrices)
        if missing := sorted(self._matrices_for[layer] - {0, *others}):
            raise InputError(
                f"Layer {quoted(layer)} also needs matrix {missing[0]}. "
                f"From Python, give x as {{0: ..., {missing[0]}: ...}}."
            )
        batches = (self.batch({0: matrix, **others}) for matrix in self.preprocessor.matrices(images, views))
        return Predictor(self.net, self._engine, self.preprocessor.averaging(views)).predict(batches, layer)

    def forward(self, images: Matrix, layer: str) -> Floats:
        """Gives a layer's (cases, outputs) for a matrix 0 that is ready for the net."""
        return self._engine(self.batch({0: images}), Purpose(training=False, features=(layer,))).features[layer]

    def batch(self, given: Mapping[int, Matrix]) -> Checked:
        """Fills in the matrices that were not given, such as the labels, with zeros."""
        widths, cases = self.net.matrices, given[0].shape[1]
        matrices = [
            given[index] if index in given else np.zeros((widths.get(index, 1), cases), np.float32, order="F")
            for index in range(max(widths) + 1)
        ]
        return Checked(conform(matrices, widths, "x"))


def _device_options(choices: Mapping[str, Any], run_precision: str) -> DeviceOptions:
    """Checks the caller's choices, among which None stands for the default."""
    given = {name: value for name, value in choices.items() if value is not None}
    given.setdefault("precision", run_precision)
    for name, allowed in ("device", DEVICES), ("precision", PRECISIONS):
        if given.get(name, "auto") not in allowed:
            raise InputError(f"{name}={given[name]!r} is not one of {', '.join(allowed)}.")
    for name in "threads", "gpu":
        if not isinstance(given.get(name, 0), Integral) or not 0 <= given.get(name, 0) <= MAX_THREADS:
            raise InputError(f"{name}={given[name]!r} cannot be used. Give a whole number from 0 to {MAX_THREADS}.")
    gpus = (given.pop("gpu"),) if "gpu" in given else ()
    return DeviceOptions(gpus=gpus, **given)


def in_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def _tested_on_its_training_arrays(checkpoint: Checkpoint) -> bool:
    """Tells a run of `train` without `test`, which names a training batch as its test range.

    Earlier releases did test on that.
    """
    if "arrays_fingerprint" not in checkpoint.model_state:
        return False
    op = checkpoint.op
    return set(op.get_value("test_batch_range")) <= set(op.get_value("train_batch_range"))
