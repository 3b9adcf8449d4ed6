"""gpumodel data, on every kind of batch folder."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpumodel.commands import main
from tests.helpers.batch_folders import dump, encode
from tests.helpers.image_files import class_folders, contents, meta_of, served, stored

KINDS = ["cifar", "rows", "image", "matrices"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    assert main(shlex.split(line)) == 0


def old_folder(kind, name="old", names="abc", first=0):
    """Three batches of ten, as other programs write them. All pixels of case v are v, and its class is v % 3."""
    meta = {"label_names": list(names), "num_vis": 12, "data_mean": np.zeros((12, 1))}
    extra = {"image": {"batch_size": 10, "label_offset": -1}, "matrices": {"dims": [12, 1], "num_classes": 3}}
    dump(Path(name, "batches.meta"), meta | extra.get(kind, {}))
    for number, values in enumerate(np.arange(first, first + 30).reshape(3, 10), start=1):
        columns, path = np.tile(values.astype(np.uint8), (12, 1)), Path(name, f"data_batch_{number}")
        batch = {"data": columns.T if kind == "rows" else columns, "labels": values % 3, "ids": values.tolist()}
        if kind == "matrices":
            dump(path, {"matrices": [columns, values[None] % 3], "ids": values})
        elif kind == "image":
            batch |= {
                "data": [encode(row.reshape(2, 2, 3)) for row in columns.T],
                "labels": (values[:, None] % 3 + 1).tolist(),
            }
            for part in 0, 1:
                dump(path / f"part{part}", {key: items[5 * part : 5 * part + 5] for key, items in batch.items()})
        else:
            dump(path, batch | {"batch_label": "of the batch"})


def cases(part):
    """Each case's value and class name, as its provider serves them."""
    provider, (data, labels, *_) = served("new", part)
    mean = 0 if "dims" in provider.batch_meta else provider.batch_meta["data_mean"][0]
    values = np.rint(data[0] + mean).astype(int).tolist()
    assert values == stored("new", part, "ids")
    return [
        (value, provider.batch_meta["label_names"][int(label)]) for value, label in zip(values, labels[0], strict=True)
    ]


def expected(values, names="abc"):
    return [(value, names[value % 3]) for value in values]


@pytest.mark.parametrize("kind", KINDS)
def test_shuffle_and_sort_keep_each_case_whole_and_in_its_part(kind):
    old_folder(kind)
    before = contents("old")
    run("data shuffle old --test-range 3 --per-batch 12 --out new")
    assert sorted(cases("train")) == expected(range(20)) != cases("train")
    assert sorted(cases("test")) == expected(range(20, 30))
    run("data shuffle old --test-range 3 --per-batch 12 --out again")
    assert contents("again") == contents("new")
    shuffled = cases("train")
    Path("new").rename("shuffled")
    run("data sort shuffled --out new")
    assert cases("train") == sorted(shuffled, key=lambda case: case[1])
    assert contents("old") == before


@pytest.mark.parametrize("kind", KINDS)
def test_split_is_stratified_and_takes_the_mean_from_the_new_training_part(kind):
    old_folder(kind)
    run("data split old --train-range 1-3 --test-share 0.6 --out new")
    assert Counter(name for _, name in cases("test")) == {"a": 6, "b": 6, "c": 6}
    assert sorted(cases("train") + cases("test")) == expected(range(30))
    if kind != "matrices":
        np.testing.assert_allclose(meta_of("new")["data_mean"], np.mean(stored("new", "train", "ids")), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_merge_matches_classes_by_name(kind):
    old_folder(kind)
    old_folder(kind, "other", "cda", first=30)
    run("data merge old other --test-range 3 --out new")
    assert served("new", "test")[0].get_num_classes() == 4
    assert sorted(cases("train")) == expected(range(20)) + expected(range(30, 50), "cda")
    assert sorted(cases("test")) == expected(range(20, 30)) + expected(range(50, 60), "cda")


def test_what_is_dropped_is_said(capsys):
    old_folder("cifar")
    run("data shuffle old --train-range 1-3 --out new")
    assert "batch_label" in capsys.readouterr().err
    assert sorted(cases("train")) == expected(range(30))


@pytest.mark.parametrize(
    "line", ["shuffle parts", "sort parts", "split parts", "shuffle parts --test-range 2", "merge parts other"]
)
def test_held_out_cases_stay_held_out(line):
    old_folder("cifar")
    old_folder("cifar", "more", first=30)
    run("data shuffle old --train-range 1 --test-range 2 --out parts")
    run("data shuffle more --test-range 3 --out other")
    run(f"data {line} --out new")
    assert sorted(cases("held-out")) == expected(range(20, 30))
    assert not set(cases("held-out")) & {*cases("train"), *cases("test")}


def test_a_split_pools_no_unrecorded_batches_unasked(capsys):
    old_folder("cifar")
    assert main(["data", "split", "old", "--out", "new"]) == 1
    assert "only --train-range if all are for training" in capsys.readouterr().err


def test_parts_are_known_though_a_batch_is_gone_or_another_is_tested_on():
    old_folder("cifar")
    run("data shuffle old --test-range 3 --per-batch 5 --out parts")
    Path("parts/data_batch_1").unlink()
    run("data shuffle parts --out new")
    assert sorted(cases("test")) == expected(range(20, 30))
    Path("new").rename("first")
    run("data shuffle parts --test-range 2 --out new")
    assert sorted(cases("held-out")) == expected(range(20, 30))


def test_ranges_for_a_merge_are_for_the_folders_that_need_them():
    old_folder("cifar")
    old_folder("cifar", "more", first=30)
    run("data shuffle more --test-range 3 --out marked")
    run("data merge old marked --test-range 3 --out new")
    assert sorted(cases("test")) == expected(range(20, 30)) + expected(range(50, 60))


def test_shuffle_spreads_sorted_classes_over_all_batches():
    old_folder("cifar")
    run("data sort old --train-range 1-3 --per-batch 10 --out sorted")
    run("data shuffle sorted --per-batch 10 --out new")
    labels = np.reshape(stored("new", "train", "labels"), (3, 10))
    assert [len(set(batch)) for batch in labels] == [3, 3, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_copies_never_end_up_on_both_sides(kind, capsys):
    old_folder(kind)
    old_folder(kind, "other", first=21)
    run("data merge old other --test-range 3 --out merged")
    assert "Copies left out, as named above: 9." in capsys.readouterr().err
    assert sorted(stored("merged", "test", "ids")) == [20, *range(41, 51)]
    run("data merge old other --train-range 1-3 --out pooled")
    run("data split pooled --test-share 0.5 --out new")
    assert len(cases("train") + cases("test")) == 60 and not set(cases("train")) & set(cases("test"))


def test_a_sheet_replaces_only_a_sheet(capsys):
    old_folder("cifar")
    for _ in range(2):
        run("data info old")
    Path("old-samples.png").write_text("mine")
    assert main(["data", "info", "old"]) == 1
    assert "--force" in capsys.readouterr().err and Path("old-samples.png").read_text() == "mine"
    run("data info old --force")
    assert Image.open("old-samples.png").format == "PNG"


@pytest.mark.parametrize("kind", KINDS)
def test_info_counts_each_class_of_each_part(kind, capsys):
    old_folder(kind)
    run("data info old --test-range 3")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Train: 20 cases in batches 1-2", "train test class", "7 3 a", "7 3 b", "6 4 c"} <= set(lines)
    assert Path("old-samples.png").exists() == (kind != "matrices")


def test_the_sheet_has_a_row_of_samples_for_each_class():
    old_folder("cifar")
    run("data info old --sheet sheet.png")
    sheet = np.asarray(Image.open("sheet.png"))
    assert sheet[60::106, 46::88, 0].tolist() == np.arange(30).reshape(10, 3).T.tolist()
    assert sheet[:18].min() < 100  # the class's name


def test_info_on_targets(capsys):
    np.savez("a.npz", x=np.arange(16).reshape(4, 2, 2), y=[0.5, 0.5, 2.5, 2.5], target_names=["size"])
    run("make-data arrays --src a.npz --out old")
    run("data info old")
    assert "0.5 1.5 2.5 1 size Samples: old-samples.png" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("merge old grey --out new", "differ in their shape"),
        ("merge grey padded --out new", "differ in their way of storing"),
        ("shuffle old --out new", "Give --test-range and --train-range"),
        ("merge old old --out new", "Give --test-range and --train-range"),
        ("shuffle old --test-range 2 --out new", "may be for training or held out"),
        ("shuffle old --test-range 2 --train-range 1-2 --out new", "Batch 2 is in both"),
        ("sort old --out old/new", "lies in old"),
        ("sort old --out grey", "not empty"),
        ("info old --sheet old/new", "lies in old"),
        ("shuffle old --test-range 4 --out new", "has no batch 4"),
        ("info src", "not a batch folder"),
    ],
)
def test_refusals_change_nothing(line, message, capsys):
    old_folder("cifar")
    class_folders(Path("src"), {"a": 2, "b": 2})
    run("make-data images --src src --out grey --size 2")
    run("make-data images --src src --out padded --size 2 --fit pad")
    before = contents(".")
    assert main(["data", *line.split()]) == 1
    assert message in capsys.readouterr().err
    assert contents(".") == before
