"""Changes to the structure of a trained net that keep what it computes. The arguments stay as they were."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpumodel.net.description import Description, parse_description
from gpumodel.net.errors import LayerParsingError, quoted, suggestion
from gpumodel.net.forms import MatrixName, matrix_name
from gpumodel.net.graph import Net
from gpumodel.net.keys import value_text
from gpumodel.net.layers.convolution import Convolution, Local
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.masks import Mask, get_mask, set_mask
from gpumodel.net.reading import build_net
from gpumodel.net.state import AVERAGE, AVERAGES, MOMENTS, PENDING, Arrays, State, arrange_state, item_of, set_item

Use = tuple[str, int]  # a layer and one of its inputs
Matrices = dict[str, Any]  # a matrix and what accompanies it, by the suffix of their keys
CARRIED = ("", "Inc", *MOMENTS, *AVERAGES)


def conv_to_local(net: Net, state: Arrays, names: Iterable[str]) -> tuple[Net, State]:
    """Layers that share weights with a named one, in either direction, are converted too."""
    option, notes, named = "--conv-to-local", [], []
    for name in names:
        if name not in net.layers:
            raise LayerParsingError(f"{option}: the net has no layer {quoted(name)}; {suggestion(name, net.trainable)}")
        if isinstance(net.layers[name], Convolution):
            named.append(name)
        else:
            notes.append(f"{option}: layer {quoted(name)} has type {net.layers[name].type}, and stays as it is")
    stored, arrays = _editable(net, state, option)
    conv_only = {key.name for key in Convolution.keys.values()} - {key.name for key in Local.keys.values()}
    for name in _with_sharers(net, named):
        layer, entry = net.trainable[name], arrays[name]
        for texts in (stored.definition, stored.parameters):
            texts[name] = {key: text for key, text in texts[name].items() if key not in conv_only}
        stored.definition[name]["type"] = Local.type
        entry.pop("sharedBiases", None)
        if layer.bias_shape != (layer.outputs, 1):
            for key in entry.keys() & {"biases", "biases" + AVERAGE}:
                entry[key] = np.repeat(entry[key], layer.shape.pixels, axis=0)
            entry["biasesInc"] = np.zeros_like(entry["biases"])
            for suffix in PENDING, *MOMENTS:
                entry.pop("biases" + suffix, None)
    converted = _rebuilt(stored, option, net.notes + notes)  # before the weights grow: it checks the limits
    for name, layer in converted.trainable.items():
        if layer.type != net.layers[name].type:
            for index in filter(layer.owns, range(len(layer.owners))):
                copies, mask = (layer.shape.pixels, 1), get_mask(state[name], index)
                mask = None if mask is None else np.tile(mask, copies)
                _replace(arrays, (name, index), _at_rest(_matrices(state[name], index), copies), mask)
    return converted, arrange_state(converted, arrays)


def unshare_weights(net: Net, state: Arrays, specs: Iterable[str]) -> tuple[Net, State]:
    """Each `layer` or `layer[i]` gets a copy of what it shares. The other users go on sharing the original."""
    option = "--unshare-weights"
    owners = _owners(net)
    users = Counter(owners.values())
    named = dict.fromkeys(use for spec in specs for use in _uses(net, spec, option))
    leaving = {use for use in named if users[owners[use]] > 1}
    notes = [f"{option}: {MatrixName(*use)} is not shared, and stays as it is" for use in named if use not in leaving]
    stored, arrays = _editable(net, state, option)
    heirs: dict[Use, Use] = {}  # from each owner to the first use that goes on sharing its matrix
    sources: dict[str, list[MatrixName | None]] = defaultdict(list)
    for use, owner in owners.items():
        matrices, mask = _matrices(state[owner[0]], owner[1]), get_mask(state[owner[0]], owner[1])
        heir = use if use in leaving else heirs.setdefault(owner, use)
        if use in leaving:
            _replace(arrays, use, _at_rest(matrices), mask)
        elif use == heir != owner:
            if net.trainable[use[0]].optimizer != net.trainable[owner[0]].optimizer:
                matrices = {suffix: array for suffix, array in matrices.items() if suffix not in MOMENTS}
            _replace(arrays, use, matrices, mask)
        sources[use[0]].append(None if heir == use else MatrixName(*heir))
    for name, items in sources.items():
        if "weightSource" in stored.definition[name]:
            stored.definition[name]["weightSource"] = value_text(tuple(items))
    unshared = _rebuilt(stored, option, net.notes + notes)
    return unshared, arrange_state(unshared, arrays)


def _editable(net: Net, state: Arrays, option: str) -> tuple[Description, State]:
    arrays = {
        name: {key: list(value) if isinstance(value, list) else value for key, value in entry.items()}
        for name, entry in state.items()
    }
    return parse_description(net.describe(), option), arrays


def _rebuilt(stored: Description, option: str, notes: list[str]) -> Net:
    net = build_net(stored, option)
    net.notes = notes
    return net


def _matrices(entry: Mapping[str, Any], index: int) -> Matrices:
    found = {suffix: item_of(entry, "weights" + suffix, index) for suffix in CARRIED}
    return {suffix: array for suffix, array in found.items() if array is not None}


def _at_rest(matrices: Matrices, copies: tuple[int, int] = (1, 1)) -> Matrices:
    """Copies of the weights and their average, without momentum or moments."""
    kept = {suffix: matrices[suffix] for suffix in ("", *AVERAGES) if suffix in matrices}
    kept |= {suffix: np.tile(kept[suffix], copies) for suffix in ("", AVERAGE) if suffix in kept}
    return kept | {"Inc": np.zeros_like(kept[""])}


def _replace(arrays: State, use: Use, matrices: Matrices, mask: Mask | None) -> None:
    name, index = use
    for suffix in CARRIED:
        set_item(arrays[name], "weights" + suffix, index, matrices.get(suffix))
    set_mask(arrays[name], index, mask)
    arrays[name].pop("weights" + PENDING, None)  # the engine's gradients for the old matrices


def _owners(net: Net) -> dict[Use, Use]:
    return {
        (name, index): (owner.name, position)
        for name, layer in net.trainable.items()
        for index, (owner, position) in enumerate(layer.owners)
    }


def _with_sharers(net: Net, names: list[str]) -> set[str]:
    partners = defaultdict(list)
    for (user, _), (owner, _) in _owners(net).items():
        partners[user].append(owner)
        partners[owner].append(user)
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += partners[name]
    return found


def _uses(net: Net, spec: str, option: str) -> list[Use]:
    named = matrix_name(spec.strip())
    layer = net.layers.get(named.layer)
    if not isinstance(layer, Trainable):
        problem = f"the net has no layer {quoted(named.layer)} with weights"
        raise LayerParsingError(f"{option}: {problem}; {suggestion(named.layer, net.trainable)}")
    count = len(layer.owners)
    if named.index is not None and named.index >= count:
        raise LayerParsingError(f"{option}: there is no {named}; that layer's matrices count from 0 to {count - 1}")
    return [(layer.name, index) for index in range(count) if named.index in (None, index)]
