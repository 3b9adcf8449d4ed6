"""Finds and loads the native libraries."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import cffi

from gpumodel.engine.compiling import CUDA, ONEDNN, CompileError, can_compile, compile_library, compiled_path
from gpumodel.engine.wheels import CUDNN, CUDNN_WHEEL, LOADING_FLAGS, cudnn_problem, load_wheel, wheel_version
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
CURES = {
    "cpu": "`make` (or `pip install .`) in the project's folder",
    "cuda": "`make cuda` (or `pip install '.[cuda]'`) in the project's folder",
}

# OpenMP's default keeps a waiting thread busy for milliseconds, on the core that the thread it waits for may need.
SPINS_BEFORE_SLEEP = 50_000


class EngineError(UserError):
    """The device cannot be used, or cannot do what is asked."""


class DeviceMemoryError(EngineError):
    """The device's memory is too small for what is asked."""


def _built_path(device: str) -> Path:
    return FOLDER / f"libgpumodel_{device}.so"


def _is_compiled_on_use(device: str) -> bool:
    return device == "cuda" and not NAMED_FOLDER and not _built_path(device).exists() and can_compile(CUDA)


def library_path(device: str) -> Path:
    return compiled_path(CUDA) if _is_compiled_on_use(device) else _built_path(device)


def has_library(device: str) -> bool:
    """Whether it is built, or will be when it is first loaded."""
    return _built_path(device).exists() or _is_compiled_on_use(device)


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


def _not_built(device: str) -> EngineError:
    return EngineError(f"{library_path(device)} is not built; run {CURES[device]}")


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
    path = FOLDER / ONEDNN.library
    if not can_compile(ONEDNN) or (NAMED_FOLDER and not path.exists()):
        return None
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS_BEFORE_SLEEP))
    try:
        if not path.exists() and not (path := compiled_path(ONEDNN)).exists():
            compile_library(ONEDNN)
        load_wheel(*DNNL)
        ctypes.CDLL(str(path), LOADING_FLAGS)
    except CompileError as error:
        return str(error)
    except OSError as error:
        return f"{error}; run `pip install --force-reinstall --no-deps {DNNL[0]}=={wheel_version(DNNL[0])}`"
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
        raise EngineError(f"{error}; run {CURES[device]}") from None
    if library.gm_abi_version() != library.GM_ABI_VERSION:
        raise EngineError(f"{path} is from another version of gpumodel; run `make` to build it again")
    if device == "cpu" and (fault := load_onednn()):
        warn(f"Going on without oneDNN: {fault}")
    # cffi looks a name up at its first use, under a lock that a signal handler or the collector would deadlock on.
    for name in dir(library):
        getattr(library, name)
    return library
