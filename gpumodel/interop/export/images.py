"""Tensors of images in a format's layout: changes of shape, and windows that may overhang."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.interop.export.ops import Ops, Pair, Sliding, Tensor
from gpumodel.net.builder import Axis, Shape, Windows

PLANAR: tuple[Axis, ...] = ("channels", "height", "width")
INTERLEAVED: tuple[Axis, ...] = ("height", "width", "channels")


@dataclass(frozen=True)
class Images:
    """A tensor of images, and their shape. A vector is an image of one pixel."""

    tensor: Tensor
    shape: Shape


def resized(shape: Shape, axis: Axis, length: int) -> Shape:
    return replace(shape, **{str(axis): length})


def sides(shape: Shape, order: tuple[Axis, ...]) -> list[int]:
    return [getattr(shape, axis) for axis in order]


class ImageOps:
    """Reshapes, cuts and slides over images, in the order of axes that the format wants."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def position(self, axis: Axis) -> int:
        return 1 + self._ops.layout.index(axis)

    def constant(self, planar: ArrayLike) -> NDArray[np.float32]:
        """A (channels, height, width) array, laid out to broadcast against images."""
        return np.asarray(planar, np.float32).transpose([PLANAR.index(axis) for axis in self._ops.layout])

    def arranged(self, tensor: Tensor, shape: Shape, order: tuple[Axis, ...]) -> Images:
        """Brings a tensor into the format's layout, from one that has the axes of `order` after the cases."""
        if order != self._ops.layout:
            tensor = self._ops.transpose(tensor, [0, *(1 + order.index(axis) for axis in self._ops.layout)])
        return Images(tensor, shape)

    def interleaved(self, x: Images) -> Tensor:
        """(cases, height, width, channels)."""
        if self._ops.layout == INTERLEAVED:
            return x.tensor
        return self._ops.transpose(x.tensor, [0, *map(self.position, INTERLEAVED)])

    def flat(self, x: Images) -> Tensor:
        """(cases, values), plane by plane."""
        tensor = x.tensor
        if self._ops.layout != PLANAR and _order_matters(x.shape):
            tensor = self._ops.transpose(tensor, [0, *map(self.position, PLANAR)])
        return self._ops.reshape(tensor, [-1, x.shape.size])

    def from_flat(self, tensor: Tensor, shape: Shape) -> Images:
        order = PLANAR if _order_matters(shape) else self._ops.layout
        return self.arranged(self._ops.reshape(tensor, [-1, *sides(shape, order)]), shape, order)

    def view(self, x: Images, shape: Shape) -> Images:
        return x if x.shape == shape else self.from_flat(self.flat(x), shape)

    def cut(self, x: Images, axis: Axis, places: range) -> Images:
        if places == range(getattr(x.shape, axis)):
            return x
        return Images(self._ops.cut(x.tensor, self.position(axis), places), resized(x.shape, axis, len(places)))

    def gather(self, x: Images, axis: Axis, places: NDArray[np.integer]) -> Images:
        return Images(self._ops.gather(x.tensor, self.position(axis), places), resized(x.shape, axis, len(places)))

    def covered(self, x: Images, windows: dict[Axis, Windows]) -> Images:
        """Cuts and pads with zeros to the places from the first window's start to the last one's end."""
        margins, shape = [(0, 0)] * 4, x.shape
        for axis, along in windows.items():
            length = getattr(x.shape, axis)
            margins[self.position(axis)] = margin = _overhang(along, length)
            shape = resized(shape, axis, length + sum(margin))
        if shape != x.shape:
            x = Images(self._ops.pad(x.tensor, margins), shape)
        for axis, along in windows.items():
            first = max(0, along.start)
            x = self.cut(x, axis, range(first, first + _span(along)))
        return x

    def slide(
        self, x: Images, rows: Windows, columns: Windows, channels: int, operation: Callable[[Tensor, Sliding], Tensor]
    ) -> Images:
        """Applies a convolution or a pool that gives `channels`. Any windows beyond those wanted are cut."""
        margins = _overhang(rows, x.shape.height), _overhang(columns, x.shape.width)
        x = self.cut(x, "height", range(max(0, rows.start), x.shape.height))
        x = self.cut(x, "width", range(max(0, columns.start), x.shape.width))
        sliding = Sliding(
            (rows.size, columns.size), (rows.stride, columns.stride), (rows.dilation, columns.dilation), margins
        )
        height = 1 + (x.shape.height + sum(margins[0]) - rows.reach) // rows.stride
        width = 1 + (x.shape.width + sum(margins[1]) - columns.reach) // columns.stride
        made = Images(operation(x.tensor, sliding), Shape(channels, height, width))
        return self.cut(self.cut(made, "height", range(rows.count)), "width", range(columns.count))

    def taps(self, x: Images, axis: Axis, windows: Windows) -> list[Images]:
        """For each place in a window, what all windows have there."""
        x = self.covered(x, {axis: windows})
        last = (windows.count - 1) * windows.stride
        return [self.cut(x, axis, range(tap, tap + last + 1, windows.stride)) for tap in range(windows.size)]


def _order_matters(shape: Shape) -> bool:
    return shape.channels > 1 and shape.pixels > 1


def _span(windows: Windows) -> int:
    return (windows.count - 1) * windows.stride + windows.reach


def _overhang(windows: Windows, length: int) -> Pair:
    return max(0, -windows.start), max(0, windows.start + _span(windows) - length)


def places_under(windows: Windows) -> NDArray[np.integer]:
    """(windows, size)."""
    starts = windows.start + windows.stride * np.arange(windows.count)
    return starts[:, None] + windows.dilation * np.arange(windows.size)


def inside(windows: Windows, length: int) -> NDArray[np.bool_]:
    places = places_under(windows)
    return (places >= 0) & (places < length)
