"""An open CPU or GPU: the calls of the C interface, with errors as exceptions."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel import nvidia
from gpumodel.engine.library import NCCL, DeviceMemoryError, EngineError, ffi, load_library
from gpumodel.engine.marshal import program_struct
from gpumodel.engine.structs import Struct
from gpumodel.engine.wheels import load_wheel
from gpumodel.plan import Plan
from providers.cores import usable_cores

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Waiting in short spells lets Python's signal handlers run.
WAIT_MILLISECONDS = 50


@dataclass(frozen=True)
class DeviceSettings:
    gpu: int = -1  # negative: the fastest
    threads: int = 0  # 0: every core that this process may use
    profile: bool = False
    plain: bool = False  # only the single-source kernels, which the tuned ones are tested against
    denormals: bool = False  # a CPU keeps them, as a GPU does, though that is slow
    vectors: str = ""  # an instruction set; by default $GPUMODEL_VECTORS, or else the fastest that runs here
    self_check: Literal["off", "on", "afresh"] = "off"  # of a GPU; afresh, no earlier verdict counts
    time_kernels: bool = False  # a GPU takes the fastest candidates, and not the first


@dataclass(frozen=True)
class Kernel:
    """The fields of gm_kernel."""

    name: str
    ops: int
    candidate: int
    candidates: int
    staged_bytes: int
    trouble: str


@dataclass(frozen=True)
class Candidate:
    """The fields of gm_candidate."""

    name: str
    ops: int


@dataclass(frozen=True)
class KernelTrial:
    """The fields of gm_trial."""

    op: int
    candidate: int
    repeats: int
    rounds: int
    in_graph: bool


def _text(characters: Any) -> str:
    return str(ffi().string(characters).decode(errors="replace"))


def _destroy(
    owner: "weakref.ref[Device]", destroy_engine: Callable[[Any], None], engine: Any, *held: list[Struct]
) -> None:
    """Called when the owner is gone, or at the exit, when daemon threads and exit handlers may still need it."""
    if (device := owner()) and not device.must_close_at_exit:
        return
    destroy_engine(engine)  # waits for the batches under way
    for batches in held:
        batches.clear()


class Device:
    def __init__(self, kind: Literal["cpu", "cuda"], settings: DeviceSettings, comm: "Intracomm | None" = None) -> None:
        """With `comm`, it is one of several that train one net."""
        self.kind = kind
        self.comm = comm if comm and comm.size > 1 else None
        self.settings = settings
        self.state_bytes = 0
        self.rescued_state: NDArray[np.uint8] | None = None  # what a GPU held before it was lost
        self.threads = settings.threads or usable_cores()
        self._library = load_library(kind)

        vectors = (settings.vectors or os.environ.get("GPUMODEL_VECTORS", "")).encode()[:15]
        fields = {name: getattr(settings, name) for name in ("gpu", "plain", "profile", "denormals")}
        fields |= {"threads": self.threads, "vectors": vectors}
        fields |= {"oldest_capability": nvidia.OLDEST_CAPABILITY, "oldest_driver": nvidia.NEEDED_DRIVER}
        handle, found = ffi().new("gm_engine **"), ffi().new("gm_device *")
        self._check(self._library.gm_engine_create(ffi().new("gm_settings *", fields), handle, found))
        self._engine = handle[0]
        self._held: list[Struct] = []  # the batches that the library may be reading
        self._ahead: list[Struct] = []
        self._starter = threading.current_thread()  # of the latest batch
        destroy = self._library.gm_engine_destroy
        weakref.finalize(self, _destroy, weakref.ref(self), destroy, self._engine, self._held, self._ahead)

        self.name = _text(found.name)
        self.vectors = _text(found.vectors)
        self.gpu: int = found.gpu
        self.has_bf16 = bool(found.bf16)
        self.has_matrix_units = bool(found.matrix_units)
        self.has_library = bool(found.library)
        self.identity = _text(found.identity)
        self.memory: int = found.memory
        self.precisions = ["fp32", *(name for name in ("tf32", "bf16", "fp16") if getattr(found, name))]  # in hardware

    def __str__(self) -> str:
        if self.kind == "cuda":
            return f"CUDA device(s) {self.gpu} ({self.name})"
        return f"the CPU ({self.threads} thread{'s' * (self.threads != 1)}, {self.vectors})"

    @property
    def must_close_at_exit(self) -> bool:
        """Before MPI ends, or before Python frees the arrays of a batch that no thread will finish."""
        is_awaited = self._starter.daemon and self._starter.is_alive()
        return bool(self.comm or ((self._held or self._ahead) and not is_awaited))

    def _check(self, status: int) -> None:
        if status:
            kind = DeviceMemoryError if status == self._library.GM_OUT_OF_MEMORY else EngineError
            raise kind(_text(self._library.gm_last_error()))

    def join(self, ranks: Struct) -> None:
        if self.kind == "cuda":
            load_wheel(*NCCL)
        self._check(self._library.gm_engine_join(self._engine, ranks.pointer))

    def allocate_state(self, size: int) -> None:
        self._check(self._library.gm_state_allocate(self._engine, size))
        self.state_bytes = size

    def write_state(self, offset: int, source: NDArray[Any]) -> None:
        self._check(self._library.gm_state_write(self._engine, offset, ffi().from_buffer(source), source.nbytes))

    def read_state(self, offset: int, target: NDArray[Any]) -> None:
        if self.rescued_state is not None:
            target.reshape(-1).view(np.uint8)[:] = self.rescued_state[offset : offset + target.nbytes]
            return
        self._check(self._library.gm_state_read(self._engine, offset, ffi().from_buffer(target), target.nbytes))

    def add_program(self, plan: Plan) -> int:
        program, identity = program_struct(plan, self._library, self.kind == "cuda"), ffi().new("int32_t *")
        self._check(self._library.gm_program_add(self._engine, program.pointer, identity))
        return int(identity[0])

    def timing(self, program: int, op: int) -> tuple[str, float]:
        """The op's kernel, and the seconds that it has run for."""
        timing = ffi().new("gm_timing *")
        self._check(self._library.gm_program_timing(self._engine, program, op, timing))
        return _text(timing.kernel), timing.seconds

    def candidates(self, program: int, cases: int, op: int) -> list[Candidate]:
        """This and the next five are a GPU's alone: see gm_step_candidates."""
        count = ffi().new("int32_t *", 0)
        self._check(self._library.gm_step_candidates(self._engine, program, cases, op, ffi().NULL, count))
        listed = ffi().new("gm_candidate[]", count[0])
        self._check(self._library.gm_step_candidates(self._engine, program, cases, op, listed, count))
        return [Candidate(_text(candidate.name), candidate.ops) for candidate in listed]

    def choose_kernels(self, program: int, cases: int, firsts: Sequence[int], in_order: bool) -> list[Kernel]:
        kernels = ffi().new("gm_kernel[]", len(firsts))
        self._check(self._library.gm_step_choose(self._engine, program, cases, firsts, in_order, kernels))
        return [
            Kernel(_text(x.name), x.ops, x.candidate, x.candidates, x.staged_bytes, _text(x.trouble)) for x in kernels
        ]

    def try_step(self, program: int, op: int, batch: Struct) -> None:
        self._check(self._library.gm_step_try(self._engine, program, op, batch.pointer))

    def time_kernel(self, program: int, trial: KernelTrial, batch: Struct) -> float | None:
        """None if the candidate gives no kernel."""
        seconds, fields = ffi().new("double *"), ffi().new("gm_trial *", asdict(trial))
        self._check(self._library.gm_step_time(self._engine, program, fields, batch.pointer, seconds))
        return float(seconds[0]) if seconds[0] >= 0 else None

    def write_work(self, program: int, offset: int, source: NDArray[Any]) -> None:
        self._check(
            self._library.gm_work_write(self._engine, program, offset, ffi().from_buffer(source), source.nbytes)
        )

    def read_work(self, program: int, offset: int, target: NDArray[Any]) -> None:
        self._check(self._library.gm_work_read(self._engine, program, offset, ffi().from_buffer(target), target.nbytes))

    def require_alive(self) -> None:
        """Raises after an error from which CUDA does not recover, such as an illegal address."""
        self._check(self._library.gm_state_read(self._engine, 0, ffi().NULL, 0))

    def start(self, program: int, batch: Struct) -> None:
        self._starter = threading.current_thread()
        self._held.append(batch)  # before the call, since a KeyboardInterrupt may come just after it
        self._check(self._library.gm_batch_start(self._engine, program, batch.pointer))
        self._ahead.clear()

    def queue(self, program: int, batch: Struct) -> None:
        """See gm_batch_queue. Another thread may be in `finish`."""
        self._ahead.append(batch)
        self._check(self._library.gm_batch_queue(self._engine, program, batch.pointer))

    def finish(self) -> int:
        """Waits for the batch, and gives the number of steps that ran."""
        steps = ffi().new("int32_t *", -1)
        while steps[0] < 0:
            self._check(self._library.gm_batch_finish(self._engine, WAIT_MILLISECONDS, steps))
        self._held.clear()
        return int(steps[0])

    @property
    def steps_begun(self) -> int:
        return int(self._library.gm_batch_steps_begun(self._engine))

    def interrupt(self) -> None:
        self._library.gm_batch_interrupt(self._engine)


def has_nvidia_driver() -> bool:
    """Asked before the CUDA library is loaded, since that takes a while."""
    return nvidia.driver_version() > 0


def count_gpus() -> int:
    """Asks the driver, since opening a device would keep some of its memory from the runs."""
    return len(nvidia.cards())


def open_device(choice: str, settings: DeviceSettings, comm: "Intracomm | None" = None) -> tuple[Device, str]:
    """For auto, cpu or cuda: the device, and why auto passed over a GPU if it did."""
    note = ""
    if choice != "cpu" and has_nvidia_driver():
        try:
            return Device("cuda", settings, comm), ""
        except EngineError as error:
            if choice == "cuda":
                raise EngineError(f"--device cuda: {error}. --device cpu needs no GPU") from None
            note = f"Not using the GPU: {error}"
    elif choice == "cuda":
        raise EngineError("--device cuda: no NVIDIA driver (libcuda.so.1) was found; install one, or use --device cpu")
    return Device("cpu", settings, comm), note
