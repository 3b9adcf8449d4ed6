"""Builds and steers the emulator in emulator/. As a program, it runs a command on it:

python -m tests.cuda.emulation python convnet.py --train-range 1 --test-range 6 --device cuda
"""

import contextlib
import ctypes
import functools
import os
import sys

from gpumodel.engine import device
from gpumodel.engine.library import LOADING_FLAGS, ffi, load_library
from tests.cuda.building import ROOT, make

MAKEFILE = ROOT / "tests" / "cuda" / "emulator" / "emulator.mk"
BUILD = ROOT / "build" / "emulator"
LIBRARIES = BUILD / "lib"
FAULT_KINDS = "idle", "index", "nan", "launch", "illegal", "unordered"


@functools.cache
def build_library():
    """The path of the emulated CUDA library."""
    make(MAKEFILE, "cuda-emulator", BUILD)
    return str(LIBRARIES / "libgpumodel_cuda.so")


def emulated_environment():
    """The variables with which a new process finds a driver and a card, which are the emulator's."""
    build_library()
    search_path = os.pathsep.join(filter(None, [str(LIBRARIES), os.environ.get("LD_LIBRARY_PATH")]))
    return {"GPUMODEL_LIBRARIES": str(LIBRARIES), "LD_LIBRARY_PATH": search_path}


@functools.cache
def _open(path):
    return ffi().dlopen(path, LOADING_FLAGS)


class Emulator:
    """Makes the device "cuda" of this process the emulator. Processes that it starts inherit the settings."""

    def __init__(self, monkeypatch):
        path = build_library()
        self._monkeypatch = monkeypatch
        self._controls = ctypes.CDLL(path)
        self._controls.emulator_count.restype = ctypes.c_int64
        monkeypatch.setattr(device, "load_library", lambda kind: _open(path) if kind == "cuda" else load_library(kind))

    def set(self, **settings):
        """cards, memory (in bytes), refusals, faults (see `plant`), or the seed of the random orders.

        With banks=1, accesses to dynamic shared memory are counted.
        cudnn and cublas are the libraries' versions. With cudnn_status or cublas_status, their planning ends in that.
        """
        for name, value in settings.items():
            self._monkeypatch.setenv(f"EMULATED_{name.upper()}", str(value))

    def plant(self, *faults):
        """Gives these faults, and no others, to what is launched or captured from now on. Each is KIND:TARGET.

        It strikes all that has TARGET in its name. The names are "cuDNN eng6" and 7, "cuBLASLt algo0" and 1, "memset",
        "graph" (a launch of one), and "kernel" with the body's type: "kernel gm::cuda::(anonymous namespace)::Head".

        idle       it does nothing
        index      neighbours among the 4-byte words that it changes trade places
        nan        of the words that it changes, one in every 256 bytes becomes a NaN
        launch     the launch fails, with an error that cudaGetLastError clears
        illegal    it meets an illegal address, after which every CUDA call of the process fails
        unordered  a graph ignores the dependencies between its streams
        """
        assert all(fault.partition(":")[0] in FAULT_KINDS and fault.partition(":")[2] for fault in faults)
        self.set(faults=";".join(faults))

    def plant_times(self, microseconds):
        """A launch takes the time of the first target, as in `plant`, that is in its name; or else none."""
        self.set(times=";".join(f"{time}:{target}" for target, time in microseconds.items()))

    def clear_sticky_error(self):
        """Stands for the new process that a card needs after an illegal address."""
        self._controls.emulator_clear_sticky_error()

    def count(self, what):
        """So far in this process: captures, replays, or graphs (that still exist).

        Or bytes: uploaded, or unpinned (copied to or from the host's ordinary memory).
        Or shared phases, and the bank conflicts in them.
        """
        return self._controls.emulator_count(what.encode())

    @contextlib.contextmanager
    def paused(self):
        """No step ends meanwhile. Work can be queued, and copies that wait for no step go on."""
        self._controls.emulator_pause(1)
        try:
            yield
        finally:
            self._controls.emulator_pause(0)


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | emulated_environment())
