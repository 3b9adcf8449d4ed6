"""A net on a device: batches are started and finished, and the state is read and written."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.arrays import DeviceArrays, Floats, Layers
from gpumodel.engine.device import Device
from gpumodel.engine.feeds import Matrix
from gpumodel.engine.library import DeviceMemoryError, EngineError
from gpumodel.engine.limits import measure_limits
from gpumodel.engine.marshal import batch_struct, output_arrays
from gpumodel.engine.ranks import Ranks, own_places
from gpumodel.engine.self_check import GpuFault, Note, SelfCheck
from gpumodel.engine.structs import Struct
from gpumodel.net.builder import Slot
from gpumodel.net.masks import masked_slots
from gpumodel.plan import Network, Plan, Planner, Position, Purpose, Target, list_profile, make_timetable
from gpumodel.plan.graph import Precision
from gpumodel.plan.listing import Limits
from gpumodel.plan.loss_scale import LossScale
from gpumodel.plan.steps import Progress, Step, Timetable
from providers.cores import usable_memory
from providers.pixels import MixedLabels

TRAIN = Purpose(training=True, backward="update")
TEST = Purpose(training=False)
AT_START = Progress()
# By the names that users know, the type that activations are held in.
ACTIVATION_TYPES: dict[str, Precision] = {"fp32": "f32", "tf32": "f32", "bf16": "bf16", "fp16": "f16"}

Order = NDArray[np.integer]


@dataclass
class BatchResult:
    cases: int
    steps: int  # that ran, the skipped ones apart
    complete: bool  # not interrupted
    costs: dict[str, list[float]] = field(default_factory=dict)  # summed over the cases
    features: dict[str, Floats] = field(default_factory=dict)  # (cases, outputs)
    gradients: dict[Slot, Floats] = field(default_factory=dict)  # of the last step, summed over its cases


@dataclass
class _Program:
    plan: Plan
    identity: int
    trains: bool
    mixed: frozenset[int] = frozenset()  # the ports that it reads mixed labels from
    steps: int = 0
    cases: int = 0


@dataclass
class _Batch:
    """As the device gets it."""

    program: _Program
    steps: list[Step]
    timetable: Timetable
    outputs: list[Floats]
    struct: Struct


@dataclass
class _Ahead:
    """A batch that a GPU has been told to expect."""

    batch: _Batch
    matrices: tuple[Matrix, ...]  # held, since the request has only their identities
    request: tuple[object, ...]
    time: float = field(default_factory=time.perf_counter)


def _mixed_ports(matrices: Sequence[Matrix]) -> frozenset[int]:
    return frozenset(port for port, matrix in enumerate(matrices) if isinstance(matrix, MixedLabels))


def _feeds(program: _Program, matrices: Sequence[Matrix], order: Order | None) -> tuple[dict[int, Matrix], Order]:
    """The matrices that the program reads, by port, and the order of their cases."""
    ports = program.plan.ports
    if max(ports, default=0) >= len(matrices):
        raise EngineError(f"the net reads matrix {max(ports)}, but the batch has only {len(matrices)}")
    feeds = {port: matrices[port] for port in ports}
    for port in program.mixed & ports:
        if isinstance(labels := feeds[port], np.ndarray):
            feeds[port] = MixedLabels(np.pad(labels, ((0, 2), (0, 0))))
    counts = {matrix.shape[1] for matrix in feeds.values()} | ({len(order)} if order is not None else set())
    if len(counts) != 1:
        raise EngineError(f"the batch's matrices must have one case count, not {sorted(counts)}")
    return feeds, np.arange(counts.pop()) if order is None else order


def _exact_sums(values: Floats) -> list[float]:
    """Multiples of 2^-32 add exactly, to a total of two million, so an interrupted batch gives the same sums."""
    grid = 2.0**32
    return list(map(float, np.rint(values.astype(np.float64) * grid).sum(axis=0) / grid))


def target_for(device: Device, precision: str, **switches: Any) -> Target:
    """`precision` is one of ACTIVATION_TYPES; `switches` are Target's."""
    target = Target(
        device=device.kind,
        precision=ACTIVATION_TYPES[precision],
        tf32=precision == "tf32",
        threads=device.threads,
        library=device.has_library,
        bf16=device.has_bf16,
        own_bf16=device.vectors.endswith("bf16"),
        matrix_units=device.has_matrix_units,
        rank=device.comm.rank if device.comm else 0,
        ranks=device.comm.size if device.comm else 1,
        room=device.memory // 2,  # the rest is for batches, and the libraries' scratch memory
        tiles=not device.settings.plain,
    )
    return replace(target, **switches)


class Supervisor:
    """Hears what a GPU's self-check finds, and says what is to be done when no kernel is right."""

    def tell(self, note: Note) -> None:
        if note.warning:
            warnings.warn(note.text, stacklevel=2)

    def replace_device(self, fault: GpuFault) -> tuple[Device, Target, Layers]:
        """Gives the device to go on with, and the present state. Or raises."""
        raise fault


class Engine:
    """Takes over a newly opened device. `layers` is `model_state['layers']`.

    Ranks make their engines, start and finish batches, and read and write the state together, with the same
    arguments. Each gets the whole result.
    """

    def __init__(
        self,
        device: Device,
        net: Network,
        layers: Layers,
        target: Target,
        minibatch: int,
        seed: int,
        loss_scale: LossScale | None = None,
        kernel_choices: dict[str, Any] | None = None,
    ) -> None:
        """A GPU keeps to the `kernel_choices` of an earlier engine, and adds its own to them."""
        self.kernel_choices = {} if kernel_choices is None else kernel_choices
        self.seed = seed
        self.position = Position()  # to be saved and restored with the layers
        self.supervisor = Supervisor()
        self.queue_time: float | None = None  # when the latest batch to be started was queued ahead, if it was
        self._open(device, net, layers, target, minibatch)
        self._arrays.write_loss_scale(loss_scale or LossScale())

    def _open(self, device: Device, net: Network, layers: Layers, target: Target, minibatch: int) -> None:
        self.device = device
        self._planner = Planner(net, target, minibatch, masked_slots(layers))
        self._ranks = Ranks(device.comm, self._planner.placement) if device.comm else None
        if self._ranks:
            device.join(self._ranks.struct())
        self._arrays = DeviceArrays(device, self._planner.state, self._ranks)
        copies = self._planner.plan_copies()
        self._copies = _Program(copies, device.add_program(copies), trains=False)
        self._programs: dict[Purpose, _Program] = {}
        self._running: _Batch | None = None
        self._ahead: _Ahead | None = None
        self._self_check = SelfCheck(device, self._ranks, self.kernel_choices) if device.kind == "cuda" else None
        self.write_state(layers)

    @property
    def loss_scale(self) -> LossScale | None:
        """In fp16, to be saved and restored with the layers. No batch may be under way."""
        return self._arrays.read_loss_scale()

    def suited(self, purpose: Purpose, cases: int) -> Purpose:
        """For a batch of so many cases, which may be so few that threads should share each. That rounds otherwise."""
        return replace(purpose, few=cases <= self._planner.few_cases)

    def write_state(self, layers: Layers) -> None:
        self._arrays.write(layers)
        self._copies_are_stale = bool(self._copies.plan.ops)

    def _refresh_copies(self) -> None:
        """Left until a batch starts, so that a fault of the GPU shows in one place."""
        while self._copies_are_stale:
            self._start(self._copies, {}, np.arange(1), AT_START, skip_steps=0)
            self._copies_are_stale = not self.finish_batch().complete

    def read_state(self, layers: Layers) -> None:
        self._arrays.read(layers)

    def _compile(self, purpose: Purpose, mixed: frozenset[int]) -> _Program:
        plan = self._planner.plan(purpose, mixed)
        try:
            if self._planner.target.room:
                with suppress(DeviceMemoryError):  # other programs may have filled the card
                    return _Program(plan, self.device.add_program(plan), purpose.backward == "update", mixed)
                plan = self._planner.plan(purpose, mixed, tight=True)
            return _Program(plan, self.device.add_program(plan), purpose.backward == "update", mixed)
        except DeviceMemoryError as error:
            needed, size = (self._planner.state.bytes + plan.spaces.work_bytes) >> 20, self._planner.minibatches.size
            advice = self._advice_by_trial(purpose)
            raise DeviceMemoryError(f"{error}. The net needs {needed:,} MiB with --mini {size}. {advice}") from None

    def minibatch_advice(self, purpose: Purpose, fits: Callable[[Plan], bool]) -> str:
        size = next((size for size, plan in self._planner.smaller_plans(purpose) if fits(plan)), None)
        return f"Use --mini {size}, which fits." if size else "No --mini fits: make the net smaller."

    def _advice_by_trial(self, purpose: Purpose) -> str:
        """On a CPU, a checkpoint's copy of the state needs its room in the same memory."""
        try:
            _held = np.empty(self._planner.state.bytes * (self.device.kind == "cpu"), np.uint8)
        except MemoryError:
            return "The weights leave little room for any minibatch: try a small --mini, or make the net smaller."
        return self.minibatch_advice(purpose, self._has_room_for)

    def _has_room_for(self, plan: Plan) -> bool:
        """Tried out, since only the device knows what its kernels need. A CPU would promise more than it has."""
        if self.device.kind == "cpu" and self._planner.state.bytes + plan.spaces.work_bytes > usable_memory():
            return False
        try:
            self.device.add_program(plan)
        except DeviceMemoryError:
            return False
        return True

    def plan(self, purpose: Purpose) -> Plan:
        """Makes the purpose's program ready, if it is not yet."""
        return self._program(purpose).plan

    def _program(self, purpose: Purpose, mixed: frozenset[int] = frozenset()) -> _Program:
        if purpose not in self._programs or not mixed <= self._programs[purpose].mixed:
            self._programs[purpose] = self._compile(purpose, mixed)
        return self._programs[purpose]

    def own_cases(self, order: Order, purpose: Purpose, matrix: int | None = None) -> Order:
        """The cases that this rank reads of any matrix, or of that one. The others' values do not matter."""
        planner, steps = self._planner, list(self._planner.minibatches.steps(len(order)))
        groups = {group for port, group in planner.loading_groups if matrix in (None, port)}
        groups |= {planner.placement.of(layer) for layer in purpose.features}
        places = [own_places(steps, group, planner.placement.rank) for group in groups]
        return np.unique(order[np.concatenate([np.arange(0), *places])])

    def start_batch(
        self,
        matrices: Sequence[Matrix],
        purpose: Purpose,
        progress: Progress | float = 0.0,
        order: Order | None = None,
        skip_steps: int = 0,
    ) -> None:
        """Returns at once. The matrices, (dims, cases), must not change until the batch is finished.

        `order` lists the cases as they are to be taken; `skip_steps` goes on with a batch that was interrupted.
        A GPU first checks any step that is new to it, which takes a moment.
        """
        progress = progress if isinstance(progress, Progress) else Progress(progress, progress, progress)
        try:
            self._start_batch(matrices, purpose, progress, order, skip_steps)
        except GpuFault as fault:
            device, target, layers = self.supervisor.replace_device(fault)
            self._open(device, self._planner.net, layers, target, self._planner.minibatches.size)
            self._start_batch(matrices, purpose, progress, order, skip_steps)

    def _start_batch(
        self, matrices: Sequence[Matrix], purpose: Purpose, progress: Progress, order: Order | None, skip_steps: int
    ) -> None:
        program = self._program(purpose, _mixed_ports(matrices))
        feeds, order = _feeds(program, matrices, order)
        self._refresh_copies()
        ahead = self._ahead
        if (
            ahead
            and not skip_steps
            and ahead.request == self._request(program, matrices, progress, order, self.position)
        ):
            self._launch(ahead.batch)
            self.queue_time = ahead.time
        else:
            self._start(program, feeds, order, progress, skip_steps)

    def _start(
        self, program: _Program, feeds: dict[int, Matrix], order: Order, progress: Progress, skip_steps: int
    ) -> None:
        batch = self._prepare(program, feeds, order, progress, self.position, skip_steps)
        if self._self_check:
            self._self_check.check(program.identity, program.plan, feeds, order, batch.steps, self.supervisor.tell)
        self._launch(batch)

    def _prepare(
        self,
        program: _Program,
        feeds: dict[int, Matrix],
        order: Order,
        progress: Progress,
        position: Position,
        skip_steps: int = 0,
    ) -> _Batch:
        plan, minibatches = program.plan, self._planner.minibatches
        steps = list(minibatches.steps(len(order)))[skip_steps:]
        timetable = make_timetable(steps, minibatches, plan.rate_columns, progress, position)
        outputs = output_arrays(plan, len(order))
        return _Batch(program, steps, timetable, outputs, batch_struct(feeds, outputs, order, timetable, self.seed))

    def _launch(self, batch: _Batch) -> None:
        self.device.start(batch.program.identity, batch.struct)
        self._running, self._ahead, self.queue_time = batch, None, None

    @property
    def runs_ahead(self) -> bool:
        """Whether `queue_batch` does anything. A profile would count the steps that are taken back."""
        return self.device.kind == "cuda" and not self._ranks and not self.device.settings.profile

    def queue_batch(
        self, matrices: Sequence[Matrix], purpose: Purpose, progress: Progress = AT_START, order: Order | None = None
    ) -> None:
        """Says what `start_batch` is likely to get next, so that a GPU can go on to it without a pause.

        It changes no result: until then the state reads as it was before, and any other use of the GPU takes the batch
        back. The matrices must not change from now on. Another thread may be in `finish_batch`.
        """
        program, running = self._programs.get(purpose), self._running
        if self._ahead or not (self.runs_ahead and program and _mixed_ports(matrices) <= program.mixed):
            return
        position = running.timetable.positions[-1] if running and running.program.trains else self.position
        feeds, order = _feeds(program, matrices, order)
        batch = self._prepare(program, feeds, order, progress, position)
        if self._self_check and self._self_check.has_seen(program.identity, feeds, batch.steps):
            self.device.queue(program.identity, batch.struct)
            self._ahead = _Ahead(batch, tuple(matrices), self._request(program, matrices, progress, order, position))

    def _request(
        self, program: _Program, matrices: Sequence[Matrix], progress: Progress, order: Order, position: Position
    ) -> tuple[object, ...]:
        """All that a batch's results follow from, but for the state."""
        return program.identity, [*map(id, matrices)], progress, order.astype(np.int32).tobytes(), position, self.seed

    @property
    def share_done(self) -> float:
        """Of the cases of the batch under way, skipped ones included; 0 if there is none. Any thread may ask."""
        if not (steps := running.steps if (running := self._running) else []):
            return 0.0
        present = steps[min(max(self.device.steps_begun, 1), len(steps)) - 1]
        return present.first / (steps[-1].first + steps[-1].cases)

    def interrupt(self) -> None:
        """Ends the batch under way after its current step. A signal handler or another thread may call this."""
        self.device.interrupt()

    def finish_batch(self) -> BatchResult:
        try:
            steps = self.device.finish()
        except DeviceMemoryError as error:
            raise DeviceMemoryError(f"{error}. Use smaller batch files, or a smaller --mini.") from None
        assert self._running
        program, timetable, outputs = self._running.program, self._running.timetable, self._running.outputs
        ran = self._running.steps[:steps]
        cases = timetable.positions[steps].cases - timetable.positions[0].cases
        program.steps += steps
        program.cases += cases
        if program.trains:
            self.position = timetable.positions[steps]
        self._running = None  # last, since `queue_batch` may be looking

        result = BatchResult(cases, steps, complete=steps == len(timetable.steps))
        first = timetable.steps[0][0] if steps else 0
        for output, values in zip(program.plan.outputs, outputs, strict=True):
            if self._ranks:
                self._ranks.gather(output, values, ran)
            if isinstance(output.name, Slot):
                result.gradients[output.name] = self._arrays.restore_layout(output.name, values)
            elif output.kind == "feature":
                result.features[output.name] = values[first : first + cases]
            else:
                result.costs[output.name] = _exact_sums(values[first : first + cases])
        return result

    def timings(self, purpose: Purpose) -> list[tuple[str, float]]:
        """For each op of the purpose's plan, its kernel and the seconds that it has run for."""
        ops = range(len(self.plan(purpose).ops))
        return [self.device.timing(self._programs[purpose].identity, op) for op in ops]

    def profile(self, purpose: Purpose) -> str:
        """A table of each op's time so far; empty if it has not run, or the device was opened without `profile`."""
        program = self._programs.get(purpose)
        if not program or not program.steps or not self.device.settings.profile:
            return ""
        return list_profile(program.plan, self.timings(purpose), program.steps, program.cases, self._limits)

    @cached_property
    def _limits(self) -> Limits | None:
        return measure_limits(self.device, self._planner.target)
