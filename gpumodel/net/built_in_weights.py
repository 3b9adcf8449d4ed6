"""`initWFunc=he()`, `identity()` and `whiten()`."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpumodel.net.errors import quoted
from gpumodel.net.forms import Call, Form, integer, number, positive
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.dense import FullyConnected
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.state import Array
from gpumodel.net.whitening import Sample, whitening_filters


class Argument(NamedTuple):
    name: str
    form: Form
    default: float


GAIN = Argument("gain", number(0), 1.0)
ARGUMENTS = {
    "he": [GAIN],
    "identity": [GAIN],
    "whiten": [Argument("epsilon", positive(), 5e-4), Argument("images", integer(1), 5000)],
}


class Axes(NamedTuple):
    """Of a weight matrix. The first four make its rows, and the last two its columns."""

    blocks: int  # the places of a `local`, or the parts of an `sfc`
    channels: int
    height: int
    width: int
    groups: int
    filters: int  # in each group

    @property
    def fan_in(self) -> int:
        return self.channels * self.height * self.width


def built_in_weights(
    layer: WeightLayer, call: Call, index: int, generator: "np.random.Generator", sample: Sample | None
) -> Array:
    arguments = _arguments(layer, call)
    if call.function == "he":
        return _he(layer, index, generator, *arguments)
    if call.function == "identity":
        if not isinstance(layer, FilterLayer | FullyConnected):
            raise layer.error(f"identity() is for fc and conv layers, not {layer.type}; use he()", "weight_function")
        return _identity(_axes(layer, index), generator, *arguments).reshape(layer.weight_shapes[index])
    return whitening_filters(layer, index, sample, *arguments)


def _he(layer: WeightLayer, index: int, generator: "np.random.Generator", gain: float) -> Array:
    """He, Zhang, Ren and Sun (2015). An output sums all of the layer's inputs, so they all count."""
    fan_in = sum(_axes(layer, each).fan_in for each in range(len(layer.weight_shapes)))
    weights = generator.standard_normal(layer.weight_shapes[index], np.float32)
    weights *= gain * math.sqrt(2 / fan_in)
    return weights


def _identity(axes: Axes, generator: "np.random.Generator", gain: float) -> Array:
    bound = gain / math.sqrt(axes.fan_in)
    weights = generator.uniform(-bound, bound, axes).astype(np.float32)
    copied = np.arange(min(axes.channels, axes.filters))
    weights[..., : len(copied)] = 0
    weights[:, copied, axes.height // 2, axes.width // 2, :, copied] = 1
    return weights


def _axes(layer: WeightLayer, index: int) -> Axes:
    rows, columns = layer.weight_shapes[index]
    if isinstance(layer, FilterLayer):
        bank = layer.banks[index]
        window = bank.depth, bank.rows.size, bank.columns.size
        return Axes(rows // math.prod(window), *window, bank.groups, columns // bank.groups)
    parts = layer.parts if isinstance(layer, FullyConnected) else 1
    return Axes(parts, rows // parts, 1, 1, 1, columns)


def _arguments(layer: WeightLayer, call: Call) -> list[Any]:
    wanted = ARGUMENTS[call.function]
    if len(call.arguments) > len(wanted):
        usage = Call("", call.function, tuple(argument.name for argument in wanted))
        raise layer.error(f"{call} has too many arguments; write at most {usage}", "weight_function")
    values = [argument.default for argument in wanted]
    for place, (text, (name, form, _)) in enumerate(zip(call.arguments, wanted, strict=False)):
        try:
            values[place] = form.parse(text)
        except ValueError:
            problem = f"the {name} of {call.function}() is {quoted(text)}; give {form.wanted}"
            raise layer.error(problem, "weight_function") from None
    return values
