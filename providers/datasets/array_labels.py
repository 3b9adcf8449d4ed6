"""Reads an array of labels as classes, several labels or numeric targets, for make-data and for Python alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from providers.datasets import label_rules
from providers.datasets.csv_table import number
from providers.datasets.label_rules import Asker
from providers.datasets.listing import numbered
from providers.datasets.numpy_files import as_texts
from providers.errors import UserError
from providers.tasks import CLASSES, LABELS, REGRESSION


class ArrayLabels(NamedTuple):
    task: str
    names: list[str]
    values: NDArray[Any]  # each case's class, its row of 0 and 1 for the labels, or its row of targets


def read_labels(
    labels: NDArray[Any], task: str | None, names: Sequence[str] | None, asker: Asker, separator: str | None = None
) -> ArrayLabels:
    """Reads (cases, columns) labels. `task`, `names` and `separator` are what the user has said, if anything."""
    if labels.dtype.kind in "US":
        cells = [cell.strip() for cell in as_texts(labels)]
        amounts = None if separator else _amounts(cells, task, labels.shape[1])
        if amounts is None and labels.shape[1] == 1 and task != REGRESSION:
            return _from_texts(cells, task or (separator and LABELS), names, asker, separator)
        labels = labels if amounts is None else amounts.reshape(labels.shape)
    if labels.dtype.kind not in "biuf":
        raise UserError(f"{asker.where}: holds {labels.dtype}. Labels are numbers, or one text for each case.")

    if not task and names and labels.shape[1] == 1 and not (labels % 1).any():
        task = CLASSES if len(names) > 1 or np.isin(labels, (0, 1)).all() else REGRESSION
    task = task or label_rules.task_of_numbers(labels, asker, are_floats=labels.dtype.kind == "f")
    if task == CLASSES and labels.shape[1] == 1:
        return _from_class_numbers(labels[:, 0], names, asker)
    names = list(names or map(str, range(labels.shape[1])))
    if len(names) != labels.shape[1]:
        raise UserError(f"{asker.where}: has {labels.shape[1]} columns, but there are {len(names)} names. Match them.")
    if task != REGRESSION and (not np.isin(labels, (0, 1)).all() or (task == CLASSES and (labels.sum(1) != 1).any())):
        raise UserError(
            f"{asker.where}: {asker.task_option.format(task)} needs rows of 0 and 1, for classes with a single 1. "
            "Check the task."
        )
    return ArrayLabels(task, names, labels.argmax(axis=1) if task == CLASSES else labels)


def _amounts(cells: list[str], task: str | None, columns: int) -> NDArray[np.float64] | None:
    """The numbers that the cells spell. Whole ones in a single column are names, since they were given as text."""
    numbers = {cell: number(cell) for cell in set(cells)}
    if None in numbers.values():
        return None
    values = np.array([numbers[cell] for cell in cells], np.float64)
    return values if columns > 1 or task == REGRESSION or (not task and (values % 1).any()) else None


def _from_texts(
    cells: list[str], task: str | None, names: Sequence[str] | None, asker: Asker, separator: str | None
) -> ArrayLabels:
    is_said = bool(task or names)
    known = [cell for cell in cells if cell in (names or ()) or not label_rules.is_missing(cell)]
    if not task and not (names and set(known) <= set(names)):
        task = label_rules.task_of_texts(known, lambda cell: (asker, repr(cell)))
    if task == LABELS:
        lists = label_rules.label_lists(cells, separator)
        columns = _numbers_of(lists.names, names or lists.names, asker)
        result = ArrayLabels(LABELS, list(names or lists.names), np.zeros((len(cells), len(names or columns)), bool))
        for row, own in zip(result.values, lists.labels, strict=True):
            row[columns[own]] = True
    elif len(known) < len(cells) and not is_said:
        case = next(case for case, cell in enumerate(cells) if label_rules.is_missing(cell))
        raise asker.choose(
            f"case {case} has no label, only {cells[case]!r}. Remove it, unless that is a class", CLASSES
        )
    else:
        names = list(names or numbered(cells))
        result = ArrayLabels(CLASSES, names, _numbers_of(cells, names, asker))
    if not is_said:
        label_rules.check_spellings(result.names, asker, result.task)
    return result


def _from_class_numbers(labels: NDArray[Any], names: Sequence[str] | None, asker: Asker) -> ArrayLabels:
    if not names:
        kinds, classes = np.unique(labels, return_inverse=True)
        return ArrayLabels(CLASSES, [str(int(kind) if kind % 1 == 0 else kind) for kind in kinds], classes)
    known = np.isin(labels, range(len(names)))
    if not known.all():
        raise UserError(
            f"{asker.where}: the label {labels[known.argmin()]:g} has none of the {len(names)} names. "
            "Count classes from 0."
        )
    return ArrayLabels(CLASSES, list(names), labels.astype(int))


def _numbers_of(own: Sequence[str], names: Sequence[str], asker: Asker) -> NDArray[np.int64]:
    numbers = {name: place for place, name in enumerate(names)}
    if unknown := set(own) - numbers.keys():
        raise UserError(f"{asker.where}: the label {min(unknown)!r} is none of the {len(names)} names. Match them.")
    return np.array([numbers[name] for name in own], np.int64)
