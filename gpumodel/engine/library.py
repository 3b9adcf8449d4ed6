"""Finds and loads the native libraries."""

import functools
import os
from importlib import metadata
from pathlib import Path
from typing import Any

import cffi

from gpumodel.errors import UserError

# Another folder can be named to run a build with sanitizers, or one made for another machine.
FOLDER = Path(os.environ.get("GPUMODEL_LIBRARIES") or Path(__file__).parent / "lib")

# Libraries that wheels bring. Loading them first, in this order, lets the linker find them wherever they lie.
WHEEL_LIBRARIES = {
    "cpu": {"onednn-cpu-gomp": ["libdnnl.so.3"]},
    "cuda": {"nvidia-cublas": ["libcublasLt.so.13"], "nvidia-cudnn-cu13": ["libcudnn.so.9"]},
}
NCCL = "nvidia-nccl-cu13", ["libnccl.so.2"]
LOADING_FLAGS = os.RTLD_NOW | os.RTLD_NODELETE  # never unloaded: their threads outlive the handles

# OpenMP's default keeps a waiting thread busy for milliseconds, on the core that the thread it waits for may need.
SPINS_BEFORE_SLEEP = 50_000


class EngineError(UserError):
    """The device cannot be used, or cannot do what is asked."""


class DeviceMemoryError(EngineError):
    """The device's memory is too small for what is asked."""


def library_path(device: str) -> Path:
    return FOLDER / f"libgpumodel_{device}.so"


@functools.cache
def ffi() -> Any:
    result = cffi.FFI()
    result.cdef((FOLDER / "gpumodel.h").read_text())
    return result


def load_wheel(wheel: str, names: list[str]) -> None:
    """Does nothing if it is not installed: the linker may know another copy."""
    for found in metadata.distributions(name=wheel):
        for file in found.files or ():
            if file.name in names:
                ffi().dlopen(str(file.locate()), LOADING_FLAGS)


@functools.cache
def load_library(device: str) -> Any:
    path = library_path(device)
    if not path.exists():
        needs = " on a machine where nvcc is on the PATH" if device == "cuda" else ""
        raise EngineError(f"{path} is not built; run `make` (or `pip install .`) in the project's folder{needs}")
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS_BEFORE_SLEEP))
    try:
        for wheel, names in WHEEL_LIBRARIES[device].items():
            load_wheel(wheel, names)
        library = ffi().dlopen(str(path), LOADING_FLAGS)
    except OSError as error:
        cure = "`pip install '.[cuda]'`" if device == "cuda" else "`pip install .`"
        raise EngineError(f"{error}; run `make` (or {cure}) in the project's folder") from None
    if library.gm_abi_version() != library.GM_ABI_VERSION:
        raise EngineError(f"{path} is from another version of gpumodel; run `make` to build it again")
    # cffi looks a name up at its first use, under a lock that a signal handler or the collector would deadlock on.
    for name in dir(library):
        getattr(library, name)
    return library
