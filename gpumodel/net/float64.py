"""A net's test form in plain float64 NumPy: slow, but exact enough for very short finite differences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.builder import (
    Axis,
    AxisMap,
    CostKind,
    Dense,
    LabelMap,
    LabelUse,
    Parameter,
    PoolKind,
    Shape,
    Slot,
    Windows,
)
from gpumodel.net.state import Arrays

Doubles = NDArray[np.float64]

LOG_OF_ZERO = -50.0


def _gelu(x: Doubles) -> Any:
    return x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


NEURONS: dict[str, Callable[[Any, float, float, float], Any]] = {
    "ident": lambda x, a, b, c: x,
    "logistic": lambda x, a, b, c: 1 / (1 + np.exp(-x)),
    "relu": lambda x, a, b, c: x.clip(0),
    "lrelu": lambda x, a, b, c: np.where(x > 0, x, a * x),
    "gelu": lambda x, a, b, c: _gelu(x),
    "gelutanh": lambda x, a, b, c: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x, a, b, c: x / (1 + np.exp(-x)),
    "hardsigmoid": lambda x, a, b, c: (x / 6 + 0.5).clip(0, 1),
    "hardswish": lambda x, a, b, c: x * (x / 6 + 0.5).clip(0, 1),
    "elu": lambda x, a, b, c: x.clip(0) + a * np.expm1(x.clip(max=0)),
    "softplus": lambda x, a, b, c: np.logaddexp(0, x),
    "mish": lambda x, a, b, c: x * np.tanh(np.logaddexp(0, x)),
    "brelu": lambda x, a, b, c: x.clip(0, a),
    "softrelu": lambda x, a, b, c: np.where(x > 4, x, np.log1p(np.exp(x))),
    "abs": lambda x, a, b, c: abs(x),
    "square": lambda x, a, b, c: x * x,
    "sqrt": lambda x, a, b, c: np.sqrt(x),
    "tanh": lambda x, a, b, c: a * np.tanh(b * x),
    "linear": lambda x, a, b, c: a * x + b,
    "log": lambda x, a, b, c: np.log(a + x),
    "drelu": lambda x, a, b, c: x - a * np.tanh(x / a),
    "exp": lambda x, a, b, c: np.exp(x),
    "sign": lambda x, a, b, c: np.sign(x),
    "power": lambda x, a, b, c: (a + b * x) ** c,
    "lab": lambda x, a, b, c: a + np.where(x > 0.0088564517, abs(x) ** 0.3333, 7.787037 * x + 0.13793103),
}
POOLS: dict[str, Callable[[Any], Any]] = {
    "max": lambda x: x.max(-1),
    "avg": lambda x: x.mean(-1),
    "sum": lambda x: x.sum(-1),
    "maxabs": lambda x: np.take_along_axis(x, abs(x).argmax(-1)[..., None], -1)[..., 0],
}


@dataclass
class Activations:
    array: Doubles  # (cases, channels, height, width)

    @property
    def shape(self) -> Shape:
        return Shape(*self.array.shape[1:])

    @property
    def flat(self) -> Doubles:
        return self.array.reshape(len(self.array), -1)


def vector(flat: Doubles) -> Activations:
    return Activations(flat[:, :, None, None])


def _spans(windows: Windows) -> list[slice]:
    starts = (windows.start + j * windows.stride for j in range(windows.count))
    step = windows.dilation
    return [slice(max(start, start % step), max(0, start + windows.size * step), step) for start in starts]


def _taps(span: slice, windows: Windows, index: int, length: int) -> slice:
    """The places of a window that lie on the image."""
    first = (span.start - (windows.start + index * windows.stride)) // windows.dilation
    return slice(first, first + len(range(length)[span]))


def _safe_log(x: Doubles) -> Doubles:
    return np.log(x, out=np.full_like(x, LOG_OF_ZERO), where=x > 0)


class Float64Builder:
    """The primitives of `Builder` that a test pass uses. `objective` adds up the weighted costs of each case."""

    training = False

    def __init__(self, state: Arrays, matrices: Sequence[NDArray[Any]]) -> None:
        self.state, self.matrices = state, matrices
        self.objective: Any = 0.0

    def enter(self, layer: str) -> None:
        self.layer = layer

    def array(self, slot: Slot) -> Doubles:
        stored = self.state[slot.layer][slot.key]
        return np.asarray(stored if slot.index is None else stored[slot.index], np.float64)

    def data(self, matrix: int, start: int, size: int) -> Activations:
        self.cases = self.matrices[matrix].shape[1]
        return vector(self.matrices[matrix][start : start + size].T.astype(np.float64))

    def view(self, x: Activations, shape: Shape) -> Activations:
        return Activations(x.array.reshape(len(x.array), shape.channels, shape.height, shape.width))

    def linear(self, terms: Sequence[Any], bias: Parameter | None, bias_per_filter: bool) -> Activations:
        total: Any = sum(self._dense(term) if isinstance(term, Dense) else self._filters(term) for term in terms)
        if bias is not None:
            total += self.array(bias.slot).reshape((total.shape[1], 1, 1) if bias_per_filter else total.shape[1:])
        return Activations(total)

    def _dense(self, term: Any) -> Any:
        runs = term.input.flat.reshape(len(term.input.flat), term.parts, -1)
        blocks = self.array(term.weights.slot).reshape(term.parts, runs.shape[2], -1)
        return (runs.swapaxes(0, 1) @ blocks).swapaxes(0, 1).reshape(-1, term.outputs, 1, 1)

    def _filters(self, term: Any) -> Doubles:
        x, rows, columns, groups = term.input.array, term.rows, term.columns, term.groups
        cases, channels, height, width = x.shape
        layout = (-1, channels // groups, rows.size, columns.size, groups, term.filters // groups)
        weights = np.moveaxis(self.array(term.weights.slot).reshape(layout), 4, 1)
        result = np.zeros((cases, term.filters, rows.count, columns.count))
        for (i, row), (j, column) in product(enumerate(_spans(rows)), enumerate(_spans(columns))):
            if (window := x[:, :, row, column]).size:
                module = weights[i * columns.count + j if term.local else 0]
                taps = module[:, :, _taps(row, rows, i, height), _taps(column, columns, j, width)]
                inputs = window.reshape(cases, groups, -1).swapaxes(0, 1)
                sums = inputs @ taps.reshape(groups, inputs.shape[2], -1)
                result[:, :, i, j] = sums.swapaxes(0, 1).reshape(cases, -1)
        return result

    def transposed(self, term: Any, bias: Parameter | None) -> Activations:
        x, rows, columns, groups, shape = term.input.array, term.rows, term.columns, term.groups, term.output
        layout = (shape.channels // groups, rows.size, columns.size, groups, -1)
        weights, runs = self.array(term.weights.slot).reshape(layout), x.reshape(len(x), groups, -1, *x.shape[2:])
        result = np.zeros((len(x), shape.channels, shape.height, shape.width))
        for (i, row), (j, column) in product(enumerate(_spans(rows)), enumerate(_spans(columns))):
            if (window := result[:, :, row, column]).size:
                taps = weights[:, _taps(row, rows, i, shape.height), _taps(column, columns, j, shape.width)]
                window += np.einsum("ngc,fyxgc->ngfyx", runs[..., i, j], taps).reshape(window.shape)
        return Activations(result if bias is None else result + self.array(bias.slot)[..., None])

    def batch_norm(
        self,
        x: Activations,
        scale: Parameter,
        shift: Parameter,
        mean: Slot,
        variance: Slot,
        keep: float,
        epsilon: float,
    ) -> Activations:
        centre, spread = self.statistics(x, mean, variance, frozen=keep == 1)
        factor, offset = (self.array(each.slot)[..., None] for each in (scale, shift))
        return Activations((x.array - centre) / np.sqrt(spread + epsilon) * factor + offset)

    def statistics(self, x: Activations, mean: Slot, variance: Slot, frozen: bool) -> tuple[Doubles, Doubles]:
        return self.array(mean)[..., None], self.array(variance)[..., None]

    def group_norm(
        self, x: Activations, scale: Parameter, shift: Parameter, groups: int, per_pixel: bool, epsilon: float
    ) -> Activations:
        runs, axes = x.array.reshape(len(x.array), groups, -1, x.shape.pixels), (2,) if per_pixel else (2, 3)
        standard = (runs - runs.mean(axes, keepdims=True)) / np.sqrt(runs.var(axes, keepdims=True) + epsilon)
        return self.scale_channels(Activations(standard.reshape(x.array.shape)), scale, shift)

    def scale_channels(self, x: Activations, scale: Parameter, shift: Parameter | None) -> Activations:
        offset = 0.0 if shift is None else self.array(shift.slot)[..., None]
        return Activations(x.array * self.array(scale.slot)[..., None] + offset)

    def neuron(self, x: Activations, name: str, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Activations:
        return Activations(NEURONS[name](x.array, a, b, c))

    def _joined(self, flat: Any, inputs: Sequence[Activations]) -> Activations:
        return self.view(vector(flat), next((x for x in inputs if x.shape.pixels > 1), inputs[0]).shape)

    def weighted_sum(self, inputs: Sequence[Activations], coefficients: Sequence[float]) -> Activations:
        return self._joined(sum(x.flat * factor for x, factor in zip(inputs, coefficients, strict=True)), inputs)

    def maximum(self, inputs: Sequence[Activations]) -> Activations:
        return self._joined(np.max([x.flat for x in inputs], axis=0), inputs)

    def product(self, x: Activations, y: Activations) -> Activations:
        return self._joined(x.flat * y.flat, [x, y])

    def broadcast(self, x: Activations, shape: Shape) -> Activations:
        return Activations(np.broadcast_to(x.array, (len(x.array), shape.channels, shape.height, shape.width)))

    def part(self, x: Activations, start: int, size: int) -> Activations:
        return vector(x.flat[:, start : start + size])

    def recall(self, slot: Slot, size: int) -> Activations:
        """Gives zeros. A builder sees one minibatch, which is therefore the first."""
        return vector(np.zeros((self.cases, size)))

    def remember(self, slot: Slot, x: Activations) -> None:
        pass

    def constant(self, x: Activations) -> Activations:
        return x

    def concat(self, inputs: Sequence[Activations]) -> Activations:
        return vector(np.hstack([x.flat for x in inputs]))

    def pool(self, x: Activations, kind: PoolKind, rows: Windows, columns: Windows) -> Activations:
        windows = [x.array[:, :, row, column] for row in _spans(rows) for column in _spans(columns)]
        values = np.stack([POOLS[kind](window.reshape(*window.shape[:2], -1)) for window in windows], -1)
        return self.view(Activations(values), Shape(x.shape.channels, rows.count, columns.count))

    def pool_channels(self, x: Activations, kind: PoolKind, channels: Windows) -> Activations:
        return Activations(
            np.stack([POOLS[kind](np.moveaxis(x.array[:, span], 1, -1)) for span in _spans(channels)], 1)
        )

    def cross_map_norm(
        self, x: Activations, size: int, blocked: bool, floor: float, scale: float, power: float
    ) -> Activations:
        starts = [c - c % size if blocked else c - size // 2 for c in range(x.shape.channels)]
        energy = np.stack([(x.array[:, max(0, start) : start + size] ** 2).sum(1) for start in starts], 1)
        return Activations(x.array * (floor + scale * energy) ** -power)

    def map_axis(self, x: Activations, axis: Axis, mapping: AxisMap) -> Activations:
        position = 1 + ("channels", "height", "width").index(axis)
        matrix = np.zeros((mapping.size, x.array.shape[position]))
        np.add.at(matrix, (mapping.targets, mapping.sources), mapping.weights)
        return Activations(np.moveaxis(np.tensordot(matrix, x.array, (1, position)), 0, position))

    def softmax(self, x: Activations, per_pixel: bool = False) -> Activations:
        axes = (1,) if per_pixel else (1, 2, 3)
        powers = np.exp(x.array - x.array.max(axes, keepdims=True))
        return Activations(powers / powers.sum(axes, keepdims=True))

    def total(self, x: Activations) -> Activations:
        return Activations(x.array.sum((2, 3), keepdims=True))

    def by_label(self, use: LabelUse, labels: LabelMap, x: Any, weights: Sequence[float] = ()) -> Activations:
        numbers, classes = self.view(cast(Activations, labels.numbers), labels.plane).array, labels.shape.channels
        marks = (numbers == np.arange(classes)[:, None, None]) & (numbers != labels.ignored)
        weight = (marks * np.reshape(weights or 1.0, (-1, 1, 1))).sum(1, keepdims=True)
        values: Any = 1.0 if x is None else self.view(x, labels.plane if use == "spread" else labels.shape).array
        if use == "wrong":
            values = values.argmax(1, keepdims=True) != numbers
        elif use != "kept":
            values = np.where(marks, values, 0)
        return Activations(weight * (values.sum(1, keepdims=True) if use == "own" else values))

    def cost(
        self,
        kind: CostKind,
        targets: Any,
        x: Activations,
        coeff: float,
        topk: int = 1,
        positive_weight: float = 1.0,
        smoothing: float = 0.0,
        class_weights: Sequence[float] = (),
        weigh_first: bool = False,
        gamma: float = 0.0,
    ) -> None:
        if not coeff:
            return
        y, weights = x.flat, np.asarray(class_weights or 1.0)

        def focal_log(p: Doubles) -> Any:
            return (1 - p).clip(0) ** gamma * _safe_log(p)

        if kind == "given":
            terms = y[:, :1]
        elif kind == "sum2":
            terms = y * y
        elif kind in ("logreg", "crossent"):
            wanted = targets.flat == np.arange(x.shape.size) if kind == "logreg" else targets.flat
            spread = (weights * wanted).sum(1, keepdims=True) if weigh_first else weights
            terms = -((1 - smoothing) * weights * wanted + smoothing * spread / x.shape.size) * focal_log(y)
        else:
            terms = -positive_weight * weights * targets.flat * focal_log(y) - (1 - targets.flat) * focal_log(1 - y)
        self.objective = self.objective + coeff * terms.sum(1)
