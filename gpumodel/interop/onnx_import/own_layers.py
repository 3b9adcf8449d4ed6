"""The layers of one of our own exports, rebuilt from its notes on them. Their arrays are read off its nodes."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto

from gpumodel.interop.export.layer_notes import LAYERS_ENTRY, shaping_keys
from gpumodel.interop.onnx_import.graph import Graph, Node, Values
from gpumodel.interop.onnx_import.names import plain_name
from gpumodel.interop.onnx_import.sketch import Draft, Sketch, View
from gpumodel.interop.onnx_import.source import Unfit
from gpumodel.interop.onnx_import.translation import Translation
from gpumodel.net import Shape
from gpumodel.net.errors import quoted
from gpumodel.net.layer import LAYER_TYPES
from gpumodel.net.layers.batchnorm import PerChannel
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.neurons import parse_neuron

Note = Mapping[str, Any]

_PLAIN_VALUE = re.compile(r"[\w.,:+\[\] -]*", re.ASCII)
_PRODUCTS = ("conv", "local", "fc", "sfc")


def rebuild_layers(model: ModelProto, graph: Graph, sketch: Sketch, translation: Translation, scores: str) -> None:
    """A layer that this passes over, such as one with weights for several inputs, is translated node by node."""
    text = next((entry.value for entry in model.metadata_props if entry.key == LAYERS_ENTRY), "[]")
    wanted, seen = {node.output for node in translation.nodes_for(scores)}, set[str]()
    for note in json.loads(text):
        kind, tensor = LAYER_TYPES.get(note["type"]), note["output"]
        is_new = tensor in wanted and tensor not in seen  # a folded batch norm has the tensor of its convolution
        seen.add(tensor)
        if not (kind and is_new and note["inputs"]):
            continue
        if kind is Lstm:
            raise Unfit(f"has the lstm layer {quoted(note['name'])}. Only convolutional nets can be imported.")
        has_weights = issubclass(kind, Trainable)
        if has_weights and (len(note["inputs"]) > 1 or not (kind.type in _PRODUCTS or issubclass(kind, PerChannel))):
            continue
        inputs = [sketch.image(translation.view_of(name)) for name in note["inputs"]]
        sketch.name = plain_name(note["name"])
        layer = sketch.add(kind.type, inputs, Shape(*graph.shapes[tensor][1:]))
        for key in shaping_keys(kind).values():
            if value := note["keys"].get(key.name):
                if not _PLAIN_VALUE.fullmatch(value):
                    raise ValueError(f"the {key.name} of a layer is {value!r}")
                (layer.parameters if key.file == "parameter" else layer.keys)[key.name] = value
        if kind.type == "neuron":
            layer.neuron = parse_neuron(str(layer.keys.pop("neuron")))
        if kind.type == "conv":  # whose rounding the definition file sets to floor
            layer.keys |= {} if layer.keys.pop("rounding", None) else {"rounding": "ceil"}
        if has_weights:
            read = _product_arrays if kind.type in _PRODUCTS else _channel_arrays
            layer.arrays = read(graph, translation.nodes_for(tensor), layer)
        translation.bind(tensor, View.of(layer))


def _last_arrays(graph: Graph, nodes: Sequence[Node]) -> dict[str, Values]:
    """Gives the array that each operator was last applied with. Single numbers belong to the layer's formula."""
    operands = ((node.operator, graph.constants.get(node.inputs[-1])) for node in nodes)
    return {operator: array for operator, array in operands if array is not None and array.ndim == 3}


def _product_arrays(graph: Graph, nodes: Sequence[Node], layer: Draft) -> dict[str, Values]:
    [product] = (node for node in nodes if node.operator in ("Conv", "Gemm", "MatMul"))
    weights, biases = graph.operand(product, 1), graph.operand(product, 2, _last_arrays(graph, nodes).get("Add"))
    if layer.type == "conv":
        weights = weights.reshape(len(weights), -1).T
    elif layer.type == "local":  # it has a matrix for each pixel and group
        weights = weights.reshape(layer.shape.pixels, -1, *weights.shape[1:]).transpose(0, 2, 1, 3)
    if biases is None:
        return {"weights": weights}
    if layer.type == "local" or "sharedBiases" in layer.keys:  # those of a folded batch norm are for whole channels
        biases = np.broadcast_to(biases.reshape(layer.shape.channels, -1), (layer.shape.channels, layer.shape.pixels))
    return {"weights": weights, "biases": biases.ravel()}


def _channel_arrays(graph: Graph, nodes: Sequence[Node], layer: Draft) -> dict[str, Values]:
    found = {operator: array.ravel().astype(float) for operator, array in _last_arrays(graph, nodes).items()}
    arrays = {"weights": found["Mul"], "biases": found.get("Add", np.zeros_like(found["Mul"]))}
    if layer.type == "batchnorm":
        epsilon = layer.keys["epsilon"] = float(str(layer.keys.get("epsilon", 1e-5)))
        arrays |= {"mean": found["Sub"], "variance": np.maximum(found["Div"] ** 2 - epsilon, 0)}
    return arrays
