"""Predictions as the cells of a table, and their scores, which are added up a few cases at a time."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.head import Head, Prediction
from gpumodel.net.errors import listed
from gpumodel.runs.metrics import SCORES
from gpumodel.spreadsheet import Cell
from providers.tasks import CLASSES, LABELS, REGRESSION

Truth = list[Any]  # a case's classes, or its targets

LABEL_SEPARATOR = "; "
MOST_NAMED = 20
MOST_CLASS_COLUMNS = 1000  # a table with a column for each class grows with their square


@dataclass(frozen=True)
class Columns:
    """The columns in which `predict` and `evaluate` write a prediction."""

    head: Head
    top: int
    threshold: float
    with_each_label: bool = True  # whether each label's probability has a column

    def headings(self) -> list[str]:
        if self.head.task == CLASSES:
            suffixes = ["", *(f"_{place}" for place in range(2, min(self.top, len(self.head.names)) + 1))]
            return [f"{word}{suffix}" for suffix in suffixes for word in ("class", "probability")]
        if self.head.task == LABELS:
            return ["labels", *(self.head.titles if self.with_each_label else ())]
        return list(self.head.titles)

    def rows(self, prediction: Prediction) -> Iterator[list[Cell]]:
        if self.head.task == CLASSES:
            for values, best in zip(prediction.values, prediction.top(self.top), strict=True):
                yield [cell for number in best for cell in (self.head.titles[number], rounded(values[number]))]
        elif self.head.task == REGRESSION:
            for values in prediction.values:
                yield [float(f"{value:.9g}") for value in values]
        else:
            labelled = Prediction(prediction.values, self.head.titles).labels(self.threshold)
            for values, labels in zip(prediction.values, labelled, strict=True):
                yield [LABEL_SEPARATOR.join(labels), *(map(rounded, values) if self.with_each_label else ())]


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


class Scores(ABC):
    def __init__(self, columns: Columns) -> None:
        self.cases = 0
        self._columns = columns
        self._names = columns.head.titles

    @abstractmethod
    def add(self, prediction: Prediction, truths: Sequence[Truth]) -> None: ...

    @abstractmethod
    def table(self) -> list[list[Cell]]:
        """Headings, and a row for each class or target. A score that is undefined is NaN."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """The overall scores by name, the task's main one first. Higher is better."""

    @abstractmethod
    def summary(self) -> list[str]: ...

    @abstractmethod
    def truth_headings(self) -> list[str]: ...

    @abstractmethod
    def truth_cells(self, truth: Truth) -> list[Cell]: ...


def scores_for(columns: Columns, unannotated: Sequence[int]) -> Scores:
    """Makes the scores of the net's task. `unannotated` are the labels that the data cannot score."""
    if columns.head.task == LABELS:
        return LabelScores(columns, unannotated)
    return ClassScores(columns) if columns.head.task == CLASSES else TargetScores(columns)


def truths_in(targets: NDArray[np.floating], task: str, outputs: int) -> list[Truth]:
    """Reads the (cases, values) that a cost holds a net's outputs against."""
    if task == REGRESSION:
        return list(targets.tolist())
    if task == LABELS:
        return [np.flatnonzero(row > 0.5).tolist() for row in targets]
    if targets.shape[1] == 1:  # a class number, or the mark of a single output
        return list((targets > 0.5 if outputs == 1 else targets).astype(int).tolist())
    return [np.flatnonzero(row == row.max()).tolist() for row in targets]


def _mean_ratio(parts: NDArray[Any], wholes: NDArray[Any]) -> float:
    """The mean of the ratios that are defined."""
    return _ratio((parts[wholes > 0] / wholes[wholes > 0]).sum(), int(np.count_nonzero(wholes > 0)))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


class _HitScores(Scores):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._actual, self._declared, self._hits = np.zeros((3, len(self._names)), np.int64)
        self._squared_errors = np.zeros(len(self._names))  # of the probabilities, by true class or by label

    def table(self) -> list[list[Cell]]:
        rows: list[list[Cell]] = [["class", "cases", "predicted", "precision", "recall", "f1"]]
        for name, actual, declared, hits in zip(self._names, self._actual, self._declared, self._hits, strict=True):
            ratios = _ratio(hits, declared), _ratio(hits, actual), _ratio(2 * hits, actual + declared)
            rows.append([name, int(actual), int(declared), *ratios])
        return rows

    @property
    @abstractmethod
    def _right(self) -> int:
        """How many cases have the right answer."""

    @property
    @abstractmethod
    def _balanced_accuracy(self) -> float: ...

    @property
    @abstractmethod
    def _brier_skill(self) -> float:
        """1 for answers that are right and sure, and 0 for even odds."""

    @property
    def _mean_f1(self) -> float:
        return _mean_ratio(2 * self._hits, self._actual + self._declared)

    def metrics(self) -> dict[str, float]:
        values = _ratio(self._right, self.cases), self._balanced_accuracy, self._mean_f1, self._brier_skill
        return dict(zip(SCORES, values, strict=True))

    def _class_means(self) -> list[str]:
        return [f"Balanced accuracy: {self._balanced_accuracy:.4f}", f"Mean F1 over the classes: {self._mean_f1:.4f}"]

    def truth_cells(self, truth: Truth) -> list[Cell]:
        return [LABEL_SEPARATOR.join(self._names[number] for number in truth)]


class ClassScores(_HitScores):
    """Scores a classifier. A case that has several classes is right with any of them."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.confusions = Counter[tuple[int, int]]()
        self._in_top = 0

    def add(self, prediction: Prediction, truths: Sequence[Truth]) -> None:
        for best, truth, chances in zip(
            prediction.top(self._columns.top).tolist(), truths, prediction.values, strict=True
        ):
            guess = best[0]
            true = guess if guess in truth else truth[0]
            self._squared_errors[true] += chances @ chances - 2 * chances[true] + 1
            self.confusions[true, guess] += 1
            self._actual[true] += 1
            self._declared[guess] += 1
            self._hits[true] += true == guess
            self._in_top += any(number in truth for number in best)
        self.cases += len(truths)

    @property
    def _right(self) -> int:
        return int(self._hits.sum())

    @property
    def _balanced_accuracy(self) -> float:
        """The mean recall of the classes that have cases."""
        return _mean_ratio(self._hits, self._actual)

    @property
    def _brier_skill(self) -> float:
        return 1 - _ratio(_mean_ratio(self._squared_errors, self._actual), 1 - 1 / len(self._names))

    def summary(self) -> list[str]:
        right, top = self._right, self._columns.top
        lines = [f"Accuracy: {right / self.cases:.4f} ({right:,} of {self.cases:,})"]
        if top > 1:
            lines.append(f"Top-{top} accuracy: {self._in_top / self.cases:.4f}")
        return [*lines, *self._class_means()]

    def truth_headings(self) -> list[str]:
        return ["true_class"]

    def confusion_table(self) -> Iterator[list[Cell]]:
        """A matrix of the classes that occur; or if they are too many for that, a row for each pair that does."""
        present = sorted({number for pair in self.confusions for number in pair})
        if len(present) > MOST_CLASS_COLUMNS:
            yield ["true_class", "class", "cases"]
            for (true, guess), cases in sorted(self.confusions.items()):
                yield [self._names[true], self._names[guess], cases]
            return
        yield ["true \\ predicted", *(self._names[number] for number in present)]
        for true in present:
            yield [self._names[true], *(self.confusions[true, guess] for guess in present)]


class LabelScores(_HitScores):
    def __init__(self, columns: Columns, unannotated: Sequence[int]) -> None:
        super().__init__(columns)
        self._unannotated = sorted(unannotated)
        self._exact = 0

    def add(self, prediction: Prediction, truths: Sequence[Truth]) -> None:
        declared = prediction.values > self._columns.threshold
        declared[:, self._unannotated] = False
        actual = np.zeros_like(declared)
        for row, truth in zip(actual, truths, strict=True):
            row[truth] = True
        self._actual += actual.sum(axis=0)
        self._declared += declared.sum(axis=0)
        self._hits += (actual & declared).sum(axis=0)
        self._squared_errors += ((prediction.values - actual) ** 2).sum(axis=0)
        self._exact += int((actual == declared).all(axis=1).sum())
        self.cases += len(truths)

    @property
    def _right(self) -> int:
        return self._exact

    @property
    def _brier_skill(self) -> float:
        errors = np.delete(self._squared_errors, self._unannotated)
        return 1 - _ratio(errors.sum(), self.cases * len(errors) / 4)

    @property
    def _balanced_accuracy(self) -> float:
        """The mean, over the labels that some cases have and others lack, of the recalls of those two sides."""
        negatives = self.cases - self._actual
        has_both = (self._actual > 0) & (negatives > 0)
        rejected = negatives - (self._declared - self._hits)
        return (_mean_ratio(self._hits, self._actual * has_both) + _mean_ratio(rejected, negatives * has_both)) / 2

    def summary(self) -> list[str]:
        lines = [
            f"All labels right: {self._exact / self.cases:.4f} ({self._exact:,} of {self.cases:,})",
            *self._class_means(),
        ]
        if names := [self._names[number] for number in self._unannotated]:
            lines.append(f"Not scored, since the data does not name them: {listed(names, MOST_NAMED)}")
        return lines

    def truth_headings(self) -> list[str]:
        return ["true_labels"]


class TargetScores(Scores):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._absolute, self._squared, self._sum, self._squares, self._origin = np.zeros((5, len(self._names)))

    def add(self, prediction: Prediction, truths: Sequence[Truth]) -> None:
        targets = np.array(truths, np.float64)
        if not self.cases:  # measured from a typical value, the variance keeps its digits
            self._origin = targets[0]
        errors = prediction.values - targets
        self._absolute += np.abs(errors).sum(axis=0)
        self._squared += (errors**2).sum(axis=0)
        self._sum += (targets - self._origin).sum(axis=0)
        self._squares += ((targets - self._origin) ** 2).sum(axis=0)
        self.cases += len(truths)

    def table(self) -> list[list[Cell]]:
        rows: list[list[Cell]] = [["target", "mae", "rmse", "r2"]]
        spreads = self._spreads
        for name, absolute, squared, spread in zip(self._names, self._absolute, self._squared, spreads, strict=True):
            rows.append(
                [name, float(absolute / self.cases), math.sqrt(squared / self.cases), 1 - _ratio(squared, spread)]
            )
        return rows

    @property
    def _spreads(self) -> NDArray[np.float64]:
        spreads: NDArray[np.float64] = self._squares - self._sum**2 / self.cases
        return spreads

    def metrics(self) -> dict[str, float]:
        return {"r2": 1 - _mean_ratio(self._squared, self._spreads)}

    def summary(self) -> list[str]:
        return [f"Cases: {self.cases:,}"]

    def truth_headings(self) -> list[str]:
        return [f"true_{name}" for name in self._names]

    def truth_cells(self, truth: Truth) -> list[Cell]:
        return list(truth)
