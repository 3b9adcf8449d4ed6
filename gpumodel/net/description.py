"""The stored form of a net: the values of both files as text, by layer and key, and what was known of the data."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from gpumodel.net.builder import Shape
from gpumodel.net.data_spec import DataSpec
from gpumodel.net.errors import LayerParsingError
from gpumodel.net.forms import finite
from gpumodel.net.keys import value_text
from gpumodel.net.layer import Layer

# Format 2 adds sides such as 1x15, the steps of users' layers, and keys that a reader of format 1 would pass over.
VERSION = 2
Texts = dict[str, dict[str, str]]


@dataclass
class Description:
    dialect: int
    data: DataSpec
    definition: Texts
    parameters: Texts


def describe(
    layers: Mapping[str, Layer], inline_neurons: Mapping[str, str], dialect: int, dims: dict[int, int], data: DataSpec
) -> dict[str, Any]:
    declared_as = {neuron: source for source, neuron in inline_neurons.items()}
    definition = [
        [name, _definition(layer, declared_as)]  # pairs, since the order counts and JSON objects have none
        for name, layer in layers.items()
        if name not in declared_as
    ]
    shapes = {matrix: shape for matrix, shape in data.shapes.items() if matrix in dims}
    balanced = {cost: list(weights) for cost, weights in data.balanced_weights.items()}
    return {
        "version": VERSION,
        "dialect": dialect,
        "data": {
            "dims": {str(matrix): width for matrix, width in dims.items()},
            "shapes": {str(matrix): list(map(int, astuple(shape))) for matrix, shape in shapes.items()},
            "classes": int(data.classes) if data.classes else None,
            **({"balanced_weights": balanced} if balanced else {}),
        },
        "definition": definition,
        "parameters": {name: parameter_texts(layer) for name, layer in layers.items()},
    }


def parameter_texts(layer: Layer) -> dict[str, str]:
    keys = layer.keys.items()
    texts = {key.name: value_text(getattr(layer, attribute)) for attribute, key in keys if key.file != "definition"}
    return {name: text for name, text in texts.items() if text}


def _definition(layer: Layer, declared_as: Mapping[str, str]) -> dict[str, str]:
    texts = {"type": layer.type, "inputs": ",".join(declared_as.get(name, name) for name in layer.inputs)}
    for attribute, key in layer.keys.items():
        if key.file == "definition":
            texts[key.name] = value_text(getattr(layer, attribute))
    return {name: text for name, text in (texts | layer.fallbacks).items() if text.strip(",")}


def parse_description(stored: Any, source: str) -> Description:
    try:
        if stored["version"] not in range(1, VERSION + 1):
            raise LayerParsingError(
                f"{source}: the net has format {stored['version']!r}, and this gpumodel reads 1 to {VERSION}; "
                "upgrade it"
            )
        data = stored["data"]
        dims = {int(matrix): int(width) for matrix, width in data["dims"].items()}
        shapes = {int(matrix): Shape(*map(_positive, shape)) for matrix, shape in data["shapes"].items()}
        classes = None if data["classes"] is None else _positive(data["classes"])
        balanced = {str(cost): tuple(map(finite, found)) for cost, found in data.get("balanced_weights", {}).items()}
        dialect = {1: 1, 2: 2}[stored["dialect"]]
        definition, parameters = _texts(dict(stored["definition"])), _texts(stored["parameters"])
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise LayerParsingError(f"{source}: the stored net is damaged ({error!r}); use another checkpoint") from error
    return Description(dialect, DataSpec(dims, shapes, classes, balanced_weights=balanced), definition, parameters)


def _positive(value: Any) -> int:
    if int(value) < 1:
        raise ValueError(value)
    return int(value)


def _texts(sections: Any) -> Texts:
    return {str(name): {str(key): str(text) for key, text in keys.items()} for name, keys in sections.items()}
