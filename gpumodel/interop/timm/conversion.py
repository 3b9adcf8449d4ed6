"""From a pretrained model to a folder that every command takes as a run's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpumodel.interop.imported import ModelImportError, write_checkpoint, write_layer_files
from gpumodel.interop.timm import layer_files
from gpumodel.interop.timm.layer_files import Tensors
from gpumodel.interop.timm.names import timm_places
from gpumodel.interop.timm.source import Pretrained
from gpumodel.net import LayerParsingError, Net, Shape, State, initial_state
from gpumodel.options import OptionsParser
from providers.preprocessing import Preprocessing


def write_model(model: Pretrained, folder: Path, op: OptionsParser) -> list[str]:
    """Writes the layer files, and a checkpoint with these options. Returns the names of the classes."""
    config = model.config
    image = Shape(config.recipe.channels, config.recipe.height, config.recipe.width)
    try:
        definition = layer_files.definition(config.architecture, config.family, model.tensors)
        net = write_layer_files(folder, definition, layer_files.parameters(config.family), image)
        class_names = config.class_names(net.layers["fc"].outputs)
        preprocessing = Preprocessing.of_pretrained(config.recipe, config.normalisation)
        write_checkpoint(folder, net, _layers(net, model.tensors), replace(preprocessing, class_names=class_names), op)
    except KeyError as error:
        raise _not_as_described(model, f"the tensor {error} is missing") from error
    except (IndexError, LayerParsingError, TypeError, ValueError) as error:
        raise _not_as_described(model, str(error)) from error
    return class_names


def _not_as_described(model: Pretrained, problem: str) -> ModelImportError:
    return ModelImportError(
        f"{model.name}: its weights are not those of timm's {model.config.architecture} with a classifier "
        f"({problem}). Give the weights that belong to its config."
    )


def _layers(net: Net, tensors: Tensors) -> State:
    places = timm_places(net) or {}
    given: State = {name: {"biases": np.zeros(layer.bias_shape, np.float32)} for name, layer in net.trainable.items()}
    for name, place in places.items():
        if (tensor := tensors[name]).shape != place.shape:
            raise ValueError(f"{name} has the shape {tensor.shape}, not {place.shape}")
        array = place.our_array(tensor)
        given[place.layer.name][place.key] = array if place.index is None else [array]
    if unused := [name for name in tensors if name not in places and not name.endswith(".num_batches_tracked")]:
        raise ValueError(f"it has no place for the tensor {min(unused)!r}")
    return initial_state(net, seed=0, given=given)
