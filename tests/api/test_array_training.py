import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.driver import NonFiniteError
from gpumodel.model import ConvNet
from tests.helpers.small_nets import DEVICE, images, linear_net, rates, train_on_images

POINTS = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)


def test_it_learns_quietly_and_leaves_no_files(capfd):
    x, y = images(100, seed=1)
    model = train_on_images(test=(x, y), class_names=["red", "green", "blue"])
    prediction = model.predict(x)
    assert (prediction.classes == y).mean() > 0.9
    assert prediction.class_names[0] == ["red", "green", "blue"][prediction.classes[0]]
    tests = model.history.test["logprob"]
    assert len(tests) == 3
    assert tests[-1, 0] == pytest.approx(-np.log(prediction.values[range(100), y]).mean(), rel=1e-4)
    assert (capfd.readouterr(), list(Path().iterdir())) == (("", ""), [])


def test_verbose_gives_a_line_for_each_epoch(capsys):
    train_on_images(verbose=True, test=images(20))
    first, *epochs = capsys.readouterr().out.splitlines()
    assert "the CPU (1 thread" in first
    assert [line[:12] for line in epochs] == [f"Epoch {number} of 3" for number in (1, 2, 3)]
    assert all(" test logprob:" in line for line in epochs)


def test_the_process_keeps_its_signals_hook_and_random_state(monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.Signals if number.name not in ("SIGKILL", "SIGSTOP")]
        return handlers, sys.excepthook, random.getstate(), np.random.get_state()[1].tobytes()

    before, during, finish = state(), [], ConvNet.finish_batch
    monkeypatch.setattr(ConvNet, "finish_batch", lambda self: during.append(state()) or finish(self))
    train_on_images(test=images(9, 1)).predict(images(3)[0])
    assert [*during, state()] == [before] * 7


def test_a_run_folder_is_resumed_exactly_and_the_seed_matters():
    unbroken = train_on_images().weights("conv")
    train_on_images(epochs=1, run_folder="run")
    np.testing.assert_array_equal(train_on_images(run_folder=Path("run")).weights("conv"), unbroken)
    assert not np.array_equal(train_on_images(seed=1).weights("conv"), unbroken)


def test_a_run_folder_of_other_data_or_layers_is_refused():
    def train(x, layers):
        gpumodel.train(x, POINTS[:, 0] > 0, layers, rates(0.1), epochs=1, run_folder="run", **DEVICE)

    train(POINTS, linear_net("classes", 2))
    for changed in (POINTS + 1, linear_net("classes", 2)), (POINTS, linear_net("classes", 3)):
        with pytest.raises(gpumodel.UserError, match="other data or layers"):
            train(*changed)


def test_an_interrupt_is_passed_on_and_the_run_can_go_on(monkeypatch):
    finish = ConvNet.finish_batch

    def interrupted(self):
        if self.epoch == 3:
            raise KeyboardInterrupt
        return finish(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ConvNet, "finish_batch", interrupted)
        train_on_images(run_folder="run")
    np.testing.assert_array_equal(train_on_images(run_folder="run").weights("out"), train_on_images().weights("out"))


def test_a_starter_net_learns_named_classes_that_come_sorted():
    x = POINTS[np.argsort(POINTS[:, 0])]
    y = np.where(x[:, 0] > 0, "up", "down")
    model = gpumodel.train(x, y, epochs=10, **DEVICE)
    assert (model.task, model.class_names, model.input_shape) == ("classes", ["down", "up"], (4,))
    assert np.mean(model.predict(x).class_names == y) > 0.9


def test_a_starter_net_crops_images_and_has_views():
    x = np.random.default_rng(0).integers(256, size=(8, 24, 24), dtype=np.uint8)
    model = gpumodel.train(x, [0, 1] * 4, epochs=1, **DEVICE)
    assert (model.input_shape, model.features(x, "data").shape) == ((24, 24, 1), (8, 22 * 22))
    np.testing.assert_allclose(model.predict(x, multiview=True).values.sum(axis=1), 1, atol=1e-5)


def test_a_regression_answers_in_the_units_of_its_targets():
    y = np.stack([1000 + 50 * POINTS[:, 0], 0.01 * POINTS[:, 1]], axis=1)
    model = gpumodel.train(POINTS, y, linear_net("regression", 2), rates(0.02), minibatch=16, **DEVICE)
    assert model.task == "regression"
    np.testing.assert_allclose((model.predict(POINTS).values - y) / [50, 0.01], 0, atol=0.01)


def test_several_labels():
    y = POINTS[:, :2] > 0
    model = gpumodel.train(POINTS, y, linear_net("labels", 2), rates(0.1), class_names="ab", minibatch=16, **DEVICE)
    assert model.predict([[2, 2, 0, 0], [-2, 2, 0, 0], [-2, -2, 0, 0]]).labels() == [["a", "b"], ["b"], []]


def test_one_logistic_output_stands_for_two_classes():
    model = gpumodel.train(POINTS, POINTS[:, 0] > 0, linear_net("labels", 1), rates(0.1), minibatch=16, **DEVICE)
    assert model.predict([[2, 0, 0, 0], [-2, 0, 0, 0]]).classes.tolist() == [1, 0]


def test_further_options_reach_the_run():
    model = train_on_images(options={"inner_size": 6, "--patience": 1, "min-delta": 100}, epochs=9, test=images(20, 1))
    assert (model.features(images(1)[0], "data").shape, len(model.history.train["logprob"])) == ((1, 108), 2)


def test_divergence_raises():
    with pytest.raises(NonFiniteError):
        gpumodel.train(POINTS, POINTS[:, 0], linear_net("regression", 1), rates(1e6), minibatch=8, **DEVICE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0, 1]}, "for each of 4 cases"),
        ({"y": [0, 1, -1, 1]}, "could be classes or amounts"),
        ({"y": [0, 1, 10**9, 1]}, "task='regression'"),
        ({"y": [0, 0, 0, 0]}, "one class"),
        ({"y": list("abab"), "test": (POINTS[:1], ["c"])}, "The label 'c'"),
        ({"x": [[1], [2], [np.nan], [3]]}, "case 2 holds NaN"),
        ({"x": [[1], [2, 3]]}, "differ in shape"),
        ({"x": np.zeros((4, 3, 8, 8, 1))}, "height, width, channels"),
        ({"test": (POINTS[:2, :3], [0, 1])}, "another shape"),
        ({"params": None}, "both layers and params"),
        ({"layers": "gone.cfg"}, "gone.cfg"),
        ({"epochs": 0}, "at least 1"),
        ({"device": "tpu"}, "not one of auto, cpu, cuda"),
        ({"options": {"help": 1}}, "Unknown option"),
    ],
)
def test_bad_input_raises_and_never_exits(changes, message):
    good = {"x": POINTS[:4], "y": [0, 1, 0, 1], "layers": linear_net("classes", 2), "params": rates(0.1), **DEVICE}
    with pytest.raises(gpumodel.UserError, match=message):
        gpumodel.train(**good | changes)


@pytest.mark.parametrize("holder", [list, lambda lists: np.array(lists, object)])
def test_lists_of_labels_are_refused_with_the_form_that_works(holder):
    with pytest.raises(gpumodel.UserError, match="such as 'a;b'"):
        gpumodel.train(POINTS, holder([["a"], ["a", "b"]] * 150))
