"""Chooses the 8-bit grids from real cases, and the products that must stay in floats. ONNX Runtime does the sums."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.interop.export.comparison import OutputChange
from gpumodel.interop.export.model import Exportable, ExportError
from gpumodel.interop.export.onnx_format import OnnxOps, graph_runner
from gpumodel.interop.export.ops import Grid
from gpumodel.interop.export.rounding import PRODUCT, GraphStep, Rounding, RoundingOps

Floats = NDArray[np.float32]

VALUES_AT_A_TIME = 1 << 18  # of the input; all tensors of these cases are in memory at once
WHOLE_IMAGES = 0.9  # the share of images whose largest value is within the grid; the rest would coarsen it for all
TRIAL_CASES = 64
TOLERATED_CHANGE = 0.015  # in the last products' results, which unlike probabilities show it on training cases too
FLOAT_SHARES = (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # of the products, tried in turn
SMALL_FILTER = 49  # weights; so few take little room, and do not average out their rounding errors


@dataclass(frozen=True)
class Calibration:
    rounding: Rounding
    products: int
    in_floats: int


@dataclass(frozen=True)
class _Product:
    step: int
    reads: str
    ends: dict[int, str]  # the steps that must be rounded for it to run in integers, with their tensors
    is_last: bool  # no product reads what follows from it. Its results keep all their digits.
    is_small: bool


class _Spread:
    """How the values of a tensor lie, over the cases so far."""

    def __init__(self) -> None:
        self._extremes: list[Floats] = []
        self._moments: Any = 0.0  # the count, sum and sum of squares of each channel
        self._is_image = False

    def add(self, tensor: Floats) -> None:
        values = tensor.reshape(*tensor.shape[:2], -1)
        if not np.isfinite(values).all():
            raise ExportError("The net gives NaN or infinity on the calibration cases. Export another checkpoint.")
        self._is_image = values.shape[2] > 1
        self._extremes.append(np.stack([-values.min(axis=(1, 2)), values.max(axis=(1, 2))], axis=1))
        sums, squares = (powers.sum(axis=(0, 2), dtype=np.float64) for powers in (values, np.square(values)))
        self._moments += np.stack([np.full_like(sums, values[:, 0].size), sums, squares])

    @property
    def grid(self) -> Grid:
        reach = np.quantile(np.concatenate(self._extremes), WHOLE_IMAGES if self._is_image else 1, axis=0)
        below, above = np.maximum(reach, 0).tolist()
        scale = max((below + above) / 255, 1e-9)
        return Grid(scale, round(below / scale))

    @property
    def means(self) -> NDArray[np.float64]:
        count, sums, _ = self._moments
        return np.asarray(sums / count)

    @property
    def damage(self) -> float:
        """The share of a channel's variance that would be rounding error, on average. A narrow channel loses all."""
        count, sums, squares = self._moments
        variances, noise = squares / count - (sums / count) ** 2, self.grid.scale**2 / 12
        shares = noise / (noise + variances[variances > 0])
        return float(shares.mean()) if shares.size else 0.0


def calibrate(model: Exportable, cases: NDArray[Any]) -> Calibration:
    """Rounds as many products as the net's last scores can bear. `cases` are values of its only input."""
    products = _products(_build(model, Rounding())[1])
    if not products:
        raise ExportError("These outputs need no conv or fc layer, so there is nothing to quantise. Leave out --int8.")
    by_tensor = {tensor: _Spread() for product in products for tensor in product.ends.values()}
    for found in _run(model, Rounding(), lambda _: list(by_tensor), cases):
        for spread, values in zip(by_tensor.values(), found, strict=True):
            spread.add(values)
    spreads = {step: by_tensor[tensor] for product in products for step, tensor in product.ends.items()}
    means = {product.step: by_tensor[product.reads].means for product in products}

    def last_scores(rounding: Rounding) -> list[Floats]:
        lasts = [product.step for product in products if product.is_last]
        chunks = _run(model, rounding, lambda steps: [steps[last].tensor for last in lasts], cases[:TRIAL_CASES])
        return list(map(np.concatenate, zip(*chunks, strict=True)))

    exact = last_scores(Rounding())
    products.sort(key=lambda product: -max(spreads[step].damage for step in product.ends))
    for count in sorted({math.ceil(share * len(products)) for share in FLOAT_SHARES}):
        grids = {step: spreads[step].grid for product in products[count:] for step in product.ends}
        floats = [product for product in products if not product.ends.keys() <= grids.keys()]
        rounding = Rounding(grids, frozenset(product.step for product in floats if product.is_small), means)
        pairs = zip(exact, last_scores(rounding), strict=True)
        if all(OutputChange().add(*pair).share <= TOLERATED_CHANGE for pair in pairs):
            break
    return Calibration(rounding, len(products), len(floats))


def _products(steps: Sequence[GraphStep]) -> list[_Product]:
    readers, feeds_product = defaultdict[int, list[int]](list), set[int]()
    for number, step in reversed(list(enumerate(steps))):
        for source in step.sources:
            readers[source.step].append(number)
            if step.kind == PRODUCT or number in feeds_product:
                feeds_product.add(source.step)
    products = []
    for number, step in enumerate(steps):
        if step.weights is None:
            continue
        ends = {source.step: source.tensor for source in step.sources}
        if number in feeds_product:  # a ReLU joins the product, whose grid then spends nothing on negative values
            end = readers[number][0] if [steps[reader].kind for reader in readers[number]] == ["Relu"] else number
            ends[end] = steps[end].tensor
        is_small = step.weights.ndim > 2 and step.weights[..., 0].size <= SMALL_FILTER
        products.append(_Product(number, step.sources[0].tensor, ends, number not in feeds_product, is_small))
    return products


def _build(model: Exportable, rounding: Rounding) -> tuple[OnnxOps, list[GraphStep]]:
    ops = RoundingOps(graph := OnnxOps(), rounding)
    model.compute_rounded(ops, {given.name: given.name for given in model.inputs.values()})
    return graph, ops.steps


def _run(
    model: Exportable, rounding: Rounding, choose: Callable[[list[GraphStep]], list[str]], cases: NDArray[Any]
) -> Iterator[list[Floats]]:
    """Yields the chosen tensors, for a few cases at a time."""
    graph, steps = _build(model, rounding)
    names, count = choose(steps), max(VALUES_AT_A_TIME // cases[0].size, 1)
    compute = graph_runner(model, graph, {name: name for name in names})
    for first in range(0, len(cases), count):
        results = compute({model.inputs[0].name: cases[first : first + count]})
        yield [results[name] for name in names]
