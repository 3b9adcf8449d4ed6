"""Batch normalisation."""

import math
from typing import ClassVar

from gpumodel.net.builder import Builder, Shape, Slot, Value
from gpumodel.net.forms import BOOLEAN, number, positive
from gpumodel.net.keys import key
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.trainable import Trainable


class BatchNorm(Trainable, ImageLayer, name="batchnorm", kind="batch normalization"):
    """Gives each channel mean 0 and variance 1 over the minibatch, then scales it by a weight and adds a bias.

    Tests use the running `mean` and `variance` instead. All four arrays are `(channels, 1)`. In a vector with no
    `channels`, each value is a channel.
    """

    statistics: ClassVar[dict[str, float]] = {"mean": 0.0, "variance": 1.0}

    keep: float = key("keep", number(0, 1), "The share of the running statistics kept each pass", 0.9, file="either")
    epsilon: float = key("epsilon", positive(), "Added to the variance", 1e-5, file="either")
    frozen: bool = key(
        "frozen", BOOLEAN, "Training too uses the running statistics, and leaves them as they are", False, file="either"
    )

    def input_image(self) -> Shape:
        return self.sources[0].shape if self.channels is None else super().input_image()

    def output_shape(self, image: Shape) -> Shape:
        self.bias_shape = (image.channels, 1)
        self.weight_shapes = [self.bias_shape]
        self.owners = [(self, 0)]
        return image

    def transform(self, builder: Builder, x: Value) -> Value:
        mean, variance = Slot(self.name, "mean"), Slot(self.name, "variance")
        # To the builder exactly 1 means frozen, while a file's keep=1 still normalises by the minibatch.
        keep = 1.0 if self.frozen else min(self.keep, math.nextafter(1, 0))
        return builder.batch_norm(x, self.weights(0), self.biases(), mean, variance, keep, self.epsilon)
