"""What the wheels require, which library an installed copy takes, and the commands that it advises."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpumodel.engine import EngineError, compiling, installation, library
from providers import errors
from release import wheels
from tests.install.stand_ins import ROOT, wheel

FROM_SOURCE = [
    "numpy>=1.26",
    'nvidia-cuda-nvcc==13.0.*; extra == "cuda"',
    'nvidia-cublas<14,>=13.1; extra == "cuda"',
    'onednn-cpu-gomp==2023.2.0; platform_machine == "none" and extra == "onednn"',
    'optuna>=4; extra == "sweep"',
]
PIP = f"{shlex.quote(sys.executable)} -m pip install"


def describe(site, requirements):
    wheel(site, "gpumodel", "gpumodel/engine/csrc/Makefile")
    info = site / "gpumodel-1.0.dist-info"
    (info / "WHEEL").touch()
    with (info / "METADATA").open("a") as file:
        file.write("".join(f"Requires-Dist: {line}\n" for line in requirements) + "\nThe README\n\nin full\n")
    return info


@pytest.fixture
def arranged(tmp_path, monkeypatch):
    """Gives the records of the wheels that some sources make."""
    wheel(tmp_path / "tools", "nvidia-cuda-runtime", "License.txt")
    monkeypatch.syspath_prepend(tmp_path / "tools")
    for name in "gpumodel.h", "libgpumodel_cpu.so", "libgpumodel_cuda.so":
        (tmp_path / name).touch()

    def arrange(sources):
        describe(tree := tmp_path / sources / "main", FROM_SOURCE)
        (tree / "gpumodel/engine/csrc/Makefile").write_text(sources)
        return [next(iter(metadata.distributions(path=[str(folder)]))) for folder in wheels.arrange(tree, tmp_path)]

    return arrange


def test_the_extra_pins_the_second_wheel_by_a_version_that_no_index_takes(arranged):
    main, cuda = arranged("sources")
    assert Version(cuda.version).local and str(Version(cuda.version)) == cuda.version
    assert main.requires == ["numpy>=1.26", FROM_SOURCE[-1], f'gpumodel-cuda=={cuda.version}; extra == "cuda"']
    assert main.read_text("METADATA").endswith("\n\nThe README\n\nin full\n")
    assert cuda.requires == ["nvidia-cublas<14,>=13.1"]
    assert all(cuda.read_text(f"licenses/{name}") is not None for name in cuda.metadata.get_all("License-File"))
    assert arranged("other sources")[1].version != cuda.version


def test_the_tools_have_the_extras_releases():
    theirs = re.findall(r"^(?:onednn|nvidia).*", (ROOT / "release/requirements.txt").read_text(), re.MULTILINE)
    assert {Requirement(line).name for line in theirs} == {companion.holds_code_of for companion in wheels.COMPANIONS}
    assert all(f'"{line}"' in (ROOT / "pyproject.toml").read_text() for line in theirs)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Has the package believe that it lies there."""
    monkeypatch.syspath_prepend(site := tmp_path / "site")
    monkeypatch.setattr(installation, "ROOT", site)
    monkeypatch.setattr(installation, "_own", installation._own.__wrapped__)
    monkeypatch.setattr(library, "NAMED_FOLDER", None)
    monkeypatch.setattr(library, "FOLDER", site / "gpumodel/engine/lib")
    return site


@pytest.fixture
def dist(site, tmp_path):
    """The folder from which the main wheel was installed."""
    (folder := tmp_path / "my dist").mkdir()
    (folder / "gpumodel_cuda-1.0+src1-py3-none-any.whl").touch()
    info = describe(site, ['gpumodel-cuda==1.0+src1; extra == "cuda"'])
    (info / "direct_url.json").write_text(json.dumps({"url": (folder / "gpumodel-1.0.whl").as_uri()}))
    return folder


def test_a_wheel_takes_the_library_of_its_own_companion_and_never_compiles(site, dist, monkeypatch):
    monkeypatch.setattr(compiling, "wheel_version", lambda name: "1")  # another package has brought nvcc
    wheel(site, "gpumodel-cuda", "gpumodel_cuda/libgpumodel_cuda.so", version="1.0+src1")
    assert library.build_cuda_library() == site / "gpumodel_cuda/libgpumodel_cuda.so"


def test_a_companion_of_other_sources_is_refused_with_the_command_for_the_right_one(site, dist):
    wheel(site, "gpumodel-cuda", "gpumodel_cuda/libgpumodel_cuda.so", version="1.0+src2")
    with pytest.raises(EngineError) as refused:
        library.build_cuda_library()
    assert str(refused.value).endswith(f"run `{PIP} --find-links '{dist}' gpumodel-cuda==1.0+src1`")
    shutil.rmtree(dist)
    assert "--find-links DIR gpumodel-cuda==1.0+src1`, where DIR has" in installation.extra_advice("cuda")


def test_an_install_from_source_is_told_the_extras_packages_and_its_own_origin(site):
    origin = {"url": "file:///repository", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    (describe(site, FROM_SOURCE) / "direct_url.json").write_text(json.dumps(origin))
    assert installation.extra_advice("cuda") == f"run `{PIP} 'nvidia-cuda-nvcc==13.0.*' 'nvidia-cublas<14,>=13.1'`"
    assert installation.extra_advice("sweep") == f"run `{PIP} 'optuna>=4'`"
    assert installation.repair_advice() == f"run `{PIP} --force-reinstall --no-deps git+file:///repository@abc`"


def test_an_environment_of_uv_is_told_its_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    monkeypatch.setattr(shutil, "which", lambda name: f"/bin/{name}")
    assert errors.install_advice("onnx").endswith(f": uv pip install onnx --python {shlex.quote(sys.executable)}")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a repository")
def test_no_text_would_have_pip_look_for_our_name_on_an_index():
    by_name = r"install +(-[-a-zA-Z]+ +)*['\"]?gpumodel(\[[^]]*\])?(['\"`]|$)"
    found = subprocess.run(["git", "grep", "-nE", by_name], cwd=ROOT, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (1, "")
