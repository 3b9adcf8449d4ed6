"""Batch, group and layer normalisation."""

import math
from typing import ClassVar

from gpumodel.net.builder import Builder, Shape, Slot, Value
from gpumodel.net.forms import BOOLEAN, integer, number, positive
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.trainable import Trainable


class Standardising(Trainable, ImageLayer):
    """A normalising layer, which has a weight and a bias for each channel."""

    epsilon: float = key("epsilon", positive(), "Added to the variance", 1e-5, file="either")

    def input_image(self) -> Shape:
        return self.sources[0].shape if self.channels is None else super().input_image()

    def output_shape(self, image: Shape) -> Shape:
        self.bias_shape = (image.channels, 1)
        self.weight_shapes = [self.bias_shape]
        self.owners = [(self, 0)]
        return image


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
