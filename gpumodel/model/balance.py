"""Works out `classWeights=balanced` from the labels of a run's training batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.batches import BatchChecker, as_floats
from gpumodel.net import Net
from gpumodel.net.errors import listed, quoted
from gpumodel.net.layers.costs import BinaryCost, LogReg, WeightedCost
from providers import conform

Counts = NDArray[np.float64]
NamedBatches = Iterable[tuple[str, Sequence[Any]]]

LARGEST_WEIGHT = 100  # a stray class of one case must not throw the net off with each visit
MOST_NAMED = 12


def balance(
    net: Net, batches: Callable[[], NamedBatches], class_names: Sequence[str], afresh: bool = False
) -> list[str]:
    """Gives each balanced cost that lacks them its weights, and returns a line for the log about each.

    Of the batches' matrices, only the targets are needed.
    """
    costs = [cost for cost in net.costs.values() if isinstance(cost, WeightedCost) and cost.is_balanced]
    if not (costs := [cost for cost in costs if afresh or not cost.balanced_weights]):
        return []
    totals, cases, checker = [np.zeros(cost.classes) for cost in costs], 0, BatchChecker(net)
    for name, matrices in batches():
        read = {cost.targets.matrix: cost.targets.width for cost in costs if cost.targets}
        checker.preview([matrix if index in read else None for index, matrix in enumerate(matrices)], name)
        conformed = conform(matrices, read, name)
        for cost, total in zip(costs, totals, strict=True):
            assert cost.targets
            targets = as_floats(conformed[cost.targets.matrix])[cost.targets.start :][: cost.targets.outputs]
            total += _count(cost, targets)
        cases += targets.shape[1]
    for cost, counts in zip(costs, totals, strict=True):
        weights = _positive_weights(counts, cases) if isinstance(cost, BinaryCost) else _class_weights(counts)
        cost.balanced_weights = tuple(np.minimum(weights, LARGEST_WEIGHT).tolist())
        net.data = replace(net.data, balanced_weights={**net.data.balanced_weights, cost.name: cost.balanced_weights})
    return [_log_line(cost, counts, class_names) for cost, counts in zip(costs, totals, strict=True)]


def _count(cost: WeightedCost, targets: NDArray[np.float32]) -> Counts:
    if isinstance(cost, LogReg):
        return np.bincount(targets[0].astype(int), minlength=cost.classes).astype(np.float64)
    shares: Counts = targets.sum(axis=1, dtype=np.float64)
    return shares


def _class_weights(counts: Counts) -> Counts:
    """Each class that has cases gets the same total weight, and the mean over the cases is 1."""
    weights, present = np.ones_like(counts), counts > 0
    weights[present] = counts.sum() / (present.sum() * counts[present])
    return weights


def _positive_weights(positives: Counts, cases: int) -> Counts:
    """Each label's positive cases weigh as much as its negative ones, if it has both."""
    weights, has_both = np.ones_like(positives), (positives > 0) & (positives < cases)
    weights[has_both] = (cases - positives[has_both]) / positives[has_both]
    return weights


def _log_line(cost: WeightedCost, counts: Counts, names: Sequence[str]) -> str:
    if len(names) == 2 and len(counts) == 1:  # a single output stands for the second class
        names = names[1:]
    titles = list(map(quoted, names)) if len(names) == len(counts) else [f"class {k}" for k in range(len(counts))]
    parts = [
        f"{cost.balanced_weights[k]:.3g} for {titles[k]} ({counts[k]:,.0f} case{'s' * int(counts[k] != 1)})"
        for k in np.argsort(counts, kind="stable")
    ]
    return f"Balanced class weights of {quoted(cost.name)}: {listed(parts, MOST_NAMED)}"
