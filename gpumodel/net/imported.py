"""The layer dicts of cuda-convnet's checkpoints, as a net and its state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpumodel.net.data_spec import DataSpec
from gpumodel.net.description import Description
from gpumodel.net.errors import LayerParsingError, Place, quoted
from gpumodel.net.graph import Net
from gpumodel.net.layer import LAYER_TYPES
from gpumodel.net.reading import STORED, build_net
from gpumodel.net.spelling import spells_dropout
from gpumodel.net.state import PER_INPUT, State, arrange_state, check_state, single_arrays

LayerDict = Mapping[str, Any]

# Initialisation is over, and a checkpoint's text must never name code to run.
NOT_IMPORTED = {"initWFunc", "initBFunc", "initCFunc"}


def import_layers(layers: Mapping[str, LayerDict], version: int, source: str = STORED) -> tuple[Net, State]:
    """Converts a cuda-convnet checkpoint's layers to a net and its state.

    `layers` is by name, in order for version 1. `inputs` and `weightSourceLayers` hold names.
    """
    stored, dims = Description(version, DataSpec({}), {}, {}), dict[int, int]()
    name = ""
    try:
        order = list(layers) if version == 1 else sorted(layers, key=lambda name: layers[name]["id"])
        declared_as = _inline_neurons(layers)
        for name in order:
            layer = layers[name]
            definition, stored.parameters[name] = _texts(layer, version)
            if name in declared_as:
                continue
            if layer["type"] == "data":
                matrix = int(layer["dataIdx"])
                dims[matrix] = max(dims.get(matrix, 0), int(layer.get("end", layer["outputs"])))
            else:
                definition["inputs"] = _text([declared_as.get(item, item) for item in layer["inputs"]])
            stored.definition[name] = definition
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"is not as cuda-convnet {version} stores it ({error!r}); use another checkpoint"
        raise LayerParsingError(Place(source).about(str(name), problem)) from error
    stored.data = DataSpec(dims)
    net = build_net(stored, source)
    _check_sizes(net, layers)
    check_state(net, layers, source)
    trainable = net.trainable.items()
    arrays = {name: {key: layers[name][key] for key in PER_INPUT + single_arrays(layer)} for name, layer in trainable}
    return net, arrange_state(net, arrays)


def _inline_neurons(layers: Mapping[str, LayerDict]) -> dict[str, str]:
    """A map from each neuron layer that `neuron=` added to its source, which alone keeps the neuron as text."""
    sources = {name: layer["inputs"][0] for name, layer in layers.items() if layer["type"] == "neuron"}
    return {
        name: source
        for name, source in sources.items()
        if isinstance(text := layers[source].get("neuron"), str) and text
    }


def _texts(layer: LayerDict, version: int) -> tuple[dict[str, str], dict[str, str]]:
    """The layer's sections of the two files. Most keys are stored under their own names."""
    definition, parameters = {"type": str(layer["type"])}, dict[str, str]()
    if layer["type"] not in LAYER_TYPES:
        return definition, parameters  # assembly refuses it, with the nearest type
    values = {**layer, **_as_written(layer)}
    for key in LAYER_TYPES[layer["type"]].keys.values():
        if key.name in values and key.name not in NOT_IMPORTED and not (key.v1_only and version == 2):
            defined = key.file == "definition" or (key.name == "coeffs" and version == 1)
            (definition if defined else parameters)[key.name] = _text(values[key.name])
    # A fork's dropout must be refused here as it is in a file.
    definition |= {key: "" for key, value in layer.items() if key != "dropout" and spells_dropout(key) and value}
    return definition, parameters


def _as_written(layer: LayerDict) -> dict[str, Any]:
    """The values that cuda-convnet changed after reading them, changed back."""
    kind, values = layer["type"], dict[str, Any]()
    if "weightSourceLayers" in layer:
        sources = zip(layer["weightSourceLayers"], layer["weightSourceMatrixIndices"], strict=True)
        values["weightSource"] = [f"{name}[{index}]" if name else "" for name, index in sources]
    if kind in ("conv", "local"):
        values["padding"] = [-padding for padding in layer["padding"]]
        values["filters"] = [layer["filters"] // groups for groups in layer["groups"]]
        if "filterConns" in layer:
            values["filterConns"] = [" ".join(str(int(c)) for c in channels) for channels in layer["filterConns"]]
    elif kind == "sfc":
        values["outputs"] = layer["outputs"] // layer["parts"]
    elif kind == "cmpool":
        values["outputs"] = layer["outputChannels"]
    elif kind in ("rnorm", "cnorm", "cmrnorm"):
        # Rounded, so that the parameter file's value does not look like a change.
        values["scale"] = float(f"{layer['scale'] * layer['size'] ** (1 if kind == 'cmrnorm' else 2):.14g}")
    elif kind == "neuron":
        name, parameters = layer["neuron"]["type"], layer["neuron"]["params"]
        values["neuron"] = f"{name}[{_text([parameters[letter] for letter in sorted(parameters)])}]"
    elif kind == "cost.logreg" and layer.get("topk") == 1:
        values["topk"] = ""
    return values


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_item_text, value))
    return _item_text(value)


def _item_text(value: Any) -> str:
    if isinstance(value, Mapping):  # a schedule
        return f"{value['type']}[{';'.join(f'{name}={float(item)}' for name, item in value['params'].items())}]"
    if not isinstance(value, str | int | float | np.generic):
        raise TypeError(f"a value of type {type(value).__name__}")
    return str(value)


def _check_sizes(net: Net, layers: Mapping[str, LayerDict]) -> None:
    """Raises if a layer's size is not the stored one. A fork may give a stock type another geometry."""
    for name, layer in net.layers.items():
        stored = layers.get(name, {}).get("outputs")
        if not isinstance(stored, int | float | np.number) or stored != layer.outputs:
            problem = f"is stored with {quoted(str(stored))} outputs, but its keys give {layer.outputs}"
            raise layer.error(f"{problem}; only the layers of cuda-convnet itself can be read")
