"""`evaluate` scores new cases only, against the right classes, with the checkpoint's own preprocessing."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.inference import scores
from providers import load_pickle, save_pickle
from providers.digests import DIGESTS_KEY
from tests.helpers.photos import CLASSES, command, held_batch, read_rows, refusal, train, write_photos, write_rows
from tests.helpers.running import DEVICE, FILES
from tests.helpers.small_nets import linear_net, rates

EVALUATE = f"evaluate {DEVICE} --csv-style plain run"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "draw_confusion", "save_figure", "file_figure":  # drawing takes longer than all else here
        monkeypatch.setattr(f"gpumodel.commands.evaluate.{name}", lambda *arguments: None)
    return write_photos()


def scored(words=""):
    """Each file's class and name."""
    command(f"{EVALUATE} {words}")
    return short(row["file"] for row in read_rows("evaluation/predictions.csv"))


def short(paths):
    return sorted(Path(path).parts[-2:] for path in paths)


def edit_meta(folder, **entries):
    save_pickle(f"{folder}/batches.meta", load_pickle(f"{folder}/batches.meta") | entries)


def retrain(outputs=3):
    shutil.rmtree("run")
    Path("layers.cfg").write_text(linear_net("classes", outputs))
    command(f"train {FILES} --train-range 1 --test-range 2 --mini 4 --epochs 3 --seed 1 --save-file run {DEVICE}")


@pytest.mark.parametrize("size", [10, 130])  # the larger are stored as JPEGs
def test_training_files_are_known_anywhere_without_the_runs_data(size, photos, capsys):
    train(size=size, rate=1e-8)
    held = short(held_batch()["paths"])
    shutil.rmtree("data")
    shutil.move("photos", "elsewhere")
    assert scored("elsewhere") == held
    assert "without the 18 of 36 cases that the run trained on" in capsys.readouterr().out
    assert len(scored("elsewhere --include-training")) == 36
    assert "INCLUDING the 18 of 36" in capsys.readouterr().out


def test_training_cases_in_a_table_or_in_other_batches(photos, capsys):
    train()
    held = short(held_batch()["paths"])
    write_rows("all.csv", [["file", "class"], *((file, CLASSES[number]) for file, number in photos.items())])
    assert scored("all.csv") == held
    command("make-data images --src photos --out again --size 10 --test-share 0.5 --seed 5")
    new = set(short(load_pickle("again/data_batch_2")["paths"])) & set(held)
    assert scored("again") == sorted(new) and 0 < len(new) < 18
    assert "trained on all 18" in refusal(f"{EVALUATE} --test-range 1", capsys)


def test_a_run_on_data_without_digests_reads_its_batches(capsys):
    train()
    meta = load_pickle("data/batches.meta")
    del meta[DIGESTS_KEY]
    save_pickle("data/batches.meta", meta)
    retrain()
    assert scored("photos") == scored("--test-range 1-2") == short(held_batch()["paths"])
    shutil.move("data", "moved")
    assert scored("photos --data-path moved") == scored("moved")
    capsys.readouterr()
    assert len(scored("photos")) == 36 and "does not record its training cases" in capsys.readouterr().err


def test_a_model_from_python_knows_its_training_images():
    train()
    batch = load_pickle("data/data_batch_1")
    x = batch["data"].T.reshape(-1, 3, 10, 10).transpose(0, 2, 3, 1)
    names = load_pickle("data/batches.meta")["label_names"]
    shutil.rmtree("run")
    net = linear_net("classes", 3), rates(1e-6)
    gpumodel.train(x, batch["labels"], *net, class_names=names, epochs=1, device="cpu").save("run")
    assert scored("photos") == short(held_batch()["paths"])


@pytest.mark.parametrize("outputs", [3, 5])
def test_other_batches_get_the_models_mean_and_class_numbers(outputs):
    train()
    retrain(outputs)
    command(EVALUATE)
    expected = read_rows("evaluation/predictions.csv")
    shutil.copytree("data", "other")
    meta, batch = load_pickle("data/batches.meta"), held_batch()
    edit_meta("other", label_names=meta["label_names"][::-1], data_mean=0 * meta["data_mean"])
    save_pickle("other/data_batch_2", batch | {"labels": [2 - label for label in batch["labels"]]})
    command(f"{EVALUATE} other")
    assert read_rows("evaluation/predictions.csv") == expected
    assert all(Path(row["file"]).parent.name == row["true_class"] for row in expected)


def test_batches_that_were_fitted_otherwise_are_refused(capsys):
    train()
    command("make-data images --src photos --out padded --size 10 --fit pad")
    assert "fit pad, but the model's had crop" in refusal(f"{EVALUATE} padded", capsys)


def test_two_classes_of_one_name_stay_two(capsys):
    train()
    edit_meta("data", label_names=["crane", "heron", "crane"])
    retrain()
    command(EVALUATE)
    truth, guesses = np.array(held_batch()["labels"]), np.load("evaluation/outputs.npy").argmax(axis=1)
    assert f"({(truth == guesses).sum()} of 18)" in capsys.readouterr().out
    counts = {row["class"]: row["cases"] for row in read_rows("evaluation/scores.csv")}
    assert counts == {"crane (0)": "6", "heron": "6", "crane (2)": "6"}

    shutil.copytree("photos/007", "birds/crane")
    assert "Call it 'crane (0)' or 'crane (2)'" in refusal(f"{EVALUATE} birds", capsys)
    Path("birds/crane").rename("birds/crane (2)")
    command(f"{EVALUATE} birds")
    assert {row["true_class"] for row in read_rows("evaluation/predictions.csv")} == {"crane (2)"}


def test_targets_under_other_names_are_not_matched_by_position(photos, capsys):
    for table, headings in {"a.csv": ["width", "height"], "b.csv": ["h", "w"]}.items():
        write_rows(
            table, [["file", *headings], *([file, number + 0.5, -number / 3] for file, number in photos.items())]
        )
    train("--src a.csv", task="regression", outputs=2, rate=1e-7)
    assert "has the targets ['h', 'w']" in refusal(f"{EVALUATE} b.csv", capsys)


def test_many_classes_get_a_row_for_each_pair_that_occurs(monkeypatch):
    train()
    command(EVALUATE)
    matrix = read_rows("evaluation/confusion.csv")
    cells = {(row["true \\ predicted"], guess): row[guess] for row in matrix for guess in CLASSES if row[guess] != "0"}
    monkeypatch.setattr(scores, "MOST_CLASS_COLUMNS", 2)
    command(EVALUATE)
    assert {(row["true_class"], row["class"]): row["cases"] for row in read_rows("evaluation/confusion.csv")} == cells
