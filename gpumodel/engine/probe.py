"""Runs one step of a GPU's program, kernel by kernel or whole, and reads what it has done."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.device import Device, KernelTrial
from gpumodel.engine.feeds import Matrix
from gpumodel.engine.library import EngineError
from gpumodel.engine.marshal import batch_struct, output_arrays
from gpumodel.engine.reference import STORED, STORED_TYPES, Reference, Values, widened
from gpumodel.plan import Plan, Position
from gpumodel.plan.graph import Op, Space, Tensor
from gpumodel.plan.joins import KernelOps
from gpumodel.plan.placement import share_of
from gpumodel.plan.rates import Rates
from gpumodel.plan.steps import Step, Timetable

Snapshot = dict[Tensor, NDArray[Any]]  # as the device stores them

Place = tuple[Space, int, int]  # with an offset and a size, in bytes

WHOLE_STEP = -1
# Positive, and about 0.1 to 0.3 in any of the types, for weights that start at zero.
STAND_IN_BITS = {"f32": (0x3DCC0000, 0x3E990000), "bf16": (0x3DCC, 0x3E99), "f16": (0x2E66, 0x34CC)}


def _place(tensor: Tensor, values: NDArray[Any]) -> Place:
    return tensor.space, tensor.offset, values.nbytes


class Probe:
    """The step has its own rates. The run's could be 0 or not yet due, and would then try no update."""

    def __init__(
        self,
        device: Device,
        program: int,
        plan: Plan,
        feeds: Mapping[int, Matrix],
        order: NDArray[np.integer],
        step: Step,
        pace: float = 1.0,
    ) -> None:
        """`pace` is a factor on how far an update moves the weights."""
        self._device, self._program, self._plan, self._step = device, program, plan, step
        gain = 0.1 * pace / step.cases
        rates = Rates(take=1 / step.cases, gain=gain, decay=1e-4, momentum=0.9, stride=1e-3 * pace, due=True)
        # Nothing is in its first place, which a GPU that had not read the step would take.
        due = [rates._replace(take=1) if column.role == "orthogonal" else rates for column in plan.rate_columns]
        rows = [[Rates()] * len(due), due]
        timetable = Timetable([(step.first, step.cases, 1, 1)], rows, [Position()] * 2)
        self._outputs = output_arrays(plan, len(order))
        self._batch = batch_struct(feeds, self._outputs, order, timetable, seed=0)
        written = {x.offset: x for op in plan.ops for x in op.writes.values() if x.space == "state"}
        self._changed_state = list(written.values())
        self._checksums: dict[Place, int] = {}

    def run(self, op: int = WHOLE_STEP) -> None:
        self._device.try_step(self._program, op, self._batch)

    def time(self, trial: KernelTrial) -> float | None:
        return self._device.time_kernel(self._program, trial, self._batch)

    def reference(self, op: Op) -> Reference:
        stored = self._stored(op) if op.kind == "store" else None
        return Reference(op, self._plan, self._device.threads, self._batch, len(self._own_cases(op)), stored)

    @contextmanager
    def keeping_state(self) -> Iterator[None]:
        """Puts back every bit, since a faulty kernel may write anywhere."""
        whole = Tensor(self._device.state_bytes // 4, "i32", per_case=False, space="state")
        kept = {whole: self._read(whole)}
        try:
            yield
        except BaseException:
            with suppress(EngineError):  # a GPU that is lost would hide the reason
                self._put_back(kept)
            raise
        self._put_back(kept)

    def _put_back(self, state: Snapshot) -> None:
        try:
            self.write(state)
        except EngineError:
            (values,) = state.values()
            self._device.rescued_state = values.view(np.uint8)
            raise

    def liven_state(self) -> None:
        """Replaces weights of zero and a large loss scale, which could leave ops with nothing to get wrong."""
        random = np.random.default_rng(0)
        for op in self._plan.ops:
            if op.kind == "adjust_scale":
                self.write({op.writes["scale"]: np.array([1, 0], np.float32)})
            for x in (op.writes.get(role) for role in ("w", "copy") if op.kind == "update"):
                if x and not self._read(x).any():
                    bits = np.uint32 if x.type == "f32" else np.uint16
                    self.write({x: random.integers(*STAND_IN_BITS[x.type], x.size, bits)})

    def state(self) -> Snapshot:
        return {tensor: self._read(tensor) for tensor in self._changed_state}

    def inputs(self, kernel: KernelOps) -> Snapshot:
        return {x: self._read(x, kernel.ops[0]) for x in kernel.inputs if x.space != "constants"}

    def results(self, kernel: KernelOps) -> Values:
        if (first := kernel.ops[0]).kind == "store":
            return {STORED: self._stored(first).copy()}
        results = {x: self._read(x, first) for x in kernel.results}
        for op in kernel.ops:
            self.forget(op)
        self._checksums |= {_place(x, values): zlib.crc32(values.data) for x, values in results.items()}
        return {x: widened(values, x.type) for x, values in results.items()}

    def watch(self) -> None:
        """From now on, keeps a checksum of the state and of each result, to tell if another op spoils them."""
        bounds = {0, self._device.state_bytes, *(x.offset + end for x in self._changed_state for end in (0, x.bytes()))}
        places: list[Place] = [("state", start, end - start) for start, end in pairwise(sorted(bounds))]
        self._checksums = {place: self._checksum(place) for place in places}

    def forget(self, op: Op) -> None:
        """Gives up the checksums of what the op writes over."""
        for x in op.writes.values():
            end = x.offset + x.bytes(len(self._own_cases(op)))
            self._checksums = {
                (space, start, size): checksum
                for (space, start, size), checksum in self._checksums.items()
                if space != x.space or start >= end or start + size <= x.offset
            }

    def are_intact(self, inputs: Snapshot) -> bool:
        places = ((_place(tensor, values), values) for tensor, values in inputs.items())
        return all(
            self._checksums[place] == zlib.crc32(values.data) for place, values in places if place in self._checksums
        )

    def find_damage(self, *spaces: str) -> bool:
        """Whether anything in them has changed since it was written. Each damage is found once."""
        now = {place: self._checksum(place) for place in self._checksums if place[0] in spaces}
        damaged = not now.items() <= self._checksums.items()
        self._checksums |= now
        return damaged

    def _checksum(self, place: Place) -> int:
        space, offset, size = place
        return zlib.crc32(self._read(Tensor(size // 2, "u16", False, space, offset)).data)

    def write(self, snapshot: Snapshot) -> None:
        for tensor, values in snapshot.items():
            if tensor.space == "state":
                self._device.write_state(tensor.offset, values)
            else:
                self._device.write_work(self._program, tensor.offset, values)

    def _read(self, tensor: Tensor, op: Op | None = None) -> NDArray[Any]:
        cases = len(self._own_cases(op)) if op and tensor.per_case else 1
        values: NDArray[Any] = np.empty(cases * tensor.size, STORED_TYPES[tensor.type])
        if tensor.space == "state":
            self._device.read_state(tensor.offset, values)
        else:
            self._device.read_work(self._program, tensor.offset, values)
        return values

    def _own_cases(self, op: Op) -> range:
        """Their places in the batch's order."""
        (share, shares), first = op.share, self._step.first
        own = share_of(self._step.cases, tuple(range(shares)), share)
        return range(first + own.start, first + own.stop)

    def _stored(self, op: Op) -> NDArray[np.float32]:
        output, cases = self._outputs[op.args["port"]], self._own_cases(op)
        return np.ravel(output[cases.start : cases.stop] if op.reads["x"].per_case else output)
