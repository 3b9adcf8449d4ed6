"""Refuses training batches that are sorted by class. A net that meets one class at a time knows only the last."""

import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpumodel.model.batches import Checked, as_floats
from gpumodel.net import Net
from gpumodel.net.layers.costs import LogReg, SumOfSquares
from gpumodel.net.layers.data import Data
from providers import DataProviderException
from providers.folder import as_ranges

Counts = NDArray[np.float64]  # of each class

LOPSIDED = 5  # a class is this many times as frequent on one side as on the other
EVIDENCE = 14  # and chance would give that less often than e to the minus this, about once in a million
SORTED_SHARE = 1 / 3  # of a side's labels, in such classes


class ClassMix:
    """Holds each training batch, when it first comes, against those before it."""

    def __init__(self, net: Net, minibatch: int, cure: str) -> None:
        trained = (cost for cost in net.costs.values() if cost.coeff and not isinstance(cost, SumOfSquares))
        self._cost = next((cost for cost in trained if isinstance(cost.sources[0], Data)), None)
        self._minibatch, self._cure = minibatch, cure
        self._sizes: dict[int, int] = {}
        self._counts: Counts = np.zeros(1)

    def add(self, batchnum: int, batch: Checked) -> None:
        if batchnum in self._sizes or (counts := self._count(batch)) is None:
            return
        earlier = sum(self._sizes.values())
        # A side that is less than a step, beside larger batches, cannot lead the net astray.
        least = min(self._minibatch, max([batch.cases, *self._sizes.values()]) / 2)
        if min(earlier, batch.cases) >= least and are_sorted(counts, batch.cases, self._counts, earlier):
            raise DataProviderException(
                f"The training batches are sorted by class: batch {batchnum} has other classes than "
                f"{as_ranges(sorted(self._sizes))}. Only the cases within a batch are shuffled, so the net would "
                f"forget each class as it learns the next. {self._cure} If this order is meant, give --shuffle 0."
            )
        self._sizes[batchnum] = batch.cases
        self._counts = self._counts + counts

    def _count(self, batch: Checked) -> Counts | None:
        if not (self._cost and isinstance(source := self._cost.sources[0], Data)) or source.matrix == 0:
            return None
        labels = as_floats(batch[source.matrix])[source.start : source.start + source.outputs]
        if isinstance(self._cost, LogReg):
            return np.bincount(labels[0].astype(int), minlength=self._cost.sources[1].outputs).astype(np.float64)
        marked: Counts = (labels > 0.5).sum(axis=1, dtype=np.float64)
        return marked if len(marked) > 1 else np.append(marked, batch.cases - marked)


def are_sorted(first: Counts, first_cases: int, second: Counts, second_cases: int) -> bool:
    """Whether much of either side's labels belongs to classes that the other side all but lacks."""
    counts, cases = np.array([first, second]), np.array([[first_cases], [second_cases]])
    expected = counts.sum(axis=0) * cases / cases.sum()
    # Chernoff's bound on the logarithm of the chance that a fair deal splits a class so unevenly.
    evidence = (counts * np.log(np.maximum(counts, 1e-9) / np.maximum(expected, 1e-9))).sum(axis=0)
    frequencies = counts / cases
    lopsided = (frequencies > LOPSIDED * frequencies[::-1]) & (evidence > EVIDENCE)
    return bool(((counts * lopsided).sum(axis=1) > SORTED_SHARE * counts.sum(axis=1)).any())


def shuffle_advice(folder: str, has_batch_files: bool, train: Sequence[int], test: Sequence[int]) -> str:
    if not has_batch_files:
        return "Shuffle all of the training cases before they are cut into batches."
    ranges = (as_ranges(sorted(numbers)).replace(" ", "") for numbers in (train, test))
    command = "gpumodel data shuffle {} --train-range {} --test-range {} --out {}"
    return (
        f"Mix them with `{command.format(shlex.quote(folder), *ranges, shlex.quote(folder.rstrip('/') + '-mixed'))}`."
    )
