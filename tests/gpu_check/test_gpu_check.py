import fcntl
import getpass
import socket
import subprocess
import sys

import pytest

from tests.gpu_check import plan, stages
from tests.gpu_check.__main__ import check
from tests.gpu_check.report import ROOT, report
from tests.gpu_check.stages import Result, Stage


def shell(name, script, seconds=60, **fields):
    return Stage(name, seconds, ("sh", "-c", script), **fields)


def verdicts(folder):
    headings = [line for line in (folder / "report.txt").read_text().splitlines()[1:] if line[:1].strip()]
    return [heading.rpartition(",")[0] for heading in headings]


def rehearse(folder, *options):
    words = sys.executable, "-m", "tests.gpu_check", "--rehearse", f"--folder={folder}", *options
    status = subprocess.run(words, cwd=ROOT).returncode
    return status, verdicts(folder), (folder / "report.txt").read_text()


def test_a_rehearsal_passes(emulator, tmp_path):
    status, found, text = rehearse(tmp_path)
    names = "machine", "demo", "tests", "resume", "candidates", "choices", "restart", "benchmark"
    assert (status, found) == (0, [f"{name}: passed" for name in names])
    assert all(part in text for part in ("agree with the plain kernels", "us a step", "quick conv1 conv: "))
    assert all(part in text for part in ("1 x Emulated", "passed its self-check", "Result: 0 of", "images/s"))


def test_a_broken_card_fails_each_stage_that_uses_it(emulator, tmp_path):
    emulator.plant("idle:kernel")
    status, found, text = rehearse(tmp_path, "--only", "machine", "demo", "benchmark")
    assert (status, found) == (1, ["machine: passed", "demo: FAILED", "benchmark: FAILED"])
    assert "self-check" in text


def test_a_wrong_candidate_is_found_though_no_run_would_take_it(emulator, tmp_path):
    emulator.plant("idle:algo1")
    status, found, text = rehearse(tmp_path, "--only", "candidates")
    assert (status, found) == (1, ["candidates: FAILED"])
    errors = [line for line in text.splitlines() if "Error:" in line]
    assert errors and all("'cuBLASLt 2" in line and "disagrees" in line for line in errors)


def test_a_stage_that_fails_crashes_or_hangs_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "GRACE_SECONDS", 0.1)
    hanging = f"trap '' INT; flock {tmp_path}/held sleep 600 & wait"
    trial = [
        shell("hangs", hanging, seconds=0.5),
        shell("fails", "echo 'Error: the cause'; seq 100; exit 1", worth_reporting="^$"),
        shell("crashes", "echo so far; kill -SEGV $$"),
        shell("lacks", f"exit {stages.SKIPPED_STATUS}"),
        shell("works", "echo noise; echo Result: 3", worth_reporting="Result"),
    ]
    assert not check(trial, tmp_path, {})
    expected = ["hangs: TIMED OUT", "fails: FAILED", "crashes: FAILED", "lacks: skipped", "works: passed"]
    assert verdicts(tmp_path) == expected
    lines = [line.strip() for line in (tmp_path / "report.txt").read_text().splitlines() if line.startswith(" ")]
    assert lines == ["Error: the cause", "97", "98", "99", "100", "so far", "Killed by SIGSEGV", "Result: 3"]
    with (tmp_path / "held").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # free, as the hanging stage's child was ended too


def test_a_stage_gets_the_time_that_earlier_ones_left(tmp_path):
    assert check([shell("quick", "true"), shell("slow", "sleep 0.1", seconds=0)], tmp_path, {})


def test_the_limits_fit_in_ten_minutes():
    assert sum(stage.seconds + stages.GRACE_SECONDS for stage in plan.on_a_card()) < 590


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f'File "{ROOT}/gpumodel/a.py", line 3', 'File "gpumodel/a.py", line 3'),
        ("/home/Ada Byron/secret/libx.so: cannot open", ".../libx.so: cannot open"),
        ("g++ -I/data/client/include/cuda --out=/mnt/trial/a.o", "g++ -I.../cuda --out=.../a.o"),
        ("ada@lab7.example.org, rank 0 on lab7, adam", "...@..., rank 0 on ..., adam"),
        ("GPU-8932f937-d72c-4106-c12f-20bd9faed9f6 is lost", "GPU-... is lost"),
        ("tests/cuda/test_steps.py::test_a[gpu] 12 images/s", "tests/cuda/test_steps.py::test_a[gpu] 12 images/s"),
    ],
)
def test_the_report_tells_nothing_of_its_owner(monkeypatch, line, expected):
    monkeypatch.setenv("HOME", "/home/Ada Byron")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "lab7.example.org")
    assert report([Result(Stage("stage", 1, ()), "passed", 1, line)]).endswith(f"  {expected}\n")
