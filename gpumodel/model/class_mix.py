"""Refuses training batches that are sorted by class. A net that meets one class at a time knows only the last."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.errors import UserError
from gpumodel.inference.batches import as_floats
from gpumodel.net import Net
from gpumodel.net.layers.costs import Cost, LogReg, SumOfSquares
from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProviderException, ImageDataProvider
from providers.folder import as_ranges

Counts = NDArray[np.float64]  # of each class

FOLDER_PROVIDERS = (CIFARDataProvider, CroppedCIFARDataProvider, ImageDataProvider)
LOPSIDED = 5  # a class is this many times as frequent on one side as on the other
EVIDENCE = 14  # and chance would give that less often than e to the minus this, about once in a million
SORTED_SHARE = 1 / 3  # of a side's labels, in such classes


class ClassMix:
    """Holds each training batch, when it first comes, against those before it."""

    def __init__(self, net: Net, minibatch: int, cure: str) -> None:
        trained = (cost for cost in net.costs.values() if cost.coeff and not isinstance(cost, SumOfSquares))
        self._cost = next((cost for cost in trained if cost.targets and cost.targets.matrix != 0), None)
        self._minibatch, self._cure = minibatch, cure
        self._sizes: dict[int, int] = {}
        self._counts: Counts = np.zeros(1)

    def add(self, batchnum: int, matrices: Sequence[Any]) -> None:
        """Counts a batch's labels, which must have been checked, and raises if the batches are sorted."""
        if batchnum in self._sizes or not (self._cost and (source := self._cost.targets)):
            return
        labels = as_floats(matrices[source.matrix])[source.start : source.start + source.outputs]
        counts, cases, earlier = _class_counts(labels, self._cost), labels.shape[1], sum(self._sizes.values())
        # A side that is less than a step, beside larger batches, cannot lead the net astray.
        least = min(self._minibatch, max([cases, *self._sizes.values()]) / 2)
        if min(earlier, cases) >= least and are_sorted(counts, cases, self._counts, earlier):
            raise DataProviderException(
                f"The training batches are sorted by class: batch {batchnum} has other classes than "
                f"{as_ranges(sorted(self._sizes))}. Only the cases within a batch are shuffled, so the net would "
                f"forget each class as it learns the next. {self._cure} If this order is meant, give --shuffle 0."
            )
        self._sizes[batchnum] = cases
        self._counts = self._counts + counts

    def add_ends(self, numbers: Sequence[int], preview: Callable[[int], Sequence[Any]]) -> None:
        """Compares the first and the last batch before there is a run. Sorted files differ most there."""
        for number in numbers[0], numbers[-1]:
            try:
                matrices = preview(number)
            except UserError:  # a bad batch is reported in its turn
                break
            self.add(number, matrices)


def _class_counts(labels: NDArray[np.float32], cost: Cost) -> Counts:
    if isinstance(cost, LogReg):
        return np.bincount(labels[0].astype(int), minlength=cost.sources[1].outputs).astype(np.float64)
    marked: Counts = (labels > 0.5).sum(axis=1, dtype=np.float64)
    return marked if len(marked) > 1 else np.append(marked, labels.shape[1] - marked)


def are_sorted(first: Counts, first_cases: int, second: Counts, second_cases: int) -> bool:
    """Whether much of either side's labels belongs to classes that the other side all but lacks."""
    counts, cases = np.array([first, second]), np.array([[first_cases], [second_cases]])
    expected = counts.sum(axis=0) * cases / cases.sum()
    # Chernoff's bound on the logarithm of the chance that a fair deal splits a class so unevenly.
    evidence = (counts * np.log(np.maximum(counts, 1e-9) / np.maximum(expected, 1e-9))).sum(axis=0)
    frequencies = counts / cases
    lopsided = (frequencies > LOPSIDED * frequencies[::-1]) & (evidence > EVIDENCE)
    return bool(((counts * lopsided).sum(axis=1) > SORTED_SHARE * counts.sum(axis=1)).any())


def shuffle_advice(folder: str | None, train: Sequence[int], test: Sequence[int]) -> str:
    """The cure for sorted batches. `folder` is None unless the data tools can read it."""
    if not folder:
        return "Shuffle all the cases before they are cut into batches, as `gpumodel data shuffle` does for images."
    ranges = ["--train-range", as_ranges(list(train)), "--test-range", as_ranges(list(test))]
    command = shlex.join(["gpumodel", "data", "shuffle", folder, *ranges, "--out", f"{folder.rstrip('/')}-mixed"])
    return f"Mix them with `{command}`, which prints the new ranges."
