"""Sequences of any length, served in pieces to a net that carries its state from minibatch to minibatch."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import require_numbers
from providers.base import Batch, LabeledDataProvider, Shape
from providers.cache import Arrays, BatchCache
from providers.cores import usable_memory
from providers.datasets.writer import new_batch_folder, save_meta
from providers.errors import DataProviderException
from providers.folder import BATCH_META_FILE, Meta, batch_path
from providers.params import int_param
from providers.paths import expand_home
from providers.pickles import StrPath, save_pickle
from providers.tasks import CLASSES, REGRESSION, target_matrix

Numbers = NDArray[Any]

BYTES_PER_VALUE = 12  # the batch's pieces, those served, and the trainer's copy
FLAGS, MARKS = 2, 3  # the matrices that say which pieces continue another, and which of their steps are real
PADDING_LABEL = -1


def _positive_count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise DataProviderException(f"{what} must be a whole number, at least 1, not {value!r}.")
    return int(value)


def _as_steps(sequence: object, where: str) -> Numbers:
    """A sequence as (steps, values), in the type that it came in. A flat sequence has one value a step."""
    steps = _finite_numbers(sequence, where)
    if steps.ndim not in (1, 2) or not steps.size:
        raise DataProviderException(f"{where} has shape {steps.shape}. Give (steps, values), with at least one step.")
    return steps.reshape(len(steps), -1)


@dataclass(frozen=True)
class Cutting:
    """How sequences become cases."""

    steps: int  # in a piece
    step_size: int
    each_step: bool = False  # a piece has the labels of all its steps, and not only of the last

    def count(self, length: int) -> int:
        return -(-length // self.steps)

    def pieces(self, rows: Numbers, padding: float = 0) -> NDArray[np.float32]:
        """(pieces, steps, values). Padding goes before a sequence, so that each piece ends on a real step."""
        padded = np.full((self.count(len(rows)) * self.steps, rows.shape[1]), padding, np.float32)
        padded[-len(rows) :] = rows
        return padded.reshape(-1, self.steps, rows.shape[1])


@dataclass(frozen=True)
class SequenceForm:
    step_size: int
    task: str
    outputs: int  # classes, or numbers to predict

    @classmethod
    def from_meta(cls, meta: Meta, where: str) -> "SequenceForm":
        task, names = meta.get("task", CLASSES), meta.get("label_names")
        if not (isinstance(task, str) and task in (CLASSES, REGRESSION)):
            raise DataProviderException(
                f"{where}: 'task' is {task!r}, but sequences take {CLASSES!r}, or {REGRESSION!r} for any other targets."
            )
        if not (isinstance(names, list) and names):
            raise DataProviderException(f"{where}: 'label_names' must list the classes, or the numbers to predict.")
        return cls(
            _positive_count(meta.get("step_size"), f"{where}: 'step_size', the values in a step,"), task, len(names)
        )

    @property
    def label_size(self) -> int:
        return 1 if self.task == CLASSES else self.outputs

    def checked(self, sequences: Any, labels: Any, where: str) -> tuple[list[Numbers], list[Numbers]]:
        """Each sequence as (steps, values), and its labels as (steps, label_size) or (1, label_size)."""
        count = _count_sequences(sequences, where)
        if not _is_list(labels) or len(labels) != count:
            raise DataProviderException(
                f"{where}: the labels must be a list with an item for each of {count} sequences."
            )
        all_steps = self.checked_sequences(sequences, where)
        places = (f"{where}, sequence {number}" for number in range(count))
        return all_steps, list(map(self._label_rows, labels, map(len, all_steps), places))

    def checked_sequences(self, sequences: Any, where: str) -> list[Numbers]:
        _count_sequences(sequences, where)
        all_steps = [_as_steps(sequence, f"{where}, sequence {number}") for number, sequence in enumerate(sequences)]
        for number, steps in enumerate(all_steps):
            if steps.shape[1] != self.step_size:
                raise DataProviderException(
                    f"{where}, sequence {number} has {steps.shape[1]} values a step, but the folder's steps have "
                    f"{self.step_size}. Give (steps, {self.step_size})."
                )
        return all_steps

    def _label_rows(self, given: object, steps: int, where: str) -> Numbers:
        labels, size = _finite_numbers(given, f"{where}: its label"), self.label_size
        shapes: list[tuple[int, ...]] = [(size,), (1, size), (steps, size)]
        if labels.shape not in shapes + ([(), (steps,)] if size == 1 else []):
            one = "a class number" if self.task == CLASSES else f"a number for each of the {size} 'label_names'"
            raise DataProviderException(
                f"{where}: its labels have shape {labels.shape}. Give {one}, once or for each of its {steps} steps."
            )
        if self.task == CLASSES and len(wrong := labels[(labels < 0) | (labels >= self.outputs) | (labels % 1 != 0)]):
            raise DataProviderException(
                f"{where}: the label {wrong[0]:g} is no class number from 0 to {self.outputs - 1}. "
                f"Correct it or 'label_names'; numbers to predict need the task {REGRESSION!r}."
            )
        return labels.reshape(-1, size)


def _count_sequences(sequences: Any, where: str) -> int:
    if not (_is_list(sequences) and len(sequences)):
        raise DataProviderException(f"{where}: the sequences must be a list of arrays, with at least one.")
    return len(sequences)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _finite_numbers(value: object, what: str) -> Numbers:
    numbers = require_numbers(value, what)
    if numbers.dtype.kind == "f" and not (finite := np.isfinite(numbers)).all():
        step = np.argwhere(np.atleast_1d(~finite))[0][0]
        raise DataProviderException(f"{what} has NaN or infinity in row {step}. Correct it, or leave the sequence out.")
    return numbers


class _Waiting:
    """Sequences that have no lane yet, each as the range of its pieces' numbers."""

    def __init__(self, sequences: Sequence[range]) -> None:
        self._in_turn = OrderedDict.fromkeys(sequences)
        self._by_length: defaultdict[int, deque[range]] = defaultdict(deque)
        for sequence in sequences:
            self._by_length[len(sequence)].append(sequence)

    def take(self, room: int) -> range:
        """The next in turn, unless another fills the room exactly, which saves a cut."""
        length = room if self._by_length[room] else len(next(iter(self._in_turn)))
        sequence = self._by_length[length].popleft()
        del self._in_turn[sequence]
        return sequence


def fill_lanes(sequences: Sequence[range], lanes: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each case, the number of its piece, and whether it continues the case that is `lanes` before it.

    Only a batch's last minibatch may be short, so the lanes' lengths are fixed. Rather than fill a lane with cases
    that would count in the costs, a sequence that overruns it is cut, and the rest starts the next lane.
    """
    cases = sum(map(len, sequences))
    pieces, continues = np.empty(cases, np.intp), np.ones(cases, np.bool_)
    waiting, rest = _Waiting(sequences), range(0)
    for lane in range(min(lanes, cases)):
        places = range(lane, cases, lanes)
        own: list[int] = []
        while room := len(places) - len(own):
            sequence = rest or waiting.take(room)
            continues[places[len(own)]] = False
            own += sequence[:room]
            rest = sequence[room:]
        pieces[lane::lanes] = own
    return pieces, continues


class SequenceDataProvider(LabeledDataProvider):
    """Serves the pieces, the label of each one's last step, and 1 for those that continue their lane's last piece.

    With `each_step` the labels are those of all steps, and a fourth matrix has 1 for the steps that are no padding.
    """

    keeps_order = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        meta_file = str(Path(self.data_dir) / BATCH_META_FILE)
        self._form = SequenceForm.from_meta(self.batch_meta, meta_file)
        if "steps" in self.dp_params:
            self._steps = _positive_count(self.dp_params["steps"], "--dp-param steps")
        else:
            self._steps = _positive_count(self.batch_meta.get("steps"), f"{meta_file}: 'steps', the steps in a piece,")
        each_step = bool(int_param(self.dp_params, "each_step", self.batch_meta.get("each_step", 0)))
        self._cutting = Cutting(self._steps, self._form.step_size, each_step)
        self._lanes = _positive_count(self.dp_params["minibatch_size"], "The minibatch size")
        self._shuffles = not self.test and bool(getattr(self.dp_params["convnet"], "shuffle", True))
        self._cache = BatchCache(self.dp_params)

    @property
    def label_task(self) -> str | None:
        """The task, if known. Marks too go under REGRESSION here, so only their scaling shows targets to be amounts."""
        is_known = self._form.task != REGRESSION or "target_std" in self.batch_meta
        is_known &= type(self) is SequenceDataProvider and not self._cutting.each_step
        return self._form.task if is_known else None

    def get_data_dims(self, idx: int = 0) -> int:
        labelled = self._steps if self._cutting.each_step else 1
        if not 0 <= idx <= (MARKS if self._cutting.each_step else FLAGS):
            raise DataProviderException(
                f"{self.data_dir}: sequences have no dataIdx={idx}. 0 is the pieces, 1 their labels and 2 their flags. "
                "With each_step, 3 marks their real steps."
            )
        return (self._steps * self._form.step_size, labelled * self._form.label_size, 1, self._steps)[idx]

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        if self._cutting.each_step and idx in (1, MARKS):
            return self.get_data_dims(idx) // self._steps, 1, self._steps
        return super().get_data_shape(idx)

    def get_next_batch(self) -> Batch:
        pieces, labels, bounds, *marks = self._cache.get(self.curr_batchnum, self._load)
        order, continues = self._lay_out(bounds, self.curr_epoch, self.curr_batchnum)
        matrices = [pieces[order].T, labels[order].T, continues[None, :], *(each[order].T for each in marks)]
        return *self._take_turn(), [matrix.astype(np.float32, copy=False) for matrix in matrices]

    def preview_batch(self, batchnum: int) -> list[Any]:
        pieces, labels, _, *marks = self._cache.get(batchnum, self._load, keep=batchnum in self.batch_range)
        return [pieces.T, labels.T, np.zeros((1, len(pieces))), *(each.T for each in marks)]

    def describe_preprocessing(self) -> dict[str, Any]:
        is_own = type(self) is SequenceDataProvider
        cutting = {"cutting": asdict(self._cutting)} if is_own else {}
        return super().describe_preprocessing() | {"served_as_stored": is_own, **cutting}

    def locate_cases(self, batchnum: int, epoch: int = 1) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each case that is served, which of the batch's sequences it is from, and which of its pieces it is."""
        bounds = self._cache.get(batchnum, self._load)[2]
        order = self._lay_out(bounds, epoch, batchnum)[0]
        sequences = np.searchsorted(bounds, order, side="right") - 1
        return sequences, order - bounds[sequences]

    def _lay_out(self, bounds: NDArray[Any], epoch: int, batchnum: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        sequences = [range(first, end) for first, end in pairwise(bounds.tolist())]
        if self._shuffles:
            sequences = [sequences[number] for number in self.batch_rng(epoch, batchnum).permutation(len(sequences))]
        return fill_lanes(sequences, self._lanes)

    def _load(self, batchnum: int) -> Arrays:
        """For each piece a row, and one of labels; the bounds between the sequences' rows; and any rows of marks."""
        where, cutting = self.get_data_file_name(batchnum), self._cutting
        batch = self.whole_batch(batchnum, "sequences", "labels")
        sequences, labels = self._form.checked(batch["sequences"], batch["labels"], where)
        bounds = np.cumsum([0, *(cutting.count(len(sequence)) for sequence in sequences)])
        self._require_memory(int(bounds[-1]), where)

        def joined(each: Iterable[Numbers]) -> Numbers:
            return np.concatenate(list(each), dtype=np.float32).reshape(bounds[-1], -1)

        is_scaled = self._form.task == REGRESSION
        pieces = joined(map(cutting.pieces, sequences))
        targets = [target_matrix(own, self.batch_meta, where).T if is_scaled else own for own in labels]
        by_step = [
            np.broadcast_to(own, (len(rows), own.shape[1])) for own, rows in zip(targets, sequences, strict=True)
        ]
        if not cutting.each_step:
            return [pieces, joined(own[(len(own) - 1) % self._steps :: self._steps] for own in by_step), bounds]
        planar = joined(cutting.pieces(own, 0 if is_scaled else PADDING_LABEL).transpose(0, 2, 1) for own in by_step)
        return [pieces, planar, bounds, joined(cutting.pieces(np.ones((len(rows), 1))) for rows in sequences)]

    def _require_memory(self, pieces: int, where: str) -> None:
        if (needed := pieces * self.get_data_dims() * BYTES_PER_VALUE) > usable_memory():
            raise DataProviderException(
                f"{where}: its {pieces:,} pieces of {self._steps:,} steps need {needed >> 20:,} MiB, which is more "
                "memory than there is. Use fewer steps, or smaller batches."
            )


def save_sequences(
    folder: StrPath,
    *,
    train: tuple[Any, Any],
    test: tuple[Any, Any],
    label_names: Iterable[object],
    steps: int,
    task: str = CLASSES,
    each_step: bool = False,
    batch_size: int = 1000,
) -> dict[str, list[int]]:
    """Writes a new folder for the provider `sequences`, and returns the batch numbers of "train" and "test".

    Each part is (sequences, labels). A sequence is (its steps, values), and has one label or one for each step.
    A piece will have `steps` steps. A batch takes `batch_size` sequences, in the order given. Those for training
    are dealt to their batches at random, since lists often come sorted by class. With `each_step` a net gets the
    labels of all a piece's steps, and not only of its last.
    """
    parts = {"train": train, "test": test}
    for name, part in parts.items():
        if not (isinstance(part, tuple | list) and len(part) == 2):
            raise DataProviderException(f"save_sequences: {name} must be a pair, (sequences, labels).")
        _count_sequences(part[0], f"save_sequences: {name}")
    batch_size = _positive_count(batch_size, "save_sequences: batch_size")
    meta = {
        "dp_type": "sequences",
        "task": task,
        "label_names": [str(name) for name in label_names],
        "steps": _positive_count(steps, "save_sequences: steps"),
        "step_size": _as_steps(train[0][0], "save_sequences: train, sequence 0").shape[1],
        **({"each_step": True} if each_step else {}),
    }
    form = SequenceForm.from_meta(meta, "save_sequences")
    checked = {name: form.checked(*part, f"save_sequences: {name}") for name, part in parts.items()}

    numbers: dict[str, list[int]] = {name: [] for name in parts}
    number = 0
    with new_batch_folder(expand_home(str(folder))) as staging:
        for name, (sequences, labels) in checked.items():
            count = len(sequences)
            order = np.random.default_rng(0).permutation(count) if name == "train" else np.arange(count)
            for first in range(0, count, batch_size):
                own = sorted(order[first : first + batch_size].tolist())
                number += 1
                batch = {"sequences": [sequences[i] for i in own], "labels": [labels[i] for i in own], "places": own}
                save_pickle(batch_path(staging, number), batch)
                numbers[name].append(number)
        save_meta(staging, meta)
    return numbers
