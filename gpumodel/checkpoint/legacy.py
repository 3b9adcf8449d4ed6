"""Reads the pickles of cuda-convnet 1 and 2 into the form that our own checkpoints have."""

from pathlib import Path
from typing import Any

from gpumodel import options
from gpumodel.checkpoint.contents import HISTORIES, Checkpoint, DamagedCheckpoint, Output, name_for
from providers.pickles import UnpickleError, load_pickle

Layers = dict[str, dict[str, Any]]

_OPTION_MODULES = ("options", "python_util.options")
_VALUE_PARSERS = [f"{kind}OptionParser" for kind in ("Integer", "Float", "String", "Boolean", "Range")]
_OTHER_CLASSES = ["OptionsParser", "Option", "OptionParser", "ListOptionParser", "OptionExpression"]
_STAND_INS = {name: type(name, (), {}) for name in _VALUE_PARSERS + _OTHER_CLASSES}  # attributes, and no behaviour
_GLOBALS = {(module, name): stand_in for module in _OPTION_MODULES for name, stand_in in _STAND_INS.items()}
_TYPE_STRINGS = {_STAND_INS[name]: getattr(options, name).get_type_str() for name in _VALUE_PARSERS}


def read_legacy_checkpoint(path: Path) -> Checkpoint:
    try:
        content = load_pickle(path, _GLOBALS)
    except UnpickleError as error:
        raise DamagedCheckpoint(f"Not a readable checkpoint of gpumodel or cuda-convnet: {error}") from error

    state = content["model_state"]
    is_v1 = isinstance(state.get("layers"), list)
    if is_v1:
        state["layers"] = _by_name(state["layers"])
        state |= {key: [_as_sums(output) for output in state[key]] for key in HISTORIES}
    for layer in state.get("layers", {}).values():
        layer.pop("inputLayers", None)
        _use_owners_matrices(layer, state["layers"])
    op = options.options_from_json({name: _record(option) for name, option in content["op"].options.items()})
    return Checkpoint(state, op, "cuda-convnet1" if is_v1 else "cuda-convnet2", name=name_for(state))


def _record(option: Any) -> dict[str, Any]:
    return {
        "letter": option.letter,
        "desc": option.desc,
        "type": _TYPE_STRINGS.get(option.parser, ""),
        "value": option.value,
        "given": option.value_given,
    }


def _as_sums(means: Output) -> Output:
    costs, cases = means
    return {name: [float(value) * cases for value in values] for name, values in costs.items()}, cases


def _by_name(layers: list[dict[str, Any]]) -> Layers:
    names = [layer["name"] for layer in layers]
    for layer in layers:
        if "inputs" in layer:
            layer["inputs"] = [names[position] for position in layer["inputs"]]
        if "weightSourceLayerIndices" in layer:
            positions = layer.pop("weightSourceLayerIndices")
            layer["weightSourceLayers"] = [names[position] if position >= 0 else "" for position in positions]
    return dict(zip(names, layers, strict=True))


def _use_owners_matrices(layer: dict[str, Any], layers: Layers) -> None:
    """Gives a layer the matrices that it borrows. Its own entry can be a stale array that its initialiser made."""
    for index in range(len(layer.get("weightSourceLayers", ()))):
        owner, source = _owner(layer, index, layers)
        for key in ("weights", "weightsInc"):
            layer[key][index] = owner[key][source]


def _owner(layer: dict[str, Any], index: int, layers: Layers) -> tuple[dict[str, Any], int]:
    visited = set()
    while name := layer["weightSourceLayers"][index]:
        layer, index = layers[name], layer["weightSourceMatrixIndices"][index]
        if (name, index) in visited:
            raise ValueError(f"the weights of layer {name} are borrowed in a circle")
        visited.add((name, index))
    return layer, index
