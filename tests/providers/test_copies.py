"""Identical cases never stand on both sides of a split."""

from pathlib import Path

import numpy as np
import pytest

from gpumodel.experiments.array_data import ArrayData
from providers.digests import case_digest, recorded_digests
from providers.errors import UserError
from tests.helpers.image_files import meta_of, save, served, stored
from tests.providers.making import make

IMAGES = np.random.default_rng(0).integers(256, size=(30, 4, 4, 3), dtype=np.uint8)
CLASSES = np.arange(30) % 2


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inputs(part):
    return [case.tobytes() for case in served("out", part)[1][0].T]


@pytest.mark.parametrize("source", ["folders", "jpegs", "csv", "images", "vectors"])
def test_copies_stay_on_one_side_even_under_other_labels(source):
    chosen, labels = np.arange(90) % 30, [*CLASSES, *CLASSES, *CLASSES[:25], *(1 - CLASSES[25:])]
    if source in ("images", "vectors"):
        np.savez("a.npz", x=IMAGES[chosen] if source == "images" else IMAGES[chosen, 0, 0] / 7, y=labels)
        make("arrays", "--src", "a.npz", "--out", "out", "--layout", "nhwc")
    else:
        files = [Path(f"src/{label}/image{case}") for case, label in enumerate(labels)]
        for case, file in enumerate(files):
            save(file, IMAGES[chosen[case]], "PNG" if case < 30 else "BMP")
        Path("t.csv").write_text("".join(f"{file},{file.parent.name}\n" for file in files))
        size = 130 if source == "jpegs" else 4
        make("images", "--src", "t.csv" if source == "csv" else "src", "--out", "out", "--size", size)
    assert (len(inputs("train")), len(inputs("test"))) == (72, 18)
    assert not set(inputs("train")) & set(inputs("test"))


def test_copies_in_given_parts_are_left_out_and_named(capsys):
    for part, cases in {"train": [0, 1, 2, 3], "val": [3, 4, 5], "test": [0, 5, 6, 7]}.items():
        for case in cases:
            save(Path(f"src/{part}/{CLASSES[case]}/{case}.png"), IMAGES[case])
    make("images", "--src", "src", "--out", "out", "--size", 4)
    kept = [sorted(int(Path(path).stem) for path in stored("out", part, "paths")) for part in meta_of("out")["parts"]]
    assert kept == [[0, 1, 2, 3], [4, 5], [6, 7]]
    notes = capsys.readouterr().err.replace(f"{Path.cwd()}/", "")
    assert "Left out src/val/1/3.png: identical to src/train/1/3.png" in notes and "named above: 3." in notes


def test_the_meta_has_each_batchs_digests():
    np.savez("a.npz", x=IMAGES, y=CLASSES)
    make("arrays", "--src", "a.npz", "--out", "out", "--layout", "nhwc")
    rows = [int(path.rpartition("[")[2][:-1]) for path in stored("out", "train", "paths")]
    expected = [case_digest(IMAGES[row].transpose(2, 0, 1)) for row in rows]
    assert recorded_digests(meta_of("out"), [1]).tolist() == expected


def test_python_leaves_out_test_cases_that_it_trains_on():
    data = ArrayData((IMAGES[:20], CLASSES[:20]), (IMAGES[18:].astype(float), CLASSES[18:]), None, None, 0)
    assert data.meta["parts"] == {"train": {1: 20}, "test": {2: 10}}
    assert "test x[1]: identical to x[19]" in data.notes[0]
    with pytest.raises(UserError, match="Every case of the test part is a copy"):
        ArrayData((IMAGES, CLASSES), (IMAGES[:5], CLASSES[:5]), None, None, 0)


def test_vectors_of_few_possible_values_are_no_copies():
    bits = np.random.default_rng(0).integers(2, size=(100, 2))
    data = ArrayData((bits[:80], bits[:80].sum(1) % 2), (bits[80:], bits[80:].sum(1) % 2), None, None, 0)
    assert (data.meta["parts"]["test"], data.notes) == ({2: 20}, [])
