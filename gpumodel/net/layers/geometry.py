"""Layers that move, pick or blend the pixels of each channel."""

import math

import numpy as np

from gpumodel.net import limits
from gpumodel.net.axis_maps import bilinear, gaussian, selection
from gpumodel.net.builder import AxisMap, Builder, Shape, Value
from gpumodel.net.errors import quoted
from gpumodel.net.forms import Sides, integer, number, positive, sides
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer


class Resampling(ImageLayer):
    """One map along the width, then one along the height."""

    def along(self, length: int) -> AxisMap:
        raise NotImplementedError

    def transform(self, builder: Builder, x: Value) -> Value:
        x = builder.map_axis(x, "width", self.along(self.image.width))
        return builder.map_axis(x, "height", self.along(self.image.height))

    @property
    def features_follow_neuron(self) -> bool:
        return True


class Blur(Resampling, name="blur", kind="Gaussian blur"):
    """A Gaussian blur. What lies outside the image counts as 0, so the borders darken."""

    size: int = key("filterSize", integer(1, 255), "The number of taps; odd")
    deviation: float = key("stdev", positive(), "The standard deviation, in pixels")

    def output_shape(self, image: Shape) -> Shape:
        if self.size % 2 == 0:
            raise self.error(f"filterSize={self.size} is even; use {self.size - 1} or {self.size + 1}", "size")
        return image

    def along(self, length: int) -> AxisMap:
        return gaussian(length, self.size, self.deviation)


class Nailbed(Resampling, name="nailbed", kind="bed-of-nails"):
    """Keeps one pixel in `stride` along each axis, on a centred grid. The side becomes `ceil(side / stride)`."""

    stride: int = key("stride", integer(1, limits.WINDOW), "The step between kept pixels")

    def output_shape(self, image: Shape) -> Shape:
        return Shape(image.channels, math.ceil(image.height / self.stride), math.ceil(image.width / self.stride))

    def along(self, length: int) -> AxisMap:
        nails = np.arange(0, length, self.stride)
        return selection(nails + (length - nails[-1]) // 2)


class Resize(Resampling, name="resize"):
    """Bilinear resampling to the side `floor(side / scale)`, with no smoothing."""

    scale: float = key("scale", positive(), "Above 1 shrinks the image")

    def output_shape(self, image: Shape) -> Shape:
        shape = Shape(image.channels, int(image.height / self.scale), int(image.width / self.scale))
        if shape.size == 0:
            side = min(image.height, image.width)
            raise self.error(f"scale={self.scale} leaves nothing of a side of {side}; use at most {side}", "scale")
        return shape

    def along(self, length: int) -> AxisMap:
        return bilinear(length, int(length / self.scale), self.scale)


class RandomScale(Resampling, name="rscale", kind="random scale"):
    """Training shrinks a square image by a random factor and cuts a random patch, alike for the whole minibatch.

    Tests shrink it by `maxScale` about its centre. No gradient passes, so nothing below it may learn.
    """

    max_scale: float = key("maxScale", number(1), "The most that the image shrinks")
    target: int | None = key("tgtSize", integer(1), "The output's side; by default `floor(side / maxScale)`", None)

    def output_shape(self, image: Shape) -> Shape:
        source, side = self.sources[0], image.width
        if image.height != side:
            raise self.input_error(f"{quoted(source.name)} is {image.height_by_width}; crop it to a square first")
        if source.needs_gradient:
            raise self.input_error("passes no gradient, but a layer below it learns; move it, or freeze that layer")
        smallest = int(side / self.max_scale)
        if smallest < 1:
            raise self.error(f"maxScale={self.max_scale} leaves nothing; use at most {side}", "max_scale")
        if not smallest <= (target := self.target or smallest) <= side:
            raise self.error(f"tgtSize={target} does not fit; use {smallest} to {side}", "target")
        return Shape(image.channels, target, target)

    def along(self, length: int) -> AxisMap:
        return bilinear(length, self.shape.width, self.max_scale)

    def transform(self, builder: Builder, x: Value) -> Value:
        if builder.training:
            return builder.random_scale(x, self.shape.width, self.max_scale)
        return super().transform(builder, x)


class Crop(ImageLayer, name="crop"):
    """Cuts out a rectangle."""

    left: int = key("startX", integer(0), "Its first column")
    first_row: int | None = key("startY", integer(0), "Its first row; by default `startX`", None)
    size: Sides[int] = key("sizeX", sides(integer(1)), "Its sides")

    def output_shape(self, image: Shape) -> Shape:
        self.top = self.left if self.first_row is None else self.first_row
        ends = (
            ("startX", self.left + self.size.width, image.width),
            ("startY", self.top + self.size.height, image.height),
        )
        for name, end, length in ends:
            if end > length:
                problem = f"{name} + sizeX is {end}"
                raise self.error(f"{problem}, outside the image; it may be at most {length}", "size")
        return Shape(image.channels, self.size.height, self.size.width)

    def transform(self, builder: Builder, x: Value) -> Value:
        x = builder.map_axis(x, "width", selection(self.left + np.arange(self.size.width)))
        return builder.map_axis(x, "height", selection(self.top + np.arange(self.size.height)))

    @property
    def features_follow_neuron(self) -> bool:
        return True


class Mirror(ImageLayer, name="href", kind="horizontal reflection"):
    """Swaps left and right, in every case."""

    def transform(self, builder: Builder, x: Value) -> Value:
        return builder.map_axis(x, "width", selection(self.image.width - 1 - np.arange(self.image.width)))
