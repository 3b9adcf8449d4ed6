"""A provider's matrices on their way to the engine."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Net
from gpumodel.net.layers.costs import BinaryCost, CrossEntropy
from providers import check_labels, conform
from providers.checks import Matrix, check_label_maps, check_probabilities
from providers.pixels import MixedLabels


class Checked(list[Matrix]):
    """Matrices that fit the net, and that no provider will change."""

    @property
    def cases(self) -> int:
        return int(self[0].shape[1])

    def select(self, cases: slice | NDArray[np.integer]) -> "Checked":
        return Checked(matrix.T[cases].T if isinstance(matrix, np.ndarray) else matrix.select(cases) for matrix in self)


class BatchChecker:
    def __init__(self, net: Net) -> None:
        self._widths = net.matrices
        self._labels = net.labels
        self._probabilities = [
            (targets.matrix, slice(targets.start, targets.start + targets.outputs), cost.type)
            for cost in net.costs.values()
            if isinstance(cost, CrossEntropy | BinaryCost) and (targets := cost.targets)
        ]
        self._maps = dict.fromkeys(numbers for cost in net.costs.values() for numbers in cost.class_numbers)

    def __call__(self, matrices: Sequence[object], where: str) -> Checked:
        if isinstance(matrices, Checked):
            return matrices
        return self._checked(matrices, self._widths, where)

    def preview(self, matrices: Sequence[object], where: str) -> None:
        """Checks a batch that may be incomplete: its matrices that are None are passed over."""
        absent = {index for index, matrix in enumerate(matrices) if matrix is None}
        if widths := {index: width for index, width in self._widths.items() if index not in absent}:
            self._checked(matrices, widths, where)

    def _checked(self, matrices: Sequence[object], widths: Mapping[int, int], where: str) -> Checked:
        checked = Checked(conform(matrices, widths, where))
        with_classes = {labels.matrix for labels in self._labels}
        for index, matrix in enumerate(checked):
            if isinstance(matrix, MixedLabels) and index not in with_classes:
                checked[index] = matrix.as_amounts()
        for labels in self._labels:
            if labels.matrix in widths:
                matrix = checked[labels.matrix]
                rows = matrix.rows[:2] if isinstance(matrix, MixedLabels) else [as_floats(matrix)[labels.row]]
                for row in rows:
                    check_labels(row, labels.classes, where)
        for index, places, cost in self._probabilities:
            if index in widths:
                check_probabilities(as_floats(checked[index])[places], cost, where)
        for data, classes, ignored in self._maps:
            if data.matrix in widths:
                check_label_maps(as_floats(checked[data.matrix])[data.start :][: data.outputs], classes, ignored, where)
        return checked


def as_floats(matrix: Matrix) -> NDArray[np.float32]:
    return matrix if isinstance(matrix, np.ndarray) else matrix.to_matrix()
