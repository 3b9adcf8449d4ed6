"""Compiles an extra's library, CUDA's or oneDNN's, for a package that pip has built from source.

pip does not tell a build which extras were asked for. So the package holds the library's sources, the extra
brings what they need, and the library is made when it is first needed. The wheels of `make wheel` need none of this.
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
from dataclasses import dataclass
from pathlib import Path

from gpumodel.engine.cache import cache_folder
from gpumodel.engine.installation import ROOT, is_checkout, pinned_version
from gpumodel.engine.wheels import wheel_version
from providers.cores import usable_cores

TOOLCHAIN = (
    *("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-cccl", "nvidia-cuda-runtime"),
    *("nvidia-cudnn-cu13", "nvidia-cublas"),
)
SOURCES = (ROOT if is_checkout() else Path(__file__).parent) / "csrc"


class CompileError(Exception):
    """Its text says what happened."""


@dataclass(frozen=True)
class Extra:
    name: str  # also its goal in csrc/Makefile
    title: str
    wheels: tuple[str, ...]
    duration: str  # of compiling it
    command: str  # that compiles it

    @property
    def library(self) -> str:
        return library_name(self.name)


def library_name(name: str) -> str:
    return f"libgpumodel_{name}.so"


CUDA = Extra("cuda", "the CUDA library", TOOLCHAIN, "some minutes", "gpumodel build-cuda")
ONEDNN = Extra(
    "onednn", "the oneDNN library", ("onednn-cpu-gomp", "onednn-devel-cpu-gomp"), "some seconds", "gpumodel doctor"
)


def can_compile(extra: Extra) -> bool:
    return all(map(wheel_version, extra.wheels)) and not pinned_version(extra.name)


@functools.cache
def _digest(extra: Extra) -> str:
    """Of all that the library is made from, so that an upgrade never finds an old one."""
    digest = hashlib.sha256(repr([*map(wheel_version, extra.wheels), platform.machine(), platform.libc_ver()]).encode())
    for file in sorted(SOURCES.rglob("*")):
        if file.is_file() and file.suffix != ".pyc":
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def compiled_path(extra: Extra) -> Path:
    """Where it is or will be: in the environment, for all its users, or if that is read-only, in this user's cache."""
    name = Path(f"{extra.name}-{_digest(extra)}", extra.library)
    shared = Path(sysconfig.get_path("data"), "lib", "gpumodel", name)
    if shared.exists() or os.access(next(folder for folder in shared.parents if folder.exists()), os.W_OK):
        return shared
    return cache_folder() / name


def compile_library(extra: Extra) -> None:
    """Does nothing if it is there. Of several processes, one compiles and the others wait."""
    path = compiled_path(extra)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name("lock").open("w") as lock:
            work = path.with_name("work")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # a file system without locks: each process compiles in a folder of its own
                work = path.with_name(f"work-{uuid.uuid4().hex}")
            if not path.exists():
                _make(extra, path, work)
    except OSError as error:
        raise CompileError(
            f"{extra.title} cannot be written to {path.parent}: {error.strerror}; "
            f"run `{extra.command}` as the user who installed gpumodel, or set $XDG_CACHE_HOME"
        ) from None


def _make(extra: Extra, path: Path, work: Path) -> None:
    if not (shutil.which(os.environ.get("CXX", "g++").split()[0]) and shutil.which("make")):
        raise CompileError(f"compiling {extra.title} needs g++ and make; on Debian: sudo apt install build-essential")
    print(f"Compiling {extra.title}, once for this installation. It takes {extra.duration}.", file=sys.stderr)
    # Within a copy of the sources make needs no path with a space in it. A second try goes on from the first's objects.
    log = path.with_name("build.log")
    shutil.copytree(SOURCES, work, dirs_exist_ok=True)
    settings = f"PYTHON={shlex.quote(sys.executable)}", "BUILD=objects", "OUT=out", f"-j{usable_cores()}"
    with log.open("w") as output:
        made = subprocess.run(["make", "-s", *settings, extra.name], cwd=work, stdout=output, stderr=subprocess.STDOUT)
    if made.returncode:
        raise CompileError(f"{extra.title} did not compile ({_first_error(log)}); {log} has the rest")
    (work / "out" / extra.library).replace(path)
    shutil.rmtree(work)


def _first_error(log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if not line.startswith("  ")]
    causes = [line for line in lines if "error" in line.lower() and not line.startswith("make")]
    return next(iter(causes + lines), "make was stopped")
