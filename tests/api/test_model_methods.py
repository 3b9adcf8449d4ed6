"""What the public `Model` adds to predicting."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import gpumodel
from providers import load_pickle
from tests.helpers.old_pickles import OLD_RUNS, write_old_checkpoint
from tests.helpers.photos import command, read_rows, train, write_photos
from tests.helpers.running import INPUTS, NEW_RUN, run, write_data, write_net
from tests.helpers.small_nets import DEVICE, TAILS, cfg, images, linear_net, rates, train_on_images
from tests.helpers.tiny_runs import ENVIRONMENT

X, Y = images(60, seed=1)
POINTS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
NAMES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def model():
    return train_on_images(class_names=NAMES, test=images(9, 2))


def linear(y, task="classes", outputs=2, params="", **more):
    return gpumodel.train(
        POINTS, y, linear_net(task, outputs), rates(0.1) + cfg(params), minibatch=16, **DEVICE, **more
    )


# evaluate


def test_arrays_are_scored_by_number_by_name_or_one_hot(model):
    y = np.where(np.arange(60) < 12, 0, Y)
    values = model.predict(X).values
    guesses, losses = values.argmax(axis=1), -np.log(values[range(60), y])
    for labels in y, np.array(NAMES)[y], np.eye(3)[y]:
        scores = model.evaluate(X, labels, worst=3)
        assert (scores.cases, scores.accuracy) == (60, (guesses == y).mean())
    assert scores.balanced_accuracy == pytest.approx(np.mean([(guesses[y == own] == own).mean() for own in range(3)]))
    assert scores.by_name["red"]["recall"] == (guesses[y == 0] == 0).mean()
    assert scores.confusions["red", "blue"] == ((y == 0) & (guesses == 2)).sum()
    assert [mistake.name for mistake in scores.mistakes] == [f"x[{case}]" for case in np.argsort(-losses)[:3]]
    worst = scores.mistakes[0]
    assert (worst.true, worst.predicted) == (["red"], [NAMES[guesses[losses.argmax()]]])
    assert worst.loss == pytest.approx(losses.max()) and f"Accuracy: {scores.accuracy:.4f}" in repr(scores)


def test_training_arrays_are_scored_with_a_warning(model):
    with pytest.warns(UserWarning, match="trained on 200 of these"):
        assert model.evaluate(*images(200)).cases == 200


def test_classes_that_are_named_by_other_numbers():
    y = np.where(POINTS[:, 0] > 0, 1, -1)
    signs = gpumodel.train(POINTS, y, linear_net("classes", 2), rates(0.1), task="classes", minibatch=16, **DEVICE)
    assert signs.class_names == ["-1", "1"] and signs.evaluate(POINTS, y).accuracy > 0.9
    with pytest.raises(gpumodel.UserError, match="names as text"):
        linear(y > 0, class_names=["1", "0"]).evaluate(POINTS, y > 0)


def test_regression_and_labels_on_vectors_with_their_pages():
    y = 100 * POINTS[:, :2] ** 3
    regression = linear(y, "regression")
    scores, errors = regression.evaluate(POINTS, y, page="a.html"), regression.predict(POINTS).values - y
    assert scores.r2 == pytest.approx(1 - ((errors**2).mean(axis=0) / y.var(axis=0)).mean(), rel=1e-5)
    assert np.isnan(scores.accuracy) and f"<bdi>{scores.mistakes[0].name}</bdi>" in Path("a.html").read_text()
    tagger = linear(y > 0, "labels", class_names="ab")
    texts = [";".join(name for name, has in zip("ab", row, strict=True) if has) for row in y > 0]
    assert tagger.evaluate(POINTS, texts).accuracy == ((tagger.predict(POINTS).values > 0.5) == (y > 0)).all(1).mean()


def test_the_page_of_many_classes_stays_small():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    many = gpumodel.train(
        x, np.arange(3000) % 1500, linear_net("classes", 1500), rates(0), task="classes", epochs=1, **DEVICE
    )
    scores = many.evaluate(x, np.arange(3000) % 1500, page="a.html")
    assert Path("a.html").stat().st_size < 60_000 and "30 most confused of 1,500" in Path("a.html").read_text()
    assert len(scores.by_name) == 1500 and len(repr(scores).splitlines()) < 30


def test_files_are_scored_as_the_command_scores_them():
    write_photos()
    train()
    command("evaluate run photos --csv-style plain")
    expected = {row["class"]: float(row["f1"]) for row in read_rows("evaluation/scores.csv")}
    model = gpumodel.load("run", **DEVICE)
    for scores in model.evaluate(), model.evaluate("photos", page="page.html"):
        assert {name: row["f1"] for name, row in scores.by_name.items()} == pytest.approx(expected, abs=1e-6)
    assert Path("page.html").read_bytes() == Path("evaluation/report.html").read_bytes()
    with pytest.raises(gpumodel.UserError, match="force=True"):
        model.evaluate(page="evaluation/report.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), "x and y"),
        ((X, Y[1:]), "each of 60 cases"),
        ((X, Y + 1), "the label 3"),
        ((X, ["pink"] * 60), "'pink'"),
    ],
)
def test_bad_labels(model, arguments, message):
    with pytest.raises(gpumodel.UserError, match=message):
        model.evaluate(*arguments)


# explain and summary


def test_explain_takes_the_likeliest_class_unless_told(model):
    guesses = model.predict(X).classes
    each = np.array([model.explain(X, number) for number in range(3)])
    assert each.shape == (3, 60, 8, 8) and not np.allclose(each[0], each[1])
    np.testing.assert_array_equal(model.explain(X), each[guesses, range(60)])
    with pytest.raises(gpumodel.UserError, match="from 0 to 2"):
        model.explain(X, 3)


def test_the_summary_is_the_commands(model, capsys):
    model.save("m")
    command("summary m --threads 1")
    assert capsys.readouterr().out == f"{model.summary()!r}\n"
    assert model.summary().total.parameters == 27 * 4 + 4 + 256 * 3 + 3


# export


def test_an_export_has_the_weights_that_were_set(model):
    runtime, changed = pytest.importorskip("onnxruntime"), copy.copy(model)
    changed.set_weights("out", -model.weights("out"))
    changed.export("m.onnx")
    (values,) = runtime.InferenceSession("m.onnx").run(None, {"images": X})
    np.testing.assert_allclose(values, changed.predict(X).values, atol=1e-4)
    changed.export("m.safetensors")
    assert load_file("m.safetensors")["out.weight"].sum() == pytest.approx(-model.weights("out").sum(), rel=1e-3)


def test_an_export_in_8_bits_is_calibrated_on_the_given_cases(model):
    runtime = pytest.importorskip("onnxruntime")
    with pytest.raises(gpumodel.UserError, match="data="):
        model.export("m.onnx", int8=True)
    assert model.export("m.onnx", int8=True, data=X).calibration_cases == 30
    (values,) = runtime.InferenceSession("m.onnx").run(None, {"images": X})
    assert 0 < abs(values - model.predict(X).values).max() < 0.1


# set_weights


@pytest.mark.parametrize("params", ["", "[out] average=0.9"])
def test_new_arrays_reach_predictions_saved_files_and_no_copy(params):
    model = linear(POINTS[:, 0] > 0, params=params)
    before, untouched = model.predict(POINTS).values, copy.copy(model)
    weights, biases = np.arange(8.0).reshape(4, 2), [1, -2]
    model.set_weights("out", weights)
    model.set_biases("out", biases)
    expected = (POINTS - POINTS.mean(axis=0)) @ weights + biases
    weights[:] = 0
    model.save("m")
    for changed in model, gpumodel.load("m", **DEVICE), copy.deepcopy(model):
        np.testing.assert_allclose(changed.features(POINTS, "out"), expected, atol=1e-4)
    np.testing.assert_array_equal(untouched.predict(POINTS).values, before)


def test_a_shared_matrix_changes_for_all_its_layers():
    layers = (
        f"{INPUTS} [a] type=fc inputs=data outputs=4 [out] type=fc inputs=a outputs=4 weightSource=a {TAILS['classes']}"
    )
    model = gpumodel.train(POINTS, np.arange(64) % 4, cfg(layers), rates(0), epochs=1, **DEVICE)
    model.set_weights("out", 2 * np.eye(4))
    np.testing.assert_allclose(model.features(POINTS, "out"), 4 * model.features(POINTS, "data"))
    np.testing.assert_array_equal(model.weights("a"), 2 * np.eye(4))


def test_bad_arrays_are_refused_and_change_nothing():
    write_data()
    write_net()
    run(NEW_RUN)
    command("prune run --sparsity 0.5 --out pruned")
    model = gpumodel.load("pruned", **DEVICE)
    weights = model.weights("conv")
    for arguments, message in [
        (("conv", weights.T), "Transpose"),
        (("conv", weights * np.nan), "NaN"),
        (("conv", weights + 1), "pruned"),
        (("conv", weights, 1), "no input 1"),
        (("probs", weights), "no layer 'probs' with weights"),
    ]:
        with pytest.raises(gpumodel.UserError, match=message):
            model.set_weights(*arguments)
    np.testing.assert_array_equal(model.weights("conv"), weights)


# Pickling


def test_a_pickle_predicts_the_same_in_another_process(model):
    Path("m.pickle").write_bytes(pickle.dumps((model, X)))
    script = "import pickle, numpy; m, x = pickle.load(open('m.pickle', 'rb')); numpy.save('p', m.predict(x).values)"
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)
    np.testing.assert_array_equal(np.load("p.npy"), model.predict(X).values)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_equal(vars(again.history), vars(model.history))
    assert (again.class_names, again.device_options) == (NAMES, model.device_options)


@pytest.mark.parametrize(("version", "side", "options"), OLD_RUNS)
def test_cuda_convnets_model_takes_its_mean_along(version, side, options):
    write_data()
    write_old_checkpoint(version, side, **options)
    flat, model = load_pickle("data/data_batch_3")["data"].T, gpumodel.load("old", **DEVICE)
    expected, pickled = model.predict(flat), pickle.dumps(model)
    shutil.rmtree("data")
    again = pickle.loads(pickled).predict(flat)
    np.testing.assert_array_equal(again.values, expected.values)
    assert again.names == expected.names
    with (
        pytest.warns(UserWarning, match="hold no mean"),
        pytest.raises(gpumodel.UserError, match="cannot be converted"),
    ):
        pickle.dumps(gpumodel.load("old"))
