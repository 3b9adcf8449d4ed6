import csv
import re
from pathlib import Path

import pytest

from gpumodel.experiments.metrics import metrics_of
from gpumodel.runs import read_run
from tests.experiments.records import make_run, runs
from tests.helpers import running


def sheet(capsys, *words):
    return list(csv.DictReader(runs(capsys, *words, "--csv").splitlines()))


def cells(table):
    return [re.split(" {2,}", line) for line in table.splitlines()]


def test_the_list_is_oldest_first_and_reaches_into_folders(capsys):
    make_run("a", name="late", day=2)
    make_run("deep/b", errors=[], day=1)
    assert cells(runs(capsys)) == [
        ["id", "name", "folder", "started", "status", "epochs", "seconds", "metric", "best"],
        ["id-b", "-", "runs/deep/b", "2026-03-01 09:05", "finished", "0", "0", "-", "-"],
        ["id-a", "late", "runs/a", "2026-03-02 09:05", "finished", "3", "3", "valid/cost[1]", "0.25"],
    ]
    assert [row["id"] for row in sheet(capsys, "--sort", "best")] == ["id-a", "id-b"]


def test_a_comparison_has_the_best_first_and_only_what_differs(capsys):
    make_run("a", keys={"a.wc": "0.5"})
    make_run("b", [0.5, 0.5, 0.125], "fast", {"epochs": 3}, {"a.epsW": "0.2", "b.epsW": "0.2", "c.epsW": "0.2"})
    common = {"status": "finished", "epochs": "3.0", "seconds": "3.0", "metric": "valid/cost[1]", "notes": ""}
    first = {"run": "fast", "best": "0.125", "at epoch": "3.0", "test there": "0.1875"}
    second = {"run": "runs/a", "best": "0.25", "at epoch": "2.0", "test there": "0.3125"}
    assert sheet(capsys, "compare") == [
        common | first | {"epochs=": "3", "*.epsW=": "0.2", "a.wc=": "0.0"},
        common | second | {"epochs=": "9", "*.epsW=": "0.1", "a.wc=": "0.5"},
    ]
    assert cells(runs(capsys, "compare"))[0] == ["run", "fast", "runs/a"]


def test_the_hardware_is_not_compared(capsys):
    make_run("a")
    make_run("b", options={"device": "cuda", "gpu": [0, 1], "ranks": 2, "threads": 4, "share-norm": True})
    assert [key for key in sheet(capsys, "compare")[0] if key.endswith("=")] == ["share-norm="]


def test_a_key_that_differs_in_some_layers_names_them(capsys):
    make_run("a")
    make_run("b", keys={"a.epsW": "0.2", "c.epsW": "0.2", "new.outputs": "5"})
    settings = [{key: row[key] for key in row if key.endswith("=")} for row in sheet(capsys, "compare")]
    assert settings == [{"a,c.epsW=": "0.1", "new.outputs=": ""}, {"a,c.epsW=": "0.2", "new.outputs=": "5"}]


@pytest.mark.parametrize(
    ("metric", "order", "best", "epoch"),
    [("cost", "ba", "0.125", "1.0"), ("max:cost[0]", "ab", "3.0", "3.0"), ("max:cost[1]", "ab", "0.5", "1.0")],
)
def test_another_metric(capsys, metric, order, best, epoch):
    make_run("a", name="a")
    make_run("b", [0.125], name="b")
    rows = sheet(capsys, "compare", "--metric", metric)
    assert ("".join(row["run"] for row in rows), rows[0]["best"], rows[0]["at epoch"]) == (order, best, epoch)


def test_curves_count_parts_of_epochs():
    metrics = metrics_of(read_run(make_run("a", [0.5, 0.25])))
    assert metrics.train == [(0.5, 0.5), (1, 0.25), (1.5, 0.25), (2, 0.125)]
    assert metrics.held_out == [(1, 0.5), (2, 0.25)]


def test_notes_go_by_folder_id_or_name(capsys):
    make_run("a", name="first")
    make_run("b")
    Path("first").mkdir()
    for word in "runs/a", "a", "id-a", "first":
        runs(capsys, "annotate", word, "by", word)
    assert [row["notes"] for row in sheet(capsys)] == ["by runs/a / by a / by id-a / by first", ""]


def test_text_stays_text_in_the_table_and_the_csv(capsys):
    make_run("a", name="=1+1", options={"=x": "@SUM(A1)"}, keys={"a.wc": "-0.5"})
    make_run("b", name="red\x1b[31m\x9b\u202e\udcff", keys={"\x1b]0;x\x07.wc": "1"})
    runs(capsys, "annotate", "a", '+cmd, "quoted"\nsecond\x1b[2J')
    for words in ["list"], ["compare"], ["compare", "--csv"]:
        assert runs(capsys, *words).replace("\n", "").isprintable()
    runs(capsys, "compare", "--out", "sheet.csv")
    row = next(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines()))
    assert (row["run"], row["'=x="], row["a.wc="]) == ("'=1+1", "'@SUM(A1)", "-0.5")
    assert row["notes"] == '\'+cmd, "quoted" / second [2J'


@pytest.mark.parametrize("damaged", ["run.json", "metrics.jsonl"])
def test_a_damaged_run_does_not_hide_the_others(capsys, damaged):
    make_run("a")
    (make_run("b") / damaged).write_text("{\n")
    assert [row["id"] for row in sheet(capsys)] == ["id-a"]
    assert f"runs/b/{damaged}" in runs(capsys, "runs/b", status=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare nothing", "'nothing' is no folder with runs, nor the id or name of a run under runs"),
        ("--in elsewhere", "There is no run under elsewhere"),
        ("annotate twin text", "'twin' stands for 2 runs"),
        ("compare --metric lost", "none of these runs reports it. Give one of: 'cost[0]', 'cost[1]'"),
        ("compare --out sheet.xlsx", "sheet.xlsx does not say which format"),
        ("compare --out runs/a/run.json/x.csv", "cannot be written"),
    ],
)
def test_refusals(capsys, words, message):
    make_run("a", name="twin")
    make_run("b", name="twin")
    assert message in runs(capsys, *words.split(), status=1)


def test_real_runs_differ_in_what_was_typed(capsys):
    first = running.run(f"{running.NEW_RUN} --save-file runs/a --name a")
    running.run(f"{running.NEW_RUN} --save-file runs/b --name b --mini 16 --set *.momW=0.5 --threads 2")
    rows = sheet(capsys, "compare", "--sort", "name")
    assert [list(row.items())[8:-1] for row in rows] == [
        [("mini=", "8"), ("*.momW=", "0.9")],
        [("mini=", "16"), ("*.momW=", "0.5")],
    ]
    sums, cases = first.test_outputs[-1]
    assert float(rows[0]["best"]) == sums["logprob"][1] / cases


@pytest.mark.parametrize("name", ["mine.csv", "mine.html"])
def test_only_its_own_output_is_replaced_and_never_a_record(capsys, name):
    make_run("a")
    Path(name).write_text("mine")
    assert "--force" in runs(capsys, "compare", "--out", "first.csv", "--out", name, status=1)
    assert (Path(name).read_text(), Path("first.csv").exists()) == ("mine", False)
    runs(capsys, "compare", "--out", name, "--force")
    runs(capsys, "compare", "--out", name)
    Path("link.csv").symlink_to("runs/a/metrics.jsonl")
    assert "an input" in runs(capsys, "compare", "--out", "link.csv", "--force", status=1)


def test_batches_that_an_earlier_launch_trained_on_are_not_held_out(capsys):
    running.run(f"{running.FILES} --train-range 1-4 --test-range 3-4 --epochs 1 --save-file runs/a")
    running.run("--load-file runs/a --train-range 1-2 --epochs 2")
    assert "(trained on)" in runs(capsys, "list")
