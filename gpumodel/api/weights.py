"""A checkpoint with one array replaced."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.inference import InputError, TrainedNet, as_numbers
from gpumodel.net import State
from gpumodel.net.errors import quoted
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.masks import get_mask
from gpumodel.net.state import AVERAGE, item_of, set_item


def with_weights(trained: TrainedNet, layer: Trainable, index: int, given: ArrayLike) -> Checkpoint:
    """Replaces a matrix and its average, in every layer that shares it."""
    owner, position = layer.owners[index]
    values = _checked(given, layer.weight_shapes[index], f"The weights of {quoted(layer.name)}", layer.order)
    layers = _copied_entries(trained)
    mask = get_mask(layers[owner.name], position)
    if mask is not None and values[~mask].any():
        raise InputError(f"Layer {quoted(layer.name)} is pruned. Give 0 wherever its weights are 0 now.")
    for name, user in trained.net.trainable.items():
        for place in (place for place, use in enumerate(user.owners) if use == (owner, position)):
            for key in "weights", "weights" + AVERAGE:
                if item_of(layers[name], key, place) is not None:
                    set_item(layers[name], key, place, values)
    return _with_layers(trained, layers)


def with_biases(trained: TrainedNet, layer: Trainable, given: ArrayLike) -> Checkpoint:
    if not layer.use_bias:
        raise InputError(f"Layer {quoted(layer.name)} has useBias=false, so biases would have no effect. Leave them.")
    values = _checked(given, layer.bias_shape, f"The biases of {quoted(layer.name)}", "C")
    layers = _copied_entries(trained)
    layers[layer.name] |= {key: values for key in ("biases", "biases" + AVERAGE) if key in layers[layer.name]}
    return _with_layers(trained, layers)


def _checked(given: ArrayLike, shape: tuple[int, int], title: str, order: Any) -> NDArray[np.float32]:
    """Makes a copy in the stored form. A matrix with one row or column may come as a vector."""
    values = as_numbers(given, title)
    if values.shape != shape and (1 not in shape or values.shape != (max(shape),)):
        cure = "Transpose it." if values.shape == shape[::-1] else "Give that shape."
        raise InputError(f"{title} have the shape {shape}, not {values.shape}. {cure}")
    return np.array(values.reshape(shape), np.float32, order=order)


def _copied_entries(trained: TrainedNet) -> State:
    return {name: dict(entry) for name, entry in trained.layers.items()}


def _with_layers(trained: TrainedNet, layers: State) -> Checkpoint:
    checkpoint = trained.converted()
    return replace(checkpoint, model_state=checkpoint.model_state | {"layers": layers})
