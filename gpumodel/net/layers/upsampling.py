"""Layers that enlarge an image, as the decoder of a U-Net or an autoencoder does."""

from collections.abc import Sequence

from gpumodel.net import limits
from gpumodel.net.axis_maps import interpolation, nearest_places
from gpumodel.net.builder import Builder, Shape, TransposedFilters, Value, Windows
from gpumodel.net.forms import (
    EXTENT,
    IMAGE_AXES,
    MARGIN,
    ImageAxis,
    Padding,
    Sides,
    both,
    choice,
    integer,
    sides,
)
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.trainable import WeightLayer


class Upsample(ImageLayer, name="upsample", kind="upsampling"):
    """Enlarges an image by `scale`. Given a second input, it takes that one's height and width instead.

    Pixels are cells with their value at the centre, as in PyTorch's `nearest-exact` and in its `bilinear` without
    `align_corners`.
    """

    most_inputs = 2

    scale: Sides[int] | None = key("scale", EXTENT, "The factor on each side; by default 2", None)
    method: str = key("method", choice("nearest", "bilinear"), "Repeats pixels, or blends them", "nearest")

    def output_shape(self, image: Shape) -> Shape:
        if len(self.sources) == 1:
            scale = self.scale or both(2)
            return Shape(image.channels, image.height * scale.height, image.width * scale.width)
        if self.scale:
            raise self.error("its second input sets the size; remove one of that and scale", "scale")
        model = self.image_of(self.sources[1], None)
        if model.height < image.height or model.width < image.width:
            sizes = f"{image.height_by_width} to {model.height_by_width}"
            raise self.input_error(f"it cannot shrink {sizes}; list the smaller input first")
        return Shape(image.channels, model.height, model.width)

    def transform(self, builder: Builder, x: Value) -> Value:
        spread = nearest_places if self.method == "nearest" else interpolation
        for axis in IMAGE_AXES[::-1]:
            if (length := getattr(self.image, axis)) != (size := getattr(self.shape, axis)):
                x = builder.map_axis(x, axis, spread(length, size))
        return x


class TransposedConvolution(WeightLayer, name="convtranspose", kind="transposed convolutional"):
    """Each pixel adds its channels, times the filters, to a window of the output: PyTorch's `ConvTranspose2d`.

    The output's side is `(side - 1) * stride + (filterSize - 1) * dilation + 1 - 2 * padding + outputPadding`. With
    `padding=same` it is `side * stride`, as in TensorFlow.

    Weights are `(filters * filter's height * its width, input channels)`, those of the `conv` that goes the other way.
    Transposed, they are PyTorch's.
    """

    most_inputs = 1

    channels: int | None = key("channels", integer(1), "Of the input; optional where its shape is known", None)
    filters: int = key("filters", integer(1), "Output channels of each group")
    size: Sides[int] = key("filterSize", EXTENT, "The sides of a filter")
    stride: Sides[int] = key("stride", EXTENT, "The step between windows of the output", both(1))
    margin: Sides[Padding] = key("padding", MARGIN, "Places cut from each edge", both(0))
    extra: Sides[int] = key(
        "outputPadding", sides(integer(0, limits.WINDOW)), "Places added below and to the right", both(0)
    )
    dilation: Sides[int] = key("dilation", EXTENT, "The distance between a filter's taps", both(1))
    groups: int = key("groups", integer(1), "Each group reads its own run of channels", 1)

    def lay_out(self) -> Shape:
        self.image = self.image_of(self.sources[0], self.channels)
        if self.image.channels % self.groups:
            problem = f"groups={self.groups} does not divide {self.image.channels} channels"
            raise self.error(f"{problem}; choose a divisor", "groups")
        (self.rows, height), (self.columns, width) = map(self._windows, IMAGE_AXES)
        self.weight_shapes = [(self.filters * self.size.height * self.size.width, self.image.channels)]
        self.bias_shape = (self.filters * self.groups, 1)
        return Shape(self.filters * self.groups, height, width)

    def _windows(self, axis: ImageAxis) -> tuple[Windows, int]:
        """The windows on the output, and its length."""
        size, stride, dilation, extra = (x.along(axis) for x in (self.size, self.stride, self.dilation, self.extra))
        count, margin, reach = getattr(self.image, axis), self.margin.along(axis), (size - 1) * dilation + 1
        if reach > limits.WINDOW:
            raise self.error(f"its dilated filters span {reach:,} pixels; the limit is {limits.WINDOW:,}", "dilation")
        if extra >= (1 if margin == "same" else stride):
            cure = "padding=same sets the size, so remove it" if margin == "same" else "keep it below the stride"
            raise self.error(f"outputPadding={self.extra} does not fit; {cure}", "extra")
        if margin == "same":
            return Windows.covering(count * stride, size, stride, dilation), count * stride
        whole = (count - 1) * stride + reach + extra
        if whole <= 2 * margin:
            problem = f"padding={self.margin} leaves nothing of a {axis} of {whole}"
            raise self.error(f"{problem}; use at most {(whole - 1) // 2}", "margin")
        return Windows(size, stride, -margin, count, dilation), whole - 2 * margin

    @property
    def fan_in(self) -> float:
        """How many inputs reach an output, on average over those that any reach."""
        down, across = (max(1, windows.size / windows.stride) for windows in (self.rows, self.columns))
        return self.image.channels // self.groups * down * across

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        x = builder.view(inputs[0], self.image)
        term = TransposedFilters(x, self.weights(0), self.shape, self.rows, self.columns, self.groups)
        return builder.transposed(term, self.biases() if self.use_bias else None)
