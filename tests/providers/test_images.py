"""make-data images, on a folder for each class."""

import io
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from providers import Recipe, load_image
from providers.datasets import assembling
from providers.datasets.splitting import Division, divide
from providers.errors import UserError
from tests.helpers.image_files import class_folders, contents, meta_of, save, served, stored
from tests.providers.making import make

SRC = Path("src")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(*options, out="out", size=4):
    make("images", "--src", SRC, "--out", out, "--size", size, *options)
    return meta_of(out)


def classes(part, out="out"):
    return Counter(meta_of(out)["label_names"][label] for label in stored(out, part, "labels"))


def noise(count, shape, classes="ab"):
    rng = np.random.default_rng(0)
    for index in range(count):
        save(SRC / classes[index % 2] / f"{index}.png", rng.integers(256, size=shape))


def test_the_split_is_stratified_and_each_case_keeps_its_label_and_path():
    class_folders(SRC, {"owl10": 20, "Owl9": 10, "pair": 2, "single": 1})
    before = contents(SRC)
    meta = convert("--per-batch", 10)
    assert contents(SRC) == before
    assert meta["label_names"] == ["Owl9", "owl10", "pair", "single"]
    assert classes("test") == {"owl10": 4, "Owl9": 2, "pair": 1}
    assert meta["parts"] == {"train": {1: 9, 2: 9, 3: 8}, "test": {4: 7}}
    assert (meta["num_colors"], meta["mirror"]) == (1, 0)
    _, (data, labels) = served("out", "train")
    paths = [Path(path) for path in stored("out", "train", "paths")]
    values = [int(path.stem) for path in paths]
    np.testing.assert_allclose(data[0], values - np.mean(values), atol=1e-4)
    assert [meta["label_names"][int(label)] for label in labels[0]] == [path.parent.name for path in paths]
    assert sorted(values + [int(Path(path).stem) for path in stored("out", "test", "paths")]) == list(range(33))
    assert np.count_nonzero(np.diff(labels[0])) > 4


def test_the_seed_alone_decides():
    class_folders(SRC, {"a": 20, "b": 20})
    for out, seed in ("x", 1), ("y", 1), ("z", 2):
        convert("--seed", seed, "--test-share", 0.5, out=out)
    assert contents("x") == contents("y")
    assert set(stored("x", "test", "paths")) != set(stored("z", "test", "paths"))
    assert classes("test", "z") == {"a": 10, "b": 10}


def test_rare_labels_and_every_band_of_targets_reach_both_parts():
    labels = [[0, 1]] * 2 + [[0]] * 48 + [[]] * 50
    test = divide(labels, ["train"] * 100, "labels", Division(0.1))["test"]
    assert Counter(len(labels[case]) for case in test) == {2: 1, 1: 5, 0: 5}
    test = divide([[case] for case in range(200)], ["train"] * 200, "regression", Division(0.1))["test"]
    assert Counter(case // 20 for case in test) == dict.fromkeys(range(10), 2)


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        (["train"], {"train": 8, "test": 2}),
        (["Train", "test"], {"train": 10, "test": 8}),
        (["train", "valid", "test"], {"train": 10, "test": 8, "held-out": 6}),
    ],
)
def test_the_sources_own_parts(folders, sizes):
    for count, name in zip((5, 4, 3), folders, strict=False):
        class_folders(SRC / name, {"a": count, "b": count}, first=20 * count)
    meta = convert()
    assert meta["label_names"] == ["a", "b"]
    assert {part: sum(batches.values()) for part, batches in meta["parts"].items()} == sizes


def test_train_may_be_a_class():
    class_folders(SRC, {"bus": 2, "train": 2, "train/steam": 3})
    convert()
    assert classes("train") + classes("test") == {"bus": 2, "train": 5}


def test_unreadable_files_are_named_and_counted_and_hidden_ones_passed_over(capsys):
    class_folders(SRC, {"a": 2, "b": 2, ".cache": 2})
    for name in "a/notes.jpg", "a/._0.png", "a0/bad.png", "README":
        (SRC / name).parent.mkdir(exist_ok=True)
        (SRC / name).write_text("text")
    assert convert()["label_names"] == ["a", "b"]
    assert classes("train") == {"a": 1, "b": 1}
    assert [line.split(":")[0] for line in capsys.readouterr().err.splitlines()] == [
        "Left out src/README",
        "Left out src/a/notes.jpg",
        "Left out src/a0/bad.png",
        "Left out 3 of 7, as named above.",
        "The class 'a0' has no usable case, and is left out.",
    ]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({}, [], "no usable image among 1 files"),
        ({"a": 3}, [], "of the class 'a'"),
        ({"a": 1, "b": 1}, [], "left to test on"),
        ({"train/a": 1, "train/b": 1, "val/B": 1}, [], "'B' has cases to test on"),
        ({"a": 2, "b": 2}, ["--out", "src/out"], "lies in src"),
        ({"a": 2, "b": 2}, ["--src", "src/a"], "has no folders"),
        ({"a": 2, "b": 2}, ["--src", "nowhere"], "no such file or folder"),
        ({"a": 2, "b": 2}, ["--task", "labels"], "give a CSV file"),
    ],
)
def test_what_cannot_work_is_an_error_and_leaves_nothing(counts, options, message):
    (class_folders(SRC, counts) / "text").mkdir(parents=True)
    (SRC / "text/x.png").write_text("text")
    with pytest.raises(UserError, match=message):
        convert(*options)
    assert not list(Path().rglob("out"))


@pytest.mark.parametrize(
    ("size", "options", "kind"), [(9, ["--fit", "pad"], "cifar"), (130, [], "image"), (130, ["--lossless"], "cifar")]
)
def test_the_recipe_gives_the_very_pixels_that_a_test_serves(size, options, kind):
    noise(10, (11, 20, 3))
    meta = convert(*options, size=size)
    assert meta["dp_type"] == kind

    def from_files(part):
        return np.stack([load_image(path, recipe) for path in stored("out", part, "paths")])

    provider, (data, *_) = served("out", "test")
    description = provider.describe_preprocessing()
    recipe = Recipe.from_description(description["recipe"])
    expected = from_files("test").transpose(0, 3, 1, 2) - description["mean"] + description["offset"]
    np.testing.assert_array_equal(data.T, expected.reshape(2, -1))

    train = from_files("train")
    np.testing.assert_allclose(meta["data_mean"].ravel(), train.mean(axis=0).transpose(2, 0, 1).ravel(), rtol=1e-6)
    stdevs, directions = meta["color_pca"]
    np.testing.assert_allclose(directions * stdevs**2 @ directions.T, np.cov(train.reshape(-1, 3).T, bias=True))


def test_one_colour_file_makes_all_colour_unless_told_otherwise():
    save(class_folders(SRC, {"a": 2, "b": 2}) / "b/red.png", [[[255, 0, 0]]])
    assert (convert()["num_colors"], convert("--channels", 1, out="grey")["num_colors"]) == (3, 1)


def test_memory_holds_far_less_than_the_data(monkeypatch):
    monkeypatch.setattr("providers.datasets.parallel.usable_cores", lambda: 1)
    noise(600, (1, 1))
    convert(out="warm")  # so that imports don't count
    tracemalloc.start()
    try:
        convert("--per-batch", 20, size=200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 600 * 200 * 200 / 3


def test_an_interrupt_leaves_nothing(monkeypatch):
    def save_and_interrupt(*arguments, save=assembling.save_pickle):
        save(*arguments)
        assert not list(Path("out").glob("[!.]*"))
        raise KeyboardInterrupt

    class_folders(SRC, {"a": 2, "b": 2})
    monkeypatch.setattr(assembling, "save_pickle", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert()
    assert not Path("out").exists()


def test_a_terminal_gets_a_progress_bar_and_only_what_it_can_print(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    class_folders(SRC, {"caf\N{LATIN SMALL LETTER E WITH ACUTE}": 2, "\x1b[2J": 2})
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    convert()
    assert "reading:   0%|" in sys.stderr.getvalue()
    assert rb"'\x1b[2J', caf\xe9" in sys.stdout.buffer.getvalue()
