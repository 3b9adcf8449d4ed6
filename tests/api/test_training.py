"""`train` on files, from another model, with channels first, and what it tells its caller."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpumodel
from gpumodel.driver import events
from tests.helpers.photos import CLASSES, write_photos, write_rows
from tests.helpers.running import INPUTS, PLAIN_NET, RATES
from tests.helpers.small_nets import DEVICE, TAILS, cfg, images, linear_net, rates, train_on_images

POOLED_NET = f"""{INPUTS} [conv] type=conv inputs=data filters=6 filterSize=3 padding=1 initW=0.005 neuron=relu
    [pool] type=pool pool=avg global=true inputs=conv [out] type=fc inputs=pool outputs=3 {TAILS["classes"]}"""


@pytest.fixture(scope="module")
def backbone():
    return gpumodel.train(*images(60, seed=9), cfg(POOLED_NET), rates(1e-4), epochs=1, **DEVICE)


def test_channels_first_gives_the_same_model_which_predicts_either_form():
    (x, y), settings = images(40), {"layers": cfg(PLAIN_NET), "params": cfg(RATES), "epochs": 1, **DEVICE}
    planes = x.transpose(0, 3, 1, 2)
    last, first = gpumodel.train(x, y, **settings), gpumodel.train(planes, y, test=(planes[:5] + 1, y[:5]), **settings)
    np.testing.assert_array_equal(first.weights("conv"), last.weights("conv"))
    for model, given in (first, planes), (first, x), (last, planes):
        np.testing.assert_array_equal(model.predict(given).values, last.predict(x).values)


def test_a_model_remembers_channels_first_where_the_shape_cannot_tell():
    x = np.random.default_rng(0).normal(size=(16, 5, 5, 5))
    gpumodel.train(x, [0, 1] * 8, linear_net("classes", 2), rates(0), channels_first=True, epochs=1, **DEVICE).save("m")
    served = gpumodel.load("m", **DEVICE).features(x, "data")
    np.testing.assert_allclose(served, (x - x.mean(axis=0)).reshape(16, -1), atol=1e-5)


def test_callbacks_get_each_epoch_and_can_stop_the_run_which_then_resumes_exactly(monkeypatch):
    monkeypatch.setattr("gpumodel.experiments.array_data.MOST_CASES_IN_A_BATCH", 100)
    seen, settings = [], {"test": images(20, 1), "run_folder": "run"}
    model = train_on_images(callbacks=[lambda epoch: epoch.number == 2 and epoch.stop(), seen.append], **settings)
    assert [(epoch.number, epoch.epochs) for epoch in seen] == [(1, 3), (2, 3)]
    history = model.history
    np.testing.assert_allclose([(epoch.test_loss, epoch.test_error) for epoch in seen], history.test["logprob"])
    by_epoch = history.train["logprob"].reshape(2, 2, 2).mean(axis=1)
    np.testing.assert_allclose([(epoch.train_loss, epoch.train_error) for epoch in seen], by_epoch)
    resumed = train_on_images(callbacks=[seen.append], **settings)
    assert [epoch.number for epoch in seen] == [1, 2, 3]
    np.testing.assert_array_equal(resumed.weights("conv"), train_on_images().weights("conv"))


def test_a_regression_without_a_test_has_only_a_training_loss():
    seen, x = [], np.arange(40.0).reshape(20, 2) / 40
    model = gpumodel.train(
        x, x[:, 0], linear_net("regression", 1), rates(0.1), epochs=1, callbacks=[seen.append], **DEVICE
    )
    [epoch] = seen
    assert (epoch.train_loss, epoch.train_error, epoch.test_loss) == (model.history.train["cost"][0, 0], None, None)


def test_an_observer_hears_the_events_and_a_callbacks_error_reaches_the_caller():
    heard = []

    class Listener(gpumodel.Observer):
        def notify(self, event):
            heard.append(type(event))

    with pytest.raises(ZeroDivisionError):
        train_on_images(callbacks=[Listener, lambda epoch: 1 / (epoch.number - 2)])
    assert heard.count(events.BatchFinished) == 2


def test_the_bar_shows_in_a_notebook_or_if_asked_for(monkeypatch, capsys):
    train_on_images(progress=True, test=images(9, 1))
    out, err = capsys.readouterr()
    assert not out and all(text in err.split("\r")[-1] for text in ("Epoch 3 of 3", "3/3", "test error"))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setattr("gpumodel.api.callbacks.find_spec", lambda name: None)
    train_on_images(progress=False)
    assert capsys.readouterr() == ("", "")
    train_on_images()
    assert "3/3" in capsys.readouterr().out


def test_arrays_start_from_a_model_and_resume_only_from_that_one(backbone):
    x, y = images(60, seed=1)
    names, settings = np.array(["warm", "cold"])[np.minimum(y, 1)], {"epochs": 1, "run_folder": "run", **DEVICE}
    model = gpumodel.train(x, names, model=backbone, **settings)
    assert model.class_names == ["cold", "warm"] and model.evaluate(x, names, include_training=True).accuracy > 0.9
    assert np.corrcoef(model.weights("conv").ravel(), backbone.weights("conv").ravel())[0, 1] > 0.99
    assert len(gpumodel.train(x, names, model=backbone, **settings | {"epochs": 2}).history.train["logprob"]) == 2
    other = gpumodel.train(x, y, cfg(POOLED_NET), rates(0), epochs=1, **DEVICE)
    with pytest.raises(gpumodel.UserError, match="another model"):
        gpumodel.train(x, names, model=other, **settings)


def test_a_folder_starts_from_a_model_quietly_and_leaves_no_files(backbone, capfd):
    write_photos(each=20)
    seen = []
    model = gpumodel.train("photos", model=backbone, epochs=2, callbacks=[seen.append], **DEVICE)
    assert (capfd.readouterr(), list(Path().iterdir())) == (("", ""), [Path("photos")])
    assert sorted(model.class_names) == sorted(CLASSES) and [epoch.number for epoch in seen] == [1, 2]
    assert seen[-1].validation and seen[-1].test
    scores = model.evaluate("photos")
    assert 0 < scores.cases < 60 and scores.accuracy > 0.6


def test_a_csv_file_takes_its_options_and_resumes(backbone):
    write_rows(
        "a.csv", [["file", "kind", "other"], *([file, "abc"[number], "x"] for file, number in write_photos().items())]
    )
    settings = {"model": backbone, "run_folder": "run", "options": {"label_columns": "kind", "size": 12}, **DEVICE}
    gpumodel.train("a.csv", epochs=1, **settings)
    seen = []
    model = gpumodel.train(Path("a.csv"), epochs=2, callbacks=[seen.append], **settings)
    assert (model.class_names, model.input_shape, [epoch.number for epoch in seen]) == (list("abc"), (12, 12, 3), [2])


def test_a_folder_with_layers_of_ones_own_needs_no_pretrained_net():
    write_photos()
    model = gpumodel.train("photos", None, cfg(PLAIN_NET), cfg(RATES), epochs=1, options={"size": 8}, **DEVICE)
    assert model.weights("out").shape == (8 * 8 * 4, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": images(4)[0]}, "need their labels"),
        ({"x": "photos", "y": [0, 1]}, "Leave out y"),
        ({"x": "photos", "model": 18}, "Give a name"),
        ({"x": "gone", "model": "scratch"}, "gone"),
        ({"x": "photos", "options": {"size": "big"}}, "whole number"),
        ({"x": "photos", "callbacks": print}, "a list of functions"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(gpumodel.UserError, match=message):
        gpumodel.train(**arguments)
