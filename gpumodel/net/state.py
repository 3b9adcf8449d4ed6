"""`model_state['layers']`: one dict per layer, with its arrays in cuda-convnet's layouts."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.errors import LayerParsingError, Place
from gpumodel.net.graph import Net
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.layers.trainable import MatrixShape, Trainable
from gpumodel.net.masks import MASKS, masks_fit

Array = NDArray[np.float32]
State = dict[str, dict[str, Any]]
Arrays = Mapping[str, Mapping[str, Any]]
PER_INPUT = ("weights", "weightsInc")

PENDING, MEAN, SQUARES, UPDATES = "Pending", "Mean", "Squares", "Updates"
AVERAGE, AVERAGE_UPDATES = "Average", "AverageUpdates"
MOMENTS = (MEAN, SQUARES, UPDATES)
AVERAGES = (AVERAGE, AVERAGE_UPDATES)
COUNTS = (UPDATES, AVERAGE_UPDATES)  # of one value; the others are shaped like their array
SUFFIXES = (PENDING, *MOMENTS, *AVERAGES)


def single_arrays(layer: Trainable) -> tuple[str, ...]:
    return ("biases", "biasesInc", *layer.statistics)


def arrange_state(net: Net, arrays: Arrays) -> State:
    """Each layer's sizes beside its arrays, in their memory order. A borrowed matrix is its owner's object."""
    state: State = {}
    for name, layer in net.layers.items():
        sizes = {"name": name, "type": layer.type, "inputs": list(layer.inputs), "outputs": layer.outputs}
        sizes["numInputs"] = [source.outputs for source in layer.sources]
        state[name] = entry = {**arrays.get(name, {}), **sizes, **layer.geometry()}
        if not isinstance(layer, Trainable):
            continue
        for key in PER_INPUT:
            entry[key] = []
            for index, (owner, position) in enumerate(layer.owners):
                if layer.owns(index):
                    entry[key].append(np.require(arrays[name][key][index], requirements=[layer.order, "W", "A"]))
                else:
                    entry[key].append(state[owner.name][key][position])
        for key in single_arrays(layer):
            entry[key] = np.require(entry[key], requirements=["C", "W", "A"])
        drop_stale(layer, entry)
        _borrow_extras(layer, state)
    return state


def _borrow_extras(layer: Trainable, state: State) -> None:
    for index, (owner, position) in enumerate(layer.owners):
        for key in () if layer.owns(index) else ("weights" + suffix for suffix in SUFFIXES):
            set_item(state[layer.name], key, index, item_of(state[owner.name], key, position))


def for_testing(net: Net, state: Arrays) -> State:
    """The arrays that tests use: averages stand in place of what they average. The argument stays as it was."""
    tested = {name: dict(entry) for name, entry in state.items()}
    for name, layer in net.trainable.items():
        entry = tested[name]
        entry["weights"] = [_tested_matrix(owner, position, state[owner.name]) for owner, position in layer.owners]
        for key in ("biases", *layer.statistics) if layer.average else ():
            entry[key] = entry.get(key + AVERAGE, entry[key])
        for key, suffix in extra_keys(layer):
            entry.pop(key + suffix, None)
    return tested


def _tested_matrix(owner: Trainable, index: int, entry: Mapping[str, Any]) -> Any:
    average = item_of(entry, "weights" + AVERAGE, index) if owner.average else None
    return entry["weights"][index] if average is None else average


def check_state(net: Net, state: Arrays, source: str = "the checkpoint") -> None:
    """Raises unless every array that the net owns is there, as float32 and in its shape."""
    for name, layer in net.trainable.items():
        entry = state.get(name, {})
        wanted: list[tuple[str, object, MatrixShape]] = [
            (key, entry.get(key), layer.bias_shape) for key in single_arrays(layer)
        ]
        for key in PER_INPUT:
            matrices = entry.get(key)
            if not isinstance(matrices, list) or len(matrices) != len(layer.weight_shapes):
                raise _damaged(source, name, f"{key} is no list of {len(layer.weight_shapes)} matrices")
            shapes = enumerate(layer.weight_shapes)
            wanted += [(f"{key}[{index}]", matrices[index], shape) for index, shape in shapes if layer.owns(index)]
        for label, array, shape in wanted:
            if not isinstance(array, np.ndarray):
                raise _damaged(source, name, f"the array {label} is missing")
            if array.shape != shape or array.dtype != np.float32:
                raise _damaged(source, name, f"{label} is {array.dtype} {array.shape}, not float32 {shape}")
        for problem in _damaged_extras(layer, entry):
            raise _damaged(source, name, problem)
        if not masks_fit(entry, [shape if layer.owns(i) else None for i, shape in enumerate(layer.weight_shapes)]):
            raise _damaged(source, name, f"{MASKS} does not have one bit for each weight")


def _damaged_extras(layer: Trainable, entry: Mapping[str, Any]) -> Iterator[str]:
    for key in memory_keys(layer):
        if key in entry and not _is_floats(entry[key]):
            yield f"{key} is no array of float32"
    for key, suffix in extra_keys(layer):
        label = key + suffix
        if label not in entry:
            continue
        if key != "weights":
            yield from _shape_problems(label, entry[label], layer.bias_shape, suffix)
        elif not isinstance(entry[label], list):
            yield f"{label} is no list of matrices"
        else:
            for index, shape in enumerate(layer.weight_shapes):
                if layer.owns(index) and (array := item_of(entry, label, index)) is not None:
                    yield from _shape_problems(f"{label}[{index}]", array, shape, suffix)


def _is_floats(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float32


def _shape_problems(label: str, array: Any, shape: MatrixShape, suffix: str) -> Iterator[str]:
    if not _is_floats(array):
        yield f"{label} is no array of float32"
    elif suffix not in COUNTS and array.shape != shape:
        yield f"{label} has the shape {array.shape}, not {shape}"
    elif suffix in COUNTS and not (array.size == 1 and 0 <= array.item() < np.inf):
        yield f"{label} is not one count of updates"


def _damaged(source: str, layer: str, problem: str) -> LayerParsingError:
    return LayerParsingError(Place(source).about(layer, f"{problem}; the file does not fit its net, so use another"))


def extra_keys(layer: Trainable) -> list[tuple[str, str]]:
    """Each array's key with each suffix that it can have."""
    trained = [(key, suffix) for key in ("weights", "biases") for suffix in SUFFIXES]
    return trained + [(key, suffix) for key in layer.statistics for suffix in AVERAGES]


def memory_keys(layer: Trainable) -> list[str]:
    """The keys of what the layer carries from one minibatch to the next."""
    return [layer.memory.key] if isinstance(layer, Lstm) and layer.carries else []


def item_of(entry: Mapping[str, Any], key: str, index: int) -> Any:
    """One input's array under a key, or None. A list ends with the last input that has such an array."""
    items = entry.get(key) or ()
    return items[index] if index < len(items) else None


def set_item(entry: MutableMapping[str, Any], key: str, index: int, array: Any) -> None:
    items = [item_of(entry, key, position) for position in range(len(entry["weights"]))]
    items[index] = array
    entry.pop(key, None)
    if any(item is not None for item in items):
        entry[key] = items


def drop_stale(layer: Trainable, entry: dict[str, Any]) -> None:
    """Removes what another update rule has left, and records this one.

    Optimisers keep different things under the same names, and gradients that wait may have their rate applied or not.
    """
    stale: list[str] = [] if layer.average else [*AVERAGES]
    if entry.get("optimizer", layer.optimizer) != layer.optimizer:
        stale += [PENDING, *MOMENTS]
    if entry.get("clipNorm", layer.clip) != layer.clip:
        stale.append(PENDING)
    for key, suffix in extra_keys(layer):
        if suffix in stale:
            entry.pop(key + suffix, None)
    entry |= {"optimizer": layer.optimizer, "clipNorm": layer.clip}
