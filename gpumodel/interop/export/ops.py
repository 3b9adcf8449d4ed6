"""The few tensor operations that each format supplies, and of which `ExportBuilder` makes every layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.builder import Axis

Tensor = Any  # the format's own; only the count of cases is unknown
Operand = Any  # a tensor, or a number or array that stands for a float32 constant
Pair = tuple[int, int]  # along the height, and along the width
Margins = tuple[Pair, Pair]  # above and below an image, and to its left and right

# These broadcast, and have ONNX's names. ONNX Runtime's quantiser rounds what Add and Mul read and give to 8 bits, and
# leaves Sub, Div and Pow alone. So those three take the values that are too widely spread for one scale.
Unary = Literal["Abs", "Exp", "Log", "Relu", "Sigmoid", "Sqrt", "Tanh"]
Binary = Literal["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Greater", "MatMul"]


@dataclass(frozen=True)
class Sliding:
    """How windows move over an image and its margins."""

    sizes: Pair
    strides: Pair
    dilations: Pair
    margins: Margins


@dataclass(frozen=True)
class Grid:
    """The 256 values `scale * (n - zero)`, for n from 0 to 255."""

    scale: float
    zero: int


@dataclass(frozen=True, eq=False)
class WeightGrid:
    """Weights are `scales * n`, for n from -127 to 127, with a scale for each output."""

    scales: NDArray[np.float32]
    input_scale: float | None  # if the product's input is on a grid too, so that its sums are whole numbers


class Ops(Protocol):
    @property
    def layout(self) -> tuple[Axis, Axis, Axis]:
        """The axes of an image that follow the cases, as `convolve` and the pools want them."""

    def apply(self, name: Unary | Binary | Literal["Where"], *operands: Operand) -> Tensor: ...

    def constant(self, values: NDArray[Any], grid: WeightGrid | None = None) -> Tensor:
        """Makes a matrix for `dense` that is stored once, however many operations read it."""

    def rounded(self, x: Tensor, grid: Grid) -> Tensor:
        """Rounds to 8 bits. A runtime computes in integers what lies between two of these."""

    def to_float(self, x: Tensor) -> Tensor: ...

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor: ...

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor: ...

    def concat(self, inputs: Sequence[Tensor], axis: int) -> Tensor: ...

    def cut(self, x: Tensor, axis: int, places: range) -> Tensor: ...

    def gather(self, x: Tensor, axis: int, places: NDArray[Any]) -> Tensor: ...

    def pad(self, x: Tensor, margins: Sequence[Pair]) -> Tensor:
        """Adds zeros. `margins` has (before, after) for every axis."""

    def total(self, x: Tensor, axis: int) -> Tensor: ...

    def softmax(self, x: Tensor) -> Tensor:
        """Applies a softmax along the last axis."""

    def gelu(self, x: Tensor) -> Tensor:
        """Applies GELU, which LiteRT has, though no erf to make it of."""

    def dense(self, x: Tensor, weights: Tensor, bias: NDArray[Any] | None, grid: WeightGrid | None = None) -> Tensor:
        """Multiplies and adds the bias in one operation, as `convolve` does, so that only the sum is quantised."""

    def convolve(
        self,
        x: Tensor,
        filters: NDArray[Any],
        bias: NDArray[Any] | None,
        sliding: Sliding,
        groups: int,
        grid: WeightGrid | None = None,
    ) -> Tensor:
        """Applies `filters`, (channels per group, height, width, filters). The margins count as zeros."""

    def max_pool(self, x: Tensor, sliding: Sliding) -> Tensor:
        """Takes each window's maximum. The margins never win, and are no low number, which a quantiser would see."""

    def average_pool(self, x: Tensor, sliding: Sliding) -> Tensor:
        """Takes each window's mean. The margins count as zeros."""
