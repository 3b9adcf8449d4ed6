"""Filters that slide over an image, with or without weights shared between places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpumodel.net import limits
from gpumodel.net.axis_maps import selection
from gpumodel.net.builder import Builder, Filters, NormLimits, Shape, Value, Windows
from gpumodel.net.errors import quoted
from gpumodel.net.forms import (
    BOOLEAN,
    CALL,
    EXTENT,
    IMAGE_AXES,
    MARGIN,
    Call,
    Form,
    ImageAxis,
    Padding,
    Sides,
    both,
    choice,
    integer,
    number,
)
from gpumodel.net.keys import key, parameter
from gpumodel.net.layer import Context
from gpumodel.net.layers.trainable import WeightLayer


@dataclass(frozen=True)
class Connections:
    """The input channels that the groups of a sparse layer read, one group after the other."""

    channels: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join(map(str, self.channels))


CONNECTIONS = Form("channel numbers", lambda text: Connections(tuple(map(int, text.split()))))


def _sparse(text: str) -> bool:
    if "\n" in text:
        raise ValueError  # it would swallow an indented key
    return text.lower() in ("true", "1")


SPARSE = Form("true or 1; any other word is false", _sparse)


@dataclass(frozen=True)
class Bank:
    """How the filters meet one input."""

    image: Shape
    rows: Windows
    columns: Windows
    groups: int
    depth: int  # channels per filter
    output: Shape

    @property
    def taps(self) -> int:
        return self.rows.size * self.columns.size


class FilterLayer(WeightLayer):
    local: ClassVar[bool]
    shared_biases = False

    channels: tuple[int | None, ...] = key(
        "channels", integer(1), "Of the input; optional where its shape is known", None, per_input=True
    )
    depthwise: bool = key("depthwise", BOOLEAN, "Each channel is a group of its own", False)
    filters: tuple[int, ...] | None = key(
        "filters",
        integer(1),
        "Filters in each group. With `depthwise`: in all, and by default one for each channel",
        per_input=True,
        needs="mixes_channels",
    )
    sizes: tuple[Sides[int], ...] = key("filterSize", EXTENT, "The sides of a filter", per_input=True)
    paddings: tuple[Sides[Padding], ...] = key("padding", MARGIN, "Zeros at each edge", both(0), per_input=True)
    strides: tuple[Sides[int], ...] = key("stride", EXTENT, "The step between windows", both(1), per_input=True)
    dilations: tuple[Sides[int], ...] = key(
        "dilation", EXTENT, "The distance between a filter's taps", both(1), per_input=True
    )
    rounding: str = key("rounding", choice("floor", "ceil"), "Of the output's side; PyTorch's is `floor`", "ceil")
    groups: tuple[int, ...] = key("groups", integer(1), "Each group reads its own run of channels", 1, per_input=True)
    side: int = key("modulesX", integer(0), "If above 0, the side of the output", 0)
    sparse: tuple[bool, ...] = key(
        "randSparse", SPARSE, "Each group reads channels drawn at random", False, per_input=True, v1_only=True
    )
    depths: tuple[int | None, ...] = key(
        "filterChannels", integer(1), "Channels per group, with `randSparse`", None, per_input=True, v1_only=True
    )
    connection_function: Call | None = key("initCFunc", CALL, "Chooses those channels", None, v1_only=True)
    connections: tuple[Connections | None, ...] = key(
        "filterConns", CONNECTIONS, "The channels that were drawn", None, per_input=True, hidden=True
    )

    @property
    def mixes_channels(self) -> bool:
        return not self.depthwise

    def lay_out(self) -> Shape:
        self.banks = [self._bank(index) for index in range(len(self.sources))]
        shape = self.banks[0].output
        for source, bank in zip(self.sources, self.banks, strict=True):
            if bank.output != shape:
                sizes = [f"{s.channels} filters of {s.height_by_width} outputs" for s in (shape, bank.output)]
                problem = f"its first input gives {sizes[0]}, but {quoted(source.name)} gives {sizes[1]}"
                raise self.input_error(f"{problem}; make them agree")
        blocks = shape.pixels if self.local else 1
        self.weight_shapes = [(blocks * bank.depth * bank.taps, shape.channels) for bank in self.banks]
        self.bias_shape = (shape.channels if self.shared_biases else shape.size, 1)
        return shape

    def resolve(self, context: Context) -> Shape:
        shape = super().resolve(context)
        for index, connections in enumerate(self.connections):
            if connections is not None:
                self.check_connections(index, connections)
        for size, margin in zip(self.sizes, self.paddings, strict=True):
            if 1 in (size.height, size.width) and size != both(1) and margin.height == margin.width not in (0, "same"):
                meant = Sides(*(0 if size.along(axis) == 1 else margin.height for axis in IMAGE_AXES))
                problem = f"padding={margin} also pads the side that filters of {size} do not span"
                context.notes.append(self.about(f"{problem}; write {meant}, or same", "paddings"))
        return shape

    def check_connections(self, index: int, connections: Connections) -> None:
        bank = self.banks[index]
        count, channels = bank.groups * bank.depth, bank.image.channels
        if len(connections.channels) != count or not all(0 <= c < channels for c in connections.channels):
            problem = f"input {index} is connected to the channels {quoted(str(connections))}"
            raise self.error(f"{problem}; it needs {count} numbers from 0 to {channels - 1}", "connection_function")

    def _bank(self, index: int) -> Bank:
        image = self.image_of(self.sources[index], self.channels[index])
        rows, columns = (self._windows(index, axis, getattr(image, axis)) for axis in IMAGE_AXES)
        if self.filters is None or self.depthwise:
            groups, depth, filters = image.channels, 1, self._depthwise_filters(index, image.channels)
        else:
            groups, depth = self.groups[index], self._depth(index, image)
            filters = self.filters[index] * groups
        return Bank(image, rows, columns, groups, depth, Shape(filters, rows.count, columns.count))

    def _depthwise_filters(self, index: int, channels: int) -> int:
        if self.groups[index] not in (1, channels) or self.sparse[index]:
            raise self.error("depthwise=true sets the groups; remove groups and randSparse", "depthwise")
        filters = self.filters[index] if self.filters else channels
        if filters % channels:
            problem = f"with depthwise=true, filters={filters} counts those of all {channels} channels"
            raise self.error(f"{problem}; use a multiple of {channels}, or leave it out", "filters")
        return filters

    def _windows(self, index: int, axis: ImageAxis, length: int) -> Windows:
        size, stride, dilation = (key[index].along(axis) for key in (self.sizes, self.strides, self.dilations))
        margin, reach = self.paddings[index].along(axis), (size - 1) * dilation + 1
        if reach > limits.WINDOW:
            raise self.error(f"its dilated filters span {reach:,} pixels; the limit is {limits.WINDOW:,}", "dilations")
        if margin == "same":
            if self.side:
                raise self.error("padding=same sets the output's side; remove modulesX", "side")
            return Windows.covering(length, size, stride, dilation)
        padded = length + 2 * margin
        steps = (padded - reach) // stride if self.rounding == "floor" else -((reach - padded) // stride)
        count = self.side or 1 + steps
        if count < 1:
            spread = f" at dilation={dilation}" if dilation > 1 else ""
            filters = f"filterSize={self.sizes[index]}{spread}"
            problem = f"{filters} does not fit an input of {axis} {length} with padding={self.paddings[index]}"
            cure = f"use at most {(padded - 1) // dilation + 1}, or more padding"
            if (axis, length) == ("height", 1):
                cure = f"for a signal write 1x{size}, which is height x width"
            raise self.error(f"{problem}; {cure}", "sizes")
        return Windows(size, stride, -margin, count, dilation)

    def _depth(self, index: int, image: Shape) -> int:
        channels, groups, depth = image.channels, self.groups[index], self.depths[index]
        if depth is None or not self.sparse[index]:
            if channels % groups:
                raise self.error(f"groups={groups} does not divide {channels} channels; choose a divisor", "groups")
            return channels // groups
        if channels % depth or groups * depth % channels:
            problem = f"filterChannels={depth} does not fit {channels} channels in {groups} groups"
            cure = "it must divide channels, and channels must divide groups * filterChannels"
            raise self.error(f"{problem}; {cure}", "depths")
        if groups * depth > limits.WINDOW or groups * depth * image.pixels > limits.VALUES_PER_CASE:
            problem = f"its groups read {groups * depth:,} channels of {image.pixels:,} pixels"
            raise self.error(f"{problem}; the limits are {limits.WINDOW:,} and {limits.VALUES_PER_CASE:,} in all")
        return depth

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        terms = []
        for index, (bank, connections) in enumerate(zip(self.banks, self.connections, strict=True)):
            x = builder.view(inputs[index], bank.image)
            if connections is not None:
                x = builder.map_axis(x, "channels", selection(np.array(connections.channels)))
            weights = self.weights(index)
            terms.append(Filters(x, weights, self.shape.channels, bank.rows, bank.columns, bank.groups, self.local))
        return builder.linear(terms, self.biases() if self.use_bias else None, self.shared_biases)

    def geometry(self) -> dict[str, Any]:
        return super().geometry() | {
            "channels": [bank.image.channels for bank in self.banks],
            "imgSize": [bank.image.width for bank in self.banks],
            "imgPixels": [bank.image.pixels for bank in self.banks],
            "filterChannels": [bank.depth for bank in self.banks],
            "filterSize": [bank.columns.size for bank in self.banks],
            "filterPixels": [bank.taps for bank in self.banks],
            "padding": [bank.columns.start for bank in self.banks],
            "stride": [bank.columns.stride for bank in self.banks],
            "groups": [bank.groups for bank in self.banks],
            "filters": self.shape.channels,
            "modulesX": self.shape.width,
            "modules": self.shape.pixels,
        }


class Convolution(FilterLayer, name="conv", kind="convolutional"):
    """Slides `filters * groups` filters, unflipped, over the image.

    The output's side is `1 + ceil((side + 2 * padding - filterSize) / stride)`. It rounds up, so the last window can
    overhang; what lies outside counts as 0. With `rounding=floor` it rounds down, as PyTorch does. A dilated filter
    counts there as `(filterSize - 1) * dilation + 1` wide.

    `padding=same` is TensorFlow's: the side is `ceil(side / stride)`, and an odd row or column of zeros goes last.

    Weights are `(channels per group * filter's height * its width, all filters)`.
    """

    local = False

    shared_biases: bool = key("sharedBiases", BOOLEAN, "One bias per filter, not one per output", True)
    sum_width: int | None = key("sumWidth", integer(), "Has no effect", None)
    partial_sum: int | None = key("partialSum", integer(), "Has no effect", None)
    least_contrasts: tuple[float, ...] = parameter(
        "wcNormMin", number(0), "Each filter's least contrast", 0.0, per_input=True
    )
    most_contrasts: tuple[float, ...] = parameter(
        "wcNormMax", number(0), "If above 0, each filter's greatest contrast", 0.0, per_input=True
    )

    def resolve(self, context: Context) -> Shape:
        for low, high in zip(self.least_contrasts, self.most_contrasts, strict=True):
            if low > high:
                raise self.error(f"wcNormMin={low} is above wcNormMax={high}; raise wcNormMax", "least_contrasts")
        return super().resolve(context)

    def norm_limits(self, index: int) -> tuple[NormLimits, ...]:
        contrast = NormLimits(self.least_contrasts[index], self.most_contrasts[index], contrast=True)
        return ((contrast,) if contrast.high > 0 else ()) + super().norm_limits(index)

    @property
    def own_rate(self) -> bool:
        return self.dialect == 1

    def geometry(self) -> dict[str, Any]:
        return super().geometry() | {"sharedBiases": self.shared_biases}


class Local(FilterLayer, name="local", kind="locally-connected"):
    """Like `conv`, with other weights and biases at each place of the output.

    Weights are `(places * channels per group * filter's height * its width, all filters)`.
    """

    local = True

    def norm_limits(self, index: int) -> tuple[NormLimits, ...]:
        return (NormLimits(0.0, self.norms[index]),) if self.norms[index] > 0 else ()
