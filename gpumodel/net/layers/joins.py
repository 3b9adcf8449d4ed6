"""Layers that combine several inputs, or several values of one, without weights."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpumodel.net.builder import AxisMap, Builder, Shape, Value
from gpumodel.net.errors import quoted
from gpumodel.net.forms import integer, number
from gpumodel.net.keys import key
from gpumodel.net.layer import Context, HiddenLayer, Layer


class SameSizeJoin(HiddenLayer):
    most_inputs = None

    def resolve(self, context: Context) -> Shape:
        first = self.sources[0]
        for source in self.sources:
            if source.outputs != first.outputs:
                sizes = f"{quoted(first.name)} has {first.outputs} outputs and {quoted(source.name)} {source.outputs}"
                raise self.input_error(f"{sizes}; the inputs must have one size")
        model = next((source for source in self.sources if source.shape.pixels > 1), first)
        self.shape_known = model.shape_known
        return model.shape


class ElementSum(SameSizeJoin, name="eltsum", kind="elementwise sum"):
    """The weighted sum of inputs of one size."""

    coefficients: tuple[float, ...] = key(
        "coeffs", number(), "Each input's factor", 1.0, file="either", per_input=True, repeats=False
    )

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return builder.weighted_sum(inputs, self.coefficients)

    @property
    def features_follow_neuron(self) -> bool:
        return True


class ElementMax(SameSizeJoin, name="eltmax", kind="elementwise max"):
    """The largest of inputs of one size, value by value. Tied inputs each get the whole gradient."""

    fewest_inputs = 2

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return builder.maximum(inputs)


class ElementProduct(HiddenLayer, name="eltprod", kind="elementwise product"):
    """The product of the inputs, value by value.

    A smaller input is repeated to fit the largest. It has one value for each channel, as in squeeze-and-excite, or
    is an image of one channel.
    """

    fewest_inputs, most_inputs = 2, None

    def resolve(self, context: Context) -> Shape:
        model = max(self.sources, key=lambda source: (source.outputs, source.shape.pixels > 1))
        for source in self.sources:
            self._check_fit(source, model)
        self.shape_known = model.shape_known
        return model.shape

    def _check_fit(self, source: Layer, model: Layer) -> None:
        whole = model.shape
        repeatable = Shape(whole.channels), Shape(1, whole.height, whole.width)
        if source.outputs != whole.size and source.shape not in repeatable:
            problem = f"the {source.outputs} outputs of {quoted(source.name)} do not fit {quoted(model.name)}"
            if whole.pixels == 1:
                raise self.input_error(f"{problem}, which is no image; give {whole.size}, or 1")
            smaller = f"a vector of {whole.channels}, or a {whole.height_by_width} image of one channel"
            raise self.input_error(f"{problem}; give {whole.size}, {smaller}")

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        factors = [x if x.shape.size == self.outputs else builder.broadcast(x, self.shape) for x in inputs]
        return reduce(builder.product, factors)


class Concat(HiddenLayer, name="concat", kind="concatenation"):
    """The inputs, one after the other. Images of one size give an image with all their channels."""

    most_inputs = None

    def resolve(self, context: Context) -> Shape:
        shapes = [source.shape for source in self.sources]
        if len({(shape.height, shape.width) for shape in shapes}) == 1:
            return Shape(sum(shape.channels for shape in shapes), shapes[0].height, shapes[0].width)
        self.shape_known = False
        return Shape(sum(shape.size for shape in shapes))

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return builder.concat(inputs)


class Pass(Concat, name="pass", kind="pass-through"):
    """The same as `concat`."""


class Sum(HiddenLayer, name="sum"):
    """Adds up each run of `stride` consecutive values."""

    stride: int = key("stride", integer(1), "The length of a run; it divides the input's size", 1)

    def resolve(self, context: Context) -> Shape:
        size = self.sources[0].outputs
        if size % self.stride:
            raise self.error(f"stride={self.stride} does not divide {size} inputs; choose a divisor", "stride")
        self.shape_known = False
        return Shape(size // self.stride)

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        sources = np.arange(self.sources[0].outputs)
        runs = AxisMap(self.outputs, sources // self.stride, sources, np.ones(len(sources)))
        return builder.map_axis(builder.view(inputs[0], Shape(len(sources))), "channels", runs)
