"""Finds the batch norms that can become part of the weights before them.

A quantiser rounds every tensor between two operations, and a product's channels differ widely in scale until they are
normalised. Folded, that tensor never exists.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Net
from gpumodel.net.layers.batchnorm import BatchNorm
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.dense import FullyConnected
from gpumodel.net.state import Arrays


@dataclass(frozen=True, eq=False)
class Fold:
    """The batch norm `norm`, as `factors * x + terms` with one of each for a channel."""

    norm: str
    factors: NDArray[np.float64]
    terms: NDArray[np.float64]


def find_folds(net: Net, state: Arrays, outputs: Collection[str]) -> dict[str, Fold]:
    """Finds the folds, by the layer that takes the norm. Its own values are then gone, so nothing may read them."""
    readers = Counter([*outputs, *(name for layer in net.layers.values() for name in layer.inputs)])
    folds = {}
    for norm in net.layers.values():
        if not isinstance(norm, BatchNorm):
            continue
        source = norm.sources[0]
        is_product = isinstance(source, FilterLayer | FullyConnected) and not source.dropout
        if is_product and readers[source.name] == 1 and source.shape.channels == norm.image.channels:
            folds[source.name] = _as_fold(norm, state)
    return folds


def _as_fold(norm: BatchNorm, state: Arrays) -> Fold:
    own = state[norm.name]
    arrays = own["weights"][0], own["biases"], own["mean"], own["variance"]
    scale, shift, mean, variance = (np.ravel(array).astype(np.float64) for array in arrays)
    factors = scale / np.sqrt(variance + norm.epsilon)
    return Fold(norm.name, factors, shift - mean * factors)
