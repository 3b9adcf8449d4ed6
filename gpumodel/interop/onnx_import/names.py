"""Names for the layers: the model's own where it has any, and always such as a layer file reads as plain names."""

import re
from collections import Counter
from collections.abc import Sequence

from gpumodel.interop.onnx_import.graph import Node
from gpumodel.interop.onnx_import.sketch import Draft

LONGEST = 80
CLASSIFIER = "fc"  # as in a model of timm's, so that one command serves for all
RESERVED = ("images", "labels", "probs", "logprob", "error", "cost", "default")
_WORDS = {"eltsum": "sum", "eltprod": "product", "eltmax": "max", "batchnorm": "bn"}
# Scopes that TensorFlow opens inside a Keras layer.
_INNER_SCOPES = {"batchnorm", "moments", "convolution", "separable_conv2d", "depthwise", "BiasAdd", "Cast", "Gelu"}


def wished_name(node: Node) -> str:
    """Finds the name of the PyTorch module or the Keras layer that a node came from. It may be empty."""
    weights = "".join(node.inputs[1:2])
    scopes = next((entry.value for entry in node.proto.metadata_props if entry.key.endswith(".name_scopes")), "")
    if weights.endswith((".weight", "_weight")):
        name = weights[: -len(".weight")]
    elif scopes:  # a list as text: the model, the modules round the node from the outermost in, and the node
        name = "".join(re.findall(r"'([^']*)'", scopes)[-2:-1])
    elif node.proto.name.startswith("/"):
        name = _module_path(node.proto.name.split("/")[1:-1])
    else:  # where tf2onnx has folded a batch norm into a convolution, only the weights have the latter's name
        path = (weights if node.operator == "Conv" and "/" in weights else node.proto.name).split("/")[1:-1]
        name = ".".join(path[:1] + [scope for scope in path[1:] if scope not in _INNER_SCOPES])
    return plain_name(name)


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name[-LONGEST:], flags=re.ASCII).strip("._-")


def _module_path(scopes: Sequence[str]) -> str:
    """The items of a container repeat its name, as in /layer1/layer1.0/conv1."""
    following = [*scopes[1:], ""]
    return ".".join(own for own, inner in zip(scopes, following, strict=False) if not inner.startswith(f"{own}."))


def final_names(layers: Sequence[Draft]) -> dict[Draft, str]:
    """A layer gets its wish if that is free and is no other's container. Layers with weights choose first."""
    containers = {layer.name[: dot.start()] for layer in layers for dot in re.finditer(r"\.", layer.name)}
    names, taken, counts = {layers[0]: "images"}, set(RESERVED), Counter[str]()
    if layers[-1].type == "fc":
        names[layers[-1]] = CLASSIFIER
        taken.add(CLASSIFIER)
    for layer in sorted(layers[1:], key=lambda layer: layer.type not in ("conv", "fc")):
        if layer in names:
            continue
        name, word = layer.name, _WORDS.get(layer.type, layer.type)
        stem = f"{name}.{word}" if name else word
        if name in containers or name.lower() in taken:
            name = stem
        while not name or name.lower() in taken:
            counts[stem] += 1
            name = f"{stem}{counts[stem]}"
        names[layer] = name
        taken.add(name.lower())
    return names
