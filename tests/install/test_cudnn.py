"""A cuDNN for CUDA 12 is named with its cure. Each case needs a process of its own, for the linker remembers."""

import os
import subprocess
import sys

import pytest

from tests.install.stand_ins import ROOT, cudnn, wheel


@pytest.fixture
def site(tmp_path):
    cudnn(tmp_path / "lib", 13010)
    wheel(tmp_path, "nvidia-cudnn-cu13", "lib/libcudnn.so.9", "lib/libcudnn_graph.so.9", version="9.19.1")
    return tmp_path


def refusal(site, first=""):
    (site / "libgpumodel_cuda.so").touch()
    script = f"{first}\nfrom gpumodel.engine.library import _prepare_cuda; _prepare_cuda()"
    environment = os.environ | {"PYTHONPATH": str(site), "GPUMODEL_LIBRARIES": str(site)}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    return done.returncode and done.stderr.partition("EngineError: ")[2]


def test_the_wheel_that_was_installed_last_counts(site):
    wheel(site, "nvidia-cudnn-cu12", "lib/libcudnn.so.9", "lib/libcudnn_graph.so.9")
    assert refusal(site) == 0
    cudnn(site / "lib", 12090)
    said = refusal(site)
    assert "is for CUDA 12.9, but CUDA 13 is needed: nvidia-cudnn-cu12 has overwritten" in said
    assert "-m pip install --force-reinstall --no-deps nvidia-cudnn-cu13==9.19.1`" in said


def test_files_that_an_uninstall_took(site):
    (site / "lib/libcudnn_graph.so.9").unlink()
    assert "files of nvidia-cudnn-cu13 are gone" in refusal(site)


def test_one_that_is_already_loaded(site):
    other = cudnn(site / "other", 12040)
    said = refusal(site, first=f"import ctypes; ctypes.CDLL('{other}')")
    assert f"another package has loaded {other}, which is for CUDA 12.4" in said
