"""The GPUs of this machine, and which of them a rank takes."""

import ctypes
from collections.abc import Sequence

from gpumodel.engine.device import has_nvidia_driver
from gpumodel.engine.library import library_path
from gpumodel.ranks.errors import RankError


def count_gpus() -> int:
    """Asks the driver, since opening a device would keep some of its memory from the runs."""
    if not has_nvidia_driver():
        return 0
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def has_usable_gpu() -> bool:
    return library_path("cuda").exists() and count_gpus() > 0


def own_gpu(named: Sequence[int], visible: int, place: int, ranks: int) -> int:
    """For the rank at `place` among the `ranks` of a machine. A scheduler may show each rank only its own GPU."""
    if not named and visible <= 1:
        return 0
    gpus = named or range(visible)
    if len(gpus) < ranks:
        there = f"--gpu names {len(gpus)}" if named else f"it has {len(gpus)}"
        raise RankError(f"The {ranks} ranks on a machine need a GPU each, but {there}. Start one rank for each GPU.")
    return gpus[place]
