"""Training and its modes replace nothing of the user's."""

import shutil
from pathlib import Path

import pytest

from gpumodel.runs import read_run
from providers import load_pickle
from tests.helpers import verbs
from tests.helpers.running import NEW_RUN, refusal, run, saved


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["metrics.jsonl", "run.json", "best"])
@pytest.mark.parametrize("text", ['{"step": 1, "loss": 0.5}\n', "[]", "\xff"])
def test_another_program_s_file_in_the_run_folder(name, text, capsys):
    Path("run").mkdir()
    Path("theirs").write_text(text, "latin-1")
    (Path("run/best").symlink_to("../theirs") if name == "best" else shutil.copy("theirs", f"run/{name}"))
    before = contents(".")
    message = refusal(NEW_RUN, capsys)
    assert (f"run/{name}" in message, "--force" in message, contents(".")) == (True, True, before)
    run(f"{NEW_RUN} --keep-best --force")
    assert (read_run("run").best.epoch, Path("theirs").read_text("latin-1")) == (1, text)


def test_files_under_other_names_and_a_failed_run_s_records_are_no_obstacle():
    run(f"{NEW_RUN} --keep-best")
    Path("run/1.2").unlink()
    Path("run/slurm.out").write_text("mine")
    run(NEW_RUN)
    assert (saved()["epoch"], Path("run/slurm.out").read_text()) == (1, "mine")


def test_another_run_s_checkpoint_does_not_pass_for_the_best(capsys):
    run(f"{NEW_RUN} --save-file other")
    Path("run").mkdir()
    shutil.copy("other/1.2", "run/best")
    assert "run/best is in this run's way" in refusal(f"{NEW_RUN} --force", capsys)


def test_a_folder_that_started_elsewhere_is_not_taken_for_a_branch(capsys):
    for name in "ab":
        run(f"{NEW_RUN} --save-file {name}")
    for epochs in 2, 3:
        run(f"-f a --save-file branch --epochs {epochs}")
    shutil.copytree("a", "copy")
    run("-f copy --save-file branch --epochs 4")
    for folder in "branch", "a":
        assert f"{folder} holds a run that did not start from b" in refusal(f"-f b --save-file {folder}", capsys)


FEATURES = "-f run --feature-path features --write-features"


def test_features_are_rewritten_and_added_to_but_not_mixed(capsys):
    run(NEW_RUN)
    for words in "", "", "--test-range 1":
        run(f"{FEATURES} out {words}")
    before = contents("features")
    for words in "conv", "conv --test-range 2":
        assert "--force" in refusal(f"{FEATURES} {words}", capsys)
    run("-f run --epochs 2")
    assert "data_batch_1 does not hold features of this layer and checkpoint" in refusal(f"{FEATURES} out", capsys)
    assert contents("features") == before
    run(f"{FEATURES} out --test-range 1-4")
    run(f"{FEATURES} conv --test-range 1-4 --force")
    assert load_pickle("features/data_batch_1")["data"].shape == (50, 256)


@pytest.mark.parametrize("gone", [[], ["batches.meta"], ["batches.meta", "data_batch_3", "data_batch_4"]])
def test_features_do_not_go_among_batches(gone, capsys):
    run(NEW_RUN)
    shutil.copytree("data", "features", ignore=lambda *_: gone)
    before = contents(".")
    assert "--force" in refusal(f"{FEATURES} out", capsys)
    assert "an input" in refusal(f"{FEATURES} out --feature-path data --force", capsys)
    assert contents(".") == before


def test_predictions(capsys):
    run(NEW_RUN)
    line = "-f run --test-only --logreg-name logprob --test-out probs"
    run(line), run(line)
    Path("probs/test_preds_4").write_text("mine")
    assert "probs/test_preds_4 exists" in refusal(line, capsys)
    run(f"{line} --force")
    assert load_pickle("probs/test_preds_4")["data"].shape == (50, 3)


def test_the_plot_of_rates(capsys):
    line = f"find-lr {verbs.TRAINING} --steps 20 --max-factor 10"
    Path("find-lr.png").write_text("mine")
    assert "--force" in verbs.refusal(line, capsys)
    Path("link.png").symlink_to("data/data_batch_1")
    assert "an input" in verbs.refusal(f"{line} --out link.png --force", capsys)


def test_a_mere_test_draws(capsys):
    Path("mine.py").write_text(
        "class Note:\n def draw(self, model, folder): (folder / 'a').write_text(str(model.epoch))"
    )
    run(f"{NEW_RUN} --snapshot-freq 99")
    run("-f run --test-only --visualizer mine.py:Note")
    assert contents("run/snapshots") == {Path("run/snapshots/1.2/a"): b"1"}
    Path("mine.py").write_text("class Note:\n def draw(self, model, folder): 1 / 0")
    assert "ZeroDivisionError" in refusal("-f run --test-only --visualizer mine.py:Note", capsys)
    run("-f run --test-only --snapshot-freq 1 --save-file elsewhere")
    assert Path("elsewhere/snapshots/1.2/filters-conv.png").exists()
