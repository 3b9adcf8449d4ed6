"""Builds what the CUDA library's tests need, with the compiler and the folders that csrc/cuda/cuda.mk finds."""

import fcntl
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).parents[2]
LIBRARY_WHEELS = "nvidia-cublas", "nvidia-cudnn-cu13"


def lacking(reason: str) -> NoReturn:
    """Skips the test, or fails it if $REQUIRE_CUDA_TOOLCHAIN is set."""
    if os.environ.get("REQUIRE_CUDA_TOOLCHAIN"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_toolchain() -> None:
    wheels = LIBRARY_WHEELS if os.environ.get("NVCC") else (*LIBRARY_WHEELS, "nvidia-cuda-nvcc")
    if missing := [wheel for wheel in wheels if not any(metadata.distributions(name=wheel))]:
        lacking(f"needs {', '.join(missing)}, which `make cuda` installs")


def make(makefile: Path, goal: str, folder: Path) -> None:
    """Builds `goal`, whose name starts with cuda, into `folder`. Of pytest-xdist's workers, one builds at a time."""
    need_toolchain()
    folder.mkdir(parents=True, exist_ok=True)
    variables = f"PYTHON={sys.executable}", f"BUILD={folder}", "STRICT=1"
    words = "make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-f", "Makefile", "-f", makefile, *variables, goal
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(words, cwd=ROOT / "csrc", check=True)
