"""Builds the CPU library with csrc/Makefile. Everything else is in pyproject.toml.

A build is not told which extras were asked for, so the sources go into the package, and gpumodel/engine/compiling.py
compiles the extras' libraries where they are needed. An empty GPUMODEL_BUILD compiles nothing, for `make` to do it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithLibraries(build_py):
    def run(self) -> None:
        if not self.editable_mode:  # or the wheel would get the modules and libraries of an earlier build too
            for package in "gpumodel", "providers":
                shutil.rmtree(Path(self.build_lib, package), ignore_errors=True)
        super().run()
        if not self.editable_mode:
            sources = Path(self.build_lib, "gpumodel/engine/csrc")
            shutil.copytree(ROOT / "csrc", sources, ignore=shutil.ignore_patterns("__pycache__"))
        if os.environ.get("GPUMODEL_BUILD") == "":
            return
        if not (shutil.which(os.environ.get("CXX", "g++").split()[0]) and shutil.which("make")):
            sys.exit("gpumodel needs g++ and make; on Debian or Ubuntu: sudo apt install build-essential")
        target = (ROOT if self.editable_mode else Path(self.build_lib)) / "gpumodel/engine/lib"
        # Objects from an earlier build would name headers in its own, vanished, build environment.
        with tempfile.TemporaryDirectory() as work:
            python = shlex.quote(sys.executable)
            settings = [f"PYTHON={python}", f"OUT={work}/lib", f"BUILD={work}", f"-j{os.cpu_count()}"]
            subprocess.run(["make", "-C", ROOT / "csrc", *settings, "cpu"], check=True)
            (target / "libgpumodel_onednn.so").unlink(missing_ok=True)  # an editable install may have an older one
            shutil.copytree(f"{work}/lib", target, dirs_exist_ok=True)


class WheelForAnyPython(bdist_wheel):
    """The libraries are loaded through cffi, and know nothing of Python's own interface."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": WheelForAnyPython}, distclass=PlatformDistribution)
