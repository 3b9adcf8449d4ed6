"""Where each array of the model lies on the device, and in which order."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.builder import Parameter, Slot
from gpumodel.net.state import AVERAGE, AVERAGE_UPDATES, MEAN, PENDING, SQUARES, UPDATES
from gpumodel.plan.graph import Precision, Tensor, Type, aligned

# The CPU's own kernels can do without a bf16 copy of the weights, which saves memory where they are many.
MOST_COPIED_WEIGHTS = 1 << 20


@dataclass(frozen=True)
class Layout:
    """An array in cuda-convnet's layout, cut into `dims`, lies on the device in the order `axes`."""

    dims: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def view(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self.dims).transpose(self.axes)

    def places_in(self, other: "Layout") -> NDArray[np.intp]:
        """For each value in this order, its place in the other."""
        indices = np.arange(self.size)
        return np.take(np.argsort(other.view(indices).ravel()), self.view(indices).ravel())


@dataclass(eq=False)
class Array:
    """One array of the model, and those that share its layout."""

    slot: Slot
    layout: Layout
    values: Tensor
    uses: dict[Slot, Parameter] = field(default_factory=dict)  # the owner's first; none if it is not learnt
    inc: Tensor | None = None
    pending: Tensor | None = None  # gradients that wait for an update
    copy: Tensor | None = None  # the values in 16 bits
    mask: Tensor | None = None  # 0 for a pruned weight, else 1
    mean: Tensor | None = None  # the moments of AdamW and Muon
    squares: Tensor | None = None
    updates: Tensor | None = None  # how many AdamW has made
    average: Tensor | None = None
    average_copy: Tensor | None = None
    average_updates: Tensor | None = None
    averaged_like: Parameter | None = None  # if it is not learnt
    is_memory: bool = False  # of a recurrent layer; its size follows the minibatch's
    parts: int = 1  # see gm_limit
    filters: int = 1

    @property
    def owner(self) -> Parameter:
        return self.uses[self.slot]

    @property
    def pacer(self) -> Parameter:
        """The use that says when it changes."""
        return self.averaged_like or self.owner

    def stored(self) -> dict[Slot, Tensor]:
        """What a checkpoint keeps of it, in its layout."""
        moments = {"Inc": self.inc, PENDING: self.pending, MEAN: self.mean, SQUARES: self.squares}
        return self._by_slot({"": self.values, **moments, AVERAGE: self.average})

    def counters(self) -> dict[Slot, Tensor]:
        """What else a checkpoint keeps."""
        return self._by_slot({UPDATES: self.updates, AVERAGE_UPDATES: self.average_updates})

    def _by_slot(self, tensors: dict[str, Tensor | None]) -> dict[Slot, Tensor]:
        return {suffixed(self.slot, suffix): tensor for suffix, tensor in tensors.items() if tensor}


def suffixed(slot: Slot, suffix: str) -> Slot:
    return replace(slot, key=slot.key + suffix)


class State:
    """Filled while a net is first recorded; every program of the net then finds its arrays here."""

    def __init__(self, precision: Precision, step_cases: int, copies_all: bool = True) -> None:
        self.precision = precision
        self.copies_all = copies_all
        self.step_cases = step_cases
        self.arrays: dict[Slot, Array] = {}
        self._test_memories: dict[Slot, Tensor] = {}
        self.bytes = 0
        self.loss_scale = self._allocate(2) if precision == "f16" else None  # as in gm_adjust_scale

    def _allocate(self, size: int, element: Type = "f32") -> Tensor:
        tensor = Tensor(size, element, per_case=False, space="state", offset=self.bytes)
        self.bytes += aligned(tensor.bytes())
        return tensor

    def array(self, slot: Slot, layout: Layout) -> Array:
        if slot not in self.arrays:
            self.arrays[slot] = Array(slot, layout, self._allocate(layout.size))
        return self.arrays[slot]

    def parameter(self, use: Parameter, layout: Layout) -> Array:
        owner = use.owner or use
        array = self.array(owner.slot, layout)
        array.uses[use.slot] = use
        array.inc = array.inc or self._allocate(layout.size)
        if len(array.uses) > 1 or use.period > 1:
            array.pending = array.pending or self._allocate(layout.size)
        if owner.optimizer.has_moments:
            array.mean = array.mean or self._allocate(layout.size)
        if owner.optimizer.kind == "adamw" and not array.squares:
            array.squares, array.updates = self._allocate(layout.size), self._allocate(1)
        return self._with_average(array)

    def statistic(self, slot: Slot, layout: Layout, averaged_like: Parameter) -> Array:
        array = self.array(slot, layout)
        array.averaged_like = averaged_like
        return self._with_average(array)

    def _with_average(self, array: Array) -> Array:
        if array.pacer.average and not array.average:
            array.average, array.average_updates = self._allocate(array.layout.size), self._allocate(1)
        return array

    def memory(self, slot: Slot, size: int, training: bool) -> Tensor:
        array = self.array(slot, Layout((self.step_cases, size), (0, 1)))
        if not array.is_memory:
            array.is_memory, self._test_memories[slot] = True, self._allocate(array.layout.size)
        return array.values if training else self._test_memories[slot]

    def add_mask(self, slot: Slot) -> None:
        array = self.arrays[slot]
        array.mask = self._allocate(array.layout.size)

    def add_copies(self, array: Array) -> None:
        """Of the values and their average, in the type that products are computed in."""
        if self.precision != "f32" and not array.copy and (self.copies_all or array.layout.size <= MOST_COPIED_WEIGHTS):
            array.copy = self._allocate(array.layout.size, self.precision)
            array.average_copy = array.average and self._allocate(array.layout.size, self.precision)
