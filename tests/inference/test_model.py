import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel import commands
from gpumodel.engine import Engine
from providers import load_pickle
from tests.helpers.old_pickles import OLD_RUNS, write_old_checkpoint
from tests.helpers.running import INPUTS, NEW_RUN, run, saved, write_data, write_net
from tests.helpers.small_nets import DEVICE, TAILS, images, rates, train_on_images


@pytest.fixture(scope="module")
def model():
    return train_on_images()


def stored(number=3):
    return load_pickle(f"data/data_batch_{number}")


def written_features(line, layer):
    run(f"{line} --test-range 3 --write-features {layer} --feature-path {layer}")
    return load_pickle(f"{layer}/data_batch_3")["data"]


def test_a_checkpoint_alone_gives_the_runs_features_and_weights():
    write_data()
    write_net()
    run(f"{NEW_RUN} --inner-size 5")
    flat, expected = stored()["data"].T, {name: written_features("-f run", name) for name in ("conv", "probs")}
    shutil.rmtree("data")
    model = gpumodel.load("run", **DEVICE)
    pictures = flat.reshape(-1, 3, 8, 8).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(model.predict(pictures).values, expected["probs"])
    np.testing.assert_array_equal(model.features(flat, "conv"), expected["conv"])
    np.testing.assert_array_equal(model.weights("conv"), saved()["layers"]["conv"]["weights"][0])
    np.testing.assert_array_equal(model.biases("out"), saved()["layers"]["out"]["biases"][0])
    assert (model.class_names, model.input_shape) == (["red", "green", "blue"], (8, 8, 3))


@pytest.mark.parametrize(("version", "side", "options"), OLD_RUNS)
def test_cuda_convnets_checkpoints(version, side, options):
    write_data()
    write_old_checkpoint(version, side, **options)
    flat, expected = stored()["data"].T, written_features("-f old", "probs")
    Image.fromarray(flat[0].reshape(3, 8, 8).transpose(1, 2, 0)).save("first.png")
    shutil.move("data", "moved")
    with pytest.warns(UserWarning, match="hold no mean"), pytest.raises(gpumodel.UserError, match="--data-path"):
        list(gpumodel.load("old").predict_files("first.png"))
    for raw in flat, flat.astype(float):
        with pytest.warns(UserWarning, match="hold no mean"), pytest.raises(gpumodel.UserError, match="raw pixels"):
            gpumodel.load("old").predict(raw[:, : 3 * side * side])
    model = gpumodel.load("old", data_path="moved", **DEVICE)
    np.testing.assert_allclose(model.predict(flat).values, expected, atol=1e-6)
    [(files, prediction)] = model.predict_files("first.png")
    assert (files, prediction.names) == ([Path("first.png")], ["red", "green", "blue"])
    np.testing.assert_allclose(prediction.values, expected[:1], atol=1e-6)


def test_a_second_input_is_asked_for_and_used():
    write_data()
    both = "[both] type=concat inputs=data,labels [out] type=fc inputs=both outputs=3 initW=0.001"
    write_net(f"{INPUTS} {both} {TAILS['classes']}", rates(1e-6))
    run(NEW_RUN)
    model, batch = gpumodel.load("run", **DEVICE), stored()
    with pytest.raises(gpumodel.UserError, match="also needs matrix 1"):
        model.predict(batch["data"].T)
    given = model.predict({0: batch["data"].T, 1: batch["labels"]})
    np.testing.assert_allclose(given.values, written_features("-f run", "probs"), atol=1e-6)


def test_two_models_share_a_process_and_threads(model):
    other, (x, _) = train_on_images(seed=1), images(1100)
    alone = [each.predict(x).values for each in (model, other)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda each: each.predict(x).values, [model, other] * 2))
    np.testing.assert_array_equal(together, alone * 2)
    np.testing.assert_allclose(model.predict(x[-1:]).values, alone[0][-1:], atol=1e-6)
    assert not np.array_equal(*alone)


def test_a_saved_model_is_the_same_and_its_weights_are_copies(model):
    x, _ = images(5)
    model.weights("out")[...] = 0
    model.save("new/best.ckpt")
    np.testing.assert_array_equal(gpumodel.load("new/best.ckpt", **DEVICE).predict(x).values, model.predict(x).values)
    assert model.predict(x[:0]).values.shape == (0, 3)


def test_a_model_survives_an_interrupt(model, monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    x, _ = images(5)
    expected = model.predict(x).values
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Engine, "finish_batch", interrupted)
        model.predict(x)
    np.testing.assert_array_equal(model.predict(x).values, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: model.predict(x[0]), r"x\[None\]"),
        (lambda model, x: model.predict(x[:, :5]), r"takes \(cases, 8, 8, 3\)"),
        (lambda model, x: model.predict(x / 255), "0 to 255"),
        (lambda model, x: model.predict(x.astype(np.uint16) * 4), "more than 8 bits"),
        (lambda model, x: model.predict("photo.jpg"), "Give numbers"),
        (lambda model, x: model.predict(x, multiview=True), "no views"),
        (lambda model, x: model.features(x, "conv1"), "conv"),
        (lambda model, x: model.weights("probs"), "with weights"),
        (lambda model, x: model.weights("out", 1), "no input 1"),
        (lambda model, x: list(model.predict_files(__file__)), "not an image"),
        (lambda model, x: gpumodel.load("gone"), "does not exist"),
    ],
)
def test_mistakes_raise(model, call, message):
    with pytest.raises(gpumodel.UserError, match=message):
        call(model, images(2)[0])


def test_a_dark_array_of_the_runs_deep_files_is_refused():
    for case in range(12):
        Path("deep", "ab"[case % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), 80 * case, np.uint16)).save(f"deep/{'ab'[case % 2]}/{case}.png")
    assert not commands.main(["make-data", "images", "--src", "deep", "--size", "8", "--out", "data"])
    files = "--layer-def data/layers.cfg --layer-params data/params.cfg"
    run(f"--data-path data {files} --train-range 1 --test-range 2 --epochs 1 --save-file run")
    model, dark = gpumodel.load("run", **DEVICE), np.full((1, 8, 8), 200)
    with pytest.raises(gpumodel.UserError, match="more than 8 bits"):
        model.predict(dark.astype(np.uint16))
    assert model.predict(dark.astype(np.uint8)).values.shape == (1, 2)


def test_targets_that_only_have_a_masks_size_may_move_once_they_are_named():
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(16, 8, 8), dtype=np.uint8), rng.normal(size=(16, 64))
    settings = {"epochs": 1, "options": {"shift": 1}, **DEVICE}
    with pytest.raises(gpumodel.UserError, match="name them by words"):
        gpumodel.train(x, y, **settings)
    names = [first + second for first in "abcdefgh" for second in "abcdefgh"]
    assert gpumodel.train(x, y, class_names=names, **settings).task == "regression"
