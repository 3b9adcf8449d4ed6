"""Masks and target pictures from Python, and the tiling of large pictures."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.inference import InputError
from gpumodel.inference.pixelwise.scores import MaskScores
from providers.pixelwise.task import resized
from tests.helpers import runtimes
from tests.helpers.shapes import boxes, write, write_boxes

QUICK = {"device": "cpu", "threads": 1, "precision": "fp32"}
POINTWISE = """
[pixels]
type=data
dataIdx=0
[masks]
type=data
dataIdx=1
[scores]
type=conv
inputs=pixels
filters=3
filterSize=1
[probs]
type=softmax
perPixel=true
[cost]
type=cost.pixels
inputs=masks,probs
"""
RATES = "[scores]\noptimizer=adamw\nepsW=0.1\nepsB=0.1\n[cost]\ncoeff=1\nignore=255\n"


def pointwise(**options):
    """A net whose answer for a pixel depends on no other, so that tiles cannot change it."""
    pictures, masks = boxes(8)
    options = {"size": (16, 24), **options}
    return gpumodel.train(pictures, None, POINTWISE, RATES, masks=masks, epochs=3, options=options, **QUICK)


@pytest.fixture(scope="module")
def model():
    return pointwise()


def probabilities(model, picture):
    scale = model.trained.preprocessing.normalisation
    powers = np.exp((picture - np.array(scale.mean)) / scale.std @ model.weights("scores") + model.biases("scores"))
    return powers / powers.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("size", [(1, 2), (16, 24), (17, 25), (9, 200), (131, 67)])
@pytest.mark.parametrize("tta", [None, "mirror"])
def test_tiles_give_each_pixel_its_own_answer(model, size, tta):
    pictures = np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
    prediction = model.predict(pictures, tta=tta)
    np.testing.assert_allclose(prediction.values, probabilities(model, pictures), atol=1e-5)
    np.testing.assert_array_equal(model.predict_picture(pictures[1], tta), prediction.classes[1])


def test_the_answer_for_a_shrunk_picture_is_enlarged_bilinearly():
    model, picture = pointwise(shrink=2), np.random.default_rng(0).integers(256, size=(150, 70, 3), dtype=np.uint8)
    planes = probabilities(model, resized(picture, 75, 35, False)).astype(np.float32).transpose(2, 0, 1)
    wanted = np.dstack([Image.fromarray(plane).resize((70, 150), Image.Resampling.BILINEAR) for plane in planes])
    np.testing.assert_allclose(model.predict([picture]).values[0], wanted, atol=1e-5)


def test_arrays_and_files_get_the_same_scores(model):
    masks = write_boxes("new", "masks", [(40, 50), (20, 30)], seed=1)
    found = list(model.predict_files("new"))
    pictures = [model.trained.preprocessing.pixelwise.pictures.read(file, "") for [file], _ in found]
    assert all((prediction.classes[0] == mask).all() for (_, prediction), mask in zip(found, masks, strict=True))

    masks[0][:10] = np.where(masks[0][:10], 0, 2)
    write("masks/0.png", masks[0])
    from_files, from_arrays = model.evaluate("new", "masks", page="page.html"), model.evaluate(pictures, masks)
    assert from_files == from_arrays and from_files.cases == 2 and Path("page.html").exists()
    assert from_files.accuracy == pytest.approx(1 - 500 / 2600)


def test_a_stray_pixel_does_not_make_a_picture_the_worst():
    scores, truth = MaskScores(["floor", "red"]), np.zeros((10, 10, 1), np.uint8)
    scores.add(np.arange(100).reshape(10, 10, 1) == 0, truth)
    assert (scores.metrics()["iou"], scores.of_one_picture()["iou"]) == (0.495, 0.99)


def test_a_saved_or_pickled_model_predicts_alike(model):
    model.save("saved")
    pictures, _ = boxes(1, size=(40, 40))
    for copy in gpumodel.load("saved", **QUICK), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict(pictures).values, model.predict(pictures).values)


def test_class_numbers_are_kept_and_a_given_test_is_taken():
    pictures, masks = boxes(8)
    numbers, epochs = np.array([0, 3, 7])[masks], []
    numbers[:, 0] = -1
    model = gpumodel.train(
        pictures[:5], None, POINTWISE, RATES, masks=numbers[:5], test=(pictures[5:], numbers[5:]),
        class_names=["floor", "red", "blue"], epochs=3, callbacks=[epochs.append], **QUICK,
    )  # fmt: skip
    np.testing.assert_array_equal(model.predict(pictures).classes[:, 1:], numbers[:, 1:])
    assert model.task == "masks" and model.class_names == ["floor", "red", "blue"]
    assert epochs[-1].test["cost"][1:] == pytest.approx([0, 31 / 32])
    with pytest.warns(UserWarning, match="trained on 5 of these"):
        assert model.evaluate(pictures, numbers).dice == 1


def test_an_autoencoder_learns_without_labels():
    pictures = np.kron(boxes(40, size=(4, 4), box=2)[0], np.ones((4, 4, 1))) / 255
    model = gpumodel.train(pictures[:32], task="autoencode", epochs=25, minibatch=4, **QUICK)
    assert model.features(pictures[32:] * 255, "code").shape == (8, 16 * 16 * 3 // 8)
    assert np.square(model.predict(pictures[32:]).values - pictures[32:]).mean() < 0.5 * pictures.var()


def test_target_pictures_are_learnt_and_exported_in_their_own_shades():
    runtimes.require("onnx")
    pictures, masks = boxes(24, size=(16, 16), box=6)
    shades = np.array([20, 220, 120], np.uint8)[masks]
    model = gpumodel.train(pictures[:20], targets=shades[:20], epochs=15, **QUICK)
    predicted = model.predict(pictures[20:])
    error = np.square(predicted.pictures[..., 0] - shades[20:].astype(float)).mean()
    assert error < 0.1 * shades.var()
    assert model.evaluate(pictures[20:], shades[20:]).psnr == pytest.approx(10 * np.log10(255**2 / error))

    model.export("model.onnx")
    [exported] = runtimes.load(Path("model.onnx")).run(images=pictures[20:]).values()
    np.testing.assert_allclose(exported.reshape(predicted.values.shape).clip(0, 255), predicted.values, atol=0.01)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda x, y: {"masks": y[:3]}, "4 pictures and 3 masks"),
        (lambda x, y: {"masks": y[:, :20]}, r"y\[0\]: is 20x32 \(height x width\), but x\[0\] is 32x32"),
        (lambda x, y: {"masks": y, "y": [0, 1, 0, 1]}, "Leave out y"),
        (lambda x, y: {"masks": y, "targets": x}, "different nets"),
        (lambda x, y: {"masks": "masks"}, "both as folders"),
        (lambda x, y: {"masks": y, "x": x.transpose(0, 3, 1, 2)}, "1 or 3 channels"),
        (lambda x, y: {"masks": y, "options": {"shrink": 0}}, "shrink is 0"),
        (lambda x, y: {"task": "denoise", "x": x * 1.0}, "outside 0 to 1"),
    ],
)
def test_mistakes_are_refused(given, message):
    pictures, masks = boxes(4)
    with pytest.raises(gpumodel.UserError, match=message):
        gpumodel.train(**{"x": pictures, "model": "scratch", **QUICK, **given(pictures, masks)})


def test_what_is_for_one_answer_a_picture_is_refused(model):
    pictures, _ = boxes(1)
    for use in lambda: model.explain(pictures), lambda: model.predict(pictures).top(2):
        with pytest.raises(InputError, match="for each pixel"):
            use()
