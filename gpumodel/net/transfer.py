"""The arrays that a new net can take from a trained one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpumodel.net.graph import Net
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.distances import Distance
from gpumodel.net.layers.trainable import Trainable, WeightLayer
from gpumodel.net.state import Arrays, State


@dataclass
class Transfer:
    """What becomes of the layers with weights, by name."""

    taken: State = field(default_factory=dict)  # weights, biases and statistics
    skipped: dict[str, str] = field(default_factory=dict)  # the source's other layers, each with the reason
    new: list[str] = field(default_factory=list)  # the new net's other layers


def match_layers(net: Net, source: Net, arrays: Arrays, same_labels: bool = True) -> Transfer:
    """Finds the layers whose arrays a new net can take from a trained one. A layer is taken whole or not at all."""
    transfer, wanted = Transfer(), net.trainable
    unfit = set() if same_labels else _last_layers(net) & _last_layers(source)
    for name, theirs in source.trainable.items():
        if name not in wanted:
            transfer.skipped[name] = "this net has no weights of that name"
        elif reason := _mismatch(theirs, wanted[name]):
            transfer.skipped[name] = reason
        elif name in unfit:
            transfer.skipped[name] = "made for other classes"
        else:
            transfer.taken[name] = _copies(wanted[name], arrays[name])
    transfer.new = [name for name in wanted if name not in transfer.taken]
    return transfer


def _last_layers(net: Net) -> set[str]:
    """The layers whose outputs stand for the labels: from each cost that reads them, down to the first products."""
    found, seen = set[str](), set[str]()
    costs = (cost for cost in net.costs.values() if not isinstance(cost, Distance) or cost.targets)
    waiting = [cost.sources[-1] for cost in costs if not (cost.targets and cost.targets.matrix == 0)]
    while waiting:
        if (layer := waiting.pop()).name in seen:
            continue
        seen.add(layer.name)
        if isinstance(layer, Trainable):
            found.add(layer.name)
        if not isinstance(layer, WeightLayer):
            waiting += layer.sources
    return found


def _mismatch(theirs: Trainable, ours: Trainable) -> str | None:
    if theirs.type != ours.type:
        return f"type {theirs.type} there, {ours.type} here"
    if _weight_sizes(theirs) != _weight_sizes(ours):
        return f"weights {_weight_sizes(theirs)} there, {_weight_sizes(ours)} here"
    if theirs.use_bias and _bias_count(theirs) != _bias_count(ours):
        return f"{_bias_count(theirs)} biases there, {_bias_count(ours)} here"
    if isinstance(theirs, FilterLayer) and isinstance(ours, FilterLayer) and theirs.connections != ours.connections:
        return "its sparse filters read other channels; give that run's --seed"
    return None


def _weight_sizes(layer: Trainable) -> str:
    """A matrix's shape alone does not tell 4 channels of 3x3 from 9 of 2x2."""
    sizes = [f"{rows}x{columns}" for rows, columns in layer.weight_shapes]
    if isinstance(layer, FilterLayer):
        filters = (f"{bank.depth}x{bank.rows.size}x{bank.columns.size}" for bank in layer.banks)
        sizes = [f"{size} (filters of {each})" for size, each in zip(sizes, filters, strict=True)]
    return " and ".join(sizes)


def _bias_count(layer: Trainable) -> int:
    return max(layer.bias_shape) if layer.use_bias else 0


def _copies(layer: Trainable, entry: Any) -> dict[str, Any]:
    """Copies, since matrices that the source shared may be apart here."""
    weights = [np.array(matrix) if layer.owns(index) else None for index, matrix in enumerate(entry["weights"])]
    fits = entry["biases"].shape == layer.bias_shape  # they are unused zeros otherwise
    biases = np.array(entry["biases"]) if fits else np.zeros(layer.bias_shape, np.float32)
    return {"weights": weights, "biases": biases} | {key: np.array(entry[key]) for key in layer.statistics}
