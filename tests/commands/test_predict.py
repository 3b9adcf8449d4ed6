import os
import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.spreadsheet import as_text
from providers import load_pickle
from tests.helpers.photos import CLASSES, command, held_batch, read_rows, refusal, train, write_photos
from tests.helpers.running import DEVICE, run


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photos()


@pytest.mark.parametrize(
    ("size", "options", "multiview"),
    [
        (10, "", False),
        (10, "--precision bf16", False),
        (10, "--inner-size 7", False),
        (10, "--inner-size 7", True),
        (10, "--data-provider cifar-cropped --crop-border 1", True),
        (130, "--inner-size 9", False),  # stored as JPEGs
        (130, "--inner-size 9", True),
    ],
)
def test_the_files_behind_a_test_batch_get_the_classes_of_test_only(size, options, multiview):
    train(size=size, options=options)
    batch, names = held_batch(), load_pickle("data/batches.meta")["label_names"]
    labels = np.ravel(batch["labels"])
    costs, cases = run(f"-f run --test-only --multiview-test {int(multiview)}").test_outputs[-1]
    run(f"-f run --write-features probs --feature-path probs --multiview-test {int(multiview)}")
    expected = load_pickle("probs/data_batch_2")["data"].reshape(-1, cases, 3).mean(axis=0)
    shutil.rmtree("data")

    files = shlex.join(batch["paths"])
    command(f"predict run {files} --out p.csv --csv-style plain {DEVICE} {'--multiview' * multiview}")
    rows = read_rows("p.csv")
    classes = np.array([names.index(row["class"]) for row in rows])
    assert [row["file"] for row in rows] == batch["paths"]
    assert classes.tolist() == expected.argmax(axis=1).tolist()
    assert (len(set(classes)), (classes != labels).sum()) == (3, costs["cost"][1])
    np.testing.assert_allclose([float(row["probability"]) for row in rows], expected.max(axis=1), atol=2e-6)


def test_unreadable_files_are_named_and_counted(photos, capsys):
    train()
    Path("photos/notes.jpg").write_text("no image")
    Path("photos/cut.png").write_bytes(Path("photos/007/1.png").read_bytes()[:100])
    Path("photos/.hidden").write_text("")
    for _ in range(2):  # the second call finds the first one's file among the images
        capsys.readouterr()
        command(f"predict run photos --out photos/p.csv --top 9 {DEVICE}")
        printed, errors = capsys.readouterr()
        assert [line.split(":")[0] for line in errors.splitlines()] == [
            "Left out photos/cut.png",
            "Left out photos/notes.jpg",
            "Left out 2 of 38, as named above.",
        ]
        assert printed == "Wrote 36 predictions to photos/p.csv\n"
    rows = read_rows("photos/p.csv")
    assert {row["file"] for row in rows} == set(photos)
    for row in rows:
        probabilities = [float(row[f"probability{place}"]) for place in ("", "_2", "_3")]
        assert (probabilities, sum(probabilities)) == (sorted(probabilities)[::-1], pytest.approx(1, abs=1e-5))


def test_names_stay_text_in_each_style(capsys):
    train()
    odd = os.fsdecode(b"@caf\xe9\n.png")
    shutil.copy("photos/007/1.png", odd)
    line = f"predict run {shlex.quote(odd)} --top 3 {DEVICE}"
    command(f"{line} --out comma.csv")
    command(f"{line} --out semicolon.csv --csv-style semicolon")
    assert Path("comma.csv").read_bytes().startswith(b'\xef\xbb\xbf"file","class","probability"')
    [comma], [semicolon] = read_rows("comma.csv"), read_rows("semicolon.csv", delimiter=";")
    assert comma["file"] == "'@caf\\udce9\n.png"
    assert {comma[f"class{place}"] for place in ("", "_2", "_3")} == {"'=1+1", "'007", CLASSES[2]}
    assert semicolon["probability"] == comma["probability"].replace(".", ",") != comma["probability"]
    capsys.readouterr()
    command(line)
    assert capsys.readouterr().out == Path("comma.csv").read_text("utf-8-sig")


def test_which_names_are_guarded():
    risky = [
        "=A1",
        " =A1",
        "+x",
        "-x",
        "@x",
        "\tx",
        "'x",
        "007",
        "3-4",
        "1/2",
        "1e5",
        "1.10",
        "5%",
        "MARCH1",
        "2-Sep",
        "5 pm",
        "123456789012345678",
    ]
    assert [as_text(name) for name in risky] == [f"'{name}" for name in risky]
    safe = ["cat", "a=b", "7", "0", "-1", "1.jpg", "2024/01/a.png", "", "may", "marker1", "5a"]
    assert [as_text(name) for name in safe] == safe


def test_a_failure_leaves_the_old_file(capsys):
    train()
    Path("p.csv").write_text("earlier")
    Path("empty").mkdir()
    for words, message in {
        "run layers.cfg empty --out p.csv": "no usable image among 1 files",
        "run gone --out p.csv": "gone: no such file",
        "gone photos --out p.csv": "gone does not exist",
        "run photos --out photos/007/1.png": "must end in .csv",
        "run photos --out p.csv/p.csv": "cannot be written",
        "run photos --out p.csv --threshold 0.3": "this net's is classes",
        "run photos --out p.csv --threshold 50": "no probability",
        "run photos --out p.csv --multiview": "no views",
        "run photos --out p.csv --output prob": "probs",
    }.items():
        assert message in refusal(f"predict {words} --force {DEVICE}", capsys)
    assert [(file.name, file.read_text()) for file in Path().glob("*p.csv*")] == [("p.csv", "earlier")]


def test_memory_does_not_grow_with_the_images(monkeypatch):
    train(size=128, options="--inner-size 8")
    monkeypatch.setattr("gpumodel.inference.model.MOST_CASES_AT_A_TIME", 16)
    monkeypatch.setattr("providers.datasets.parallel.usable_cores", lambda: 1)
    Image.new("RGB", (128, 128)).save("one.bmp")
    model, count = gpumodel.load("run", device="cpu", threads=1), 500
    tracemalloc.start()
    try:
        assert sum(len(prediction) for _, prediction in model.predict_files(["one.bmp"] * count)) == count
        assert tracemalloc.get_traced_memory()[1] < count * 128 * 128 * 3 / 2
    finally:
        tracemalloc.stop()
