"""Compiles the CUDA library for an installed package.

pip does not tell a build which extras were asked for. So the package holds the library's sources, the extra [cuda]
brings the compiler, and the library is made when it is first needed.
"""

import fcntl
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

from gpumodel.engine.cache import cache_folder
from gpumodel.engine.wheels import wheel_version
from providers.cores import usable_cores

LIBRARY = "libgpumodel_cuda.so"
TOOLCHAIN = (
    *("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-cccl", "nvidia-cuda-runtime"),
    *("nvidia-cudnn-cu13", "nvidia-cublas"),
)
# A wheel has them in the package, and an editable install in its checkout.
_SHIPPED = Path(__file__).parent / "csrc"
SOURCES = _SHIPPED if _SHIPPED.exists() else Path(__file__).parents[2] / "csrc"


class CompileError(Exception):
    """Its text says what happened."""


def can_compile() -> bool:
    return all(map(wheel_version, TOOLCHAIN))


@functools.cache
def _digest() -> str:
    """Of all that the library is made from, so that an upgrade never finds an old one."""
    digest = hashlib.sha256(repr([*map(wheel_version, TOOLCHAIN), platform.machine(), platform.libc_ver()]).encode())
    for file in sorted(SOURCES.rglob("*")):
        if file.is_file() and file.suffix != ".pyc":
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def compiled_path() -> Path:
    """Where it is or will be: in the environment, for all its users, or if that is read-only, in this user's cache."""
    name = Path(f"cuda-{_digest()}", LIBRARY)
    shared = Path(sysconfig.get_path("data"), "lib", "gpumodel", name)
    if shared.exists() or os.access(next(folder for folder in shared.parents if folder.exists()), os.W_OK):
        return shared
    return cache_folder() / name


def compile_library() -> None:
    """Does nothing if it is there. Of several processes, one compiles and the others wait."""
    path = compiled_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name("lock").open("w") as lock:
            work = path.with_name("work")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # a file system without locks: each process compiles in a folder of its own
                work = path.with_name(f"work-{uuid.uuid4().hex}")
            if not path.exists():
                _make(path, work)
    except OSError as error:
        raise CompileError(
            f"the CUDA library cannot be written to {path.parent}: {error.strerror}; "
            "run `gpumodel build-cuda` as the user who installed gpumodel, or set $XDG_CACHE_HOME"
        ) from None


def _make(path: Path, work: Path) -> None:
    if not (shutil.which(os.environ.get("CXX", "g++")) and shutil.which("make")):
        raise CompileError("compiling the CUDA library needs g++ and make; on Debian: sudo apt install build-essential")
    print("Compiling the CUDA library, once for this installation. It takes some minutes.", file=sys.stderr, flush=True)
    # Within a copy of the sources make needs no path with a space in it. A second try goes on from the first's objects.
    log = path.with_name("build.log")
    shutil.copytree(SOURCES, work, dirs_exist_ok=True)
    settings = f"PYTHON={shlex.quote(sys.executable)}", "BUILD=objects", "OUT=out", f"-j{usable_cores()}"
    with log.open("w") as output:
        made = subprocess.run(["make", "-s", *settings, "cuda"], cwd=work, stdout=output, stderr=subprocess.STDOUT)
    if made.returncode:
        raise CompileError(f"the CUDA library did not compile ({_first_error(log)}); {log} has the rest")
    (work / "out" / LIBRARY).replace(path)
    shutil.rmtree(work)


def _first_error(log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if not line.startswith("  ")]
    causes = [line for line in lines if "error" in line.lower() and not line.startswith("make")]
    return next(iter(causes + lines), "make was stopped")
