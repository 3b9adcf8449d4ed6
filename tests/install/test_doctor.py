import os
import subprocess
import sys

from gpumodel.commands import doctor, main
from tests.helpers.tiny_runs import ROOT


def test_it_names_the_cpu_and_says_why_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "has_nvidia_driver", lambda: False)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(text in report for text in ("libgpumodel_cpu.so", "the CPU (", "no libcuda.so.1", "auto takes the CPU"))
    assert main(["doctor", "--require", "cuda"]) == 1


def test_it_lists_the_extras(capsys):
    assert main(["doctor"]) == 0
    lines = capsys.readouterr().out.partition("\nExtras\n")[2].splitlines()
    assert [line.split()[0] for line in lines[:5]] == ["mpi", "onednn", "onnx", "sklearn", "sweep"]


def test_without_libraries_it_fails_and_says_how_to_build_them(tmp_path):
    environment = os.environ | {"GPUMODEL_LIBRARIES": str(tmp_path)}
    words = [sys.executable, "-m", "gpumodel", "doctor"]
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: No device can be used, for the reasons above.\n")
    assert all(f"is not built; run `{cure}`" in done.stdout for cure in ("make", "make cuda"))
