"""Which layer each part of an ONNX export came from, so that `gpumodel import` gives back the same layers."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from gpumodel.net import Layer, Net
from gpumodel.net.keys import Key, default_value, value_text
from gpumodel.net.layers.trainable import Trainable

LAYERS_ENTRY = "gpumodel.layers"


@runtime_checkable
class KeepsLayerNotes(Protocol):
    layer_notes: list[dict[str, Any]]


def shaping_keys(kind: type[Layer]) -> dict[str, Key]:
    """Gives, by attribute, the keys that say what a layer computes. None of them names a layer or a file to run."""
    others = ("gpu", "neuron", "weightSource", "frozen", "useBias")
    return {
        attribute: key
        for attribute, key in kind.keys.items()
        if not (key.name.startswith("init") or (key.name in others and attribute != "function"))
        and not (key.file == "parameter" and issubclass(kind, Trainable) and attribute != "dropout")
    }


def layer_notes(net: Net, tensors: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`tensors` has the name of each layer's output in the graph."""
    notes = []
    for name, layer in net.layers.items():
        keys = {
            key.name: value_text(value)
            for attribute, key in shaping_keys(type(layer)).items()
            if (value := getattr(layer, attribute)) != default_value(key, len(layer.sources))
        }
        inputs = [tensors[source] for source in layer.inputs]
        notes.append({"name": name, "type": layer.type, "keys": keys, "inputs": inputs, "output": tensors[name]})
    return notes
