"""What a folder's sequences and labels must look like, for those that are written and those that are read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import require_numbers
from providers.errors import DataProviderException
from providers.folder import Meta
from providers.tasks import CLASSES, REGRESSION

Numbers = NDArray[Any]


def positive_count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise DataProviderException(f"{what} must be a whole number, at least 1, not {value!r}.")
    return int(value)


def as_steps(sequence: object, where: str) -> Numbers:
    """(steps, values), in the type that it came in. A flat sequence has one value a step."""
    steps = _finite_numbers(sequence, where)
    if steps.ndim not in (1, 2) or not steps.size:
        raise DataProviderException(f"{where} has shape {steps.shape}. Give (steps, values), with at least one step.")
    return steps.reshape(len(steps), -1)


@dataclass(frozen=True)
class Form:
    step_size: int
    task: str
    outputs: int  # classes, or numbers to predict

    @classmethod
    def from_meta(cls, meta: Meta, where: str) -> "Form":
        task, names = meta.get("task", CLASSES), meta.get("label_names")
        if not (isinstance(task, str) and task in (CLASSES, REGRESSION)):
            raise DataProviderException(
                f"{where}: 'task' is {task!r}, but sequences take {CLASSES!r}, or {REGRESSION!r} for any other targets."
            )
        if not (isinstance(names, list) and names):
            raise DataProviderException(f"{where}: 'label_names' must list the classes, or the numbers to predict.")
        return cls(
            positive_count(meta.get("step_size"), f"{where}: 'step_size', the values in a step,"), task, len(names)
        )

    @property
    def label_size(self) -> int:
        return 1 if self.task == CLASSES else self.outputs

    def checked(self, sequences: Any, labels: Any, where: str) -> tuple[list[Numbers], list[Numbers]]:
        """Each sequence as (steps, values), and its labels as (steps, label_size) or (1, label_size)."""
        count = count_sequences(sequences, where)
        if not _is_list(labels) or len(labels) != count:
            raise DataProviderException(
                f"{where}: the labels must be a list with an item for each of {count} sequences."
            )
        all_steps, all_labels = [], []
        for number, (sequence, given) in enumerate(zip(sequences, labels, strict=True)):
            place = f"{where}, sequence {number}"
            steps = as_steps(sequence, place)
            if steps.shape[1] != self.step_size:
                raise DataProviderException(
                    f"{place} has {steps.shape[1]} values a step, but the folder's steps have {self.step_size}. "
                    f"Give (steps, {self.step_size})."
                )
            all_steps.append(steps)
            all_labels.append(self._label_rows(given, len(steps), place))
        return all_steps, all_labels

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


def count_sequences(sequences: Any, where: str) -> int:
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
