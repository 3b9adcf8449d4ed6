"""From a pretrained model to a folder that every command takes as a run's."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpumodel.interop.imported import ModelImportError, write_checkpoint, write_layer_files
from gpumodel.interop.timm import layer_files
from gpumodel.interop.timm.source import Pretrained, Tensors
from gpumodel.net import LayerParsingError, Net, Shape, State, initial_state
from gpumodel.net.layers.batchnorm import BatchNorm
from gpumodel.net.layers.convolution import Convolution
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.state import Array
from gpumodel.options import OptionsParser
from providers.preprocessing import Preprocessing

_THEIR_NAMES = {"projection": "downsample.0", "shortcut": "downsample.1"}
_THEIR_STATISTICS = {"mean": "running_mean", "variance": "running_var"}


def write_model(model: Pretrained, folder: Path, op: OptionsParser) -> list[str]:
    """Writes the layer files, and a checkpoint with these options. Returns the names of the classes."""
    config = model.config
    image = Shape(config.recipe.channels, config.recipe.height, config.recipe.width)
    try:
        definition = layer_files.definition(config.architecture, model.tensors)
        net = write_layer_files(folder, definition, layer_files.PARAMETERS, image)
        class_names = config.class_names(net.layers["fc"].outputs)
        preprocessing = Preprocessing.of_pretrained(config.recipe, config.normalisation)
        write_checkpoint(folder, net, _layers(net, model.tensors), replace(preprocessing, class_names=class_names), op)
    except KeyError as error:
        raise _not_as_described(model, f"the tensor {error} is missing") from error
    except (LayerParsingError, TypeError, ValueError) as error:
        raise _not_as_described(model, str(error)) from error
    return class_names


def _not_as_described(model: Pretrained, problem: str) -> ModelImportError:
    return ModelImportError(
        f"{model.name}: its weights are not those of timm's {model.config.architecture} with a classifier "
        f"({problem}). Give the weights that belong to its config."
    )


def _layers(net: Net, tensors: Tensors) -> State:
    unused = {name: tensor for name, tensor in tensors.items() if not name.endswith(".num_batches_tracked")}
    given = {name: _arrays(layer, unused) for name, layer in net.trainable.items()}
    if unused:
        raise ValueError(f"it has no place for the tensor {min(unused)!r}")
    return initial_state(net, seed=0, given=given)


def _arrays(layer: Trainable, unused: Tensors) -> dict[str, Any]:
    """Takes the layer's tensors out of `unused`."""
    *path, last = layer.name.split(".")
    module = ".".join([*path, _THEIR_NAMES.get(last, last)])

    def take(key: str, *shape: int) -> Array:
        tensor = unused.pop(f"{module}.{key}")
        if tensor.shape != shape:
            raise ValueError(f"{module}.{key} has the shape {tensor.shape}, not {shape}")
        return tensor

    def per_output(key: str) -> Array:
        return take(key, math.prod(layer.bias_shape)).reshape(layer.bias_shape)

    [(rows, columns)] = layer.weight_shapes
    if isinstance(layer, BatchNorm):
        statistics = {key: per_output(theirs) for key, theirs in _THEIR_STATISTICS.items()}
        return {"weights": [per_output("weight")], "biases": per_output("bias"), **statistics}
    if isinstance(layer, Convolution):
        [bank] = layer.banks
        filters = take("weight", columns, bank.depth, bank.rows.size, bank.columns.size)
        return {"weights": [filters.reshape(columns, rows).T], "biases": np.zeros(layer.bias_shape, np.float32)}
    return {"weights": [take("weight", columns, rows).T], "biases": per_output("bias")}
