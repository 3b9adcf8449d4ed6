"""What the makefiles download and build on each kind of machine, with stand-ins for pip and the compilers."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpumodel.engine.compiling import TOOLCHAIN
from tests.install import stand_ins
from tests.install.stand_ins import ROOT, program, wheel

LIBRARY = "gpumodel/engine/lib/libgpumodel_cuda.so"
SETTINGS = "MAKEFLAGS", "NVCC", "ARCHITECTURES"


def make(folder, *words, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS} | variables
    return subprocess.run(["make", *words], cwd=folder, env=environment, capture_output=True, text=True)


class Checkout:
    """The top-level Makefile, over steps that only record themselves."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(ROOT / "Makefile", folder)
        script = f"""case "$*" in
            *gpumodel.nvidia) cd {ROOT}; exec {sys.executable} "$@";;
            *requirements.txt) step=download;;
            convnet.py*) step=train;;
            *pytest*) step=test;;
            *) exit;;
        esac
        echo $step >> steps; [ $step != "$FAILING" ]"""
        program(folder / ".venv/bin/python", script)
        for name in ".venv/bin/pip", "pyproject.toml", "csrc/cuda/requirements.txt", LIBRARY:
            program(folder / name, "")
        (folder / "csrc/Makefile").write_text('.PHONY: cuda\ncpu cuda:\n\techo $@ >> ../steps; [ $@ != "$(FAILING)" ]')

    def make(self, goal, failing="", **machine):
        driver = stand_ins.driver(self.folder / "driver", **machine)
        done = make(self.folder, goal, LD_LIBRARY_PATH=str(driver.parent), FAILING=failing)
        return done.returncode, (self.folder / "steps").read_text().split(), done.stderr


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(("goal", "last"), [("all", []), ("demo", ["train"]), ("test", ["test"])])
def test_without_a_driver_nothing_of_cuda_is_downloaded(checkout, goal, last):
    assert checkout.make(goal, version=0) == (0, ["cpu", *last], "")


def test_beside_a_gpu_the_demo_builds_for_it(checkout):
    assert checkout.make("demo") == (0, ["cpu", "download", "cuda", "train"], "")


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"version": 12040}, "is for CUDA 12.4, but CUDA 13 is needed; update the driver to release 580"),
        ({"version": 12040, "capability": 61}, "7.5 or more is needed, and Stand-in has 6.1"),
        ({"capability": 0}, "shows no GPU"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_and_nothing_is_downloaded(checkout, machine, reason):
    status, steps, said = checkout.make("demo", **machine)
    assert (status, steps) == (0, ["cpu", "train"])
    assert reason in said


@pytest.mark.parametrize("failing", ["download", "cuda"])
def test_a_failure_leaves_the_cpu_and_no_stale_library(checkout, failing):
    status, steps, said = checkout.make("demo", failing)
    assert (status, steps[0], steps[-2:]) == (0, "cpu", [failing, "train"])
    assert "The CUDA library was not built" in said
    assert not (checkout.folder / LIBRARY).exists()


@pytest.mark.parametrize("failing", ["", "download", "cuda"])
def test_make_cuda_needs_no_gpu_and_fails_if_it_cannot_build(checkout, failing):
    status, steps, _ = checkout.make("cuda", failing, version=0)
    assert (bool(status), steps[0], steps[-1]) == (bool(failing), "cpu", failing or "cuda")


def test_onednn_is_installed_only_when_asked_for(checkout):
    def installs(goal):
        return re.findall(r"--editable (\S+)", make(checkout.folder, "--dry-run", goal).stdout)

    assert (installs("cpu"), installs("onednn")) == (["."], ["'.[onednn]'", "."])


@pytest.mark.parametrize(("goal", "libraries"), [("wheel", ["cpu", "cuda"]), ("cpu-wheel", ["cpu"])])
def test_only_the_full_set_of_wheels_needs_nvidias_compiler(checkout, goal, libraries):
    program(checkout.folder / "release/requirements.txt", "")
    planned = make(checkout.folder, "--dry-run", goal).stdout
    assert re.findall(r"STANDALONE=1.* (\w+)$", planned, re.MULTILINE) == libraries
    assert ("csrc/cuda/requirements.txt" in planned) == ("cuda" in libraries)


class Compilers:
    """The real csrc/Makefile, over compilers that only record who was called for what."""

    def __init__(self, folder):
        self.folder = folder
        self.site = folder / "site packages"
        self.add(self.site / "bin/nvcc", "wheel")
        self.add(folder / "g++", "host")
        self.add(folder / "path/nvcc", "path")
        wheel(self.site, "nvidia-cuda-nvcc", "bin/nvcc")
        wheel(self.site, "nvidia-cuda-runtime", "lib/libcudart_static.a")
        wheel(self.site, "nvidia-cudnn-cu13", "include/cudnn.h", "lib/libcudnn.so.9")
        wheel(self.site, "nvidia-cublas", "include/cublasLt.h", "lib/libcublasLt.so.13")

    def add(self, path, name, release="13.0"):
        script = f"""case $1 in --version) echo "release {release}, V"; exit;; -dumpmachine) exit;; esac
        echo "{name} CPATH=$CPATH $*" >> {self.folder}/calls
        for last; do :; done; : > "$last" """
        return program(path, script)

    def make(self, *settings):
        (self.folder / "calls").write_text("")
        folders = f"BUILD={self.folder}/build", f"OUT={self.folder}/lib"
        tools = f"PYTHON={sys.executable} -S", f"CXX={self.folder}/g++"
        variables = {"PATH": f"{self.folder}/path:{os.environ['PATH']}", "PYTHONPATH": str(self.site), "CPATH": "/cuda"}
        done = make(ROOT / "csrc", "cuda", *folders, *tools, *settings, **variables)
        return done, [line for line in (self.folder / "calls").read_text().splitlines() if not line.startswith("host")]


@pytest.fixture
def compilers(tmp_path):
    return Compilers(tmp_path)


def test_the_wheels_compiler_is_taken_whatever_the_paths_hold(compilers):
    done, calls = compilers.make()
    assert done.returncode == 0, done.stderr
    assert {tuple(call.split()[:2]) for call in calls} == {("wheel", "CPATH=")}
    assert re.findall(r"code=sm_(\d+)", calls[0]) == ["75", "80", "89", "90", "100", "120"]


def test_a_named_compiler_wins_and_builds_everything_again(compilers):
    _, first = compilers.make()
    named = f"NVCC={compilers.add(compilers.folder / 'named', 'named')}"
    _, second = compilers.make(named)
    assert [call.split()[0] for call in second] == ["named"] * len(first)
    assert compilers.make(named)[1] == []


def test_other_flags_compile_the_cpus_objects_again(compilers):
    def compiled(flags):
        compilers.make(f"CXXFLAGS={flags}")
        return "-c runtime/" in (compilers.folder / "calls").read_text()

    assert list(map(compiled, ["-march=native", "-march=native", "-O3", "-march=native"])) == [True, False, True, True]


def test_a_named_compiler_of_another_cuda_is_refused(compilers):
    done, calls = compilers.make(f"NVCC={compilers.add(compilers.folder / 'named', 'named', release='12.4')}")
    assert done.returncode and not calls
    assert "is not CUDA 13's nvcc" in done.stderr


def test_make_and_pip_get_the_same_compiler():
    for_make = re.findall(r"^nvidia.*", (ROOT / "csrc/cuda/requirements.txt").read_text(), re.MULTILINE)
    for_pip = re.findall(r'"(nvidia[^"]*)"', (ROOT / "pyproject.toml").read_text())
    assert {line for line in for_make if line.endswith("==13.0.*")} < set(for_pip)
    for lines in for_make, for_pip:
        assert set(TOOLCHAIN) <= {re.split("[=>]", line)[0] for line in lines}
