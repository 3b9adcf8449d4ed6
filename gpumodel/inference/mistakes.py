"""The cases that a model gets most wrong, picked as they pass, so that only those few stay in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.head import Prediction
from gpumodel.inference.scores import Columns, Truth
from gpumodel.inference.sources import Labelled
from providers.tasks import CLASSES, LABELS

USUAL_COUNT, MOST_COUNT = 24, 200
LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)
LEAST_COMPLEMENT = float(np.finfo(np.float32).epsneg)  # of a probability, which rounds to 1 much sooner than to 0

Judgement = tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.intp]]


@dataclass(frozen=True, eq=False)
class JudgedCase:
    name: str
    image: NDArray[Any]
    truth: Truth
    values: NDArray[np.floating]  # as predicted
    loss: float
    is_wrong: bool
    output: int  # the true class, or the label or target that adds most to the loss


class WorstCases:
    """Ranks by the cross-entropy, or for a regression by the squared errors of the targets as training scaled them."""

    def __init__(self, columns: Columns, unannotated: Sequence[int], count: int = USUAL_COUNT) -> None:
        self.columns, self.unannotated, self.count = columns, list(unannotated), count
        self.wrong = 0  # of all cases
        self._kept: list[JudgedCase] = []

    @property
    def cases(self) -> list[JudgedCase]:
        """The worst mistakes, worst first. If there is none, the cases that came closest to one."""
        return [case for case in self._kept if case.is_wrong] or self._kept

    def add(self, cases: Sequence[Labelled], prediction: Prediction) -> None:
        judge = {CLASSES: self._judge_classes, LABELS: self._judge_labels}.get(
            self.columns.head.task, self._judge_targets
        )
        losses, are_wrong, outputs = judge(prediction.values.astype(np.float64), [case.truth for case in cases])
        losses = np.where(np.isnan(losses), np.inf, losses + 0.0)  # the sum turns -0 into 0
        self.wrong += int(are_wrong.sum())
        for place in np.lexsort((-losses, ~are_wrong))[: self.count].tolist():
            case, values = cases[place], prediction.values[place].copy()
            judgement = float(losses[place]), bool(are_wrong[place]), int(outputs[place])
            # A view would keep its whole batch alive.
            self._kept.append(JudgedCase(case.name, case.image.copy(), case.truth, values, *judgement))
        self._kept = sorted(self._kept, key=lambda case: (not case.is_wrong, -case.loss))[: self.count]

    def _judge_classes(self, values: NDArray[np.float64], truths: Sequence[Truth]) -> Judgement:
        """Of a case's several classes, the likeliest counts."""
        outputs = np.array([max(truth, key=row.__getitem__) for row, truth in zip(values, truths, strict=True)])
        are_wrong = np.array([guess not in truth for guess, truth in zip(values.argmax(axis=1), truths, strict=True)])
        return -np.log(values[np.arange(len(values)), outputs].clip(LEAST_PROBABILITY)), are_wrong, outputs

    def _judge_labels(self, values: NDArray[np.float64], truths: Sequence[Truth]) -> Judgement:
        actual = np.zeros(values.shape, bool)
        for row, truth in zip(actual, truths, strict=True):
            row[truth] = True
        losses = -np.log(np.where(actual, values.clip(LEAST_PROBABILITY), (1 - values).clip(LEAST_COMPLEMENT)))
        misses = (values > self.columns.threshold) != actual
        losses[:, self.unannotated], misses[:, self.unannotated] = 0, False
        are_wrong = np.asarray(misses.any(axis=1))
        # Under another threshold than a half, the label with the largest loss may be a right one.
        return losses.sum(axis=1), are_wrong, np.where(misses == are_wrong[:, None], losses, -1).argmax(axis=1)

    def _judge_targets(self, values: NDArray[np.float64], truths: Sequence[Truth]) -> Judgement:
        losses = ((values - np.array(truths)) / self.columns.head.spreads) ** 2
        return losses.sum(axis=1), losses.sum(axis=1) != 0, losses.argmax(axis=1)
