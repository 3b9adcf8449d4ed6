"""oneDNN is an extra: the CPU library must do without it, whatever it was built beside."""

import os
import re
import subprocess
import sys

import pytest

from gpumodel.engine import compiling, library
from tests.helpers.tiny_runs import ROOT
from tests.install.stand_ins import wheel

needs_onednn = pytest.mark.skipif(not (library.FOLDER / compiling.ONEDNN.library).exists(), reason="needs [onednn]")


def doctor(prelude="", **variables):
    script = f"from gpumodel.commands import main\n{prelude}\nraise SystemExit(main(['doctor', '--require', 'cpu']))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, done.stderr


def test_without_the_extra_it_is_not_loaded_and_bf16_stays():
    report, warnings = doctor("from gpumodel.engine import library; library.wheel_version = lambda name: None")
    assert "not in use: the extra [onednn] brings it" in report and "libdnnl" not in report and not warnings
    assert ("in fp32, bf16" in report) == ("avx512_bf16" in report)


@needs_onednn
def test_with_the_extra_it_is_used():
    assert re.search(r"oneDNN +in use\n +uses +/.*libdnnl", doctor()[0])


@needs_onednn
def test_a_damaged_wheel_is_named_with_its_cure_and_the_cpu_still_works(tmp_path):
    wheel(tmp_path, "onednn-cpu-gomp", "lib/libdnnl.so.3")
    report, warnings = doctor(PYTHONPATH=str(tmp_path))
    cure = "-m pip install --force-reinstall --no-deps onednn-cpu-gomp==1.0`"
    assert cure in report and cure in warnings and warnings.startswith("Warning: Going on without oneDNN: ")


@pytest.mark.parametrize(
    ("recipe", "fault"),
    [("mkdir $(OUT); $(CXX) -shared -x c++ /dev/null -o $(OUT)/libgpumodel_onednn.so", None), ("false", "not compile")],
)
def test_an_installed_package_compiles_it_when_first_needed(tmp_path, monkeypatch, capsys, recipe, fault):
    (tmp_path / "csrc").mkdir()
    (tmp_path / "csrc/Makefile").write_text(f"onednn:\n\t{recipe}\n")
    monkeypatch.setattr(compiling, "SOURCES", tmp_path / "csrc")
    for module in compiling, library:
        monkeypatch.setattr(module, "wheel_version", lambda name: "1")
    monkeypatch.setattr(compiling, "_digest", compiling._digest.__wrapped__)
    monkeypatch.setattr(compiling.sysconfig, "get_path", lambda name: tmp_path / "environment")
    monkeypatch.setattr(library, "NAMED_FOLDER", None)
    monkeypatch.setattr(library, "FOLDER", tmp_path / "lib")
    for _ in range(2):
        found = library.load_onednn.__wrapped__()
        assert fault in found if fault else found is None
    assert capsys.readouterr().err.count("Compiling the oneDNN library") == (2 if fault else 1)
