"""A net's arrays as PyTorch's modules hold them, under the layers' names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Net
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.dense import FullyConnected
from gpumodel.net.layers.trainable import Trainable, WeightLayer
from gpumodel.net.layers.upsampling import TransposedConvolution
from gpumodel.net.state import Arrays

_STATISTICS = {"mean": "running_mean", "variance": "running_var"}


@dataclass(frozen=True)
class TensorPlace:
    """An array of ours that, transposed and given `shape`, is PyTorch's tensor."""

    layer: Trainable
    key: str
    shape: tuple[int, ...]
    index: int | None = None  # of the input, for weights

    def read(self, state: Arrays) -> NDArray[np.float32]:
        stored = state[self.layer.name][self.key]
        array = stored if self.index is None else stored[self.index]
        return np.ascontiguousarray(array.T, np.float32).reshape(self.shape)

    def our_array(self, tensor: NDArray[Any]) -> NDArray[Any]:
        rows, columns = self.layer.bias_shape if self.index is None else self.layer.weight_shapes[self.index]
        return tensor.reshape(columns, rows).T

    def as_matrix(self) -> "TensorPlace":
        return replace(self, shape=self.shape[:2])


def tensor_places(net: Net) -> dict[str, TensorPlace]:
    """By names such as `conv1.weight`. A layer with several inputs has `weight.0`, `weight.1` and so on."""
    return {f"{name}.{key}": place for name, layer in net.trainable.items() for key, place in _places(layer)}


def _places(layer: Trainable) -> Iterator[tuple[str, TensorPlace]]:
    inputs, per_output = len(layer.weight_shapes), (max(layer.bias_shape),)
    for index in range(inputs):
        key = "weight" if inputs == 1 else f"weight.{index}"
        yield key, TensorPlace(layer, "weights", _weight_shape(layer, index), index)
    if layer.use_bias:
        yield "bias", TensorPlace(layer, "biases", per_output)
    for key in layer.statistics:
        yield _STATISTICS[key], TensorPlace(layer, key, per_output)


def _weight_shape(layer: Trainable, index: int) -> tuple[int, ...]:
    rows, columns = layer.weight_shapes[index]
    if isinstance(layer, FilterLayer):
        bank = layer.banks[index]
        places = (bank.rows.count, bank.columns.count) if layer.local else ()
        return columns, *places, bank.depth, bank.rows.size, bank.columns.size
    if isinstance(layer, TransposedConvolution):
        return columns, layer.filters, layer.rows.size, layer.columns.size
    if isinstance(layer, FullyConnected) and layer.parts > 1:
        return columns, layer.parts, rows // layer.parts
    return (columns, rows) if isinstance(layer, WeightLayer) or columns > 1 else (rows,)
