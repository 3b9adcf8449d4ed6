"""Layers with a weight and a bias for each channel: a plain scale, and the normalisations."""

import math
from typing import ClassVar

import numpy as np

from gpumodel.net.builder import AxisMap, Builder, Shape, Slot, Value, Windows
from gpumodel.net.forms import BOOLEAN, integer, number, positive
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.trainable import Trainable

LEAST_SQUARE = 1e-12  # added below a root, whose slope at 0 is infinite


class PerChannel(Trainable, ImageLayer):
    """A layer that has a weight and a bias for each channel."""

    def input_image(self) -> Shape:
        return self.sources[0].shape if self.channels is None else super().input_image()

    def output_shape(self, image: Shape) -> Shape:
        self.bias_shape = (image.channels, 1)
        self.weight_shapes = [self.bias_shape]
        self.owners = [(self, 0)]
        return image


class Scale(PerChannel, name="scale"):
    """Multiplies each channel, or each value of a vector, by a weight and adds a bias; both are `(channels, 1)`.

    Without biases it is ConvNeXt's layer scale.
    """

    use_bias: bool = key("useBias", BOOLEAN, "With false there are no biases, and no `epsB` or `momB`", True)
    first_weight: float = key("initScale", number(), "The first value of every weight", 1.0)

    def transform(self, builder: Builder, x: Value) -> Value:
        return builder.scale_channels(x, self.weights(0), self.biases() if self.use_bias else None)


class Standardising(PerChannel):
    epsilon: float = key("epsilon", positive(), "Added to the variance", 1e-5, file="either")


class BatchNorm(Standardising, name="batchnorm", kind="batch normalization"):
    """Gives each channel mean 0 and variance 1 over the minibatch, then scales it by a weight and adds a bias.

    Tests use the running `mean` and `variance` instead. All four arrays are `(channels, 1)`. In a vector with no
    `channels`, each value is a channel.
    """

    statistics: ClassVar[dict[str, float]] = {"mean": 0.0, "variance": 1.0}

    keep: float = key("keep", number(0, 1), "The share of the running statistics kept each pass", 0.9, file="either")
    frozen_statistics: bool = key(
        "frozenStats", BOOLEAN, "Training too uses the running statistics, and leaves them alone", False, file="either"
    )

    @property
    def is_fixed(self) -> bool:
        """Whether training uses the running statistics."""
        return self.frozen or self.frozen_statistics

    def transform(self, builder: Builder, x: Value) -> Value:
        mean, variance = Slot(self.name, "mean"), Slot(self.name, "variance")
        # To the builder exactly 1 means frozen, while a file's keep=1 still normalises by the minibatch.
        keep = 1.0 if self.is_fixed else min(self.keep, math.nextafter(1, 0))
        return builder.batch_norm(x, self.weights(0), self.biases(), mean, variance, keep, self.epsilon)


class GroupNorm(Standardising, name="groupnorm", kind="group normalization"):
    """Gives each case's runs of consecutive channels mean 0 and variance 1, over all their pixels.

    Each channel is then scaled by a weight and given a bias; both arrays are `(channels, 1)`.
    """

    groups: int = key("groups", integer(1), "The number of runs; it divides the channels")

    def output_shape(self, image: Shape) -> Shape:
        if image.channels % self.groups:
            problem = f"groups={self.groups} does not divide {image.channels} channels"
            raise self.error(f"{problem}; choose a divisor", "groups")
        return super().output_shape(image)

    def transform(self, builder: Builder, x: Value) -> Value:
        return builder.group_norm(x, self.weights(0), self.biases(), self.groups, False, self.epsilon)


class LayerNorm(Standardising, name="layernorm", kind="layer normalization"):
    """Gives all values of a case mean 0 and variance 1, or with `perPixel` the channels at each pixel, as in ConvNeXt.

    Each channel, or each value of a vector, is then scaled by a weight and given a bias; both arrays are
    `(channels, 1)`.
    """

    per_pixel: bool = key("perPixel", BOOLEAN, "Each pixel has its own mean and variance", False)

    def transform(self, builder: Builder, x: Value) -> Value:
        return builder.group_norm(x, self.weights(0), self.biases(), 1, self.per_pixel, self.epsilon)


class GlobalResponseNorm(PerChannel, name="grn", kind="global response normalization"):
    """ConvNeXt V2's `x + weight * x * g / (mean of g + epsilon) + bias`, where g is each channel's L2 norm.

    Both arrays are `(channels, 1)`, and start at 0.
    """

    first_weight = 0.0

    epsilon: float = key("epsilon", positive(), "Added to the mean", 1e-6, file="either")

    def transform(self, builder: Builder, x: Value) -> Value:
        image = self.image
        rows, columns = Windows(image.height, 1, 0, 1), Windows(image.width, 1, 0, 1)
        # Means stand for the sums, which 16 bits may not hold; epsilon shrinks to match.
        energies = builder.pool(builder.neuron(x, "square"), "avg", rows, columns)
        norms = builder.neuron(energies, "power", LEAST_SQUARE, 1.0, 0.5)
        each, first = np.arange(image.channels), np.zeros(image.channels, int)
        mean = builder.map_axis(norms, "channels", AxisMap(1, first, each, np.full(len(each), 1 / len(each))))
        inverse = builder.neuron(mean, "power", self.epsilon / math.sqrt(image.pixels), 1.0, -1.0)
        shares = builder.product(norms, builder.broadcast(inverse, Shape(image.channels)))
        response = builder.product(x, builder.broadcast(shares, image))
        return builder.weighted_sum([x, builder.scale_channels(response, self.weights(0), self.biases())], [1, 1])
