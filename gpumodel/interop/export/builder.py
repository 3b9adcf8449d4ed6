"""The primitives of a test pass, made of operations that TensorFlow, LiteRT and ONNX all have built in."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpumodel.interop.export.folding import Fold
from gpumodel.interop.export.images import INTERLEAVED, PLANAR, ImageOps, Images, inside, places_under, resized, sides
from gpumodel.interop.export.ops import Binary, Ops, Sliding, Tensor
from gpumodel.net.builder import (
    Axis,
    AxisMap,
    Dense,
    Filters,
    Parameter,
    PoolKind,
    Shape,
    Slot,
    TransposedFilters,
    Windows,
)
from gpumodel.net.state import Arrays

SOFTRELU_LINEAR_ABOVE = 4.0
LAB_LINEAR_BELOW = 0.0088564517


def _affine(ops: Ops, x: Tensor, factor: float, term: float = 0.0) -> Tensor:
    x = x if factor == 1 else ops.apply("Mul", x, factor)
    return x if term == 0 else ops.apply("Add", x, term)


def _tanh(ops: Ops, x: Tensor, a: float, b: float) -> Tensor:
    return _affine(ops, ops.apply("Tanh", _affine(ops, x, b)), a)


def _softrelu(ops: Ops, x: Tensor) -> Tensor:
    soft = ops.apply("Log", ops.apply("Add", ops.apply("Exp", ops.apply("Min", x, SOFTRELU_LINEAR_ABOVE)), 1.0))
    return ops.apply("Where", ops.apply("Greater", x, SOFTRELU_LINEAR_ABOVE), x, soft)


def _hard_sigmoid(ops: Ops, x: Tensor) -> Tensor:
    return ops.apply("Min", ops.apply("Relu", _affine(ops, x, 1 / 6, 0.5)), 1.0)


def _tanh_gelu(ops: Ops, x: Tensor) -> Tensor:
    inner = ops.apply("Sub", x, ops.apply("Div", ops.apply("Pow", x, 3.0), -1 / 0.044715))
    return ops.apply("Mul", x, ops.apply("Sigmoid", ops.apply("Div", inner, math.sqrt(math.pi / 8))))


def _elu(ops: Ops, x: Tensor, a: float) -> Tensor:
    return ops.apply("Add", ops.apply("Relu", x), _affine(ops, ops.apply("Exp", ops.apply("Min", x, 0.0)), a, -a))


def _softplus(ops: Ops, x: Tensor) -> Tensor:
    small = ops.apply("Exp", _affine(ops, ops.apply("Abs", x), -1))
    return ops.apply("Add", ops.apply("Relu", x), ops.apply("Log", _affine(ops, small, 1, 1)))


def _sign(ops: Ops, x: Tensor) -> Tensor:
    return ops.apply(
        "Where", ops.apply("Greater", x, 0.0), 1.0, ops.apply("Where", ops.apply("Greater", 0.0, x), -1.0, x)
    )


def _lab(ops: Ops, x: Tensor) -> Tensor:
    root = ops.apply("Pow", ops.apply("Max", x, LAB_LINEAR_BELOW), 0.3333)
    return ops.apply("Where", ops.apply("Greater", x, LAB_LINEAR_BELOW), root, _affine(ops, x, 7.787037, 0.13793103))


NEURONS: dict[str, Callable[[Ops, Tensor, float, float, float], Tensor]] = {
    "ident": lambda ops, x, a, b, c: x,
    "logistic": lambda ops, x, a, b, c: ops.apply("Sigmoid", x),
    "relu": lambda ops, x, a, b, c: ops.apply("Relu", x),
    "lrelu": lambda ops, x, a, b, c: ops.apply("Where", ops.apply("Greater", x, 0.0), x, _affine(ops, x, a)),
    "gelu": lambda ops, x, a, b, c: ops.gelu(x),
    "silu": lambda ops, x, a, b, c: ops.apply("Mul", x, ops.apply("Sigmoid", x)),
    "gelutanh": lambda ops, x, a, b, c: _tanh_gelu(ops, x),
    "hardsigmoid": lambda ops, x, a, b, c: _hard_sigmoid(ops, x),
    "hardswish": lambda ops, x, a, b, c: ops.apply("Mul", x, _hard_sigmoid(ops, x)),
    "elu": lambda ops, x, a, b, c: _elu(ops, x, a),
    "softplus": lambda ops, x, a, b, c: _softplus(ops, x),
    "mish": lambda ops, x, a, b, c: ops.apply("Mul", x, ops.apply("Tanh", _softplus(ops, x))),
    "brelu": lambda ops, x, a, b, c: ops.apply("Min", ops.apply("Relu", x), a),
    "softrelu": lambda ops, x, a, b, c: _softrelu(ops, x),
    "drelu": lambda ops, x, a, b, c: ops.apply("Sub", x, _tanh(ops, x, a, 1 / a)),
    "abs": lambda ops, x, a, b, c: ops.apply("Abs", x),
    "square": lambda ops, x, a, b, c: ops.apply("Mul", x, x),
    "sqrt": lambda ops, x, a, b, c: ops.apply("Sqrt", x),
    "log": lambda ops, x, a, b, c: ops.apply("Log", _affine(ops, x, 1, a)),
    "tanh": lambda ops, x, a, b, c: _tanh(ops, x, a, b),
    "linear": lambda ops, x, a, b, c: _affine(ops, x, a, b),
    "exp": lambda ops, x, a, b, c: ops.apply("Exp", x),
    "sign": lambda ops, x, a, b, c: _sign(ops, x),
    "power": lambda ops, x, a, b, c: ops.apply("Pow", _affine(ops, x, b, a), c),
    "lab": lambda ops, x, a, b, c: _affine(ops, _lab(ops, x), 1, a),
}


class ExportBuilder:
    """A `Builder` without the costs and the training forms."""

    training = False

    def __init__(self, ops: Ops, state: Arrays, inputs: Mapping[int | str, Images], folds: Mapping[str, Fold]) -> None:
        """`inputs` has the matrices by number, and what is recalled by layer."""
        self._ops = ops
        self._images = ImageOps(ops)
        self._state = state
        self._inputs = inputs
        self._folds = folds
        self._fold: Fold | None = None  # of the layer being built
        self._matrices: dict[tuple[Slot, Fold | None], Tensor] = {}  # a recurrent layer uses its weights in every step
        self.remembered: dict[str, Images] = {}  # by layer

    def enter(self, layer: str) -> None:
        self._fold = self._folds.get(layer)

    def data(self, matrix: int, start: int, size: int) -> Images:
        x = self._inputs[matrix]
        return x if size == x.shape.size else self.part(x, start, size)

    def part(self, x: Images, start: int, size: int) -> Images:
        return self._images.cut(self.view(x, Shape(x.shape.size)), "channels", range(start, start + size))

    def view(self, x: Images, shape: Shape) -> Images:
        return self._images.view(x, shape)

    def constant(self, x: Images) -> Images:
        return x

    def recall(self, slot: Slot, size: int) -> Images:
        return self._inputs[slot.layer]

    def remember(self, slot: Slot, x: Images) -> None:
        self.remembered[slot.layer] = x

    # Weights

    def linear(self, terms: Sequence[Dense | Filters], bias: Parameter | None, bias_per_filter: bool) -> Images:
        first, *others = terms
        biases = self._folded_biases(bias, first.outputs if isinstance(first, Dense) else first.filters)
        shared = biases.ravel() if biases is not None and biases.shape[1] == 1 else None
        total = self._combined("Add", [self._term(first, shared), *(self._term(term, None) for term in others)])
        if biases is None or shared is not None:
            return total
        return self._with_planes("Add", total, biases.reshape(sides(total.shape, PLANAR)))

    def transposed(self, term: TransposedFilters, bias: Parameter | None) -> Images:
        """One convolution gives a channel for each place within a stride. Those are then spread over the pixels."""
        ops, shape, x = self._ops, term.output, cast(Images, term.input)
        (down, rows), (across, columns) = _phases(term.rows, shape.height), _phases(term.columns, shape.width)
        layout = shape.channels // term.groups, term.rows.size, term.columns.size, term.groups, -1
        weights = self._array(term.weights.slot).reshape(layout)
        filters = np.einsum("fyxgc,yip,xjq->cijgfpq", weights, down, across, optimize=True)
        filters = filters.reshape(*filters.shape[:3], -1)
        strides = term.rows.stride, term.columns.stride
        biases = None if bias is None else self._array(bias.slot).ravel().repeat(math.prod(strides))

        def convolve(tensor: Tensor, sliding: Sliding) -> Tensor:
            return ops.convolve(tensor, filters, biases, sliding, term.groups)

        phases = self._images.flat(self._images.slide(x, rows, columns, filters.shape[-1], convolve))
        spread = ops.transpose(ops.reshape(phases, [-1, *strides, rows.count, columns.count]), [0, 3, 1, 4, 2])
        y = self._images.from_flat(spread, Shape(shape.channels, rows.count * strides[0], columns.count * strides[1]))
        y = self._images.cut(y, "height", range(-term.rows.start, shape.height - term.rows.start))
        return self._images.cut(y, "width", range(-term.columns.start, shape.width - term.columns.start))

    def batch_norm(
        self, x: Images, scale: Parameter, shift: Parameter, mean: Slot, variance: Slot, keep: float, epsilon: float
    ) -> Images:
        """Normalises, unless that is folded. The mean goes first: in the shift, a large one would cost precision."""
        if any(fold.norm == mean.layer for fold in self._folds.values()):
            return x
        centred = self._with_planes("Sub", x, self._array(mean)[..., None])
        standard = self._with_planes("Div", centred, np.sqrt(self._array(variance) + epsilon)[..., None])
        return self.scale_channels(standard, scale, shift)

    def group_norm(
        self, x: Images, scale: Parameter, shift: Parameter, groups: int, per_pixel: bool, epsilon: float
    ) -> Images:
        ops, places = self._ops, x.shape.pixels if per_pixel else 1
        count = x.shape.size // (groups * places)

        def mean(runs: Tensor) -> Tensor:
            return ops.reshape(ops.apply("Div", ops.total(runs, 2), count), [-1, groups, 1, places])

        runs = ops.reshape(self._images.flat(x), [-1, groups, count, places])
        centred = ops.apply("Sub", runs, mean(runs))
        spreads = ops.apply("Sqrt", ops.apply("Sub", mean(ops.apply("Pow", centred, 2.0)), -epsilon))
        standard = self._images.from_flat(ops.apply("Div", centred, spreads), x.shape)
        return self.scale_channels(standard, scale, shift)

    def scale_channels(self, x: Images, scale: Parameter, shift: Parameter | None) -> Images:
        scaled = self._with_planes("Mul", x, self._array(scale.slot)[..., None])
        return scaled if shift is None else self._with_planes("Add", scaled, self._array(shift.slot)[..., None])

    def _array(self, slot: Slot) -> NDArray[Any]:
        stored = self._state[slot.layer][slot.key]
        return np.asarray(stored if slot.index is None else stored[slot.index])

    def _folded_biases(self, bias: Parameter | None, channels: int) -> NDArray[Any] | None:
        """(channels, 1), or (channels, places) if each place has its own."""
        own = None if bias is None else self._array(bias.slot).reshape(channels, -1)
        if not self._fold:
            return own
        return self._fold.terms[:, None] + (0 if own is None else own * self._fold.factors[:, None])

    def _folded_weights(self, term: Dense | Filters) -> NDArray[Any]:
        weights = self._array(term.weights.slot)
        if not self._fold:
            return weights
        parts, columns = term.parts if isinstance(term, Dense) else 1, weights.shape[1]
        factors = self._fold.factors.reshape(parts, 1, columns).astype(np.float32)
        scaled: NDArray[Any] = weights.reshape(parts, -1, columns) * factors
        return scaled.reshape(weights.shape)

    def _term(self, term: Dense | Filters, bias: NDArray[Any] | None) -> Images:
        """Builds one input's product. `bias` has a value for each channel of the result."""
        x = cast(Images, term.input)
        if isinstance(term, Dense) and term.parts == 1:
            return self._images.from_flat(self._dense(self._images.flat(x), term, bias), Shape(term.outputs))
        weights = self._folded_weights(term)
        if isinstance(term, Dense):
            y = self._images.from_flat(self._split_dense(self._images.flat(x), weights, term), Shape(term.outputs))
        elif term.local:
            shape = Shape(term.filters, term.rows.count, term.columns.count)
            y = self._images.from_flat(self._local(x, weights, term), shape)
        else:
            return self._convolution(x, weights, term, bias)
        return y if bias is None else self._with_planes("Add", y, bias[:, None, None])

    def _convolution(self, x: Images, weights: NDArray[Any], term: Filters, bias: NDArray[Any] | None) -> Images:
        filters = weights.reshape(-1, term.rows.size, term.columns.size, term.filters)

        def convolve(tensor: Tensor, sliding: Sliding) -> Tensor:
            return self._ops.convolve(tensor, filters, bias, sliding, term.groups)

        return self._images.slide(x, term.rows, term.columns, term.filters, convolve)

    def _dense(self, flat: Tensor, term: Dense, bias: NDArray[Any] | None) -> Tensor:
        key = term.weights.slot, self._fold
        if key not in self._matrices:
            self._matrices[key] = self._ops.constant(self._folded_weights(term))
        return self._ops.dense(flat, self._matrices[key], bias)

    def _split_dense(self, flat: Tensor, weights: NDArray[Any], term: Dense) -> Tensor:
        ops, blocks = self._ops, weights.reshape(term.parts, -1, weights.shape[1])
        runs = ops.transpose(ops.reshape(flat, [-1, *blocks.shape[:2]]), [1, 0, 2])
        return ops.transpose(ops.apply("MatMul", runs, blocks), [1, 0, 2])

    def _local(self, x: Images, weights: NDArray[Any], term: Filters) -> Tensor:
        """Builds a local layer, which no format has, as one matrix product for each output pixel and group."""
        ops, pixels = self._ops, term.rows.count * term.columns.count
        padded = self._images.covered(x, {"height": term.rows, "width": term.columns})
        rows, columns = (places_under(along) - along.start for along in (term.rows, term.columns))
        index = np.arange(padded.shape.size).reshape(-1, padded.shape.height, padded.shape.width)
        index = index[:, rows][..., columns].transpose(1, 3, 0, 2, 4)  # row, column, channel, and the two taps
        grouped = weights.reshape(pixels, -1, term.groups, term.filters // term.groups).transpose(0, 2, 1, 3)
        blocks = grouped.reshape(-1, *grouped.shape[2:])

        patches = ops.reshape(ops.gather(self._images.flat(padded), 1, index.ravel()), [-1, *blocks.shape[:2]])
        products = ops.transpose(ops.apply("MatMul", ops.transpose(patches, [1, 0, 2]), blocks), [1, 0, 2])
        return ops.transpose(ops.reshape(products, [-1, pixels, term.filters]), [0, 2, 1])

    # Element by element

    def neuron(self, x: Images, name: str, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Images:
        return Images(NEURONS[name](self._ops, x.tensor, a, b, c), x.shape)

    def weighted_sum(self, inputs: Sequence[Images], coefficients: Sequence[float]) -> Images:
        terms = zip(inputs, coefficients, strict=True)
        return self._combined("Add", [Images(_affine(self._ops, x.tensor, factor), x.shape) for x, factor in terms])

    def maximum(self, inputs: Sequence[Images]) -> Images:
        return self._combined("Max", inputs)

    def product(self, x: Images, y: Images) -> Images:
        return self._combined("Mul", [x, y])

    def broadcast(self, x: Images, shape: Shape) -> Images:
        missing = [whole // have for whole, have in zip(sides(shape, PLANAR), sides(x.shape, PLANAR), strict=True)]
        return Images(self._with_planes("Mul", x, np.ones(missing)).tensor, shape)

    def concat(self, inputs: Sequence[Images]) -> Images:
        if len({(x.shape.height, x.shape.width) for x in inputs}) > 1:
            inputs = [self.view(x, Shape(x.shape.size)) for x in inputs]
        joined = self._ops.concat([x.tensor for x in inputs], self._images.position("channels"))
        return Images(joined, resized(inputs[0].shape, "channels", sum(x.shape.channels for x in inputs)))

    def softmax(self, x: Images, per_pixel: bool = False) -> Images:
        if not per_pixel:
            return self._images.from_flat(self._ops.softmax(self._images.flat(x)), x.shape)
        return self._images.arranged(self._ops.softmax(self._images.interleaved(x)), x.shape, INTERLEAVED)

    def total(self, x: Images) -> Images:
        planes = self._ops.reshape(self._images.flat(x), [-1, x.shape.channels, x.shape.pixels])
        return self._images.from_flat(self._ops.total(planes, 2), Shape(x.shape.channels))

    def _combined(self, name: Binary, inputs: Sequence[Images]) -> Images:
        shape = next((x for x in inputs if x.shape.pixels > 1), inputs[0]).shape
        return Images(reduce(partial(self._ops.apply, name), (self.view(x, shape).tensor for x in inputs)), shape)

    def _with_planes(self, name: Binary, x: Images, planes: NDArray[Any]) -> Images:
        return Images(self._ops.apply(name, x.tensor, self._images.constant(planes)), x.shape)

    # Windows

    def pool(self, x: Images, kind: PoolKind, rows: Windows, columns: Windows) -> Images:
        """Pools with explicit margins and corrected divisors, since the formats' own pools differ on overhangs."""
        rows, columns = _trimmed(rows, x.shape.height), _trimmed(columns, x.shape.width)
        if kind == "maxabs":
            return self._largest_magnitudes(self._largest_magnitudes(x, "width", columns), "height", rows)
        operation = self._ops.max_pool if kind == "max" else self._ops.average_pool
        result = self._images.slide(x, rows, columns, x.shape.channels, operation)
        if kind == "sum":
            return self.weighted_sum([result], [rows.size * columns.size])
        shares = np.outer(inside(rows, x.shape.height).mean(1), inside(columns, x.shape.width).mean(1))
        return result if kind == "max" or shares.min() == 1 else self._with_planes("Mul", result, 1 / shares[None])

    def _largest_magnitudes(self, x: Images, axis: Axis, windows: Windows) -> Images:
        """Pools by magnitude along one axis. Of equal magnitudes, the last wins."""
        apply = self._ops.apply

        def larger(best: Tensor, other: Tensor) -> Tensor:
            return apply("Where", apply("Greater", apply("Abs", best), apply("Abs", other)), best, other)

        taps = self._images.taps(x, axis, windows)
        return Images(reduce(larger, (tap.tensor for tap in taps)), taps[0].shape)

    def pool_channels(self, x: Images, kind: PoolKind, channels: Windows) -> Images:
        assert kind == "max"
        # A window that overhangs holds the first or last channel, so that can stand in for those beyond.
        places = places_under(_trimmed(channels, x.shape.channels)).clip(0, x.shape.channels - 1)
        return self.maximum([self._images.gather(x, "channels", tap) for tap in places.T])

    def cross_map_norm(self, x: Images, size: int, blocked: bool, floor: float, scale: float, power: float) -> Images:
        channels = x.shape.channels
        windows = Windows(size, size, 0, -(-channels // size)) if blocked else Windows(size, 1, -(size // 2), channels)
        squares = self._images.taps(self.neuron(x, "square"), "channels", _trimmed(windows, channels))
        factors = self.neuron(self._combined("Add", squares), "power", floor, scale, -power)
        if blocked:
            factors = self._images.gather(factors, "channels", np.arange(channels) // size)
        return self.product(x, factors)

    def map_axis(self, x: Images, axis: Axis, mapping: AxisMap) -> Images:
        sources, weights = _rows_of_one_length(mapping)
        picked = self._images.gather(x, axis, sources.ravel())
        if weights.shape[1] == 1 and (weights == 1).all():
            return picked
        ops, shape = self._ops, resized(x.shape, axis, mapping.size)
        inner = math.prod(sides(shape, ops.layout)[self._images.position(axis) :])
        terms = ops.apply("Mul", ops.reshape(picked.tensor, [-1, *weights.shape, inner]), weights[..., None])
        return Images(ops.reshape(ops.total(terms, 2), [-1, *sides(shape, ops.layout)]), shape)


def _phases(windows: Windows, length: int) -> tuple[NDArray[np.float32], Windows]:
    """For one axis of a transposed convolution, the ordinary windows that give a stride's worth of outputs each.

    The array is (taps, places of such a window, places in a stride), and 1 where a tap belongs.
    """
    taps, size = np.arange(windows.size), (windows.reach - 1) // windows.stride + 1
    shifts, phases = np.divmod(taps * windows.dilation, windows.stride)
    belongs = np.zeros((windows.size, size, windows.stride), np.float32)
    belongs[taps, size - 1 - shifts, phases] = 1
    return belongs, Windows(size, 1, 1 - size, -((windows.start - length) // windows.stride))


def _trimmed(windows: Windows, length: int) -> Windows:
    """Drops the places that lie outside for every window: a global pool may name any large size."""
    last_start = windows.start + (windows.count - 1) * windows.stride
    first, end = max(0, -last_start), min(windows.size, length - windows.start)
    return Windows(end - first, windows.stride if windows.count > 1 else 1, windows.start + first, windows.count)


def _rows_of_one_length(mapping: AxisMap) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
    """The sources and weights of each target. Short rows are filled up with the weight 0."""
    order = np.argsort(mapping.targets, kind="stable")
    targets = mapping.targets[order]
    columns = np.arange(len(targets)) - np.searchsorted(targets, targets)
    shape = mapping.size, columns.max() + 1
    sources, weights = np.zeros(shape, np.int64), np.zeros(shape)
    sources[targets, columns], weights[targets, columns] = mapping.sources[order], mapping.weights[order]
    return sources, weights
