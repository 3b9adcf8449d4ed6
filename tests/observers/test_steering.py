import itertools
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.driver import events
from gpumodel.net.masks import set_mask
from gpumodel.observers import evaluator, steering
from gpumodel.runs import read_run
from tests.helpers.running import assert_same_run, make, refusal, run, saved, write_net
from tests.helpers.scripted_runs import RUN, checkpoints, interrupt, kill, metrics, scripted

NO_LENGTH = RUN.replace("--epochs 1", "")
SCHEME = "[fast]\nepochs=2\n[slow]\nepochs=1\nrate=0.5\nout.wc=0.01\n[last]\nepochs=1\nconv.dropout=0.25\n"


@pytest.fixture
def clock(monkeypatch):
    """Each look at it takes ten seconds."""
    monkeypatch.setattr(steering, "monotonic", itertools.count(step=10).__next__)


def rates():
    return [row.values["rate/conv"] for row in read_run("run").metrics("train")][::2]


def test_validation_is_a_test_of_its_range_and_disturbs_nothing(capsys):
    line = f"{RUN} --train-range 1 --test-range 2-4 --test-freq 1 --epochs 2"
    run(f"{line} --valid-range 3-4")
    assert capsys.readouterr().out.count("\nValidation: logprob:  ") == 2
    run(f"{line} --save-file plain")
    assert_same_run("run", "plain")
    sums, cases = run("-f run --test-only --test-range 3-4").test_outputs[-1]
    assert read_run("run").metrics("valid")[-1].values["logprob[0]"] == sums["logprob"][0] / cases
    assert read_run("run").best.measured_on == "valid"


@pytest.mark.parametrize(
    ("words", "kept", "linked"),
    [
        ("", ["4.2", "5.2"], None),
        ("--keep-best", ["2.2", "4.2", "5.2"], "2.2"),
        ("--metric logprob --keep-last 1", ["2.2", "5.2"], "2.2"),
        ("--metric max:logprob[1] --keep-last 1", ["5.2"], "5.2"),
        ("--metric logprob[0] --keep-best 0 --keep-last 3 --max-filesize 99", ["3.2", "4.2", "5.2"], None),
    ],
)
def test_retention_across_a_resume(words, kept, linked):
    model = scripted(0.5, 0.2, 0.3, 0.2, 0.6)
    interrupt(f"{RUN} --epochs 5 {words}", events.RoundFinished, 4, model)
    run("-f run", model)
    link = read_run("run").best_checkpoint
    assert (checkpoints(), link and link.resolve().name) == (kept, linked)


def test_a_link_that_a_crash_prevented_is_made_on_resume(monkeypatch):
    model = scripted(0.5, 0.2, 0.3, 0.4, 0.4)
    run(f"{RUN} --keep-best", model)
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "mark_best", lambda path: None)
        run("-f run --epochs 2", model)
    run("-f run --epochs 5", model)
    kept = ["1.2", "2.2", "4.2", "5.2"]
    assert (saved("run/best")["epoch"], read_run("run").best.value, checkpoints()) == (2, 0.2, kept)


def test_a_users_file_named_best_stays(capsys):
    Path("run").mkdir()
    Path("run/best").write_text("mine")
    run(f"{RUN} --keep-best")
    assert Path("run/best").read_text() == "mine"
    assert "Rename it" in capsys.readouterr().err


def test_another_metric_starts_the_search_afresh():
    model = scripted(0.1, 0.5)
    run(f"{RUN} --keep-best", model)
    run("-f run --epochs 2 --metric logprob[0]", model)
    assert (read_run("run").best.metric, saved("run/best")["epoch"]) == ("logprob[0]", 2)


def test_patience_survives_a_resume(capsys):
    model = scripted(0.5, 0.4, 0.395, 0.6, 0.6, 0.6, 0.6)
    run(f"{RUN} --epochs 3 --patience 2 --min-delta 0.01", model)
    assert run("-f run --epochs 7", model).epoch == 4
    assert (read_run("run").status, saved("run/best")["epoch"]) == ("stopped early", 3)
    capsys.readouterr()
    assert run("-f run", model).epoch == 4
    assert "give a larger --patience" in capsys.readouterr().out
    assert run("-f run --patience 3", model).epoch == 5


def test_a_plateau_lowers_the_rates_as_by_hand():
    model = scripted(0.5, 0.5, 0.1, 0.1, 0.1)
    kill(f"{RUN} --epochs 5 --plateau 1 --plateau-factor 0.5", 6, model)
    run("-f run", model)
    assert rates() == [0.0001, 0.0001, 0.00005, 0.00005, 0.000025]
    assert_same_run("run", "unbroken")
    run(f"{RUN} --epochs 2 --save-file hand")
    run("-f hand --epochs 4 --set *.epsW=0.00005 --set *.epsB=0.0005")
    run("-f hand --epochs 5 --set *.epsW=0.000025 --set *.epsB=0.00025")
    for key in "weights", "biases":
        np.testing.assert_equal(saved("hand")["layers"]["conv"][key], saved()["layers"]["conv"][key])


@pytest.mark.parametrize(
    "kind", [events.BatchStarted, events.TestStarted, events.TestBatchFinished, events.TestFinished]
)
def test_a_signal_anywhere_leaves_the_same_run(kind):
    Path("scheme.cfg").write_text(SCHEME)
    line = f"{NO_LENGTH} --scheme scheme.cfg --valid-range 3 --plateau 1 --min-delta 1"
    run(f"{line} --save-file unbroken")
    interrupt(line, kind, 6)
    Path("scheme.cfg").unlink()
    run("-f run")
    np.testing.assert_equal(saved()["layers"], saved("unbroken")["layers"])
    assert [row for row in metrics() if row[0] != "train"] == [row for row in metrics("unbroken") if row[0] != "train"]


def test_max_time_ends_a_launch_and_leaves_no_trace(clock):
    line = f"{RUN} --epochs 3 --plateau 1 --min-delta 1"
    assert run(f"{line} --max-time 0.5m").get_num_batches_done() == 3
    assert (read_run("run").status, checkpoints()[-1]) == ("out of time", "2.1")
    run("-f run")
    run(f"{line} --save-file unbroken")
    assert read_run("run").status == "finished"
    assert_same_run("run", "unbroken")


def test_checkpoints_by_time(clock):
    run(f"{RUN} --epochs 4 --test-freq 100 --checkpoint-every 30s --keep-last 9")
    assert checkpoints() == ["2.1", "3.2", "4.2"]


def test_a_scheme_is_the_resumes_that_it_stands_for(capsys):
    Path("scheme.cfg").write_text("\ufeff" + SCHEME.replace("\n", " # why\r\n"))
    run(f"{NO_LENGTH} --scheme scheme.cfg")
    assert "Stage 'slow' (2 of 3), through epoch 3\nLayer 'out' wc: 0.0 -> 0.01\n" in capsys.readouterr().out
    assert rates() == [0.0001, 0.0001, 0.00005, 0.00005]
    run(f"{RUN} --epochs 2 --save-file hand")
    run("-f hand --epochs 3 --set *.epsW=0.00005 --set *.epsB=0.0005 --set out.wc=0.01")
    run("-f hand --epochs 4 --set conv.dropout=0.25")
    np.testing.assert_equal(saved("hand")["layers"]["out"]["weights"], saved()["layers"]["out"]["weights"])
    assert saved("hand")["test_outputs"] == saved()["test_outputs"]
    assert run("-f run --test-only").test_outputs[-1] == saved()["test_outputs"][-1]
    assert Path("run/sources/1/scheme.cfg").exists()


def test_a_stage_can_thaw_a_layer():
    write_net(params="[DEFAULT] epsW=0 epsB=0 momW=0 momB=0 coeff=1")
    Path("scheme.cfg").write_text("[frozen]\nepochs=1\n[thawed]\nepochs=1\nconv.epsW=0.01")
    first = make(RUN).layers["conv"]["weights"][0]
    run(f"{NO_LENGTH} --scheme scheme.cfg")
    assert [np.array_equal(saved(f"run/{x}.2")["layers"]["conv"]["weights"][0], first) for x in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no stages"),
        ("[a]\nrate=1", "scheme.cfg:1: stage 'a' has no length"),
        ("[a]\nepochs=0", "scheme.cfg:2: epochs is '0'"),
        ("[a]\nepochs=1\nepsW=1", "as in *.epsW"),
        ("[a]\nepochs=1\n[a]\nrate=1", "give each stage its own name"),
        ("[a]\nepochs=1\n[b]\nepochs=1\nconv.momW=x", "scheme.cfg:5: Layer 'conv': momW is 'x'"),
        ("[a]\nepochs=1\n[b]\nepochs=1\nconv.filters=2", "part of the definition"),
    ],
)
def test_a_bad_scheme_is_refused_before_training(text, message, capsys):
    Path("scheme.cfg").write_text(text)
    assert message in refusal(f"{RUN} --scheme scheme.cfg", capsys)
    assert not Path("run").exists()


def test_pruning_masks_outlast_a_change_of_stage():
    class Pruned(ConvNet):
        def init_model_state(self):
            super().init_model_state()
            set_mask(self.layers["conv"], 0, np.arange(108).reshape(27, 4) % 2 == 0)

    Path("scheme.cfg").write_text(SCHEME)
    run(f"{NO_LENGTH} --scheme scheme.cfg", Pruned)
    assert np.count_nonzero(saved()["layers"]["conv"]["weights"][0]) == 54
