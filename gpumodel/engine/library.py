"""Finds and loads the native libraries."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import cffi

from gpumodel.engine import installation
from gpumodel.engine.compiling import (
    CUDA,
    ONEDNN,
    CompileError,
    can_compile,
    compile_library,
    compiled_path,
    library_name,
)
from gpumodel.engine.wheels import (
    CUDNN,
    CUDNN_WHEEL,
    LOADING_FLAGS,
    cudnn_problem,
    load_wheel,
    reinstall_command,
    wheel_version,
)
from gpumodel.errors import UserError, warn
from gpumodel.nvidia import driver_version, gpu_problem, old_driver_problem

# Another folder can be named to run a build with sanitizers, or one made for another machine.
NAMED_FOLDER = os.environ.get("GPUMODEL_LIBRARIES")
FOLDER = Path(NAMED_FOLDER or Path(__file__).parent / "lib")

# Libraries that wheels bring. Loading them first, in this order, lets the linker find them wherever they lie.
WHEEL_LIBRARIES: dict[str, dict[str, list[str]]] = {
    "cpu": {},
    "cuda": {"nvidia-cublas": ["libcublasLt.so.13"], CUDNN_WHEEL: [CUDNN]},
}
DNNL = "onednn-cpu-gomp", ["libdnnl.so.3"]
NCCL = "nvidia-nccl-cu13", ["libnccl.so.2"]
EXTRAS = {extra.name: extra for extra in (CUDA, ONEDNN)}

# OpenMP's default keeps a waiting thread busy for milliseconds, on the core that the thread it waits for may need.
SPINS_BEFORE_SLEEP = 50_000


class EngineError(UserError):
    """The device cannot be used, or cannot do what is asked."""


class DeviceMemoryError(EngineError):
    """The device's memory is too small for what is asked."""


def _own_path(name: str) -> Path:
    return FOLDER / library_name(name)


def _extras_path(name: str) -> Path | None:
    """Where an extra's library is, or will be once it is compiled, unless `make` has built one."""
    if not (extra := EXTRAS.get(name)) or NAMED_FOLDER or _own_path(name).exists():
        return None
    return compiled_path(extra) if can_compile(extra) else installation.companion_library(name, extra.library)


def library_path(name: str) -> Path:
    return _extras_path(name) or _own_path(name)


def has_library(name: str) -> bool:
    """Whether it is built, or will be when it is first loaded."""
    return _own_path(name).exists() or _extras_path(name) is not None


@functools.cache
def ffi() -> Any:
    result = cffi.FFI()
    result.cdef((FOLDER / "gpumodel.h").read_text())
    return result


def build_cuda_library() -> Path:
    """Compiles it, unless it is there."""
    if not has_library("cuda"):
        raise _not_built("cuda")
    if not library_path("cuda").exists():
        _check_cudnn()
        try:
            compile_library(CUDA)
        except CompileError as error:
            raise EngineError(str(error)) from None
    return library_path("cuda")


def _cure(name: str) -> str:
    return installation.extra_advice(name) if name in EXTRAS else installation.repair_advice()


def _not_built(name: str) -> EngineError:
    if NAMED_FOLDER or installation.is_checkout():
        return EngineError(f"{library_path(name)} is not built; {_cure(name)}")
    return EngineError(f"{library_path(name).name} is not installed for this build of gpumodel; {_cure(name)}")


def _check_cudnn() -> None:
    if problem := cudnn_problem():
        raise EngineError(problem)


def _prepare_cuda() -> None:
    if problem := old_driver_problem():
        raise EngineError(problem)
    if not library_path("cuda").exists():
        problem = gpu_problem()
        if problem and has_library("cuda"):
            raise EngineError(f"{problem}, so the CUDA library is not compiled; `gpumodel build-cuda` does it anyway")
        if problem and driver_version():
            raise EngineError(problem)
        build_cuda_library()
    _check_cudnn()


@functools.cache
def load_onednn() -> str | None:
    """Loads it for the CPU library to find, if the extra is installed. Gives the fault if that fails."""
    if not wheel_version(DNNL[0]):
        return None
    if not has_library(ONEDNN.name):  # another package may have brought oneDNN, unless an upgrade left our wheel behind
        return str(_not_built(ONEDNN.name)) if wheel_version(installation.companion(ONEDNN.name)) else None
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS_BEFORE_SLEEP))
    try:
        if not (path := library_path(ONEDNN.name)).exists():
            compile_library(ONEDNN)
        load_wheel(*DNNL)
        ctypes.CDLL(str(path), LOADING_FLAGS)
    except CompileError as error:
        return str(error)
    except OSError as error:
        if "libgomp" in str(error):
            return f"{error}; oneDNN needs the system's OpenMP. On Debian or Ubuntu: sudo apt install libgomp1"
        return f"{error}; run `{reinstall_command(DNNL[0])}`"
    return None


@functools.cache
def load_library(device: str) -> Any:
    if device == "cuda":
        _prepare_cuda()
    path = library_path(device)
    if not path.exists():
        raise _not_built(device)
    try:
        for wheel, names in WHEEL_LIBRARIES[device].items():
            load_wheel(wheel, names)
        library = ffi().dlopen(str(path), LOADING_FLAGS)
    except OSError as error:
        raise EngineError(f"{error}; {_cure(device)}") from None
    if library.gm_abi_version() != library.GM_ABI_VERSION:
        raise EngineError(f"{path} is from another version of gpumodel; {_cure(device)}")
    if device == "cpu" and (fault := load_onednn()):
        warn(f"Going on without oneDNN: {fault}")
    # cffi looks a name up at its first use, under a lock that a signal handler or the collector would deadlock on.
    for name in dir(library):
        getattr(library, name)
    return library
