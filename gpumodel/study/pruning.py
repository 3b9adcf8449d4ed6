"""Magnitude pruning: the smallest weights become zero, and masks keep them there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Net, State
from gpumodel.net.builder import Slot
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.extra_arrays import COUNTS, SUFFIXES, item_of, set_item
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.masks import Mask, get_mask, set_mask
from gpumodel.study.errors import StudyError

Scope = Literal["global", "layer"]
Masks = dict[Slot, Mask]
Arrays = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Tally:
    weights: int
    kept: int

    @property
    def sparsity(self) -> float:
        return 1 - self.kept / self.weights


def prunable(net: Net, names: Sequence[str] = ()) -> list[Slot]:
    """The matrices that these layers read, or that any does. A shared one counts once, as its owner's."""
    layers = {name: layer for name, layer in net.layers.items() if isinstance(layer, WeightLayer)}
    if not layers:
        raise StudyError("The net has no layer with a weight matrix, so there is nothing to prune.")
    for name in names:
        if name not in layers:
            raise StudyError(f"--layers: {quoted(name)} is no layer with a weight matrix; {suggestion(name, layers)}")
    chosen = (layer for name, layer in layers.items() if name in names or not names)
    return list(dict.fromkeys(Slot(owner.name, "weights", index) for layer in chosen for owner, index in layer.owners))


def current_masks(layers: Arrays, slots: Sequence[Slot]) -> Masks:
    masks = {slot: get_mask(layers[slot.layer], slot.index or 0) for slot in slots}
    return {slot: np.ones(_matrix(layers, slot).shape, bool) if mask is None else mask for slot, mask in masks.items()}


def magnitude_masks(layers: Arrays, slots: Sequence[Slot], sparsity: float, scope: Scope) -> Masks:
    """Prunes that share of all the matrices together, or of each. What is pruned already counts, and stays pruned."""
    masks = current_masks(layers, slots)
    for group in [slots] if scope == "global" else [[slot] for slot in slots]:
        sizes = np.concatenate([np.where(masks[slot], np.abs(_matrix(layers, slot)), -1).ravel() for slot in group])
        kept = _without_smallest(sizes, round(sparsity * sizes.size))
        ends = np.cumsum([masks[slot].size for slot in group])
        for slot, part in zip(group, np.split(kept, ends[:-1]), strict=True):
            masks[slot] = masks[slot] & part.reshape(masks[slot].shape)
    return masks


def _without_smallest(sizes: NDArray[np.float32], count: int) -> Mask:
    """Of equal values, the earlier go first."""
    if count == 0:
        return np.ones(sizes.size, bool)
    threshold = np.partition(sizes, count - 1)[count - 1]
    kept: Mask = sizes >= threshold
    below = sizes.size - np.count_nonzero(kept)
    kept[np.flatnonzero(sizes == threshold)[: count - below]] = False
    return kept


def impose(layers: State, masks: Masks) -> None:
    """Weights and momenta change in place, so that the layers which borrow them follow."""
    for slot, mask in masks.items():
        entry, index = layers[slot.layer], slot.index or 0
        set_mask(entry, index, None if mask.all() else mask)
        for key in "weights", "weightsInc":
            entry[key][index][~mask] = 0
        for key in ("weights" + suffix for suffix in SUFFIXES if suffix not in COUNTS):
            if (array := item_of(entry, key, index)) is not None:
                set_item(entry, key, index, np.where(mask, array, np.float32(0)))


def tally(*masks: Mask) -> Tally:
    return Tally(sum(mask.size for mask in masks), sum(int(np.count_nonzero(mask)) for mask in masks))


def emptied(masks: Masks) -> list[str]:
    """A warning for each matrix that has no weight left."""
    cure = "Use --scope layer, or leave it out with --layers."
    return [f"Layer {quoted(slot.layer)} has no weight left. {cure}" for slot, mask in masks.items() if not mask.any()]


def _matrix(layers: Arrays, slot: Slot) -> Any:
    return layers[slot.layer]["weights"][slot.index]
