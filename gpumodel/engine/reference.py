"""Computes a GPU kernel's ops on the CPU, and says whether the GPU's results are the same within rounding.

Both get the very same inputs, so no error builds up along the net, and each value can be held to a tight bound.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.device import Device, DeviceSettings
from gpumodel.engine.structs import Struct
from gpumodel.plan import Plan
from gpumodel.plan.backward import WINNERS_PER_WORD
from gpumodel.plan.graph import Op, Tensor, Type, aligned
from gpumodel.plan.joins import KernelOps
from gpumodel.plan.memory import Spaces
from gpumodel.plan.methods import is_product
from gpumodel.plan.stages import Stage

Values = dict[Tensor, NDArray[Any]]  # floats are float32
STORED = Tensor(0)  # stands for what a store gives the host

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
    """Of one op. `batch` has one step, with `cases` for the op. `stored` is the array of it that a store fills."""

    def __init__(
        self, op: Op, plan: Plan, threads: int, batch: Struct, cases: int, stored: NDArray[np.float32] | None
    ) -> None:
        self._op, self._batch, self._cases, self._stored = op, batch, cases, stored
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

    def compute(self, known: Values) -> Values:
        for role, tensor in self._op.tensors.items():
            if tensor in known:
                self._device.write_state(self._tensors[role].offset, known[tensor])
        self._device.start(self._program, self._batch)
        self._device.finish()
        if self._stored is not None:
            return {STORED: self._stored.copy()}
        results: Values = {}
        for role, tensor in self._op.writes.items():
            twin = self._tensors[role]
            results[tensor] = np.empty(twin.size * (self._cases if twin.per_case else 1), STORED_TYPES[twin.type])
            self._device.read_state(twin.offset, results[tensor])
        return results


def _computed(references: Iterable[Reference], given: Values) -> Values:
    """What the ops make in turn. Where the GPU's own value of a result is given, the next ops go on from that."""
    results: Values = {}
    for reference in references:
        results |= reference.compute(
            given | {x: new for x, new in results.items() if x not in given or x.space == "state"}
        )
    return results


@dataclass(frozen=True)
class Bound:
    """How far a result may lie from the CPU's."""

    tolerance: float = TOLERANCES["f32"]
    through_fp16: bool = False  # so it may have overflowed, or vanished

    @classmethod
    def of_results(cls, ops: Iterable[Op]) -> dict[Tensor, "Bound"]:
        """A kernel may skip a rounding between its ops, so a result is as inexact as anything that led to it."""
        types: dict[Tensor, set[str]] = {STORED: {"f32"}}
        for op in ops:
            met = {name for x in op.reads.values() for name in types.get(x, [x.type] if is_product(op) else [])}
            types |= {x: met | {x.type, "tf32" if op.args.get("tf32") else "f32"} for x in op.writes.values()}
        return {x: cls(max(TOLERANCES.get(name, 0) for name in met), "f16" in met) for x, met in types.items()}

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


def _picks_near_ties(pool: Op, x: NDArray[Any], got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> bool:
    """Whether each window with other winners than the CPU's has only such as rounding could have made."""
    rows, columns, channels = (pool.args[name] for name in ("rows", "columns", "channels"))
    taps, relu = np.arange(rows["size"] * columns["size"]), bool(pool.args.get("relu"))
    shape = -1, rows["count"], columns["count"], -(-taps.size // WINNERS_PER_WORD), channels
    images, words, typical = (
        x.reshape(-1, rows["extent"], columns["extent"], channels),
        got.reshape(shape),
        _typical_size(x),
    )
    differing = np.argwhere((words != wanted.reshape(shape)).any(axis=3))
    for piece in _pieces(len(differing)):
        image, row, column, channel = differing[piece].T[:, :, None]
        down = rows["start"] + row * rows["stride"] + taps // columns["size"]
        across = columns["start"] + column * columns["stride"] + taps % columns["size"]
        y, x = down.clip(0, rows["extent"] - 1), across.clip(0, columns["extent"] - 1)
        values = np.where((y == down) & (x == across), images[image, y, x, channel], -np.inf)
        picked = (words[image, row, column, taps // WINNERS_PER_WORD, channel] >> taps % WINNERS_PER_WORD & 1) > 0
        best, count = values.max(axis=1), picked.sum(axis=1)
        allowed = tolerance * (np.abs(best) + typical) + FP16_SMALLEST
        fits = np.where(count == 0, relu & (best <= allowed), (not relu) | (best >= -allowed))
        fits &= (count <= 1) | (not pool.args["one_winner"])
        if not fits.all() or (picked & (values < (best - allowed)[:, None])).any():
            return False
    return True


def agrees(kernel: KernelOps, inputs: Values, got: Values, references: Sequence[Reference]) -> bool:
    """`inputs` holds what the ops read from outside, and the earlier values of the state that they write."""
    read, bounds = {x for op in kernel.ops for x in op.reads.values()}, Bound.of_results(kernel.ops)
    given = inputs | {x: values for x, values in got.items() if x in read and x.space == "work"}
    wanted = _computed(references, given)
    changed = {x for x in got if x in inputs and x.type == "f32"}
    pools = {op.writes["winners"]: op for op in kernel.ops if "winners" in op.writes and op.reads["x"] in wanted}

    def holds(x: Tensor, slack: NDArray[Any] | None = None) -> bool:
        if pool := pools.get(x):
            image = pool.reads["x"]
            return _picks_near_ties(pool, (wanted | given)[image], got[x], wanted[x], bounds[image].tolerance)
        return bounds[x].holds(got[x], wanted[x], inputs[x] if x in changed else None, slack)

    def effects(start: Values, results: Values) -> Values:
        return {x: results[x] - start[x] if x in changed else results[x] for x in doubted}

    doubted = [x for x in got if not holds(x)]
    # The ops after an overflow have nothing to be held to. Whatever reads their results reports it.
    overflowed = {
        x
        for x in read & wanted.keys()
        if doubted and x.type == "f16" and np.abs(wanted[x]).max(initial=0) > FP16_LARGEST
    }
    if overflowed:
        return overflowed.isdisjoint(doubted)
    if not doubted or not all(_is_float(got[x]) for x in doubted):
        return not doubted
    usual, random = effects(given, wanted), np.random.default_rng(0)
    spread = {x: np.zeros_like(got[x]) for x in doubted}
    nudge = max(bounds[x].tolerance for x in doubted) / NUDGE_MARGIN
    targets = {op.reads.get("targets") for op in kernel.ops}
    movable = [x for x, values in given.items() if _is_float(values) and x not in targets]
    with np.errstate(all="ignore"):
        for _ in range(NUDGES):
            signs = {x: 2 * random.integers(2, size=given[x].size, dtype=np.int8) - 1 for x in movable}
            for direction in np.float32(nudge), np.float32(-nudge):  # one of the two crosses a kink that is near
                nudged = given | {x: given[x] * (1 + direction * signs[x]) for x in movable}
                for x, effect in effects(nudged, _computed(references, nudged)).items():
                    np.fmax(spread[x], np.abs(effect - usual[x]), out=spread[x])
    return all(holds(x, NUDGE_MARGIN * spread[x] + _typical_size(spread[x])) for x in doubted)
