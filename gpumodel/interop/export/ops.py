"""The few tensor operations that each format supplies, and of which `ExportBuilder` makes every layer."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from gpumodel.net.builder import Axis

Tensor = Any  # the format's own; only the count of cases is unknown
Operand = Any  # a tensor, or a number or array that stands for a float32 constant
Pair = tuple[int, int]  # along the height, and along the width

# These broadcast, and have ONNX's names.
Unary = Literal["Abs", "Exp", "Log", "Relu", "Sigmoid", "Sqrt", "Tanh"]
Binary = Literal["Add", "Sub", "Mul", "Pow", "Min", "Max", "Greater", "MatMul"]


class Ops(Protocol):
    @property
    def layout(self) -> tuple[Axis, Axis, Axis]:
        """The axes of an image that follow the cases, as `convolve` and `pool` want them."""

    def apply(self, name: Unary | Binary | Literal["Where"], *operands: Operand) -> Tensor: ...

    def constant(self, values: NDArray[Any]) -> Tensor:
        """Stored once, however many operations read it."""

    def to_float(self, x: Tensor) -> Tensor: ...

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor: ...

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor: ...

    def concat(self, inputs: Sequence[Tensor], axis: int) -> Tensor: ...

    def cut(self, x: Tensor, axis: int, places: range) -> Tensor: ...

    def gather(self, x: Tensor, axis: int, places: NDArray[Any]) -> Tensor: ...

    def pad(self, x: Tensor, margins: Sequence[Pair], fill: float) -> Tensor:
        """`margins` has (before, after) for every axis."""

    def total(self, x: Tensor, axis: int) -> Tensor: ...

    def softmax(self, x: Tensor) -> Tensor:
        """Along the last axis."""

    def gelu(self, x: Tensor) -> Tensor:
        """LiteRT has this, but no erf to make it of."""

    def convolve(self, x: Tensor, filters: NDArray[Any], strides: Pair, dilations: Pair, groups: int) -> Tensor:
        """Without padding. `filters` is (channels per group, height, width, filters)."""

    def pool(self, x: Tensor, kind: Literal["max", "avg"], sizes: Pair, strides: Pair) -> Tensor:
        """Without padding."""
