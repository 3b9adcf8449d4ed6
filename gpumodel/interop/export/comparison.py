"""Holds an 8-bit model's answers against the float model's, and both against the labels."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.head import THRESHOLD, Head, Prediction, two_classes
from gpumodel.inference.scores import Columns, Truth, scores_for
from gpumodel.interop.export.model import Exportable
from providers.tasks import CLASSES, LABELS, REGRESSION

Floats = NDArray[np.floating]

LARGEST_CHANGE = 0.2  # of `OutputChange.share`
LARGEST_DROP = 0.02  # in accuracy or R², beyond twice the standard error of that drop


class OutputChange:
    """Adds up how far rounded values lie from the exact ones."""

    def __init__(self) -> None:
        self._cases, self._error = 0, 0.0
        self._origin: Any = 0.0  # measured from a typical value, the variance keeps its digits
        self._sums: Any = 0.0
        self._squares = 0.0

    def add(self, exact: Floats, rounded: Floats) -> "OutputChange":
        if not self._cases:
            self._origin = exact[0].astype(np.float64)
        self._cases += len(exact)
        self._error += float(np.square(rounded - exact, dtype=np.float64).sum())
        self._sums += (exact - self._origin).sum(axis=0)
        self._squares += float(np.square(exact - self._origin).sum())
        return self

    @property
    def share(self) -> float:
        """The squared error, over the exact values' variance from case to case. A constant or a guess has 1 or more."""
        variance = self._squares - float(np.square(self._sums).sum()) / self._cases
        if not self._error:
            return 0.0
        return self._error / variance if variance > 0 and math.isfinite(self._error) else math.inf


@dataclass(frozen=True)
class Outcome:
    cases: int  # of the test
    before: dict[str, float]  # the scores by name, the main one first; none without labels
    after: dict[str, float]
    drop_error: float  # the standard error of `drop`
    same_answers: float | None  # the share of the test's cases, for classes and labels
    change: float  # the largest `OutputChange.share` of the outputs, over the test's and the calibration's cases

    @property
    def drop(self) -> float:
        return next((score - self.after[name] for name, score in self.before.items()), 0.0)

    @property
    def is_ruined(self) -> bool:
        """A small test cannot prove a drop, but the change needs no labels and has the calibration's cases too."""
        return self.change > LARGEST_CHANGE or self.drop > LARGEST_DROP + 2 * self.drop_error

    def lines(self) -> list[str]:
        rows = {name: f"{score:.4f} before, {self.after[name]:.4f} after" for name, score in self.before.items()}
        if self.same_answers is not None:
            rows["same answer"] = f"{self.same_answers:.4f} of the cases"
        rows["change in outputs"] = f"{self.change:.2%} of their variance"
        return [f"  {name:<18} {text}" for name, text in rows.items()]


class AnswerComparison:
    """Takes both models' outputs by name, a few cases at a time. `head` is None unless its layer is among them."""

    def __init__(self, model: Exportable, head: Head | None, unannotated: Sequence[int]) -> None:
        self._model, self._head, self._unannotated = model, head, list(unannotated)
        self._changes = defaultdict[str, OutputChange](OutputChange)
        self._scores = [scores_for(Columns(head, 1, THRESHOLD), unannotated) for _ in range(2)] if head else []
        self._losses: list[Floats] = []  # each case's part in the drop; of a regression, for each target
        self._truths: list[Truth] = []  # of a regression
        self._cases = self._same = 0

    def add_outputs(self, exact: Mapping[str, Floats], rounded: Mapping[str, Floats]) -> None:
        for name, values in exact.items():
            unit = np.array(self._model.units[name][0]) if name in self._model.units else 1
            self._changes[name].add(values / unit, rounded[name] / unit)

    def add_test(self, exact: Mapping[str, Floats], rounded: Mapping[str, Floats], truths: list[Truth]) -> None:
        """`truths` is empty if the cases have no labels."""
        self.add_outputs(exact, rounded)
        self._cases += len(next(iter(exact.values())))
        if not (head := self._head):
            return
        name = next(name for name, layer in self._model.outputs.items() if layer == head.layer)
        both = [outputs[name] for outputs in (exact, rounded)]
        if both[0].shape[1] < len(head.names):
            both = [two_classes(values.astype(np.float32)) for values in both]
        if head.task != REGRESSION:
            self._same += sum(one == other for one, other in zip(*map(self._answers, both), strict=True))
        if truths:
            for scores, values in zip(self._scores, both, strict=True):
                scores.add(Prediction(values, head.names), truths)
            self._losses.append(self._errors(both[1], truths) - self._errors(both[0], truths))
            self._truths += truths if head.task == REGRESSION else []

    def _answers(self, values: Floats) -> list[set[int]]:
        if self._head and self._head.task == LABELS:
            return [set(np.flatnonzero(row > THRESHOLD).tolist()).difference(self._unannotated) for row in values]
        return [{number} for number in values.argmax(axis=1).tolist()]

    def _errors(self, values: Floats, truths: list[Truth]) -> Floats:
        assert self._head
        if self._head.task == REGRESSION:
            return np.square(values - np.array(truths, np.float64))
        is_right = set.issubset if self._head.task == CLASSES else set.__eq__
        pairs = zip(self._answers(values), truths, strict=True)
        return np.array([[not is_right(answer, set(truth))] for answer, truth in pairs], np.float64)

    def outcome(self) -> Outcome:
        change = max(change.share for change in self._changes.values())
        is_classifier = self._cases and self._head and self._head.task != REGRESSION
        same = self._same / self._cases if is_classifier else None
        if not self._losses:
            return Outcome(self._cases, {}, {}, 0.0, same, change)
        losses = np.concatenate(self._losses)
        if self._truths:  # R² measures each target's errors by its variance
            variances = np.var(self._truths, axis=0)
            losses = losses / np.where(variances > 0, variances, np.inf)
        before, after = (scores.metrics() for scores in self._scores)
        return Outcome(self._cases, before, after, float(losses.mean(axis=1).std()) / len(losses) ** 0.5, same, change)
