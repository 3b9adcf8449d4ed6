"""The brief log: when it is chosen, what its rows and its summary say, and that the full one stays as it is."""

import io
import re
import shlex
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.commands import main
from gpumodel.driver import events
from gpumodel.engine import TRAIN
from gpumodel.errors import UserError
from gpumodel.model.narration import wilson_interval
from gpumodel.observers import results
from gpumodel.observers.brief import command_lines
from gpumodel.observers.log_stream import LogStream, TrainingBar
from gpumodel.runs import read_run
from tests.helpers import photos, tiny_runs
from tests.helpers.running import (
    COST,
    HEAD,
    INPUTS,
    PLAIN_NET,
    RATES,
    assert_same_run,
    edit_batch,
    edit_meta,
    make,
    run,
    write_net,
)
from tests.helpers.scripted_runs import RUN, interrupt, metrics, scripted, watched_by

BRIEF = f"{RUN} --log brief"
VALIDATED = f"{BRIEF} --valid-range 3"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(capsys):
    """Runs a line, and gives what it printed as one line."""

    def shown(line, model=ConvNet):
        capsys.readouterr()
        run(line, model)
        return " ".join(capsys.readouterr().out.split())

    return shown


def on_terminal(monkeypatch, line, model=ConvNet):
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    run(line, model)
    return screen.getvalue()


def rows(text):
    return [line.split() for line in text.splitlines() if re.match(r" +([\d.]+|fitted head)  ", line)]


def commands(text):
    found = re.findall(r"^To ([\w ]+): +(.*)", text.replace("\\\n", ""), re.MULTILINE)
    return {aim: (words := shlex.split(line))[words.index(aim) :] for aim, line in found}


def test_auto_is_brief_on_a_terminal_only_and_a_chosen_form_is_kept(shown, monkeypatch):
    assert "Test output" in shown(RUN)
    assert "Test output" not in shown("--load-file run --epochs 2 --log brief") + shown("--load-file run --epochs 3")
    screen = on_terminal(monkeypatch, f"{RUN} --save-file other")
    assert ("Test output" in screen, "Right on" in screen, "%|" in screen) == (False, True, True)
    assert "Test output" in on_terminal(monkeypatch, "--load-file other --epochs 2 --log full")


def test_a_script_keeps_seeing_its_own_hooks_and_prints(monkeypatch):
    class Hooked(ConvNet):
        def print_test_status(self):
            print("my status")

    assert "my status" in on_terminal(monkeypatch, RUN, Hooked)
    chatty = watched_by(lambda model, event: isinstance(event, events.BatchFinished) and print("my remark"), Hooked)
    screen = on_terminal(monkeypatch, f"{BRIEF} --save-file other", chatty)
    assert ("my status" in screen, "logprob" in screen, screen.count("my remark\n")) == (False, False, 2)
    assert "my status" in Path("other/gpumodel.log").read_text()


def test_the_log_file_the_metrics_and_the_weights_do_not_depend_on_the_form():
    def logged(form):
        run(f"{VALIDATED} --epochs 2 --log {form}")
        Path("run").rename(form)
        text = re.sub(r"\(\S+ sec\)|Current time.*|Form of the log.*", "", Path(form, "gpumodel.log").read_text())
        return [line for line in text.splitlines() if not line.startswith("Saved")]  # its place depends on the disk

    assert logged("brief") == logged("full")
    assert metrics("brief") == metrics("full")
    assert_same_run("brief", "full")


def test_rows_hold_the_recorded_figures_within_80_columns(capsys):
    run(f"{VALIDATED} --epochs 3")
    text, record = capsys.readouterr().out, read_run("run")
    assert max(len(line) for line in text.splitlines() if sys.prefix not in line) < 80
    assert "2 layers with weights, 883 parameters" in text
    losses = np.reshape([row.values["logprob[0]"] for row in record.metrics("train")], (3, 2)).mean(axis=1)
    best = {row.epoch for row in record.metrics("best")}
    for row, loss, *tests in zip(rows(text), losses, record.metrics("valid"), record.metrics("test"), strict=True):
        held = [(f"{test.values['logprob[0]']:.4f}", f"{1 - test.values['logprob[1]']:.1%}") for test in tests]
        assert row[:7] == [str(tests[0].epoch), f"{loss:.4f}", *held[0], *held[1], "0.0001"]
        assert (row[-1] == "best") == (tests[0].epoch in best)


def test_the_summary_is_of_the_best_checkpoint_after_a_resume_and_when_finished(shown):
    class Worsening(ConvNet):
        def aggregate_test_outputs(self, outputs):
            return {"logprob": [1.0, 10.0 * self.epoch]}, 50

        def make_observers(self):  # so that only the costs above tell the accuracy
            return [observer for observer in super().make_observers() if type(observer).__name__ != "Scorer"]

    summary = (
        "Kept checkpoint 1.2, the best in validation. Right on 40 of 50 test pictures (80.0%; the true rate is "
        "likely 67 to 89%). No choice was made on them."
    )
    assert summary in shown(f"{VALIDATED} --epochs 2", Worsening)
    assert summary in shown("--load-file run --epochs 3", Worsening)
    assert summary in shown("--load-file run", Worsening)
    assert "checkpoint 4.2, the latest. Right on 10 of 50" in shown("-f run --epochs 4 --keep-best 0", Worsening)


@pytest.mark.parametrize(
    ("options", "caveat"),
    [
        ("--keep-best", results.CHOSEN_ON),
        ("--plateau 3", results.CHOSEN_ON),
        ("--valid-range 3-4", results.CHOSEN_ON),
        ("--test-range 2-3", results.TRAINED_ON),
        ("--valid-range 3 --test-range 1", results.TRAINED_ON),
    ],
)
def test_a_test_that_is_not_untouched_says_so(options, caveat, shown):
    text = shown(f"{BRIEF} {options}")
    assert (caveat in text, results.UNTOUCHED in text) == (True, False)


def test_a_choice_in_an_earlier_launch_is_remembered(shown):
    run(f"{RUN} --keep-best")
    assert results.CHOSEN_ON in shown("--load-file run --epochs 2 --keep-best 0 --log brief")
    assert results.CHOSEN_ON in shown("--load-file run --test-only")
    assert results.CHOSEN_ON not in shown("--load-file run --test-only --test-range 3")


def test_a_best_checkpoint_that_was_tested_on_one_batch_says_so(shown):
    shutil.copy("data/data_batch_4", "data/data_batch_5")
    write_net(params="[DEFAULT] epsW=0 epsB=1e-20 momW=0 momB=0 coeff=1")  # so the first stays the best
    text = shown(f"{VALIDATED} --test-range 4-5 --test-one 1 --epochs 2")
    assert ("of 50 test pictures" in text, results.ONE_BATCH in text, "test batch" in text) == (True, True, True)


def test_an_untested_checkpoint_gets_no_earlier_result(capsys):
    interrupt(f"{BRIEF} --epochs 2", events.BatchFinished, 3)
    text = capsys.readouterr().out
    assert "Interrupted. Kept checkpoint 2.1, the latest.\nIt has no test result." in text
    assert "To resume:" in text


def test_a_diverged_run_tells_what_is_left_and_offers_no_resume(capsys):
    with pytest.raises(UserError, match="NaN"):
        run(f"{BRIEF} --epochs 2", scripted(0.5, np.nan))
    text = capsys.readouterr().out
    assert "The run failed: see the error below. Kept checkpoint 1.2" in text
    assert "To resume" not in text


def test_uneven_classes_add_the_balanced_accuracy(shown):
    write_net(
        f"{INPUTS} {HEAD.format('data').replace('0.05', '0')} {COST}", "[DEFAULT] epsW=0 epsB=1 momW=0 momB=0 coeff=1"
    )
    for number in range(1, 5):
        edit_batch(number, labels=lambda _: np.random.default_rng(0).permutation([0] * 45 + [2] * 5).tolist())
    text = shown(BRIEF)
    assert "Right on 45 of 50" in text
    assert "balanced accuracy of 50.0% (the worst is blue, with 0 of 5). 1 class had no test picture." in text


def test_the_fitted_head_has_its_row_and_the_summary_names_the_winner(capsys):
    run(f"{VALIDATED} --fit-head")
    text = capsys.readouterr().out
    assert rows(text)[0][:2] == ["fitted", "head"]
    for errors, kept in ((0.1, 0.2), "fitted head (checkpoint 0.2): fine"), ((0.2, 0.1), "fine-tuned net"):
        shutil.rmtree("run")
        run(f"{BRIEF} --fit-head --keep-best", scripted(*reversed(errors)))
        assert f"Kept the {kept}" in capsys.readouterr().out


def test_first_weights_and_changes_are_counted_and_warnings_pass(capsys):
    run(RUN)
    capsys.readouterr()
    run(f"{BRIEF} --init-from run --save-file tuned --test-range 2")
    run("--load-file tuned --epochs 2 --set *.momW=0.5 --set *.momB=0.5 --set *.wc=0.1")
    text, errors = capsys.readouterr()
    assert "Weights  2 of 2 layers from run/1.2\n" in text
    assert "... and 4 more changes" in text
    assert (text.count("This is not a test error"), errors.count("Warning: --train-range and")) == (2, 2)


def test_an_early_stop_offers_a_command_that_trains_on(capsys):
    run(f"{BRIEF} --epochs 3 --patience 1", scripted(0.1, 0.2, 0.3))
    assert capsys.readouterr().out.split()[-2:] == ["--patience", "0"]


def test_any_model_has_a_brief_log(capsys):
    model = tiny_runs.train(f"{tiny_runs.NEW_RUN} --log brief")
    costs, cases = model.test_outputs[-1]
    assert f"On 60 test cases, the mean of error is {costs['error'][0] / cases:.4g}." in capsys.readouterr().out


@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_the_verdict_agrees_with_evaluate_and_the_commands_run(task, capsys):
    shutil.rmtree("data")
    files = photos.write_photos()
    cells = {
        "classes": lambda number: ["abc"[number]],
        "labels": lambda number: [["a", "a;b", "c"][number]],
        "regression": lambda number: [1000.5 + 100 * number],
    }[task]
    photos.write_rows("a.csv", [["file", "price"], *([file, *cells(number)] for file, number in files.items())])
    photos.train("--src a.csv", "--log brief", task, outputs=1 if task == "regression" else 3, rate=1e-7)
    text = capsys.readouterr().out
    found = commands(text.split("To train on")[0])
    assert list(found) == ["predict", "evaluate", "export"]
    assert main([word.replace("PICTURES", "photos") for word in found["predict"]]) == main(found["evaluate"]) == 0
    evaluated, text = capsys.readouterr().out, " ".join(text.split())
    if task == "regression":
        [row] = photos.read_rows("evaluation/scores.csv")
        assert f"off by {float(row['mae']):.3g} in price on average; R2 is {float(row['r2']):.3f}" in text
    else:
        assert f"on {re.search(r'[(]([0-9]+ of [0-9]+)[)]', evaluated)[1]} test pictures" in text
        f1 = float(re.search(r"F1 over the classes: (\S+)", evaluated)[1])
        assert (f"mean F1 is {f1:.1%}" in text) == (task == "labels")


def test_a_net_that_takes_no_files_is_not_offered_predict(shown):
    for number in range(1, 5):
        edit_batch(number, data=lambda data: data.astype(np.float32) + 0.5)
    text = shown(BRIEF)
    assert ("To predict" in text, "To export" in text) == (False, True)


def test_a_long_command_is_continued_as_a_shell_reads_it():
    words = ["gpumodel", "train", "-f", "Ann's run; " * 5, "--epochs", "20", "--threads", "2"]
    text = command_lines("To resume:", words)
    assert len(text.splitlines()) > 1
    assert shlex.split(text.replace("\\\n", ""))[2:] == words


def test_wilson_intervals():
    for bound in wilson_interval(81, 263):  # the rates from which the observed one lies 1.96 standard errors away
        assert abs(81 / 263 - bound) / np.sqrt(bound * (1 - bound) / 263) == pytest.approx(1.96, abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=5e-5)


def test_the_engine_tells_its_place_within_a_batch():
    model = make(f"{RUN} --mini 10")
    engine = model.session.engine
    assert engine.share_done == 0
    engine.start_batch(model.load_batch(train=True)[2], TRAIN, skip_steps=2)
    assert engine.share_done >= 0.4
    engine.device.finish()
    assert engine.share_done == 0.8  # the last of five steps has begun


def test_the_bar_moves_with_no_event_and_leaves_nothing_behind():
    screen, asked = Terminal(), threading.Event()
    stream, bar = LogStream(screen, print), TrainingBar(screen, 2, 0, lambda: asked.set() or 0.5)
    bar.start_batch("epoch 2/2", batches_before=1)
    stream.open_bar(bar)
    assert asked.wait(30)
    stream.close_bar()
    *_, drawn, wiped, rest = screen.getvalue().split("\r")
    assert (drawn[:15], wiped, rest) == ("epoch 2/2  75%|", " " * len(drawn), "")


def test_the_summed_errors_of_a_cost_and_its_children_are_no_accuracy(shown):
    costs = [f"[c{number}] type=cost.logreg inputs=labels,probs" for number in range(5)]
    write_net(f"{PLAIN_NET} {' '.join(costs)} children=logprob,c0,c1,c2,c3", RATES.replace("0.0001", "0"))
    text = shown(f"{VALIDATED} --epochs 1")
    assert "Kept checkpoint" in text and "Right on" not in text


def test_parts_without_sizes_are_told_by_their_batches(shown):
    edit_meta(parts={"train": [1, 2], "test": [3, 4]})
    assert "batches 1-2 to train" in shown(f"{VALIDATED} --epochs 1")
