"""What `train` and `load` give is what it seems to be."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.model import ConvNet
from tests.helpers.small_nets import DEVICE, images, linear_net, rates, train_on_images

RNG = np.random.default_rng(0)


def test_without_test_cases_nothing_is_called_a_test(capsys):
    model = train_on_images(run_folder="run", verbose=True)
    assert (model.history.test, len(model.history.train["logprob"])) == ({}, 3)
    epochs = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Epoch")]
    assert len(epochs) == 3 and not any("test" in line for line in epochs)
    records = [json.dumps(json.loads(line)) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert records and not any('"test"' in record for record in records)


def test_the_training_error_that_earlier_runs_stored_as_tests_is_not_given(monkeypatch):
    monkeypatch.setattr(ConvNet, "has_test_data", property(lambda _: True, lambda *_: None))
    with pytest.warns(UserWarning, match="overlap"):
        model = train_on_images()
    assert model.checkpoint["model_state"]["test_outputs"] and model.history.test == {}


@pytest.mark.parametrize("options", [{"patience": 2}, {"keep-best": 1}, {"max-test-err": 0.5}])
def test_options_that_go_by_tests_need_test_cases(options):
    with pytest.raises(gpumodel.UserError, match="Give test="):
        train_on_images(options=options)


def test_train_and_load_give_the_best_checkpoint_and_the_whole_history():
    x, y = images(60, seed=1)
    misleading = x, (y + 1) % 3  # so that each epoch tests worse
    with pytest.warns(UserWarning, match="best checkpoint"):
        trained = train_on_images(test=misleading, run_folder="run", options={"metric": "logprob[0]"})
    with pytest.warns(UserWarning, match="best checkpoint"):
        loaded = gpumodel.load("run", **DEVICE)
    for model in trained, loaded:
        costs = model.history.test["logprob"][:, 0]
        assert (len(costs), costs.argmin(), model.history.best_test) == (3, 0, 0)
        cost = -np.log(model.predict(x).values[range(60), misleading[1]]).mean()
        assert cost == pytest.approx(costs[0], rel=1e-4)


SHAPES = [(1,), (6,), (1, 1), (1, 6), (6, 1), (5, 6), (1, 1, 1), (1, 1, 3), (1, 6, 1), (1, 6, 3), (6, 1, 1), (6, 1, 3)]


@pytest.mark.parametrize("options", [{}, {"normalize": "data"}])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_that_trains_predicts_as_it_was_tested(shape, dtype, options):
    x, y = 2 * np.random.default_rng(0).integers(128, size=(24, *shape)).astype(dtype), np.arange(24) % 2
    test = x[:8] + 1, y[:8]
    net = linear_net("classes", 2), rates(0.01 if options else 1e-5)
    model = gpumodel.train(x, y, *net, test=test, epochs=1, precision="fp32", options=options, **DEVICE)
    cost = -np.log(model.predict(test[0]).values[range(8), test[1]]).mean()
    assert cost == pytest.approx(model.history.test["cost"][-1, 0], rel=1e-5)


def test_bytes_are_refused_by_a_model_of_pixels_from_0_to_1():
    x, y = images(30)
    model = gpumodel.train(x / 255, y, linear_net("classes", 3), rates(0.1), epochs=1, **DEVICE)
    with pytest.raises(gpumodel.UserError, match="8-bit pixels"):
        model.predict(x)


def test_vectors_have_no_views():
    x = RNG.normal(size=(8, 1, 6))
    model = gpumodel.train(x, [0, 1] * 4, linear_net("classes", 2), rates(0.1), epochs=1, **DEVICE)
    with pytest.raises(gpumodel.UserError, match="takes vectors"):
        model.predict(x, tta="six")


def test_views_of_a_mask_are_not_averaged():
    x = RNG.integers(256, size=(8, 4, 4), dtype=np.uint8)
    model = gpumodel.train(x, (x > 128).reshape(8, -1), linear_net("labels", 16), rates(1e-5), epochs=1, **DEVICE)
    assert model.predict(x).values.shape == (8, 16)
    with pytest.raises(gpumodel.UserError, match="cannot be averaged"):
        model.predict(x, tta="mirror")


def test_save_replaces_its_own_file_and_a_strangers_only_by_force():
    model = train_on_images(run_folder="run", epochs=1)
    model.save("a.ckpt")
    model.save("a.ckpt")
    Path("notes.txt").write_text("mine")
    with pytest.raises(gpumodel.UserError, match="force=True"):
        model.save("notes.txt")
    assert Path("notes.txt").read_text() == "mine"
    model.save("notes.txt", force=True)
    np.testing.assert_array_equal(gpumodel.load("notes.txt").weights("out"), model.weights("out"))
    with pytest.raises(gpumodel.UserError, match="never replaced"):
        model.save("run/1.1", force=True)


@pytest.mark.parametrize("k", [1, 3, 7, 60])
def test_the_top_classes_are_in_order_and_ties_go_to_the_first(k):
    values = np.random.default_rng(k).integers(9, size=(20, 50)).astype(np.float32)
    expected = [sorted(range(50), key=lambda number: -row[number])[:k] for row in values]
    assert gpumodel.Prediction(values, list(map(str, range(50)))).top(k).tolist() == expected
