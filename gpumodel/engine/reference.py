"""Computes one op of a GPU's plan on the CPU, and says whether the GPU's result is the same within rounding.

Both get the very same inputs, so no error builds up along the net, and each value can be held to a tight bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.device import Device, DeviceSettings
from gpumodel.engine.structs import Struct
from gpumodel.plan import Plan
from gpumodel.plan.graph import Op, Tensor, Type, aligned
from gpumodel.plan.memory import Spaces
from gpumodel.plan.methods import is_product
from gpumodel.plan.stages import Stage

Values = dict[str, NDArray[Any]]  # by the tensors' roles in the op. Floats are float32.

# The error allowed, as a share of a value's size plus the typical size in its tensor. That of fp32 leaves room for
# Winograd's method. The others are several roundings, since a library rounds a sum before its bias is added.
TOLERANCES = {"f32": 1e-3, "tf32": 1e-2, "f16": 1e-2, "bf16": 3e-2}
FP16_LARGEST, FP16_SMALLEST = 65504.0, 2.0**-23
FP32_ROUNDING, FP32_SMALLEST = 2.0**-22, 1e-30  # a library may flush what is smaller than normal
# A sum that cancels, or a value at a kink, may be off by more. The CPU finds out by how much, from nudged inputs.
NUDGES, NUDGE_MARGIN = 4, 8
PIECE_VALUES = 1 << 16  # compared at a time, so that they stay in the cache

STORED_TYPES: dict[Type, type] = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": np.uint16,
    "u16": np.uint16,
    "i32": np.int32,
}


def widened(stored: NDArray[Any], element: Type) -> NDArray[Any]:
    """Floats of any type as float32."""
    if element == "bf16":
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)
    return stored.astype(np.float32) if element == "f16" else stored


def _is_float(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f"


class Reference:
    """`batch` has one step. `stored` is the array of it that the op fills, if it is a store."""

    def __init__(self, op: Op, plan: Plan, threads: int, batch: Struct, stored: NDArray[np.float32] | None) -> None:
        self._batch, self._stored = batch, stored
        self._tensors: dict[str, Tensor] = {}
        size = 0
        for role, tensor in op.tensors.items():
            if tensor.space != "constants":
                element = "f32" if tensor.type in ("bf16", "f16") else tensor.type
                tensor = replace(tensor, type=element, space="state", offset=size)
                size += aligned(tensor.bytes(-(-plan.max_cases // op.share[1])))
            self._tensors[role] = tensor
        reads, writes = ({role: self._tensors[role] for role in side} for side in (op.reads, op.writes))
        twin = replace(op, reads=reads, writes=writes, args=op.args | ({"method": "patches"} if is_product(op) else {}))
        self._device = Device("cpu", DeviceSettings(threads=threads, denormals=True))
        self._device.allocate_state(size)
        self._program = self._device.add_program(
            Plan([Stage([twin])], Spaces(plan.spaces.constants, 0, 0), plan.max_cases)
        )

    def compute(self, inputs: Values, like: Values) -> Values:
        """The results, which have the roles and sizes of `like`."""
        for role, values in inputs.items():
            self._device.write_state(self._tensors[role].offset, values)
        self._device.start(self._program, self._batch)
        self._device.finish()
        if self._stored is not None:
            return {role: self._stored.copy() for role in like}
        results = {role: np.empty_like(values) for role, values in like.items()}
        for role, values in results.items():
            self._device.read_state(self._tensors[role].offset, values)
        return results


@dataclass(frozen=True)
class Bound:
    """How far a result may lie from the CPU's."""

    tolerance: float = TOLERANCES["f32"]
    through_fp16: bool = False  # so it may have overflowed, or vanished

    @classmethod
    def of(cls, op: Op, role: str) -> "Bound":
        types: set[str] = {op.writes[role].type} if role in op.writes else {"f32"}
        if is_product(op):
            types |= {tensor.type for tensor in op.reads.values()}
        if op.args.get("tf32"):
            types.add("tf32")
        return cls(max(TOLERANCES.get(name, 0) for name in types), "f16" in types)

    def holds(
        self,
        got: NDArray[Any],
        wanted: NDArray[Any],
        before: NDArray[Any] | None = None,
        slack: NDArray[Any] | None = None,
    ) -> bool:
        """Where a result replaces the values `before`, the change is what counts: a weight moves by little."""
        if np.array_equal(got, wanted):
            return True
        if not _is_float(wanted):
            return False
        with np.errstate(all="ignore"):
            size = wanted if before is None else wanted - before
            floor = self.tolerance * _typical_size(size) + (FP16_SMALLEST if self.through_fp16 else FP32_SMALLEST)
            for piece in _pieces(wanted.size):
                ours, theirs = got[piece], wanted[piece]
                if self.through_fp16:
                    ours, theirs = (x.clip(-FP16_LARGEST, FP16_LARGEST) for x in (ours, theirs))
                allowed = self.tolerance * np.abs(size[piece]) + floor
                if before is not None:
                    allowed += FP32_ROUNDING * np.abs(theirs)
                if slack is not None:
                    allowed += slack[piece]
                within = np.abs(ours - theirs) <= allowed
                if not within.all() and not (within | ~np.isfinite(wanted[piece]) & ~np.isfinite(got[piece])).all():
                    return False
        return True


def _pieces(size: int) -> Sequence[slice]:
    return [slice(first, first + PIECE_VALUES) for first in range(0, size, PIECE_VALUES)]


def _typical_size(values: NDArray[Any]) -> float:
    """The mean magnitude, which unlike the root mean square neither overflows nor follows a few large values."""
    magnitudes = (np.abs(values[piece]) for piece in _pieces(values.size))
    return sum(float(piece.sum(where=np.isfinite(piece), dtype=float)) for piece in magnitudes) / max(values.size, 1)


def agrees(op: Op, inputs: Values, got: Values, compute: Callable[[Values, Values], Values]) -> bool:
    """`inputs` holds what the op reads, and the earlier values of the state that it writes."""
    wanted = compute(inputs, got)
    changed = {role for role in got if role in inputs and op.writes[role].type == "f32"}

    def holds(role: str, slack: NDArray[Any] | None = None) -> bool:
        return Bound.of(op, role).holds(got[role], wanted[role], inputs[role] if role in changed else None, slack)

    def effects(given: Values, results: Values) -> Values:
        return {role: results[role] - given[role] if role in changed else results[role] for role in doubted}

    doubted = [role for role in got if not holds(role)]
    if not doubted or not all(_is_float(got[role]) for role in doubted):
        return not doubted
    usual, random = effects(inputs, wanted), np.random.default_rng(0)
    spread = {role: np.zeros_like(got[role]) for role in doubted}
    nudge = max(Bound.of(op, role).tolerance for role in doubted) / NUDGE_MARGIN
    movable = [role for role, values in inputs.items() if _is_float(values) and role != "targets"]
    with np.errstate(all="ignore"):
        for _ in range(NUDGES):
            signs = {role: 2 * random.integers(2, size=inputs[role].size, dtype=np.int8) - 1 for role in movable}
            for direction in np.float32(nudge), np.float32(-nudge):  # one of the two crosses a kink that is near
                nudged = inputs | {role: inputs[role] * (1 + direction * signs[role]) for role in movable}
                for role, effect in effects(nudged, compute(nudged, got)).items():
                    np.fmax(spread[role], np.abs(effect - usual[role]), out=spread[role])
    return all(holds(role, NUDGE_MARGIN * spread[role] + _typical_size(spread[role])) for role in doubted)
