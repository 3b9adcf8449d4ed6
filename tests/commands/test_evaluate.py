import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpumodel.show.confusion import MOST_CLASSES, draw_confusion
from gpumodel.show.fonts import fonts_for
from gpumodel.show.output import file_figure, save_figure
from providers import load_pickle, save_pickle
from tests.helpers.photos import CLASSES, command, held_batch, read_rows, refusal, train, write_photos, write_rows
from tests.helpers.running import DEVICE, FILES, run
from tests.helpers.small_nets import linear_net, rates

EVALUATE = f"evaluate {DEVICE} --csv-style plain run"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photos()


@pytest.fixture
def no_picture(monkeypatch):
    """Drawing takes longer than all else here."""
    for name in "draw_confusion", "save_figure", "file_figure":
        monkeypatch.setattr(f"gpumodel.commands.evaluate.{name}", lambda *arguments: None)


def column(path, name):
    return [float(row[name] or "nan") for row in read_rows(f"evaluation/{path}")]


def test_the_runs_test_batch_is_scored_as_test_only_scores_it(capsys):
    train()
    costs, cases = run("-f run --test-only").test_outputs[-1]
    command(f"{EVALUATE} --top 2")
    truth, outputs = np.array(held_batch()["labels"]), np.load("evaluation/outputs.npy")
    guesses, printed = outputs.argmax(axis=1), capsys.readouterr().out
    assert 0 < costs["cost"][1] < cases
    assert f"({cases - costs['cost'][1]:.0f} of {cases})" in printed
    assert f"Top-2 accuracy: {(outputs.argmin(axis=1) != truth).mean():.4f}" in printed
    assert -np.log(outputs[range(cases), truth]).sum() == pytest.approx(costs["cost"][0], rel=1e-5)

    matrix = [[int(((truth == true) & (guesses == guess)).sum()) for guess in range(3)] for true in range(3)]
    assert [[int(cell) for cell in list(row.values())[1:]] for row in read_rows("evaluation/confusion.csv")] == matrix
    np.testing.assert_allclose(column("scores.csv", "precision"), np.diag(matrix) / np.sum(matrix, axis=0), atol=1e-6)
    np.testing.assert_allclose(column("scores.csv", "recall"), np.diag(matrix) / np.sum(matrix, axis=1), atol=1e-6)
    assert [row["file"] for row in read_rows("evaluation/predictions.csv")] == held_batch()["paths"]
    assert Image.open("evaluation/confusion.png").format == "PNG"


def test_classes_are_matched_by_name_and_only_the_test_part_counts(no_picture, capsys):
    train()
    shutil.copytree("photos", "parts/train")
    shutil.copytree(Path("photos", CLASSES[2]), Path("parts/val", CLASSES[2]))
    Path("parts/val", CLASSES[2], "bad.png").write_text("")
    command(f"{EVALUATE} parts --include-training")
    assert "Left out 1 of 13" in capsys.readouterr().err
    scores = {row["class"]: (row["cases"], bool(row["recall"])) for row in read_rows("evaluation/scores.csv")}
    assert scores == {CLASSES[0]: ("0", False), CLASSES[1]: ("0", False), CLASSES[2]: ("12", True)}


def test_several_labels(photos):
    tags = {file: ["red", "red;green", "blue"][number] for file, number in photos.items()}
    write_rows("tags.csv", [["file", "tags"], *tags.items()])
    train("--src tags.csv", task="labels")
    command(f"{EVALUATE} tags.csv --include-training --threshold 0.45")
    names, declared = ["blue", "green", "red"], np.load("evaluation/outputs.npy") > 0.45
    actual = np.array([[name in own.split(";") for name in names] for own in tags.values()])
    np.testing.assert_allclose(column("scores.csv", "recall"), (actual & declared).sum(0) / actual.sum(0), atol=1e-6)
    assert column("scores.csv", "predicted") == declared.sum(axis=0).tolist()
    command(f"predict run {DEVICE} photos/007 --out p.csv --threshold 0.45")
    for row in read_rows("p.csv"):
        assert row["labels"] == "; ".join(name for name in names if float(row[name]) > 0.45)


def test_labels_that_the_data_does_not_name_are_not_scored(photos, capsys):
    tags = {file: ["red", "red;green", "blue"][number] for file, number in photos.items()}
    write_rows("tags.csv", [["file", "tags"], *tags.items()])
    train("--src tags.csv", task="labels")
    actual = np.array([[name in own for name in ("red", "blue")] for own in tags.values()])
    write_rows("two.csv", [["file", "red", "blue"], *zip(tags, *actual.T.astype(int), strict=True)])
    command(f"{EVALUATE} two.csv --include-training --threshold 0.45")
    declared, printed = np.load("evaluation/outputs.npy") > 0.45, capsys.readouterr().out
    assert declared[:, 1].any() and "does not name them: green" in printed
    assert f"({(declared[:, [2, 0]] == actual).all(axis=1).sum()} of {len(tags)})" in printed
    assert column("scores.csv", "predicted")[1] == 0


def test_results_are_not_written_among_the_classes(capsys):
    train()
    assert "Give --out a folder outside it" in refusal(f"{EVALUATE} photos --out photos/results", capsys)
    assert not Path("photos/results").exists()


def test_a_regression_is_scored_in_its_units_with_columns_matched_by_name(photos):
    targets = np.array([[1e6 + 100.5 * (number == 0), 0.5 * (number == 1)] for number in photos.values()])
    write_rows("a.csv", [["file", "big", "small"], *([file, *row] for file, row in zip(photos, targets, strict=True))])
    write_rows("b.csv", [["file", "small", "big"], *([f, *row[::-1]] for f, row in zip(photos, targets, strict=True))])
    train("--src a.csv", task="regression", outputs=2, rate=1e-7)
    command(f"{EVALUATE} b.csv --include-training")
    errors = np.transpose([column("predictions.csv", name) for name in ("big", "small")]) - targets
    np.testing.assert_allclose(column("scores.csv", "mae"), np.abs(errors).mean(axis=0), rtol=1e-3)
    np.testing.assert_allclose(
        column("scores.csv", "r2"), 1 - (errors**2).mean(axis=0) / targets.var(axis=0), atol=1e-3
    )
    assert (np.abs(errors).mean(axis=0) < [100, 0.5]).all()


def test_batches_of_matrices(no_picture, capsys):
    x = np.random.default_rng(0).normal(size=(5, 40))
    Path("data").mkdir()
    save_pickle("data/batches.meta", {"dims": [5, 1], "num_classes": 2})
    save_pickle("data/data_batch_1", {"matrices": [x, (x[:1] + x[1:2] ** 3 > 0).astype(int)]})
    Path("layers.cfg").write_text(linear_net("classes", 2))
    Path("params.cfg").write_text(rates(0.01))
    costs, _ = run(f"{FILES} --train-range 1 --test-range 1 --epochs 1 --seed 1 --save-file run").test_outputs[-1]
    assert "trained on all 40" in refusal(f"{EVALUATE} data --test-range 1", capsys)
    command(f"{EVALUATE} data --test-range 1 --include-training")
    assert f"({40 - costs['cost'][1]:.0f} of 40)" in capsys.readouterr().out
    assert "takes arrays" in refusal("predict run photos", capsys)


def test_refusals(photos, capsys):
    train()
    command("make-data images --src photos --out smaller --size 6")
    shutil.copytree("photos/007", "other/0007")
    write_rows("predictions.csv", [["file", "class"], *photos.items()])
    save_pickle("data/data_batch_3", load_pickle("data/data_batch_2"))
    shutil.move("data", "moved")
    for words, message in {
        "": "is not there",
        "gone": "no such file",
        "other": "the model has no class '0007'",
        "smaller": "cases of 108 values",
        "moved": "--test-range",
        "photos --test-range 2": "has no batches.meta",
        "predictions.csv --out .": "never replaced",
    }.items():
        assert message in refusal(f"{EVALUATE} {words}", capsys)
    assert not Path("evaluation").exists()


@pytest.mark.filterwarnings("error")
def test_a_name_gets_a_font_that_has_its_letters_or_gives_way_to_its_number():
    script, unassigned = "\u210a", "\U000f0000"  # of matplotlib's own fonts, STIX has the first and none the second
    assert fonts_for(["é", unassigned]) == ([], {unassigned})
    draw_confusion(figure := file_figure(), {(0, 0): 1, (1, 0): 1}, [script, "猫"])
    save_figure(figure, Path("names.png"))
    first, second = figure.axes[0].get_yticklabels()
    assert (first.get_text(), len(first.get_fontfamily())) == (script, 2)
    assert second.get_text() == ("class 1" if fonts_for("猫")[1] else "猫")


def test_the_picture_of_many_classes_keeps_the_commonest_mistake():
    counts = {(number, number): 5 for number in range(100)} | {(98, 99): 4, (0, 1): 1}
    draw_confusion(figure := file_figure(), counts, [f"${number}$" for number in range(100)])
    axes = figure.axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert (len(names), names[-2:]) == (MOST_CLASSES, ["$98$", "$99$"])
    assert axes.images[0].get_array()[-2, -2:].tolist() == pytest.approx([500 / 9, 400 / 9])
    assert axes.get_title().startswith("500 of 505 right")
