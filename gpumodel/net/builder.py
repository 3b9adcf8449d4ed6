"""The primitives that layers are made of. A layer's `emit` calls these; `gpumodel.plan` implements them.

Layers state the forward pass only, in cuda-convnet's terms. Gradients, fusion and layouts are the planner's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from providers.sides import size_text


@dataclass(frozen=True)
class Shape:
    """The shape of one case. Value (c, y, x) has the flat index (c * height + y) * width + x."""

    channels: int
    height: int = 1
    width: int = 1

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def size(self) -> int:
        return self.channels * self.pixels

    @property
    def height_by_width(self) -> str:
        return size_text(self.height, self.width)


@dataclass(frozen=True)
class Windows:
    """Along one axis, window j of `count` covers `size` places from `start + j * stride`. It may overhang."""

    size: int
    stride: int
    start: int
    count: int
    dilation: int = 1  # the distance between a window's places; for filters only

    @property
    def reach(self) -> int:
        """The distance from a window's first place to its last."""
        return (self.size - 1) * self.dilation + 1

    @classmethod
    def covering(cls, length: int, size: int, stride: int, dilation: int = 1) -> "Windows":
        """TensorFlow's SAME: ceil(length / stride) windows, centred. Of an odd overhang the end gets more."""
        count = -(-length // stride)
        overhang = max(0, (count - 1) * stride + (size - 1) * dilation + 1 - length)
        return cls(size, stride, -(overhang // 2), count, dilation)


@dataclass(frozen=True)
class Slot:
    """Names the float32 array `model_state['layers'][layer][key]`, or item `index` of that list."""

    layer: str
    key: str
    index: int | None = None


class Rate(Protocol):
    @property
    def base(self) -> float:
        """The rate before any schedule; 0 freezes the array."""

    @property
    def smooth(self) -> bool:
        """Whether it follows the progress from step to step, and not only from batch to batch."""

    def at(self, progress: float) -> float: ...


@dataclass(frozen=True)
class NormLimits:
    """After each update, every filter is scaled so that its norm lies in low..high."""

    low: float
    high: float
    contrast: bool = False  # the norm is taken about the filter's mean, and divided by its length


@dataclass(frozen=True)
class Optimizer:
    """With g the mean gradient, r the rate, m the momentum and d the decay:

    momentum: inc = m * inc - r * (g + d * w); w += inc
    nesterov: the same inc; w += m * inc - r * (g + d * w)
    adamw: m is the first moment's; w += inc = -r * (mean / (sqrt(squares) + epsilon) + d * w), both without bias
    muon: mean = m * mean + g; w += inc = -r * (o + d * w), where o is g + m * mean, as a (filters, rest) matrix,
        made orthogonal and scaled by sqrt(max(1, filters / rest))

    The moments are stored under `key + 'Mean'` and `key + 'Squares'`, and start at zero.
    """

    kind: Literal["momentum", "nesterov", "adamw", "muon"] = "momentum"
    squares_momentum: float = 0.999
    epsilon: float = 1e-8
    iterations: int = 5  # of Newton and Schulz's method

    @property
    def has_moments(self) -> bool:
        return self.kind in ("adamw", "muon")


@dataclass(frozen=True)
class Parameter:
    """One use of a trainable array, with its update rule. The momentum is stored under `key + 'Inc'`."""

    slot: Slot  # key 'weights' or 'biases'; of this use, also where the array is borrowed
    rate: Rate
    momentum: float
    decay: float = 0.0
    period: int = 1  # passes between updates
    own_rate: bool = False  # this use's gradient counts at its own rate of the pass, not the owner's of the update
    limits: tuple[NormLimits, ...] = ()
    owner: "Parameter | None" = None  # the first use, if the array is borrowed
    optimizer: Optimizer = field(default_factory=Optimizer)
    clip: float = 0.0  # above 0: the mean gradients of all arrays with this value are scaled to at most this joint norm
    # Above 0: tests use `key + 'Average'`, which starts at the array and keeps at update n, counted from 1, the share
    # min(average, n / (n + 9)) of itself. A batch norm's statistics are averaged as its scale is.
    average: float = 0.0


class Value(Protocol):
    """The output of a primitive, for every case of a minibatch."""

    @property
    def shape(self) -> Shape: ...


@dataclass(frozen=True)
class Dense:
    """Weights (inputs, outputs per part). Part p reads the p-th run of consecutive inputs."""

    input: Value
    weights: Parameter
    outputs: int  # over all parts
    parts: int = 1


@dataclass(frozen=True)
class Filters:
    """Weights (channels per group * taps, filters); if `local`, one such block per output pixel."""

    input: Value
    weights: Parameter
    filters: int  # over all groups
    rows: Windows
    columns: Windows
    groups: int = 1
    local: bool = False


@dataclass(frozen=True)
class TransposedFilters:
    """The gradient at the input of a convolution from `output` to `input`, with that one's weights and windows."""

    input: Value
    weights: Parameter
    output: Shape
    rows: Windows
    columns: Windows
    groups: int = 1


@dataclass(frozen=True)
class LabelMap:
    """A class number for each pixel. A pixel counts unless its number is `ignored`, or no class."""

    numbers: Value
    shape: Shape  # with a channel for each class
    ignored: int = -1

    @property
    def plane(self) -> Shape:
        return Shape(1, self.shape.height, self.shape.width)


@dataclass(frozen=True, eq=False)
class AxisMap:
    """A sparse matrix: out[targets[k]] += weights[k] * in[sources[k]], for `size` places of output."""

    size: int
    targets: NDArray[np.integer]
    sources: NDArray[np.integer]
    weights: NDArray[np.floating]


Axis = Literal["channels", "height", "width"]
PoolKind = Literal["max", "maxabs", "avg", "sum"]
CostKind = Literal["logreg", "crossent", "bce", "dce", "sum2", "given"]
LabelUse = Literal["own", "spread", "kept", "wrong"]


class Builder(Protocol):
    @property
    def training(self) -> bool:
        """Whether random and batch-dependent layers take their training form."""

    def enter(self, layer: str) -> None:
        """What follows belongs to this layer. Its name labels the ops and keys their random numbers."""

    def data(self, matrix: int, start: int, size: int) -> Value:
        """`size` rows of a provider's matrix, as a flat vector."""

    def view(self, x: Value, shape: Shape) -> Value:
        """The same flat values under another shape."""

    def linear(self, terms: Sequence[Dense | Filters], bias: Parameter | None, bias_per_filter: bool) -> Value:
        """The sum of the terms, plus a bias for each filter or for each output. A layer may repeat a `Parameter`."""

    def transposed(self, term: TransposedFilters, bias: Parameter | None) -> Value:
        """A transposed convolution, plus a bias for each channel."""

    def batch_norm(
        self, x: Value, scale: Parameter, shift: Parameter, mean: Slot, variance: Slot, keep: float, epsilon: float
    ) -> Value:
        """Normalises each channel. Training keeps the share `keep` of the running mean and (unbiased) variance.

        With a `keep` of 1 they never change, and training too normalises by them.
        """

    def group_norm(
        self, x: Value, scale: Parameter, shift: Parameter, groups: int, per_pixel: bool, epsilon: float
    ) -> Value:
        """Each case's runs of consecutive channels get mean 0 and variance 1, over all pixels or at each one.

        `scale` and `shift` then apply per channel.
        """

    def scale_channels(self, x: Value, scale: Parameter, shift: Parameter | None) -> Value:
        """x * scale + shift, with one of each for a channel."""

    def neuron(self, x: Value, name: str, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
        """Any neuron of a cfg file, or `power`: (a + b * x) ** c, or `lab`: CIELAB's cube-root curve, plus a.

        There are also `exp`, and `sign`, through which no gradient passes. `log` of a softmax is taken from its scores.
        `softrelu` has the slope 1 where x is above a. `gelu` is the exact one; `lrelu` has the slope a below 0.
        """

    def dropout(self, x: Value, keep: float, scale: float) -> Value:
        """`scale * x` with probability `keep`, else 0."""

    def drop_cases(self, x: Value, keep: float, scale: float) -> Value:
        """Dropout with one draw for all of a case."""

    def weighted_sum(self, inputs: Sequence[Value], coefficients: Sequence[float]) -> Value:
        """A sum of inputs of one size. Like `maximum` and `product`, it has the shape of the first that is an image."""

    def maximum(self, inputs: Sequence[Value]) -> Value: ...

    def product(self, x: Value, y: Value) -> Value: ...

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Repeats x, whose shape is (shape.channels, 1, 1) or (1, shape.height, shape.width)."""

    def part(self, x: Value, start: int, size: int) -> Value:
        """Consecutive flat values, as a vector."""

    def recall(self, slot: Slot, size: int) -> Value:
        """What the case at this place of the previous minibatch had remembered; at first 0. No gradient passes.

        Training and testing each have a memory of their own. Training's is stored in the slot, as (places, size).
        """

    def remember(self, slot: Slot, x: Value) -> None: ...

    def constant(self, x: Value) -> Value:
        """x, through which no gradient passes."""

    def concat(self, inputs: Sequence[Value]) -> Value:
        """Joins the inputs end to end: an image if all have one height and width, else a flat vector."""

    def pool(self, x: Value, kind: PoolKind, rows: Windows, columns: Windows) -> Value:
        """Windows are clipped to the image; none may lie wholly outside it."""

    def pool_channels(self, x: Value, kind: PoolKind, channels: Windows) -> Value: ...

    def cross_map_norm(self, x: Value, size: int, blocked: bool, floor: float, scale: float, power: float) -> Value:
        """x * (floor + scale * sum of squares over `size` channels) ** -power."""

    def map_axis(self, x: Value, axis: Axis, mapping: AxisMap) -> Value:
        """A fixed linear map along one axis: crops, blurs, resizes, colour transforms, choices of channels."""

    def random_scale(self, x: Value, side: int, max_scale: float) -> Value:
        """The training form of `rscale` on a square image. No gradient passes."""

    def softmax(self, x: Value, per_pixel: bool = False) -> Value:
        """Over all values of a case, or over the channels of each pixel."""

    def total(self, x: Value) -> Value:
        """Each channel's sum over the pixels."""

    def by_label(self, use: LabelUse, labels: LabelMap, x: Value | None, weights: Sequence[float] = ()) -> Value:
        """Gives 0 at pixels that do not count, and at the others the label's weight times:

        own: the label's channel of x, as one channel
        spread: x, of one channel, in the label's channel, and 0 in the other classes'
        kept: x
        wrong: as one channel, 1 unless the label is the first channel with the largest x. No gradient passes.

        In the first two, an x of None stands for ones.
        """

    def cost(
        self,
        kind: CostKind,
        targets: Value | None,
        x: Value,
        coeff: float,
        topk: int = 1,
        positive_weight: float = 1.0,
        smoothing: float = 0.0,
        class_weights: Sequence[float] = (),
        weigh_first: bool = False,
        gamma: float = 0.0,
    ) -> None:
        """Adds `coeff` times value 0 to the objective, and reports its values under the layer's name.

        logreg has 3 values, crossent 2, bce 3, dce 2 and then 3 per class, sum2 1. Those of `given` are x.
        For the first two, value 0 is -sum(class_weights * t * log(x)), where t is
        (1 - smoothing) * targets + smoothing / classes, and a label is a target of 1. With `weigh_first`, the targets
        are weighted before they are smoothed. In bce and dce, `class_weights` multiply `positive_weight`.
        In those and in logreg, each log(p) is multiplied by (1 - p) ** gamma.
        """
