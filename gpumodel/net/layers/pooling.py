"""Pooling over pixels and over channels."""

from typing import Any

import numpy as np

from gpumodel.net import limits
from gpumodel.net.builder import AxisMap, Builder, PoolKind, Shape, Value, Windows
from gpumodel.net.errors import LayerParsingError
from gpumodel.net.forms import BOOLEAN, EXTENT, IMAGE_AXES, MARGIN, ImageAxis, Padding, Sides, both, choice, integer
from gpumodel.net.keys import Key, default_value, key
from gpumodel.net.layer import Context, ImageLayer

WINDOW_KEYS = ("sizeX", "stride", "start", "outputsX", "padding", "rounding")


class PoolingLayer(ImageLayer):
    start: int
    count: int

    def windows(self, length: int, size: int, stride: int) -> Windows:
        count = self.count or max(1, 1 - (self.start + size - length) // stride)
        if not -size < self.start < length:
            problem = f"start={self.start} puts the first window outside the input"
            raise self.error(f"{problem}; use {1 - size} to {length - 1}", "start")
        fitting = 1 + (length - 1 - self.start) // stride
        if count > fitting:
            problem = f"the last of {count} windows lies outside an input of length {length}"
            raise self.error(f"{problem}; set {self.keys['count'].name}={fitting}", "count")
        return Windows(size, stride, self.start, count)


class Pool(PoolingLayer, name="pool", kind="pooling"):
    """Reduces windows of each channel to one value.

    The output's side is `1 + ceil((side - start - sizeX) / stride)`, and at least 1. Windows are clipped to the image,
    and `avg` divides by the pixels that remain. `maxabs` keeps the sign. Tied maxima each get the whole gradient.

    With `rounding` the side is PyTorch's: `1 + (side + 2 * padding - sizeX) / stride`, rounded up or down, less a last
    window that would begin past the image. Padding never wins a maximum. Without `rounding`, `padding` is ignored, as
    cuda-convnet ignored it. `padding=same` is TensorFlow's, as in `conv`: it needs no `rounding`, and never counts.
    """

    method: PoolKind = key("pool", choice("max", "avg", "maxabs"), "The reduction")
    whole: bool = key("global", BOOLEAN, "One window covers the image, in place of `sizeX` and `stride`", False)
    size: Sides[int] = key("sizeX", EXTENT, "The sides of a window", needs="slides")
    stride: Sides[int] = key("stride", EXTENT, "The step between windows", needs="slides")
    start: int = key("start", integer(), "Where the first window begins", 0)
    count: int = key("outputsX", integer(0), "If above 0, the side of the output", 0)
    undivided: bool = key("sum", BOOLEAN, "With `avg`, gives the sum", False)
    margin: Sides[Padding] = key("padding", MARGIN, "Places at each edge; not from `[DEFAULT]`", both(0))
    rounding: str | None = key("rounding", choice("floor", "ceil"), "Of the output's side; by default up", None)
    counts_padding: bool = key("countPadding", BOOLEAN, "`avg` counts `padding` as zeros, as PyTorch does", True)

    @property
    def slides(self) -> bool:
        return not self.whole

    def padding(self, axis: ImageAxis) -> int:
        """The places at each edge that `avg` may count."""
        return 0 if (margin := self.margin.along(axis)) == "same" else margin

    def _read(self, declared: Key, context: Context) -> Any:
        """Reads a key. An old file's `padding` in [DEFAULT] is for convolutions, and a global pool has no window."""
        unwanted = declared.name in WINDOW_KEYS and self.whole
        section = self.sections.definition
        inherited = section.find(declared.name) is section.file.defaults.get(declared.name.lower())
        if (inherited and declared.name == "padding") or (unwanted and declared.name.lower() not in section.entries):
            return default_value(declared, 1)
        value = super()._read(declared, context)
        if unwanted and value and value != both(0):
            problem = f"{declared.name} has no meaning with global=true; remove one of them"
            raise LayerParsingError(self.sections.place(declared).about(self.name, problem))
        if declared.name == "padding" and {value.height, value.width} - {0, "same"} and not section.find("rounding"):
            problem = "padding is ignored, as in cuda-convnet; to pad, add rounding=floor or rounding=ceil"
            context.notes.append(self.sections.place(declared).about(self.name, problem))
            return both(0)
        return value

    def _windows_along(self, axis: ImageAxis) -> Windows:
        length = getattr(self.image, axis)
        if self.whole:
            return Windows(length, 1, 0, 1)
        size, stride, padding = self.size.along(axis), self.stride.along(axis), self.padding(axis)
        is_same = self.margin.along(axis) == "same"
        if self.rounding is None and not is_same:
            return self.windows(length, size, stride)
        if self.start or self.count:
            raise self.error("padding and rounding replace start and outputsX; use one pair or the other")
        if is_same:
            return Windows.covering(length, size, stride)
        if padding >= size:
            problem = f"padding={self.margin} puts the first window outside the input"
            raise self.error(f"{problem}; use at most {size - 1} for the {axis}", "margin")
        room = length + 2 * padding - size
        steps = room // stride if self.rounding == "floor" else -(-room // stride)
        last_inside = (length - 1 + padding) // stride
        return Windows(size, stride, -padding, 1 + max(0, min(steps, last_inside)))

    def output_shape(self, image: Shape) -> Shape:
        self.rows, self.columns = map(self._windows_along, IMAGE_AXES)
        return Shape(image.channels, self.rows.count, self.columns.count)

    def transform(self, builder: Builder, x: Value) -> Value:
        kind: PoolKind = "sum" if self.method == "avg" and self.undivided else self.method
        if kind == "avg" and any(map(self.padding, IMAGE_AXES)) and self.counts_padding:
            return self._padded_mean(builder, builder.pool(x, "sum", self.rows, self.columns))
        return builder.pool(x, kind, self.rows, self.columns)

    def _padded_mean(self, builder: Builder, sums: Value) -> Value:
        """Averages each window, counting the padding. What overhangs the padding too is not counted."""
        y = builder.weighted_sum([sums], [1 / (self.rows.size * self.columns.size)])
        for axis, windows in zip(IMAGE_AXES, (self.rows, self.columns), strict=True):
            places, padded = np.arange(windows.count), getattr(self.image, axis) + 2 * self.padding(axis)
            starts = windows.start + self.padding(axis) + places * windows.stride
            covered = np.minimum(starts + windows.size, padded) - np.maximum(starts, 0)
            if covered.min() < windows.size:
                y = builder.map_axis(y, axis, AxisMap(windows.count, places, places, windows.size / covered))
        return y

    @property
    def features_follow_neuron(self) -> bool:
        return self.method == "avg" and self.dialect == 2

    def geometry(self) -> dict[str, Any]:
        across = self.columns
        window = {"pool": self.method, "sizeX": across.size, "start": across.start, "stride": across.stride}
        return super().geometry() | window | {"outputsX": self.shape.width}


class ChannelPool(PoolingLayer, name="cmpool", kind="cross-map pooling"):
    """The maximum over windows of channels, at each pixel (maxout). The windows must reach the last channel."""

    method: PoolKind = key("pool", choice("max"), "The reduction")
    size: int = key("size", integer(1, limits.WINDOW), "Channels in a window")
    stride: int = key("stride", integer(1, limits.WINDOW), "The step between windows")
    start: int = key("start", integer(high=0), "Where the first window begins", 0)
    count: int = key("outputs", integer(0), "Output channels; 0 is as many as reach the last channel", 0)

    def output_shape(self, image: Shape) -> Shape:
        self.spans = self.windows(image.channels, self.size, self.stride)
        reached = self.start + (self.spans.count - 1) * self.stride + self.size
        if reached < image.channels:
            problem = f"its {self.spans.count} windows reach {reached} of {image.channels} channels"
            raise self.error(f"{problem}; raise outputs, or leave it out", "count")
        return Shape(self.spans.count, image.height, image.width)

    def transform(self, builder: Builder, x: Value) -> Value:
        return builder.pool_channels(x, self.method, self.spans)
