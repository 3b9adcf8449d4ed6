"""The ops recorded so far, and the layouts of the values that flow between them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumodel.net.builder import Parameter, Shape, Slot, Value
from gpumodel.plan.graph import Op, Tensor
from gpumodel.plan.state import Array

PLANAR = 1


def interleaving(shape: Shape) -> int:
    """How many channels lie side by side in memory. A vector is planar, whatever it calls its channels."""
    return shape.channels if shape.pixels > 1 else PLANAR


@dataclass(frozen=True)
class Rows:
    """Part of a provider's matrix. It is loaded when a layout is asked for, straight into that layout."""

    matrix: int
    start: int


@dataclass(frozen=True)
class Recorded:
    shape: Shape
    source: Tensor | Rows
    channels: int = PLANAR  # how `source` is interleaved, which need not suit `shape`


def recorded(value: Value) -> Recorded:
    assert isinstance(value, Recorded)
    return value


class Tape:
    def __init__(self, averaged: bool = False) -> None:
        self.averaged = averaged  # arrays that have an average are replaced by it
        self.ops: list[Op] = []
        self.layer = ""
        self._layouts: dict[tuple[Tensor | Rows, int, int], Tensor] = {}
        self._uses: dict[Slot, Tensor] = {}
        self._draws = 0

    def enter(self, layer: str) -> None:
        self.layer = layer
        self._draws = 0

    def new_stream(self) -> int:
        self._draws += 1
        return zlib.crc32(f"{self.layer}/{self._draws}".encode())

    def values(self, array: Array) -> Tensor:
        return array.average if self.averaged and array.average else array.values

    def use(self, array: Array, use: Parameter) -> Tensor:
        """The array as a product takes it, or else in fp32. A use that is repeated has one gradient."""
        if use.slot not in self._uses:
            storage = (array.average_copy if self.averaged else None) or array.copy or self.values(array)
            self._uses[use.slot] = replace(storage, parameter=use, alias_of=storage)
        return self._uses[use.slot]

    def add(self, kind: str, size: int, reads: dict[str, Tensor], /, **args: Any) -> Tensor:
        """Records an op that writes `size` values a case to its role y."""
        y = Tensor(size)
        self.ops.append(Op(kind, self.layer, reads, {"y": y}, args))
        return y

    def laid_out(self, value: Value, channels: int) -> Tensor:
        x = recorded(value)
        if isinstance(x.source, Tensor) and x.channels == channels:
            return x.source
        key = x.source, x.shape.size, channels
        if key not in self._layouts:
            y = self._layouts[key] = Tensor(x.shape.size)
            if isinstance(x.source, Rows):
                args = {"port": x.source.matrix, "start": x.source.start, "channels": channels}
                self.ops.append(Op("load", self.layer, {}, {"x": y}, args))
            else:
                args = {"x_channels": x.channels, "y_channels": channels}
                self.ops.append(Op("reorder", self.layer, {"x": x.source}, {"y": y}, args))
        return self._layouts[key]

    def image(self, value: Value) -> Tensor:
        return self.laid_out(value, interleaving(value.shape))

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], int]:
        """Tensors of one layout, for an op that takes any: one that exists already, if there is one."""
        computed = [x for x in map(recorded, values) if isinstance(x.source, Tensor)]
        channels = computed[0].channels if computed else interleaving(values[0].shape)
        return [self.laid_out(value, channels) for value in values], channels
