"""make-data arrays."""

from pathlib import Path

import numpy as np
import pytest

from providers.errors import UserError
from tests.helpers.image_files import meta_of, served, stored
from tests.providers.making import make

IMAGES = np.random.default_rng(0).integers(256, size=(10, 3, 5, 6)).astype(np.uint8)
CLASSES = np.arange(10) % 2


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(*options, **arrays):
    np.savez_compressed("a.npz", **arrays)
    make("arrays", "--src", "a.npz", "--out", "out", *options)
    return meta_of("out")


def rows(part):
    return [int(path.rpartition("[")[2][:-1]) for path in stored("out", part, "paths")]


@pytest.mark.parametrize(
    ("given", "planes", "is_8bit"),
    [
        (IMAGES, IMAGES, True),
        (IMAGES.transpose(0, 2, 3, 1).astype(">f8"), IMAGES, True),
        (IMAGES[:, 0], IMAGES[:, :1], True),
        (IMAGES / 255, IMAGES / 255, False),
        (IMAGES.reshape(10, -1), IMAGES.reshape(10, -1, 1, 1), False),
    ],
)
def test_inputs_arrive_with_their_labels(given, planes, is_8bit):
    meta = convert(X=given, Y=CLASSES, class_names=np.array([b"even", b"odd"]))
    provider, (data, labels) = served("out", "test")
    expected = planes[rows("test")] - planes[rows("train")].mean(axis=0)
    np.testing.assert_allclose(data.T, expected.reshape(2, -1), atol=1e-4)
    assert (labels[0].tolist(), meta["label_names"]) == (CLASSES[rows("test")].tolist(), ["even", "odd"])
    assert provider.get_data_shape() == planes.shape[1:]
    assert provider.has_8bit_images == ("recipe" in provider.describe_preprocessing()) == is_8bit


@pytest.mark.parametrize(
    ("labels", "task", "names", "expected"),
    [
        (CLASSES + 1.0, "classes", ["1", "2"], CLASSES),
        (np.array(["b", "a"])[CLASSES], "classes", ["a", "b"], 1 - CLASSES),
        (np.eye(2)[CLASSES], "classes", ["0", "1"], CLASSES),
        (np.tri(2, dtype=bool)[CLASSES], "labels", ["0", "1"], [[0], [0, 1]] * 5),
        (np.arange(10) / 4, "regression", ["0"], np.arange(10)[:, None] / 4),
    ],
)
def test_the_labels_decide_the_task(labels, task, names, expected):
    meta = convert(arr_0=IMAGES, arr_1=labels)
    assert (meta["task"], meta["label_names"]) == (task, names)
    np.testing.assert_equal(stored("out", "train", "labels"), [expected[row] for row in rows("train")])


def test_npy_files_in_a_pair_or_in_a_folder_with_parts():
    Path("src").mkdir()
    arrays = {"x_train": IMAGES, "y_train": CLASSES, "test_images": ~IMAGES[:3], "test_labels": CLASSES[:3]}
    for name, array in arrays.items():
        np.save(f"src/{name}", array)
    make("arrays", "--src", "src", "--out", "out")
    assert meta_of("out")["parts"] == {"train": {1: 10}, "test": {2: 3}}
    make("arrays", "--src", "src/x_train.npy", "--labels", "src/y_train.npy", "--out", "pair", "--layout", "nhwc")
    assert (meta_of("pair")["parts"], meta_of("pair")["num_colors"]) == ({"train": {1: 8}, "test": {2: 2}}, 6)
    with pytest.raises(UserError, match="--labels"):
        make("arrays", "--src", "src/x_train.npy", "--out", "alone")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_val": IMAGES}, "Name them x and y"),
        ({"images": IMAGES}, "could both be meant"),
        ({"y": CLASSES[:9]}, r"shape \(9,\), but .* 10 cases"),
        ({"y": CLASSES.astype(object)}, "a.npz: y: not an .npy file of numbers"),
        ({"y": CLASSES * 7 + 20}, "classes or amounts"),
        ({"y": np.where(CLASSES, np.nan, 0)}, "y: case 1 holds NaN"),
        ({"x": np.where(CLASSES, 1e300, 0.5)[:, None]}, "x: case 1 holds NaN or infinity"),
        ({"x": IMAGES[..., :3]}, "Give --layout"),
        ({"x": CLASSES}, "Inputs are numbers of shape"),
        ({"x_test": IMAGES[:, :, 1:], "y_test": CLASSES}, "x_test: its cases have another shape"),
        ({"classes": ["only"]}, "label 1 has none of the 1 names"),
    ],
)
def test_wrong_arrays_are_named(arrays, message):
    with pytest.raises(UserError, match=message):
        convert(**{"x": IMAGES, "y": CLASSES} | arrays)
    assert not Path("out").exists()
