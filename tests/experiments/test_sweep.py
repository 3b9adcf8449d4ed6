import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpumodel
from gpumodel.commands import main
from gpumodel.runs import find_runs, read_run
from tests.helpers.processes import processes_naming, wait_until
from tests.helpers.running import DEVICE, FILES, assert_same_run, run

pytest.importorskip("optuna")

SHARED = f"{FILES} {DEVICE} --train-range 1-2 --test-range 3 --mini 8 --epochs 1"

# Holds the run at its third epoch for as long as the file `hold` exists.
HELD_PROVIDER = """
import time
from pathlib import Path

from providers import CIFARDataProvider


class Held(CIFARDataProvider):
    def get_next_batch(self):
        while self.curr_epoch == 3 and Path("hold").exists():
            Path("held").touch()
            time.sleep(0.02)
        return super().get_next_batch()
"""
HELD = f"{SHARED} --data-provider held.py:Held --epochs 3 --test-freq 100 --seed 5"


@pytest.fixture
def hold():
    Path("held.py").write_text(HELD_PROVIDER)
    Path("hold").touch()
    return Path("hold")


def sweep(capsys, line, status=0, shared=SHARED):
    capsys.readouterr()
    assert main(["sweep", *shared.split(), "--out", "grid", *line.split()]) == status
    return "".join(capsys.readouterr())


def states():
    return [trial["state"] for trial in json.loads(Path("grid/sweep.json").read_text())["trials"]]


def test_a_grid_is_ranked_lists_its_failures_and_can_grow(capsys):
    line = "--devices cpu,cpu --metric logprob[0] --vary *.epsW,*.epsB 0 0.0001 fast"
    printed = sweep(capsys, line, status=1)
    frozen, trained = read_run("grid/trial-001"), read_run("grid/trial-002")
    assert (frozen.hyperparameters["out.epsB"], trained.hyperparameters["conv.epsW"]) == ("0.0", "0.0001")
    assert frozen.seed == trained.seed
    best = min(frozen, trained, key=lambda trial: trial.best.value)
    assert f"The best is {best.folder}, with '--set=*.epsW=" in printed
    assert "1 of 3 trials failed" in printed
    assert "trial-003 (*.epsW,*.epsB=fast): --set *.eps" in printed
    assert states() == ["done", "done", "failed"]

    printed = sweep(capsys, line.replace("fast", "0.001"))
    assert "3 trials in grid, 1 still to run" in printed
    assert [(trial.seed, len(trial.launches)) for trial in find_runs(["grid"])] == [(frozen.seed, 1)] * 3
    assert "began with --epochs 1, and now it is 2" in sweep(capsys, f"{line} --epochs 2", status=1)


def test_a_random_search_without_a_seed_keeps_its_points(capsys):
    line = "--vary conv.wc 0.001..0.1:log --random 1"
    sweep(capsys, line)
    assert 0.001 <= float(read_run("grid/trial-001").hyperparameters["conv.wc"]) <= 0.1
    assert "0 still to run" in sweep(capsys, line)


def test_a_trial_out_of_time_waits_for_retry(capsys, hold):
    assert "It passed the limit of 0.5 s" in sweep(capsys, "--vary mini 8 --time-limit 0.5s", 1, HELD)
    hold.unlink()
    sweep(capsys, "--vary mini 8", 1, HELD)
    assert states() == ["out of time"]
    sweep(capsys, "--vary mini 8 --retry", 0, HELD)
    assert states() == ["done"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_stopped_sweep_leaves_no_process_and_goes_on_exactly(capsys, hold, tmp_path, number, status):
    line = f"--vary epochs 1 3 --out {tmp_path / 'grid'}"
    command = [sys.executable, "-m", "gpumodel", "sweep", *HELD.split(), *line.split()]
    environment = os.environ | {"PYTHONPATH": str(Path(gpumodel.__file__).parents[1])}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            wait_until(lambda: Path("held").exists() or process.poll() is not None)
            assert "in use" in sweep(capsys, line, 1, HELD)
        finally:
            os.killpg(process.pid, number)
    assert process.returncode == status
    wait_until(lambda: not processes_naming(tmp_path))
    assert (states(), read_run("grid/trial-002").status) == (["done", "waiting"], "interrupted")

    hold.unlink()
    sweep(capsys, line, 0, HELD)
    assert [len(trial.launches) for trial in find_runs(["grid"])] == [1, 2]
    run(f"{HELD} --save-file unbroken")
    assert_same_run("grid/trial-002", "unbroken")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--vary minni 8", "Did you mean --mini?"),
        ("--vary mini 8 many", "'many' is not a whole number"),
        ("--vary mini 8 --save-file x", "takes no --save-file"),
        ("--vary test-only 1", "takes no --test-only"),
        ("--vary gpu 0 1", "--vary cannot take gpu"),
        ("--vary mini 8 --devices gpu0", "neither cpu nor a GPU's number"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(capsys, line, message):
    assert message in sweep(capsys, line, status=1)
    assert not Path("grid").exists()


@pytest.mark.parametrize(("text", "message"), [("[", "cannot be read"), ('{"version": 2}', "Upgrade")])
def test_an_unreadable_record_is_left_alone(capsys, text, message):
    Path("grid").mkdir()
    Path("grid/sweep.json").write_text(text)
    assert message in sweep(capsys, "--vary mini 8", status=1)
    assert Path("grid/sweep.json").read_text() == text


def test_without_optuna(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "needs Optuna" in sweep(capsys, "--vary mini 8", status=1)


EDITING_PROVIDER = """
from pathlib import Path

from providers import CIFARDataProvider


class Editing(CIFARDataProvider):
    def get_next_batch(self):
        for name in "layers.cfg", "params.cfg":
            Path(name).write_text(Path(name).read_text().replace("filters=4", "filters=6").replace("0.9", "0.5"))
        return super().get_next_batch()
"""


def test_every_trial_has_the_same_cfg_files_and_keeps_what_is_ranked(capsys):
    Path("editing.py").write_text(EDITING_PROVIDER)
    params = Path("params.cfg").read_text()
    line = "--data-provider editing.py:Editing --test-range 3-4 --test-freq 1 --test-one 1 --vary seed 1 2"
    printed = sweep(capsys, line)
    for trial in find_runs(["grid"]):
        assert (trial.hyperparameters["conv.filters"], trial.hyperparameters["conv.momW"]) == ("4", "0.9")
        assert (trial.folder / "sources/1/params.cfg").read_text() == params
        costs, cases = gpumodel.load(trial.folder).checkpoint["model_state"]["test_outputs"][-1]
        assert (cases, costs["logprob"][1] / cases) == (100, trial.best.value)
        assert f"(seed={trial.seed}): test/logprob[1] = {trial.best.value:.5g}\n" in printed
    assert ".cfg has changed since the search" in sweep(capsys, f"{line} 3", status=1)


def test_a_file_that_no_trial_could_train_with_may_be_mended(capsys):
    good = Path("layers.cfg").read_text()
    Path("other.cfg").write_text(good.replace("filters", "fliters"))
    assert "other.cfg:" in sweep(capsys, "--vary layer-def layers.cfg other.cfg", status=1)
    Path("other.cfg").write_text(good.replace("filters=4", "filters=6"))
    sweep(capsys, "--vary layer-def layers.cfg other.cfg --retry")
    assert read_run("grid/trial-002").hyperparameters["conv.filters"] == "6"


def test_other_files_in_its_folder_stay(capsys):
    Path("grid/logs").mkdir(parents=True)
    Path("grid/logs/trial-001.log").write_text("mine")
    assert "--force" in sweep(capsys, "--vary mini 8", status=1)
    run(f"{SHARED} --save-file grid/trial-001")
    assert "not of this sweep" in sweep(capsys, "--vary mini 8 --force", status=1)
    assert Path("grid/logs/trial-001.log").read_text() == "mine"
