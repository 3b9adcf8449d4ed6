"""Refuses training batches that are sorted by class or by target. The net would know only what it met last."""

import math
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.errors import UserError
from gpumodel.inference.batches import as_floats
from gpumodel.net import Net
from gpumodel.net.layers.costs import Cost, LogReg, WeightedCost
from gpumodel.net.layers.distances import Distance
from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProviderException, ImageDataProvider
from providers.folder import as_ranges

Counts = NDArray[np.float64]  # of each class, along the last axis

FOLDER_PROVIDERS = (CIFARDataProvider, CroppedCIFARDataProvider, ImageDataProvider)
LOPSIDED = 5  # a class is this many times as frequent on one side as on the other
EVIDENCE = 14  # and chance would give that less often than e to the minus this, about once in a million
SORTED_SHARE = 1 / 3  # of a side's labels, in such classes
MOST_TARGETS = 16  # of a regression, that are looked at


class ClassMix:
    """Compares the labels of each training batch, when it first comes, with those of the batches before it."""

    def __init__(self, net: Net, minibatch: int, cure: str) -> None:
        trained = [cost for cost in net.costs.values() if cost.coeff and cost.targets and cost.targets.matrix != 0]
        trained = [cost for cost in trained if isinstance(cost, WeightedCost | Distance)]  # not for pixels
        self._cost = min(trained, key=lambda cost: isinstance(cost, Distance), default=None)
        self._medians: NDArray[np.float32] | None = None  # of a regression's targets, in the first batch
        self._minibatch, self._cure = minibatch, cure
        self._sizes: dict[int, int] = {}
        self._counts: Counts = np.zeros(1)

    def add(self, batchnum: int, matrices: Sequence[Any]) -> None:
        """Counts a batch's labels, which must have been checked, and raises if the batches are sorted."""
        if batchnum in self._sizes or not (self._cost and (source := self._cost.targets)):
            return
        labels = as_floats(matrices[source.matrix])[source.start : source.start + source.outputs]
        counts, cases, earlier = self._count(labels, self._cost), labels.shape[1], sum(self._sizes.values())
        # A side that is less than a step, beside larger batches, cannot lead the net astray.
        least = min(self._minibatch, max([cases, *self._sizes.values()]) / 2)
        if earlier and min(earlier, cases) >= least and are_sorted(counts, cases, self._counts, earlier):
            by, kinds = ("target", "targets") if isinstance(self._cost, Distance) else ("class", "classes")
            raise DataProviderException(
                f"The training batches are sorted by {by}: batch {batchnum} has other {kinds} than "
                f"{as_ranges(sorted(self._sizes))}. Only the cases within a batch are shuffled, so the net would "
                f"forget each {by} as it learns the next. {self._cure} If this order is meant, give --shuffle 0."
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

    def _count(self, labels: NDArray[np.float32], cost: Cost) -> Counts:
        """Counts the classes. Each target of a regression has three: below, at and above its first median."""
        if isinstance(cost, LogReg):
            return np.bincount(labels[0].astype(int), minlength=cost.sources[1].outputs).astype(np.float64)
        if isinstance(cost, Distance):
            targets = labels[:MOST_TARGETS]
            if self._medians is None:
                self._medians = np.median(targets, axis=1, keepdims=True)
            sides: Counts = np.equal.outer(np.sign(targets - self._medians), [-1, 0, 1]).sum(axis=1, dtype=np.float64)
            return sides
        marked: Counts = (labels > 0.5).sum(axis=1, dtype=np.float64)
        return marked if len(marked) > 1 else np.append(marked, labels.shape[1] - marked)


def are_sorted(first: Counts, first_cases: int, second: Counts, second_cases: int) -> bool:
    """Whether much of either side's labels belongs to classes that the other side all but lacks."""
    if first.ndim > 1:
        return any(are_sorted(one, first_cases, other, second_cases) for one, other in zip(first, second, strict=True))
    counts, cases = np.array([first, second]), np.array([[first_cases], [second_cases]])
    expected = counts.sum(axis=0) * cases / cases.sum()
    # Chernoff's bound on the logarithm of the chance that a fair deal splits a class so unevenly.
    evidence = (counts * np.log(np.maximum(counts, 1e-9) / np.maximum(expected, 1e-9))).sum(axis=0)
    frequencies = counts / cases
    lopsided = frequencies > LOPSIDED * frequencies[::-1]
    # Small classes prove nothing singly. If each case has one class they are independent, and their evidence adds up.
    has_one_class_each = np.array_equal(counts.sum(axis=1), cases.ravel())
    summed, classes = evidence[lopsided.any(axis=0)].sum(), int(np.count_nonzero(expected[0]))
    if not (has_one_class_each and summed > _chance_evidence(classes)):
        lopsided &= evidence > EVIDENCE
    return bool(((counts * lopsided).sum(axis=1) > SORTED_SHARE * counts.sum(axis=1)).any())


def _chance_evidence(classes: int) -> float:
    """What a fair deal's summed evidence stays below. Each class adds at most ln 2 and an exponential variable."""
    return classes * (1 + math.log(2)) + math.sqrt(2 * classes * EVIDENCE) + EVIDENCE


def shuffle_advice(folder: str | None, train: Sequence[int], test: Sequence[int]) -> str:
    """The cure for sorted batches. `folder` is None unless the data tools can read it."""
    if not folder:
        return "Shuffle all the cases before they are cut into batches, as `gpumodel data shuffle` does for images."
    ranges = ["--train-range", as_ranges(list(train)), "--test-range", as_ranges(list(test))]
    command = shlex.join(["gpumodel", "data", "shuffle", folder, *ranges, "--out", f"{folder.rstrip('/')}-mixed"])
    return f"Mix them with `{command}`, which prints the new ranges."
