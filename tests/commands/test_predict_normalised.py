"""`predict` and `evaluate` honour a checkpoint's normalisation, its recipe and its test-time averaging."""

import numpy as np
import pytest
from PIL import Image

import gpumodel
from providers import DataProviderException, load_image, load_pickle
from providers.normalisation import Normalisation
from providers.preprocessing import Preprocessing
from providers.recipe import Recipe
from tests.helpers.photos import command, train, write_photos
from tests.helpers.running import DEVICE, run


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photos()


@pytest.mark.parametrize(("size", "crop"), [(10, 0), (10, 7), (130, 9)])  # the last is stored as JPEGs
def test_evaluate_gives_the_probabilities_of_the_runs_own_tests(size, crop):
    train(size=size, rate=1e-3, options=f"--inner-size {crop} --normalize data --resized-crop 0.5 --mixup 1 --tta six")
    seen = []
    for option in "", "--tta mirror", "--tta off":
        run(f"-f run --test-only --test-out out {option}")
        command(f"evaluate run {DEVICE} {option}")
        seen.append(np.load("evaluation/outputs.npy"))
        np.testing.assert_allclose(seen[-1], load_pickle("out/test_preds_2")["data"], atol=2e-6)
    assert np.abs(np.diff(seen, axis=0)).max(axis=(1, 2)).min() > 1e-4


# Sizes and corners as torchvision's Resize(13) and CenterCrop(10) give them: sides round down, halves to even.
ROUNDED = [
    ((40, 30), (17, 13), (4, 2)),
    ((30, 46), (13, 19), (2, 4)),
    ((900, 600), (19, 13), (4, 2)),
    ((7, 7), (13, 13), (2, 2)),
]


@pytest.mark.parametrize(("size", "resized", "corner"), ROUNDED)
def test_a_stated_preprocessing(size, resized, corner):
    train()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save("new.jpg")
    trained = gpumodel.load("run")
    recipe, numbers = Recipe(10, 10, 3, shorter_side=13), Normalisation.parse("imagenet")
    trained.checkpoint["model_state"]["preprocessing"] = Preprocessing.of_pretrained(recipe, numbers).describe()
    trained.save("stated")

    with Image.open("new.jpg") as image:
        pixels = np.array(image.resize(resized, Image.Resampling.BICUBIC))[corner[1] :, corner[0] :][:10, :10]
    np.testing.assert_array_equal(load_image("new.jpg", recipe), pixels)
    model = gpumodel.load("stated", device="cpu", precision="fp32")
    values = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(model.features(pixels[None], "data")[0], values.transpose(2, 0, 1).ravel(), atol=1e-5)
    ((_, prediction),) = model.predict_files("new.jpg")
    np.testing.assert_array_equal(prediction.values, model.predict(pixels[None]).values)


def test_a_thin_strip_is_not_enlarged_whole():
    Image.new("RGB", (60_000, 1), (9, 8, 7)).save("strip.png")
    pixels = load_image("strip.png", Recipe(224, 224, 3, shorter_side=235))
    np.testing.assert_array_equal(pixels, np.broadcast_to((9, 8, 7), (224, 224, 3)))


def test_damaged_records_are_refused():
    with pytest.raises(DataProviderException, match="damaged"):
        Recipe.from_description(Recipe(10, 10, 3, shorter_side=9).describe())
    for numbers in {"mean": [1]}, {"mean": [1], "std": [0]}, {"mean": [1, 2], "std": [1]}, {"mean": 1, "std": 1}, 3:
        with pytest.raises(DataProviderException, match="damaged"):
            Preprocessing.from_description({"normalisation": numbers})
