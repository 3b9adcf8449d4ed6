"""The built-in initialisers: `initWFunc=he()`, `identity()` and `whiten()`."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpumodel.net.errors import LayerParsingError, quoted
from gpumodel.net.forms import Call, Form, integer, number, positive
from gpumodel.net.layers.convolution import Bank, Convolution, FilterLayer
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.dense import FullyConnected
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.layers.upsampling import TransposedConvolution
from gpumodel.net.state import Array

# Given a data layer and a count: at most that many training cases, as (outputs, some cases) matrices.
Sample = Callable[[Data, int], Iterable[Array]]
Doubles = NDArray[np.float64]

MOST_PATCHES = 5_000_000  # so that large images take no longer than small ones
LARGEST_PATCH = 4096  # values
VALUES_AT_A_TIME = 1 << 20
LEAST_VARIANCE = 0.01  # of a filter's output, which would be 1 in a direction that the data fills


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
    """The axes of a weight matrix. The first four make its rows, and the last two its columns."""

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
    """Draws weights as in He, Zhang, Ren and Sun (2015), with the fan-in of all the layer's inputs together."""
    fan_in: float = sum(_axes(layer, each).fan_in for each in range(len(layer.weight_shapes)))
    if isinstance(layer, TransposedConvolution):
        fan_in = layer.fan_in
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


def whitening_filters(layer: WeightLayer, index: int, sample: Sample | None, epsilon: float, images: int) -> Array:
    """The eigenvectors of the patches' uncentred covariance, each scaled to give a mean square of 1, strongest first.

    With twice as many filters, their negatives follow, so that a rectifier loses nothing. Without a sample, as when
    only the net's sizes are of interest, the patches count as white already.
    """
    data, bank = _checked_input(layer, index)
    size, filters = layer.weight_shapes[index]
    if sample is None:
        covariance, mean = np.eye(size), np.zeros(size)
    else:
        cases = sample(data, min(images, math.ceil(MOST_PATCHES / bank.output.pixels)))
        covariance, mean = _moments(cases, bank, size)
    mean_square = covariance.trace() / size
    if not 0 < mean_square < np.inf:
        raise _refusal(layer, "found the first training images all zero, or not finite; check the data")
    values, vectors = np.linalg.eigh(covariance)
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(size)])  # libraries differ in their signs
    scaled = (vectors / np.sqrt(values.clip(0) + epsilon * mean_square))[:, ::-1]
    variances = (values / (values.clip(0) + epsilon * mean_square))[::-1] - (mean @ scaled) ** 2
    if not variances.max() > np.finfo(np.float32).eps:
        raise _refusal(layer, "found the first training images all of one colour; check the data")
    scaled = _without_constant_filters(scaled, variances >= LEAST_VARIANCE * variances.max())
    return np.hstack([scaled, -scaled])[:, :filters].astype(np.float32)


def _without_constant_filters(filters: Doubles, varies: NDArray[np.bool_]) -> Doubles:
    """Patches may not vary in every direction: grey images in three channels fill only a third of them.

    A filter for any other gives a constant, whose gradient a batch norm above would blow up. A mix of the filters that
    do vary takes its place.
    """
    mixes = np.random.default_rng(0).standard_normal((varies.sum(), (~varies).sum()))
    filled = filters.copy()
    filled[:, ~varies] = filters[:, varies] @ (mixes / np.linalg.norm(mixes, axis=0))
    return filled


def _checked_input(layer: WeightLayer, index: int) -> tuple[Data, Bank]:
    if not isinstance(layer, Convolution):
        raise _refusal(layer, f"is for conv layers, not {layer.type}; use he()")
    source, bank = layer.sources[index], layer.banks[index]
    size, filters = layer.weight_shapes[index]
    if not isinstance(source, Data):
        raise _refusal(layer, f"is for a layer that reads the data itself, not {quoted(source.name)}; use he()")
    if bank.groups > 1 or layer.sparse[index]:
        raise _refusal(layer, "needs filters that read all channels; remove groups and randSparse")
    if size > LARGEST_PATCH:
        raise _refusal(layer, f"takes patches of at most {LARGEST_PATCH:,} values, not {size:,}; lower filterSize")
    if bank.rows.reach > bank.image.height or bank.columns.reach > bank.image.width:
        raise _refusal(layer, "needs patches that fit inside the image; lower filterSize")
    if filters not in (size, 2 * size):
        problem = f"makes one filter for each of a patch's {size} values, and may add their negatives"
        raise _refusal(layer, f"{problem}; set filters to {size} or {2 * size}, not {filters}")
    return source, bank


def _refusal(layer: WeightLayer, problem: str) -> LayerParsingError:
    return layer.error(f"whiten() {problem}", "weight_function")


def _moments(matrices: Iterable[Array], bank: Bank, size: int) -> tuple[Doubles, Doubles]:
    """The uncentred covariance and the mean of the patches that lie wholly inside the image."""
    image, rows, columns = bank.image, bank.rows, bank.columns
    step = max(VALUES_AT_A_TIME // (size * bank.output.pixels), 1)
    total, sums, count = np.zeros((size, size)), np.zeros(size), 0
    for matrix in matrices:
        images = matrix.reshape(image.channels, image.height, image.width, -1)
        windows = sliding_window_view(images, (rows.reach, columns.reach), axis=(1, 2))
        windows = windows[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
        windows = windows.transpose(0, 4, 5, 1, 2, 3)
        for first in range(0, matrix.shape[1], step):
            patches = np.ascontiguousarray(windows[..., first : first + step], np.float64).reshape(size, -1)
            total += patches @ patches.T
            sums += patches.sum(axis=1)
            count += patches.shape[1]
    return total / count, sums / count
