"""Moves the model's arrays between cuda-convnet's layouts, on the host, and the device's."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.device import Device
from gpumodel.engine.library import DeviceMemoryError
from gpumodel.engine.ranks import Ranks
from gpumodel.net.builder import Slot
from gpumodel.net.masks import get_mask
from gpumodel.net.state import item_of
from gpumodel.plan.graph import Tensor
from gpumodel.plan.loss_scale import LossScale
from gpumodel.plan.state import Array, Layout, State, suffixed

Layers = dict[str, dict[str, Any]]
Floats = NDArray[np.float32]

# Reordering goes piece by piece, so that it stays in the cache and needs no second copy of a large matrix.
PIECE_VALUES = 1 << 18
COUNTER = Layout((1,), (0,))


def get_array(layers: Layers, slot: Slot) -> Floats | None:
    layer = layers[slot.layer]
    return layer.get(slot.key) if slot.index is None else item_of(layer, slot.key, slot.index)


def _set_array(layers: Layers, slot: Slot, values: Floats) -> None:
    layer = layers[slot.layer]
    if slot.index is None:
        layer[slot.key] = values
    else:
        items = list(layer.get(slot.key) or ())
        items += [None] * (slot.index + 1 - len(items))
        items[slot.index] = values
        layer[slot.key] = items


def _pieces(values: Floats, layout: Layout, tensor: Tensor) -> Iterator[tuple[int, Floats]]:
    """Views of `values` that are consecutive on the device, each with its offset there."""
    ordered = np.atleast_1d(layout.view(values).squeeze())
    row = ordered.size // len(ordered)
    rows = max(1, PIECE_VALUES // row)
    for first in range(0, len(ordered), rows):
        yield tensor.offset + first * row * values.itemsize, ordered[first : first + rows]


def _of_size(values: Floats | None, slot: Slot, size: int) -> Floats:
    if values is None or values.size != size:
        raise ValueError(f"layer '{slot.layer}' needs {size} values in '{slot.key}'")
    return values


class DeviceArrays:
    def __init__(self, device: Device, state: State, ranks: Ranks | None) -> None:
        self._ranks = ranks
        self._device = device
        self._state = state
        self._forms: dict[Slot, tuple[tuple[int, ...], Literal["C", "F"]]] = {}
        self._array_of = {use: array for array in state.arrays.values() for use in array.uses}
        try:
            device.allocate_state(state.bytes)
        except DeviceMemoryError as error:
            raise DeviceMemoryError(f"{error}. The weights do not fit with any --mini: make the net smaller.") from None

    def write(self, layers: Layers) -> None:
        for array in self._state.arrays.values():
            mask = get_mask(layers[array.slot.layer], array.slot.index or 0) if array.mask else None
            if array.mask:
                self._write(np.ones(array.mask.size, bool) if mask is None else mask, array.layout, array.mask)
            first = self._first_values(layers, array)
            self._forms[array.slot] = first.shape, "F" if np.isfortran(first) else "C"
            for slot, tensor in array.stored().items():
                values = first if tensor is array.values else get_array(layers, slot)
                if values is None and tensor is not array.inc:
                    values = first if tensor is array.average else np.zeros(tensor.size, np.float32)
                values = _of_size(values, slot, tensor.size)
                if mask is not None:  # the update only keeps at zero what starts there
                    values = np.where(mask, values.reshape(mask.shape), np.float32(0))
                self._write(values, array.layout, tensor)
            for slot, tensor in array.counters().items():
                count = get_array(layers, slot)
                self._write(np.zeros(1) if count is None else _of_size(count, slot, 1), COUNTER, tensor)

    @staticmethod
    def _first_values(layers: Layers, array: Array) -> Floats:
        values = get_array(layers, array.slot)
        if array.is_memory and (values is None or values.shape != array.layout.dims):
            return np.zeros(array.layout.dims, np.float32)
        return _of_size(values, array.slot, array.layout.size)

    def _write(self, values: NDArray[Any], layout: Layout, tensor: Tensor) -> None:
        for offset, piece in _pieces(np.asarray(values, np.float32), layout, tensor):
            self._device.write_state(offset, np.ascontiguousarray(piece))

    def _empty_like(self, array: Array) -> Floats:
        shape, order = self._forms[array.slot]
        return np.empty(shape, np.float32, order)

    def read(self, layers: Layers) -> None:
        """Puts new arrays in the layers. They are read-only, so a checkpoint can hold them without a copy."""
        for array in self._state.arrays.values():
            counters = array.counters()
            for slot, tensor in (array.stored() | counters).items():
                values = np.empty(1, np.float32) if slot in counters else self._empty_like(array)
                for offset, piece in _pieces(values, COUNTER if slot in counters else array.layout, tensor):
                    self._device.read_state(offset, buffer := np.empty(piece.shape, np.float32))
                    piece[...] = buffer
                if self._ranks:
                    self._ranks.spread(array.slot.layer, values)
                values.flags.writeable = False
                suffix = slot.key.removeprefix(array.slot.key)
                for holder in array.uses or [array.slot]:
                    _set_array(layers, suffixed(holder, suffix), values)

    def write_loss_scale(self, value: LossScale) -> None:
        if tensor := self._state.loss_scale:
            self._device.write_state(tensor.offset, np.array([value.scale, value.steps], np.float32))

    def read_loss_scale(self) -> LossScale | None:
        if not (tensor := self._state.loss_scale):
            return None
        self._device.read_state(tensor.offset, values := np.empty(2, np.float32))
        return LossScale(float(values[0]), int(values[1]))

    def restore_layout(self, use: Slot, flat: Floats) -> Floats:
        """A gradient from the device, in the form of the array that it belongs to."""
        array = self._array_of[use]
        values = self._empty_like(array)
        ordered = array.layout.view(values)
        ordered[...] = flat.reshape(ordered.shape)
        return values
