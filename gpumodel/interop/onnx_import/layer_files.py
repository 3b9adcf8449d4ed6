"""The two layer files of a sketched net, and its arrays in the checkpoint's shapes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpumodel.interop.onnx_import.sketch import Draft
from gpumodel.net import Net, State, initial_state
from providers.sides import picture_size_text
from providers.tasks import CLASSES, LABELS, REGRESSION

_HEAD = """\
# Imported from ONNX, for images of {size}. A layer without `inputs` reads the one above it.
# --init-from matches layers by name, so keep the names of those that you want the weights for.
{defaults}
[images]
type=data
dataIdx=0
[labels]
type=data
dataIdx=1
"""

_FOR_CONVOLUTIONS = """
[@conv]
rounding=floor
initWFunc=he()
"""

_ENDS = {
    CLASSES: "[probs]\ntype=softmax\n[logprob]\ntype=cost.logreg\ninputs=labels,probs\n",
    LABELS: "[probs]\ntype=neuron\nneuron=logistic\n[logprob]\ntype=cost.bce\ninputs=labels,probs\n",
    REGRESSION: "[error]\ntype=eltsum\ninputs={scores},labels\ncoeffs=1,-1\n[cost]\ntype=cost.sum2\ninputs=error\n",
}

_RATES = """\
# For fine-tuning. Exporters fold batch norms into the weights, whose sizes then differ widely from layer to layer.
# AdamW at a small rate copes with that, where plain momentum may not.

[DEFAULT]
optimizer=adamw
epsW=cosine[base=0.00003;warmup=0.1]
epsB=cosine[base=0.00003;warmup=0.1]
coeff=1
"""

_CLASSIFIER_RATES = {"epsW": "cosine[base=0.003]", "epsB": "cosine[base=0.003]"}
_OPTIONAL_BIASES = ("conv", "local", "fc", "sfc", "scale")


def definition(layers: Sequence[Draft], names: Mapping[Draft, str], task: str) -> str:
    defaults = _FOR_CONVOLUTIONS * any(layer.type == "conv" for layer in layers)
    image = layers[0].shape
    parts = [_HEAD.format(size=picture_size_text(image.height, image.width), defaults=defaults)]
    for above, layer in pairwise(layers):
        keys: dict[str, object] = {"type": layer.type}
        if layer.inputs != [above] or above.type == "data":
            keys["inputs"] = ",".join(names[source] for source in layer.inputs)
        keys |= layer.keys
        if layer.type in _OPTIONAL_BIASES and not _has_biases(layer):
            keys["useBias"] = False
        if layer.neuron:
            keys["neuron"] = layer.neuron
        is_classifier = layer is layers[-1] and layer.type == "fc" and task != REGRESSION
        advice = f"# One output for each class: change it here, or with --set {names[layer]}.outputs=N.\n"
        parts.append(advice * is_classifier + _section(names[layer], keys))
    return "\n".join(parts) + _ENDS[task].format(scores=names[layers[-1]])


def parameters(layers: Sequence[Draft], names: Mapping[Draft, str]) -> str:
    keys = {layer: layer.parameters for layer in layers}
    classifier = next(layer for layer in reversed(layers) if layer.arrays)
    keys[classifier] = classifier.parameters | _CLASSIFIER_RATES
    return "\n".join([_RATES, *(_section(names[layer], own) for layer, own in keys.items() if own)])


def _has_biases(layer: Draft) -> bool:
    return "biases" in layer.arrays and (layer.type != "scale" or bool(layer.arrays["biases"].any()))


def _section(name: str, keys: Mapping[str, object]) -> str:
    lines = (f"{key}={str(value).lower() if isinstance(value, bool) else value}\n" for key, value in keys.items())
    return f"[{name}]\n{''.join(lines)}"


def state(net: Net, names: Mapping[Draft, str]) -> State:
    given: dict[str, dict[str, Any]] = {}
    for draft, name in names.items():
        if layer := net.trainable.get(name):
            arrays = {key: np.array(values, np.float32) for key, values in draft.arrays.items()}
            given[name] = {"weights": [arrays.pop("weights").reshape(layer.weight_shapes[0])]}
            given[name]["biases"] = np.zeros(layer.bias_shape, np.float32)
            given[name] |= {key: values.reshape(layer.bias_shape) for key, values in arrays.items()}
    return initial_state(net, seed=0, given=given)
