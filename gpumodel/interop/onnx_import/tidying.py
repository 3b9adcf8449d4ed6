"""Merges the small layers that single nodes gave into those that a person would have written."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gpumodel.interop.onnx_import.sketch import Draft, short
from gpumodel.net.neurons import Neuron

Line = tuple[NDArray[np.float64], NDArray[np.float64]]  # a factor and a term, for each channel or for all


def tidied(layers: Sequence[Draft], scores: Draft) -> list[Draft]:
    """Gives the layers that `scores` needs. The last stands for it."""
    kept = _merged(_needed(layers, scores), _absorbs_line)
    _end_in_fc(kept)
    _freeze_preprocessing(kept)
    return _merged(kept, _absorbs_neuron)


def _needed(layers: Sequence[Draft], last: Draft) -> list[Draft]:
    wanted = {last}
    for layer in reversed(layers):
        if layer in wanted:
            wanted.update(layer.inputs)
    return [layer for layer in layers if layer in wanted]


def _merged(layers: Sequence[Draft], absorbs: Callable[[Draft, Draft], bool]) -> list[Draft]:
    """Offers each layer to its input, if nothing else reads that."""
    readers = Counter(source for layer in layers for source in layer.inputs)
    absorbed: dict[Draft, Draft] = {}
    for layer in layers:
        is_only_reader = len(layer.inputs) == 1 and readers[layer.inputs[0]] == 1
        layer.inputs = [absorbed.get(source, source) for source in layer.inputs]
        if is_only_reader and layer.shape == layer.inputs[0].shape and absorbs(layer.inputs[0], layer):
            absorbed[layer] = layer.inputs[0]
    kept = [layer for layer in layers if layer not in absorbed]
    return _needed(kept, absorbed.get(layers[-1], layers[-1]))


def line_of(layer: Draft) -> Line | None:
    if layer.type == "scale":
        return layer.arrays["weights"], layer.arrays.get("biases", np.zeros(1))
    if layer.type == "neuron" and layer.neuron and layer.neuron.name == "linear":
        return np.array(layer.neuron.parameters[:1]), np.array(layer.neuron.parameters[1:])
    return None


def _absorbs_line(source: Draft, layer: Draft) -> bool:
    """Two lines become one, and what only adds becomes the bias of the layer before it."""
    if not (line := line_of(layer)):
        return False
    factors, terms = line
    if earlier := line_of(source):
        factors, terms = factors * earlier[0], factors * earlier[1] + terms
        if source.type == layer.type == "neuron":
            source.neuron = Neuron("linear", (short(factors[0]), short(terms[0])))
        else:
            factors, terms = np.broadcast_arrays(factors, terms, np.empty(source.shape.channels))[:2]
            source.type, source.neuron, source.arrays = "scale", None, {"weights": factors, "biases": terms}
        return True
    # A term that all channels share is more likely part of a neuron.
    if source.type in ("conv", "fc") and (factors == 1).all() and len(terms) == source.shape.channels:
        source.arrays["biases"] = source.arrays.get("biases", 0) + terms
        return True
    return False


def _end_in_fc(layers: list[Draft]) -> None:
    """Makes the classifier one `fc` layer if it can be, since fine-tuning replaces the last layer with weights."""
    place = len(layers) - 1
    while line_of(layers[place]) or layers[place].type == "batchnorm":
        if layers[place].inputs != layers[place - 1 : place]:
            return
        place -= 1
    last = layers[place]
    is_pointwise = last.type == "conv" and last.keys.keys() == {"filters", "filterSize"}
    if is_pointwise and last.inputs[0].shape.pixels == 1:
        last.type, last.keys = "fc", {"outputs": last.shape.channels}
    if last.type != "fc":
        return
    last.arrays.setdefault("biases", np.zeros(last.shape.size))
    for layer in layers[place + 1 :]:
        factors, terms = line_of(layer) or _batch_norm_line(layer)
        biases = last.arrays["biases"] * factors + terms
        last.arrays = {"weights": last.arrays["weights"] * factors, "biases": biases}
    del layers[place + 1 :]


def _batch_norm_line(layer: Draft) -> Line:
    factors = layer.arrays["weights"] / np.sqrt(layer.arrays["variance"] + layer.keys.get("epsilon", 1e-5))
    return factors, layer.arrays["biases"] - layer.arrays["mean"] * factors


def _freeze_preprocessing(layers: Sequence[Draft]) -> None:
    """A scale that comes before all other weights normalises the input, and was never learnt."""
    fixed = set[Draft]()
    for layer in layers:
        if fixed.issuperset(layer.inputs) and (layer.type == "scale" or not layer.arrays):
            fixed.add(layer)
            layer.keys |= {"frozen": True} if layer.arrays else {}


def _absorbs_neuron(source: Draft, layer: Draft) -> bool:
    if layer.type != "neuron" or source.type == "data" or source.neuron:
        return False
    source.neuron = layer.neuron
    return True
