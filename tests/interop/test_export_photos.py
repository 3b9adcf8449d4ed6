"""A stranger with an export's description, Pillow and nothing of gpumodel gets what `predict` gets."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpumodel
from tests.helpers.photos import train, write_photos
from tests.helpers.runtimes import FILES, each_format, export, load, require

ROUNDINGS = {"down": math.floor, "up": math.ceil, "to even": round}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    require("onnx")
    write_photos(each=4)


def prepared(file, photo):
    image = Image.open(file)
    if photo["jpeg_draft"]:
        image.draft(None, (photo["jpeg_draft"],) * 2)
    image = ImageOps.exif_transpose(image)
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(photo["mode"])

    size = np.array([photo["width"], photo["height"]])
    factor = (min if photo["fit"] == "pad" else max)(size / image.size)
    resized = size if photo["fit"] == "squash" else np.round(factor * np.array(image.size))
    if side := photo["shorter_side"]:
        factor, resized = side / min(image.size), side * np.array(image.size) // min(image.size)
    resampling = Image.Resampling[photo["filter" if factor < 1 else "enlarging_filter"]]
    offsets = np.array([ROUNDINGS[photo["centre_rounding"]](margin / 2) for margin in abs(resized - size)])
    corner = -offsets if photo["fit"] == "pad" else offsets
    box = np.array([*corner, *(corner + size)])

    def through_jpeg(image, is_due):
        if not (photo["jpeg_quality"] and is_due):
            return image
        image.save(encoded := io.BytesIO(), "JPEG", quality=photo["jpeg_quality"])
        return Image.open(encoded)

    if photo["resize_box"]:
        image = image.resize(tuple(size), resampling, tuple(box * np.tile(image.size, 2) / np.tile(resized, 2)))
    else:
        image = image.resize(tuple(map(int, resized)), resampling)
        image = through_jpeg(image, photo["jpeg_before_cut"]).crop(tuple(box))
    return np.atleast_3d(through_jpeg(image, not photo["jpeg_before_cut"]))


def new_photos():
    """Wide, tall, tiny, large enough for a draft, transparent, and on its side."""
    rng, turned = np.random.default_rng(1), Image.Exif()
    turned[0x0112] = 6
    shapes = {"wide.png": (20, 37, 3), "tall.png": (42, 20, 3), "tiny.png": (5, 7, 3), "large.jpg": (96, 160, 3)}
    shapes |= {"glass.png": (20, 30, 4), "turned.jpg": (20, 34, 3)}
    for name, shape in shapes.items():
        image = Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8))
        image.save(name, **{"exif": turned} if name.startswith("turned") else {})
    return list(shapes)


def assert_followable(kind, capsys):
    printed = export(f"run --out {FILES[kind]}", capsys)
    exported, model = load(Path(FILES[kind])), gpumodel.load("run", device="cpu", precision="fp32")
    photo, files = exported.description["photo"], new_photos()
    got = exported.run(images=np.stack([prepared(file, photo) for file in files]))
    for file, probs in zip(files, got["probs"], strict=True):
        [(_, prediction)] = model.predict_files(file)
        np.testing.assert_allclose(probs, prediction.values[0], atol=1e-5, err_msg=file)
    assert got["probs"].std(axis=0).min() > 0.02
    assert all(step in printed for step in photo["steps"])
    return " ".join(photo["steps"])


@each_format
def test_the_usual_recipe(kind, capsys):
    require(kind)
    train(options="--inner-size 7")
    assert "Crop the centre, 10 high and 10 wide" in assert_followable(kind, capsys)


@pytest.mark.parametrize(
    ("making", "words"), [("--fit pad", "with black"), ("--fit squash", "Squash"), ("--channels 1", "grey")]
)
def test_the_options_of_make_data(making, words, capsys):
    train(f"--src photos {making}")
    assert words in assert_followable("onnx", capsys)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"filter": "area", "jpeg_quality": 95}, "BOX filter (BICUBIC to enlarge)"),
        ({"fit": "cover", "jpeg_quality": 90}, "and decode that. Crop the centre"),
        ({"filter": "bilinear", "shorter_side": 13}, "its shorter side is 13"),
    ],
)
def test_the_recipes_of_published_data_and_models(changes, words, capsys):
    train(options="--inner-size 7")
    model = gpumodel.load("run")
    model.checkpoint["model_state"]["preprocessing"]["recipe"] |= changes
    Path("run").rename("earlier")
    model.save("run")
    assert words in assert_followable("onnx", capsys)


def test_a_net_of_other_values_than_pixels_has_no_such_description(capsys):
    x = np.random.default_rng(0).normal(size=(8, 4, 4, 3))
    gpumodel.train(x, [0, 1] * 4, epochs=1, device="cpu", threads=1).save("floats")
    assert "photo" not in export("floats --out m.onnx", capsys)
    assert load(Path("m.onnx")).description["photo"] is None
