"""Puts 8-bit rounding into a graph as it is built, in any format.

The graph's steps are numbered as they come. Changes of shape do not count, so the numbers suit every layout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.interop.export.ops import Grid, Operand, Ops, Pair, Sliding, Tensor, WeightGrid

LARGEST_WEIGHT = 127
LARGEST_BIAS = 1 << 30  # in steps of the input's grid times the weights', which a 32-bit sum must hold
PRODUCT = "product"


@dataclass(frozen=True)
class Rounding:
    """Which steps' results are rounded, and to what. The weights of every product are, unless it is `exact`."""

    grids: Mapping[int, Grid] = field(default_factory=dict)
    exact: frozenset[int] | None = None  # None stands for all
    input_means: Mapping[int, NDArray[Any]] = field(default_factory=dict)  # by product, of each channel that it reads


@dataclass(frozen=True)
class GraphStep:
    kind: str
    sources: tuple["Numbered", ...]
    tensor: Tensor  # its result, before any rounding
    weights: NDArray[Any] | None = None  # of a product, with its outputs along the last axis


@dataclass(frozen=True)
class Numbered:
    """A tensor, and the step that computed its values."""

    tensor: Tensor
    step: int


@dataclass(eq=False)
class Matrix:
    """A dense layer's weights. They are stored when they are first used, since only then is their grid known."""

    values: NDArray[Any]
    stored: tuple[Tensor, WeightGrid | None] | None = None


class RoundingOps:
    """Passes each operation on to a format's own, with the rounding round it, and lists the steps."""

    def __init__(self, ops: Ops, rounding: Rounding) -> None:
        self.layout = ops.layout
        self.steps: list[GraphStep] = []
        self._ops, self._rounding = ops, rounding

    def given(self, tensor: Tensor) -> Numbered:
        return self._step("input", tensor)

    def _step(self, kind: str, tensor: Tensor, *sources: Numbered, weights: NDArray[Any] | None = None) -> Numbered:
        self.steps.append(GraphStep(kind, sources, tensor, weights))
        return self._on_grid(tensor, len(self.steps) - 1)

    def _on_grid(self, tensor: Tensor, step: int) -> Numbered:
        grid = self._rounding.grids.get(step)
        return Numbered(self._ops.rounded(tensor, grid) if grid else tensor, step)

    def _weight_grid(self, x: Numbered, weights: NDArray[Any], bias: NDArray[Any] | None) -> WeightGrid | None:
        """Chooses a scale for each output of the product that comes next."""
        if self._rounding.exact is None or len(self.steps) in self._rounding.exact:
            return None
        grid = self._rounding.grids.get(x.step)
        scales = np.abs(weights).reshape(-1, weights.shape[-1]).max(axis=0) / LARGEST_WEIGHT
        if grid and bias is not None:
            scales = np.maximum(scales, np.abs(bias) / (grid.scale * LARGEST_BIAS))
        return WeightGrid(np.maximum(scales, 1e-12).astype(np.float32), grid.scale if grid else None)

    def _centred(
        self, bias: NDArray[Any] | None, weights: NDArray[Any], grid: WeightGrid | None, groups: int = 1
    ) -> NDArray[Any] | None:
        """Takes from the next product's biases what the rounding of its weights adds on average."""
        means = self._rounding.input_means.get(len(self.steps))
        if grid is None or means is None:
            return bias
        errors = np.rint(weights / grid.scales) * grid.scales - weights
        by_channel = errors.reshape(len(weights), -1, groups, weights.shape[-1] // groups).sum(axis=1)
        shifts: NDArray[Any] = np.einsum("cgf,gc->gf", by_channel, means.reshape(groups, -1)).ravel()
        return -shifts if bias is None else bias - shifts

    def constant(self, values: NDArray[Any]) -> Matrix:
        return Matrix(values)

    def dense(self, x: Numbered, weights: Matrix, bias: NDArray[Any] | None) -> Numbered:
        if not weights.stored:
            grid = self._weight_grid(x, weights.values, bias)
            weights.stored = self._ops.constant(weights.values, grid), grid
        tensor, grid = weights.stored
        own = self._rounding.grids.get(x.step)
        grid = grid and WeightGrid(grid.scales, own.scale if own else None)
        bias = self._centred(bias, weights.values, grid)
        return self._step(PRODUCT, self._ops.dense(x.tensor, tensor, bias, grid), x, weights=weights.values)

    def convolve(
        self, x: Numbered, filters: NDArray[Any], bias: NDArray[Any] | None, sliding: Sliding, groups: int
    ) -> Numbered:
        grid = self._weight_grid(x, filters, bias)
        bias = self._centred(bias, filters, grid, groups)
        products = self._ops.convolve(x.tensor, filters, bias, sliding, groups, grid)
        return self._step(PRODUCT, products, x, weights=filters)

    def reshape(self, x: Numbered, shape: Sequence[int]) -> Numbered:
        return self._on_grid(self._ops.reshape(x.tensor, shape), x.step)

    def transpose(self, x: Numbered, order: Sequence[int]) -> Numbered:
        return self._on_grid(self._ops.transpose(x.tensor, order), x.step)

    def apply(self, name: Any, *operands: Operand) -> Numbered:
        result = self._ops.apply(name, *(x.tensor if isinstance(x, Numbered) else x for x in operands))
        return self._step(name, result, *(x for x in operands if isinstance(x, Numbered)))

    def concat(self, inputs: Sequence[Numbered], axis: int) -> Numbered:
        return self._step("concat", self._ops.concat([x.tensor for x in inputs], axis), *inputs)

    def to_float(self, x: Numbered) -> Numbered:
        return self._step("to_float", self._ops.to_float(x.tensor), x)

    def cut(self, x: Numbered, axis: int, places: range) -> Numbered:
        return self._step("cut", self._ops.cut(x.tensor, axis, places), x)

    def gather(self, x: Numbered, axis: int, places: NDArray[Any]) -> Numbered:
        return self._step("gather", self._ops.gather(x.tensor, axis, places), x)

    def pad(self, x: Numbered, margins: Sequence[Pair]) -> Numbered:
        return self._step("pad", self._ops.pad(x.tensor, margins), x)

    def total(self, x: Numbered, axis: int) -> Numbered:
        return self._step("total", self._ops.total(x.tensor, axis), x)

    def softmax(self, x: Numbered) -> Numbered:
        return self._step("softmax", self._ops.softmax(x.tensor), x)

    def gelu(self, x: Numbered) -> Numbered:
        return self._step("gelu", self._ops.gelu(x.tensor), x)

    def max_pool(self, x: Numbered, sliding: Sliding) -> Numbered:
        return self._step("max_pool", self._ops.max_pool(x.tensor, sliding), x)

    def average_pool(self, x: Numbered, sliding: Sliding) -> Numbered:
        return self._step("average_pool", self._ops.average_pool(x.tensor, sliding), x)
