"""What a release wrote opens whole in this one. Each archive here is of one release: see make_project.py."""

import csv
import json
import shlex
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.commands import main
from gpumodel.runs import find_runs, read_run
from providers import load_pickle
from tests.helpers.running import DEVICE, run, saved
from tests.helpers.scripted_runs import scripted
from tests.releases.make_project import TRAINING


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def stored_project(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def command(line):
    assert main(shlex.split(line)) == 0


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_checkpoint_predicts_as_it_did():
    command("predict runs/plain photos --out now.csv --csv-style plain --device cpu")
    now, then = rows("now.csv"), rows("expected/plain.csv")
    assert [(row["file"], row["class"]) for row in now] == [(row["file"], row["class"]) for row in then]
    np.testing.assert_allclose(*([float(row["probability"]) for row in one] for one in (now, then)), atol=1e-4)


def test_a_checkpoint_gives_the_features_that_it_did():
    run("--load-file runs/plain --write-features out --feature-path now")
    for name in "data_batch_3", "data_batch_4":
        np.testing.assert_allclose(*(load_pickle(Path(at, name))["data"] for at in ("now", "features")), atol=1e-4)


@pytest.mark.parametrize("line", ["--load-file runs/plain", f"{TRAINING} --save-file runs/plain"])
def test_a_run_resumes_to_the_weights_that_its_release_reached(line):
    before = read_run("runs/plain").metrics()
    run(f"{line} --epochs 3")
    now, then, record = saved("runs/plain"), saved("expected/resumed"), read_run("runs/plain")
    for name in "conv", "norm", "out":
        np.testing.assert_allclose(*(state["layers"][name]["weights"][0] for state in (now, then)), atol=1e-4)
    assert now["class_names"] == then["class_names"]
    assert now["test_outputs"][:2] == then["test_outputs"][:2]
    assert (record.metrics()[: len(before)], record.status, len(record.launches)) == (before, "finished", 2)


def test_a_steered_run_keeps_a_best_checkpoint():
    assert gpumodel.load("runs/steered").checkpoint["path"].resolve() == Path("runs/steered/best").resolve()
    run("--load-file runs/steered --epochs 3")
    assert saved("runs/steered/best")["epoch"] == read_run("runs/steered").best.epoch


def test_a_batch_folder_is_read_scored_and_trained_on(capsys):
    command("data info data")
    command("evaluate runs/plain data --device cpu")
    assert "green" in capsys.readouterr().out
    model = run(f"{TRAINING} --layer-def data/layers.cfg --layer-params data/params.cfg --epochs 1")
    assert (model.class_names, sum(cases for _, cases in model.train_outputs)) == (["blue", "green", "red"], 24)


def test_runs_are_compared():
    command("runs compare runs grid --out all.csv --csv-style plain")
    found = {row["run"]: float(row["best"]) for row in rows("all.csv")}
    assert found == {
        record.name or str(record.folder): record.metrics("test")[-1].values[record.best.metric]
        for record in find_runs(["runs", "grid"])
    }


def test_a_sweep_keeps_its_trials_and_grows(capsys):
    pytest.importorskip("optuna")
    command(f"sweep {TRAINING} --out grid --vary out.wc 0 5 1")
    assert "3 trials in grid, 1 still to run" in capsys.readouterr().out
    assert [trial["state"] for trial in json.loads(Path("grid/sweep.json").read_text())["trials"]] == ["done"] * 3


def test_a_lottery_keeps_its_rounds_and_grows():
    before = rows("tickets/results.csv")
    command(f"lottery {TRAINING} --out tickets --sparsity 0.5,0.75 {DEVICE}")
    *earlier, new = rows("tickets/results.csv")
    assert (earlier, new["kept"]) == (before, "102")


@pytest.mark.parametrize("line", ["-f runs/plain", "-f runs/plain --save-file branch", "-f runs/steered"])
def test_tests_take_the_whole_range_from_now_on(line):
    assert [cases for _, cases in run(f"{line} --epochs 4").test_outputs[2:]] == [24, 24]


def test_a_best_figure_of_one_batch_gives_way_to_whole_ones():
    run("-f runs/steered --epochs 3", scripted(0, 0, 0.9))
    run("-f runs/steered --epochs 4", scripted(0, 0, 0, 0.1))
    assert saved("runs/steered/best")["epoch"] == 3  # by the cost, which is 1 in both
