"""The page that `evaluate` writes, and the overlays of `predict --explain`."""

import base64
import io
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.inference.explanation import Explainer
from gpumodel.show.overlay import overlay
from providers import load_image
from tests.helpers.photos import CLASSES, command, held_batch, read_rows, refusal, train, write_photos, write_rows
from tests.helpers.running import DEVICE

EVALUATE, PREDICT = (f"{verb} {DEVICE} --csv-style plain run" for verb in ("evaluate", "predict"))
PLAIN_TAGS = """html head meta title style body h1 h2 h3 p bdi dl div dt dd section table thead tbody tr th td span
    article figure figcaption img b i br"""


class Page(HTMLParser):
    def __init__(self, path="evaluation/report.html"):
        super().__init__()
        self.tags, self.text, self.files, self.sources, self.cells = set(), "", [], [], []
        self._inside = ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]
        is_shaded = tag == "td" and "style" in dict(attributes)
        self._inside = "cell" if is_shaded else self._inside if tag == "bdi" else tag

    def handle_data(self, text):
        self.text += text
        {"h3": self.files, "cell": self.cells}.get(self._inside, []).append(text)
        self._inside = ""


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "draw_confusion", "save_figure", "file_figure":  # drawing takes longer than all else here
        monkeypatch.setattr(f"gpumodel.commands.evaluate.{name}", lambda *arguments: None)
    return write_photos()


def test_the_page_has_the_scores_and_the_mistakes_by_loss_under_their_files_names(monkeypatch, capsys):
    train()
    monkeypatch.setattr("gpumodel.inference.model.MOST_CASES_AT_A_TIME", 4)
    capsys.readouterr()
    command(f"{EVALUATE} --worst 3")
    page, truth, outputs = Page(), np.array(held_batch()["labels"]), np.load("evaluation/outputs.npy")
    wrong = [case for case in outputs[range(len(truth)), truth].argsort() if outputs[case].argmax() != truth[case]]
    assert len(wrong) > 3 and page.files == [held_batch()["paths"][case] for case in wrong[:3]]
    assert f"{len(wrong)} of {len(truth)} cases are wrong" in page.text
    printed = [
        line.replace(": ", "") for line in capsys.readouterr().out.splitlines() if "ccuracy" in line or "F1" in line
    ]
    assert len(printed) == 3 and all(line in page.text for line in printed)
    assert page.cells == [
        cell for row in read_rows("evaluation/confusion.csv") for cell in [*row.values()][1:] if int(cell)
    ]
    pictures = [Image.open(io.BytesIO(base64.b64decode(source.split(";base64,")[1]))) for source in page.sources]
    assert len(pictures) == 9
    seen = np.array(pictures[0].resize((10, 10), Image.Resampling.BOX), float)
    assert abs(seen - load_image(Path(page.files[0]), gpumodel.load("run").preprocessor.recipe)).mean() < 8


def test_users_text_stays_text():
    name = "<img src=x onerror=alert(1)>&amp;\"'{x}"
    Path("photos", CLASSES[0]).rename(Path("photos", name))
    train()
    for number, file in enumerate(list(Path("photos").glob("*/*"))):
        file.rename(file.with_name(f"<script>{number}\n\u202e猫" + os.fsdecode(b"\xff.png")))
    command(f"{EVALUATE} photos --include-training")
    page = Page()
    assert page.tags <= set(PLAIN_TAGS.split()) and name in page.text
    assert all(source.startswith("data:image/jpeg;base64,") for source in page.sources)
    assert page.files and all("/<script>" in file and file.endswith("\\n\\u202e猫\\xff.png") for file in page.files)


def test_without_a_mistake_the_least_certain_cases_are_shown():
    train()
    command(f"{EVALUATE} photos --include-training")
    right = [row for row in read_rows("evaluation/predictions.csv") if row["class"] == row["true_class"]]
    write_rows("right.csv", [["file", "class"], *([row["file"], row["class"]] for row in right)])
    command(f"{EVALUATE} right.csv --include-training --worst 2")
    assert "No mistakes" in Page().text
    assert Page().files == [row["file"] for row in sorted(right, key=lambda row: float(row["probability"]))[:2]]


def test_several_labels_are_ranked_by_their_cross_entropy(photos):
    tags = {file: ["red", "red;green", "blue"][number] for file, number in photos.items()}
    write_rows("tags.csv", [["file", "tags"], *tags.items()])
    train("--src tags.csv", task="labels")
    command(f"{EVALUATE} tags.csv --include-training --worst 4")
    actual = np.array([[name in own for name in ("blue", "green", "red")] for own in tags.values()])
    outputs = np.load("evaluation/outputs.npy")
    losses = -np.log(np.where(actual, outputs, 1 - outputs)).sum(axis=1) * ((outputs > 0.5) != actual).any(axis=1)
    assert Page().files == [list(tags)[case] for case in np.argsort(-losses)[:4]]


def test_a_regression_is_ranked_by_its_scaled_errors_and_has_a_panel_for_each_target(photos):
    targets = np.random.default_rng(0).normal(size=(len(photos), 2)) * [1000, 0.01]
    write_rows("a.csv", [["file", "big", "small"], *([file, *row] for file, row in zip(photos, targets, strict=True))])
    train("--src a.csv", task="regression", outputs=2, rate=1e-7)
    command(f"{EVALUATE} a.csv --include-training --worst 4")
    errors = (np.load("evaluation/outputs.npy") - targets) / gpumodel.load("run").trained.preprocessing.target_std
    assert Page().files == [list(photos)[case] for case in np.argsort(-(errors**2).sum(axis=1))[:4]]
    command(f"{PREDICT} photos/007/0.jpg --explain why")
    assert Image.open("why/0.jpg.png").size == (2 * 230 + 4, 230)


def test_each_file_gets_the_overlay_of_its_class_under_a_name_of_its_own():
    train()
    shutil.copy("photos/007/0.jpg", "photos/007/0.JPG")
    shutil.copy("photos/007/0.jpg", Path("photos/007", "é" * 125 + ".jpg"))
    command(f"{PREDICT} photos --explain why --out p.csv")
    rows, model = read_rows("p.csv"), gpumodel.load("run")
    assert len({row["overlay"].lower() for row in rows}) == len(list(Path("why").glob("*/*"))) == 38
    explainer = Explainer(model)
    for row in rows[-12::4]:
        assert row["overlay"] == f"why/{row['file'].removeprefix('photos/')}.png"
        image = load_image(Path(row["file"]), model.preprocessor.recipe)
        expected = overlay(image, explainer.relevance([image], [model.class_names.index(row["class"])])[0])
        np.testing.assert_allclose(np.array(Image.open(row["overlay"]), int), np.array(expected, int), atol=1)


def test_an_overlay_is_lightest_at_the_most_relevant_place():
    relevance = np.zeros((224, 300))
    relevance[20, 250], relevance[100, 30], relevance[5, 5] = 2, 1, -9
    grey = np.array(overlay(np.full((224, 300, 1), 90, np.uint8), relevance).convert("L"))
    assert grey[20, 250] > grey[100, 30] > grey[5, 5] == grey[0, 0]


def test_overlays_follow_the_rule_for_output(capsys):
    train()
    line = f"{PREDICT} photos/007/0.jpg photos/007/1.png --explain why"
    command(line)
    command(line)
    Path("why/1.png.png").write_text("mine")
    Path("why/0.jpg.png").unlink()
    assert "--force" in refusal(line, capsys) and not Path("why/0.jpg.png").exists()
    command(f"{line} --force")
    shutil.copy("photos/007/0.jpg", "why")
    assert "is an input" in refusal(f"{PREDICT} why/0.jpg why/0.jpg.png --explain why --force", capsys)
    assert "among the images" in refusal(f"{PREDICT} photos --explain photos/why", capsys)
    assert "is no folder" in refusal(f"{PREDICT} photos --explain layers.cfg", capsys)
