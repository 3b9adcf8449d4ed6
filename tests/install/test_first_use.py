"""An installed package compiles the CUDA library when it first needs it. Here a stand-in makefile does."""

import ctypes
import errno
import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpumodel import nvidia
from gpumodel.commands import main
from gpumodel.engine import EngineError, compiling, library
from tests.install import stand_ins

WORKING = "cuda:\n\techo made >> {calls}; mkdir -p $(OUT); echo library > $(OUT)/libgpumodel_cuda.so\n"
BROKEN = "cuda:\n\t@echo '  compile  a.cu'; echo 'In file a.cu'; echo 'a.cu(3): error: no such name'; false\n"


class Installation:
    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.versions = dict.fromkeys(compiling.TOOLCHAIN, "1")
        (folder / "csrc").mkdir()
        self.set_makefile(WORKING)
        self.set_driver()
        monkeypatch.setattr(compiling, "SOURCES", folder / "csrc")
        monkeypatch.setattr(compiling, "wheel_version", self.versions.get)
        monkeypatch.setattr(compiling, "_digest", compiling._digest.__wrapped__)
        monkeypatch.setattr(sysconfig, "get_path", lambda name: folder / "an environment")
        monkeypatch.setattr(library, "NAMED_FOLDER", None)
        monkeypatch.setattr(library, "FOLDER", folder / "lib")
        monkeypatch.setattr(library, "cudnn_problem", lambda: None)

    def set_makefile(self, text):
        (self.folder / "csrc/Makefile").write_text(text.format(calls=self.folder / "calls"))

    def set_driver(self, **machine):
        # Under the driver's own name, the linker would hand it to every later test of this process.
        path = stand_ins.driver(self.folder / str(machine), name="stand_in.so", **machine)
        self._monkeypatch.setattr(nvidia, "_driver", lambda: ctypes.CDLL(path))

    @property
    def builds(self):
        calls = self.folder / "calls"
        return len(calls.read_text().split()) if calls.exists() else 0


@pytest.fixture
def installation(tmp_path, monkeypatch):
    return Installation(tmp_path, monkeypatch)


def test_it_is_compiled_once_however_many_ask(installation, capsys):
    assert library.has_library("cuda")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: library._prepare_cuda(), range(4)))
    assert library.library_path("cuda").read_text() == "library\n"
    assert library.library_path("cuda").is_relative_to(installation.folder / "an environment")
    assert (installation.builds, capsys.readouterr().err.count("Compiling the CUDA library")) == (1, 1)


def test_a_file_system_without_locks_still_gets_its_library(installation, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(compiling.fcntl, "flock", refuse)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: compiling.compile_library(compiling.CUDA), range(3)))
    assert compiling.compiled_path(compiling.CUDA).read_text() == "library\n"
    assert not list(compiling.compiled_path(compiling.CUDA).parent.glob("work*"))


def test_other_sources_or_wheels_get_another_library(installation):
    paths = {library.build_cuda_library()}
    installation.versions["nvidia-cudnn-cu13"] = "2"
    paths.add(library.build_cuda_library())
    installation.set_makefile(WORKING + "\n")
    paths.add(library.build_cuda_library())
    assert len(paths) == installation.builds == 3


def test_a_read_only_environment_uses_the_cache(installation, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    monkeypatch.setenv("XDG_CACHE_HOME", str(installation.folder / "csrc/Makefile"))
    with pytest.raises(EngineError, match=r"cannot be written to .*\$XDG_CACHE_HOME"):
        library.build_cuda_library()
    monkeypatch.setenv("XDG_CACHE_HOME", str(installation.folder / "cache"))
    assert library.build_cuda_library().is_relative_to(installation.folder / "cache/gpumodel")


def test_a_failure_says_why_and_is_tried_again(installation):
    installation.set_makefile(BROKEN)
    for _ in range(2):
        with pytest.raises(EngineError, match=r"did not compile \(a.cu\(3\): error: no such name\); .*build.log"):
            library.load_library.__wrapped__("cuda")


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"version": 0}, "no NVIDIA driver was found, so .* `gpumodel build-cuda`"),
        ({"version": 12080}, "is for CUDA 12.8, but CUDA 13 is needed; update the driver to release 580"),
        ({"capability": 70}, "7.5 or more is needed"),
    ],
)
def test_without_a_usable_gpu_only_the_command_compiles(installation, machine, message):
    installation.set_driver(**machine)
    with pytest.raises(EngineError, match=message):
        library.load_library.__wrapped__("cuda")
    assert installation.builds == 0
    assert (main(["build-cuda"]), installation.builds) == (0, 1)


def test_without_the_extra_it_is_named(installation):
    del installation.versions["nvidia-cuda-nvcc"]
    assert not library.has_library("cuda")
    with pytest.raises(EngineError, match=r"is not built; run `.*(make .*cuda|pip install nvidia-cuda-nvcc.*)`"):
        library.load_library.__wrapped__("cuda")
