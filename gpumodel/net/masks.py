"""Which weights pruning has left. A layer's `weightsMask` has, for each input, a bit for each weight, or None.

The bits follow the matrix row by row, the first in the high bit of the first byte. Only a matrix's owner has them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.builder import Slot
from gpumodel.net.graph import Net
from gpumodel.net.layers.trainable import WeightLayer

MASKS = "weightsMask"
Mask = NDArray[np.bool_]  # True where a weight is kept


def masked_slots(layers: Mapping[str, Mapping[str, Any]]) -> list[Slot]:
    return [
        Slot(name, "weights", index)
        for name, entry in layers.items()
        for index, bits in enumerate(entry.get(MASKS) or ())
        if bits is not None
    ]


def get_mask(entry: Mapping[str, Any], index: int) -> Mask | None:
    """The weights that pruning has left, in the shape of the layer's matrix for that input."""
    bits = entry[MASKS][index] if entry.get(MASKS) else None
    if bits is None:
        return None
    weights = entry["weights"][index]
    return np.unpackbits(bits, count=weights.size).view(bool).reshape(weights.shape)


def set_mask(entry: dict[str, Any], index: int, mask: Mask | None) -> None:
    masks = list(entry.pop(MASKS, None) or [None] * len(entry["weights"]))
    masks[index] = None if mask is None else np.packbits(mask)
    if any(bits is not None for bits in masks):
        entry[MASKS] = masks


def sparsity(net: Net, layers: Mapping[str, Mapping[str, Any]]) -> float:
    """The pruned share of all weight matrices. It reads no weights, which may be on the device."""
    sizes = {
        Slot(name, "weights", index): math.prod(shape)
        for name, layer in net.trainable.items()
        for index, shape in enumerate(layer.weight_shapes)
        if isinstance(layer, WeightLayer) and layer.owns(index)
    }
    masks = ((slot, layers[slot.layer][MASKS][slot.index]) for slot in masked_slots(layers) if slot in sizes)
    pruned = sum(sizes[slot] - int(np.count_nonzero(np.unpackbits(bits))) for slot, bits in masks)
    return pruned / sum(sizes.values()) if pruned else 0.0


def masks_fit(entry: Mapping[str, Any], shapes: list[tuple[int, int] | None]) -> bool:
    """Whether stored masks fit these matrices. `shapes` has None for a borrowed matrix."""

    def fits(bits: object, shape: tuple[int, int] | None) -> bool:
        if shape is None or not isinstance(bits, np.ndarray):
            return bits is None
        return bool(bits.dtype == np.uint8 and bits.shape == (math.ceil(math.prod(shape) / 8),))

    masks = entry.get(MASKS, [None] * len(shapes))
    return isinstance(masks, list) and len(masks) == len(shapes) and all(map(fits, masks, shapes))
