"""Layers that keep their input's shape and know nothing of images."""

import math
from collections.abc import Sequence

from gpumodel.net.builder import Builder, Shape, Value
from gpumodel.net.errors import quoted
from gpumodel.net.forms import BOOLEAN, positive
from gpumodel.net.keys import key, parameter
from gpumodel.net.layer import Context, HiddenLayer, Layer
from gpumodel.net.neurons import NEURON, Neuron

# By dialect, the input above which softrelu's slope counts as 1. Version 2 asks whether the output is above 4.
SOFTRELU_CUTS = {1: 4.0, 2: math.log(math.expm1(4.0))}


class NeuronLayer(Layer, name="neuron"):
    """Applies a neuron to each value."""

    function: Neuron = key("neuron", NEURON, "The function")

    def resolve(self, context: Context) -> Shape:
        return self.sources[0].shape

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        name = "relu" if self.function.name == "nrelu" and not builder.training else self.function.name
        parameters = (SOFTRELU_CUTS[self.dialect],) if name == "softrelu" else self.function.parameters
        return builder.neuron(inputs[0], name, *parameters)


def is_logistic(layer: Layer) -> bool:
    return isinstance(layer, NeuronLayer) and layer.function.name == "logistic"


class Softmax(HiddenLayer, name="softmax"):
    """`exp(x) / sum(exp(x))`, over all values of a case."""

    per_pixel: bool = key("perPixel", BOOLEAN, "Over the channels of each pixel, or of each step, instead", False)

    def resolve(self, context: Context) -> Shape:
        source = self.sources[0]
        if self.per_pixel and source.shape.pixels == 1:
            cure = "end the net in a conv with a filter for each class, or remove perPixel"
            raise self.error(f"{quoted(source.name)} is no image; {cure}", "per_pixel")
        return source.shape

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return builder.softmax(inputs[0], self.per_pixel)


class DropoutLayer(HiddenLayer):
    enable: bool = parameter("enable", BOOLEAN, "With false, training takes the test form", True)
    keep: float = parameter("keep", positive(1), "The share of values that are kept", 0.5)

    def resolve(self, context: Context) -> Shape:
        if self.dropout:
            raise self.error("dropout= on a dropout layer would drop twice; set keep alone", "dropout")
        return self.sources[0].shape

    @property
    def features_follow_neuron(self) -> bool:
        return True


class Dropout(DropoutLayer, name="dropout"):
    """Training zeroes values at random and divides the rest by `keep`. Tests pass all values unchanged."""

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        if builder.training and self.enable and self.keep < 1:
            return builder.dropout(inputs[0], self.keep, 1 / self.keep)
        return inputs[0]


class Dropout2(DropoutLayer, name="dropout2"):
    """Training zeroes values at random. Tests multiply all values by `keep`."""

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return drop_or_scale(builder, inputs[0], self.keep, self.enable)


class DropPath(DropoutLayer, name="droppath"):
    """Stochastic depth: `dropout` that keeps or zeroes all of a case at once. It ends a residual branch."""

    keep: float = parameter("keep", positive(1), "The share of cases that are kept", 0.9)

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        if builder.training and self.enable and self.keep < 1:
            return builder.drop_cases(inputs[0], self.keep, 1 / self.keep)
        return inputs[0]


def drop_or_scale(builder: Builder, x: Value, keep: float, enable: bool = True) -> Value:
    if keep == 1:
        return x
    return builder.dropout(x, keep, 1.0) if builder.training and enable else builder.weighted_sum([x], [keep])
