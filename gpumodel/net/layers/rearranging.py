"""Layers that pick, reorder or pad an image's channels, rows and columns. Imported nets need them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import limits
from gpumodel.net.axis_maps import selection
from gpumodel.net.builder import Axis, AxisMap, Builder, Shape, Value
from gpumodel.net.forms import Form, integer
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer

AXES: tuple[Axis, ...] = ("channels", "height", "width")
EDGE = integer(0, limits.WINDOW)


def _slice(text: str) -> slice:
    numbers = [int(part) if part.strip() else None for part in text.split(":")]
    if len(numbers) not in (2, 3) or numbers[2:] == [0]:
        raise ValueError
    return slice(*numbers)


def _checked_range(text: str) -> str:
    _slice(text)
    return text


RANGE = Form("start:stop or start:stop:step, as in Python", _checked_range)


class Select(ImageLayer, name="select", kind="selection"):
    """Keeps some of the channels, rows and columns. `0:8` is the first eight, and `::2` is every second one."""

    channel_range: str = key("channelRange", RANGE, "The channels to keep", ":")
    row_range: str = key("rowRange", RANGE, "The rows to keep", ":")
    column_range: str = key("columnRange", RANGE, "The columns to keep", ":")

    def _kept(self) -> Iterator[tuple[Axis, NDArray[np.integer]]]:
        for axis, attribute in zip(AXES, ("channel_range", "row_range", "column_range"), strict=True):
            length, text = getattr(self.image, axis), getattr(self, attribute)
            if not len(places := np.arange(length)[_slice(text)]):
                raise self.error(f"{self.keys[attribute].name}={text} keeps none of {length}; widen it", attribute)
            yield axis, places

    def output_shape(self, image: Shape) -> Shape:
        return Shape(*(len(places) for _, places in self._kept()))

    def transform(self, builder: Builder, x: Value) -> Value:
        for axis, places in self._kept():
            if not np.array_equal(places, np.arange(getattr(self.image, axis))):
                x = builder.map_axis(x, axis, selection(places))
        return x


class Shuffle(ImageLayer, name="shuffle", kind="channel shuffle"):
    """ShuffleNet's: cuts the channels into `groups` runs, and takes one channel of each run in turn."""

    groups: int = key("groups", integer(1), "The number of runs; it divides the channels")

    def output_shape(self, image: Shape) -> Shape:
        if image.channels % self.groups:
            problem = f"groups={self.groups} does not divide {image.channels} channels"
            raise self.error(f"{problem}; choose a divisor", "groups")
        return image

    def transform(self, builder: Builder, x: Value) -> Value:
        order = np.arange(self.image.channels).reshape(self.groups, -1).T.ravel()
        return builder.map_axis(x, "channels", selection(order))


class Pad(ImageLayer, name="pad", kind="padding"):
    """Adds rows, columns or channels of zeros. The `padding` of a `conv` or a `pool` is faster, where it serves."""

    top: int = key("top", EDGE, "Rows above", 0)
    bottom: int = key("bottom", EDGE, "Rows below", 0)
    left: int = key("left", EDGE, "Columns to the left", 0)
    right: int = key("right", EDGE, "Columns to the right", 0)
    channels_before: int = key("channelsBefore", EDGE, "Channels before the first", 0)
    channels_after: int = key("channelsAfter", EDGE, "Channels after the last", 0)

    def output_shape(self, image: Shape) -> Shape:
        channels = self.channels_before + image.channels + self.channels_after
        return Shape(channels, self.top + image.height + self.bottom, self.left + image.width + self.right)

    def transform(self, builder: Builder, x: Value) -> Value:
        for axis, before in zip(AXES, (self.channels_before, self.top, self.left), strict=True):
            places, length = np.arange(getattr(self.image, axis)), getattr(self.shape, axis)
            if length > len(places):
                x = builder.map_axis(x, axis, AxisMap(length, before + places, places, np.ones(len(places))))
        return x
