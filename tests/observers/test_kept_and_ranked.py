"""The metric that stands for a run is that of the checkpoint which is kept and used, on the whole test range."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gpumodel.checkpoint import load_for_use
from gpumodel.driver import events
from gpumodel.experiments.metrics import metrics_of, ranked
from gpumodel.runs import read_run
from providers import save_pickle
from providers.digests import DIGESTS_KEY
from providers.folder import read_meta
from tests.helpers.running import NEW_RUN, refusal, run
from tests.helpers.scripted_runs import RUN, checkpoints, interrupt, scripted, watched_by

ERRORS = 0.5, 0.25, 0.75, 0.375, 0.125


def used_and_ranked(folder="run", metric=""):
    return load_for_use(folder)["model_state"]["epoch"], metrics_of(read_run(folder), metric).best


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", (4, 0.375)),
        ("--keep-best", (2, 0.25)),
        ("--patience 9", (2, 0.25)),
        ("--patience 9 --keep-best 0", (4, 0.375)),
        ("--keep-best --best-of ends", (4, 0.375)),
        ("--patience 9 --best-of ends", (2, 0.25)),
    ],
)
def test_a_run_is_ranked_by_the_checkpoint_that_is_used(words, expected):
    run(f"{RUN} --epochs 4 {words}", scripted(*ERRORS))
    assert used_and_ranked() == used_and_ranked(metric="max:logprob") == expected


@pytest.mark.parametrize("step", [3, 4])
@pytest.mark.parametrize("kind", [events.BatchFinished, events.RoundFinished])
def test_the_end_of_a_run_that_is_stopped_early_competes(kind, step):
    def stop(model, event):
        if isinstance(event, kind) and model.get_num_batches_done() == step:
            model.end_training("stopped early", "Enough.")

    run(f"{RUN} --epochs 1 --keep-best --best-of ends", scripted(*ERRORS))
    run("-f run --epochs 4", watched_by(stop, scripted(*ERRORS)))
    assert used_and_ranked() == (2, 0.25)
    assert load_for_use("run").progress["observers"]["BestKeeper"]["loss"] == 0.25


def test_an_untested_checkpoint_has_no_metric():
    interrupt(f"{RUN} --epochs 4", events.RoundFinished, 5, scripted(*ERRORS))
    assert used_and_ranked() == (3, None)


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_without_its_best_checkpoint_a_run_is_its_latest(loss):
    run(f"{RUN} --epochs 4 --keep-best", scripted(*ERRORS))
    loss(Path("run/2.2"))
    assert used_and_ranked() == (4, 0.375)
    assert "2.2" in load_for_use("run")["skipped"][0]


def test_a_copy_that_followed_the_link_still_has_its_best_and_moves_it():
    run(f"{RUN} --epochs 4 --keep-best", scripted(*ERRORS))
    shutil.copytree("run", "copy")
    assert used_and_ranked("copy") == (2, 0.25)
    run("-f copy --epochs 5", scripted(*ERRORS))
    assert used_and_ranked("copy") == (5, 0.125)


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ("--patience 1", "--patience 0 --epochs 5", (5, 0.125)),
        ("--keep-best", "--keep-best 0 --epochs 4", (4, 0.375)),
        ("", "--keep-best --epochs 4", (2, 0.25)),
        ("--keep-last 1", "--keep-best --epochs 4", (4, 0.375)),
    ],
)
def test_the_link_never_goes_stale(first, then, expected):
    run(f"{RUN} --epochs 3 {first}", scripted(*ERRORS))
    run(f"-f run {then}", scripted(*ERRORS))
    assert used_and_ranked() == expected


@pytest.mark.parametrize("first", ["--epochs 3", "--epochs 9 --patience 1"])
def test_a_finished_checkpoint_outlives_any_longer_run(first):
    model = scripted(*ERRORS, *[0.01] * 4)
    run(f"{RUN} {first} --keep-last 1 --keep-best 0", model)
    finished = Path("run/3.2").read_bytes()
    interrupt("-f run --epochs 6 --patience 0", events.RoundFinished, 8, model)
    run("-f run", model)
    assert (checkpoints(), Path("run/3.2").read_bytes()) == (["3.2", "6.2"], finished)


@pytest.mark.parametrize(
    ("words", "cases"), [("", 50), ("--valid-range 4", 50), ("--keep-best", 100), ("--plateau 3", 100)]
)
def test_tests_that_decide_take_no_turns(words, cases):
    assert run(f"{NEW_RUN} --test-freq 1 --test-one 1 {words}").test_outputs[0][1] == cases


def test_a_metric_of_one_batch_or_of_training_cases_is_marked_and_comes_last():
    run(f"{NEW_RUN} --save-file fair", scripted(0.5))
    run(f"{NEW_RUN} --test-range 2-3 --save-file seen", scripted(0.25))
    interrupt(f"{NEW_RUN} --test-freq 1 --test-one 1 --save-file turn", events.RoundFinished, 1, scripted(0.125))
    titles = [one.title for one in ranked([metrics_of(read_run(name)) for name in ("turn", "seen", "fair")])]
    assert titles == ["test/logprob[1]", "test/logprob[1] (one batch)", "test/logprob[1] (trained on)"]


@pytest.mark.parametrize("words", ["--valid-range 2", "--test-range 2-3 --keep-best"])
def test_a_new_run_is_not_judged_by_its_training_cases(words, capsys):
    assert "overlap in batch 2" in refusal(f"{NEW_RUN} {words}", capsys)
    assert not Path("run").exists()


def test_a_mere_test_says_that_it_took_the_latest(capsys):
    run(f"{RUN} --epochs 3 --keep-best", scripted(*ERRORS))
    run("-f run --test-only")
    assert (
        "Taking run/3.2, the run's latest checkpoint. For its best, give --load-file run/best"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("words", "named"), [("--keep-best", "run/best"), ("", "run")])
def test_the_printed_command_evaluates_what_is_ranked(words, named, capsys):
    run(f"{RUN} --epochs 3 {words}", scripted(*ERRORS))
    *_, resume, evaluate = capsys.readouterr().out.splitlines()
    assert " --load-file run " in resume and f" --load-file {named} " in evaluate


def test_a_result_on_training_batches_is_labelled(capsys):
    def labels(line):
        run(line)
        return capsys.readouterr().out.count("This is not a test error: the test range includes batch 2 ")

    shutil.copytree("data", "other")
    assert labels(f"{RUN} --epochs 2 --test-range 2-3") == 2
    assert labels("-f run --test-only") == labels("-f run --test-only --train-range 1") == 1
    assert labels("-f run --test-only --test-range 3") == labels("-f run --test-only --data-path other") == 0


def test_training_cases_are_known_after_a_new_split(capsys):
    def record_digests(folder, *batches):
        meta = read_meta(Path(folder)) | {DIGESTS_KEY: {n: np.array(cases) for n, cases in enumerate(batches, 1)}}
        save_pickle(f"{folder}/batches.meta", meta)

    shutil.copytree("data", "resplit")
    record_digests("data", [1, 2], [3, 4], [5, 6], [7, 8])
    record_digests("resplit", [1, 6], [7, 8], [5, 2], [3, 4])
    run(f"{RUN} --valid-range 3")
    assert "This is not" not in capsys.readouterr().out
    run("-f run --epochs 2 --data-path resplit")
    log = capsys.readouterr().out
    assert "not a test error: the net has trained on 2 of" in log
    assert "not a validation error: the net has trained on 1 of" in log
    for kind in "test", "valid":
        assert [row.trained_on for row in read_run("run").metrics(kind)] == [False, True]
