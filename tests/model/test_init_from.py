import shutil
from pathlib import Path

import numpy as np
import pytest

from gpumodel.checkpoint import loading
from providers.digests import DIGESTS_KEY
from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.running import (
    CONV,
    COST,
    HEAD,
    INPUTS,
    NEW_RUN,
    RATES,
    edit_meta,
    make,
    refusal,
    run,
    saved,
    write_net,
)
from tests.helpers.scripted_runs import scripted

BODY = f"{INPUTS} [conv] {CONV} inputs=data [norm] type=batchnorm inputs=conv neuron=relu"
TUNING = f"{NEW_RUN} --save-file tuned --init-from run"


@pytest.fixture
def source(capsys):
    write_net(f"{BODY} {HEAD.format('norm')} {COST}")
    run(NEW_RUN)
    capsys.readouterr()
    return saved()["layers"]


def test_only_weights_and_statistics_are_taken(source, capsys):
    model = make(f"{TUNING.replace('--mini 8', '')} --seed 6")
    for name in ("conv", "norm", "out"):
        for key in source[name].keys() & {"weights", "biases", "mean", "variance"}:
            np.testing.assert_equal(model.layers[name][key], source[name][key])
        assert source[name]["weightsInc"][0].any()
        assert not model.layers[name]["weightsInc"][0].any() and not model.layers[name]["biasesInc"].any()
    assert source["norm"]["mean"].any()
    assert (model.epoch, model.train_outputs, model.settings.minibatch_size) == (1, [], 128)
    out, err = capsys.readouterr()
    assert out.endswith("First weights from run/1.2\n  taken:   conv, norm, out\n") and not err


def test_the_source_is_read_once_and_then_let_go(source, monkeypatch):
    reads, read = [], loading.read_own_checkpoint
    monkeypatch.setattr(loading, "read_own_checkpoint", lambda path: reads.append(path) or read(path))
    model = make(TUNING)
    assert (reads, model._load_once.cache_info().currsize) == ([Path("run/1.2")], 0)


def test_other_layers_start_as_they_would_without_it(source, capsys):
    hidden = "[hidden] type=fc inputs=conv outputs=5"
    write_net(f"{INPUTS} [conv] {CONV} inputs=data initWFunc=never.called {hidden} {HEAD.format('hidden')} {COST}")
    layers = make(TUNING).layers
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "  taken:   conv",
        "  skipped: norm (this net has no weights of that name)",
        "  skipped: out (weights 256x3 there, 5x3 here)",
        "  new:     hidden, out",
    ]
    fresh = make(f"{NEW_RUN} --save-file fresh --set conv.initWFunc=he").layers
    for name in ("hidden", "out"):
        np.testing.assert_equal(layers[name]["weights"], fresh[name]["weights"])


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("", "type=local", "type conv there, local here"),
        ("", "useBias=false", "4 biases there, 0 here"),
        ("", "sharedBiases=false", "4 biases there, 256 here"),
        ("channels=3 filterSize=2", "channels=12 filterSize=1", "(filters of 3x2x2) there, 12x4 (filters of 12x1x1)"),
        (*["groups=6 randSparse=1 filterChannels=1"] * 2, "read other channels"),
    ],
)
def test_weights_that_mean_something_else_are_skipped(before, after, reason, capsys):
    def write(keys):
        other = f"[other] {CONV} inputs=data [out] type=fc inputs=conv,other outputs=3"
        write_net(f"{INPUTS} [conv] {CONV} inputs=data {keys} {other} [probs] type=softmax inputs=out {COST}")

    write(before)
    run(NEW_RUN)
    write(after)
    make(f"{TUNING} --seed 6")
    assert [reason in line for line in capsys.readouterr().out.splitlines() if "skipped: conv" in line] == [True]


def test_shared_weights_can_part_and_gain_biases():
    twins = f"[a] {CONV} inputs=data [b] {CONV} inputs=data {{}} [sum] type=eltsum inputs=a,b"
    write_net(f"{INPUTS} {twins.format('weightSource=a useBias=false')} {HEAD.format('sum')} {COST}")
    run(NEW_RUN)
    write_net(f"{INPUTS} {twins.format('')} {HEAD.format('sum')} {COST}")
    run(f"{TUNING} --set b.epsW=0 --set b.epsB=0")
    shared, tuned = saved()["layers"]["a"]["weights"][0], saved("tuned")["layers"]
    assert np.array_equal(tuned["b"]["weights"][0], shared) and not np.array_equal(tuned["a"]["weights"][0], shared)
    assert not tuned["b"]["biases"].any()


def test_averaged_weights_are_preferred():
    write_net(params=f"{RATES} average=0.9")
    run(NEW_RUN)
    out, layers = saved()["layers"]["out"], make(TUNING).layers
    assert not np.array_equal(out["weightsAverage"][0], out["weights"][0])
    np.testing.assert_equal(layers["out"]["weights"], out["weightsAverage"])


@pytest.mark.parametrize("version", [1, 2])
def test_cuda_convnets_checkpoints_serve(version):
    weights = np.random.default_rng(0).standard_normal((192, 3), np.float32)
    state = {"epoch": 9, "batchnum": 1, "train_outputs": [], "test_outputs": [], "layers": old_layers(version, weights)}
    Path("old").write_bytes(old_checkpoint(version, state, {}))
    write_net(f"{INPUTS} {HEAD.format('data')} {COST}")
    model = make(f"{NEW_RUN} --init-from old")
    assert np.array_equal(model.layers["out"]["weights"][0], weights) and (model.epoch, model.shuffle) == (1, 1)


def test_nothing_in_common_is_an_error(source, capsys):
    write_net(f"{INPUTS} {HEAD.format('data')} {COST}")
    message = refusal(TUNING, capsys)
    assert "are conv, norm, out, and this net's are out. (out: weights 256x3 there, 192x3 here.)" in message
    assert "nowhere does not exist" in refusal(f"{TUNING} --init-from nowhere", capsys)
    assert not Path("tuned").exists()


def test_a_resume_needs_no_source(source, capsys):
    run(f"{TUNING} --save-file straight --epochs 2")
    run(TUNING)
    shutil.rmtree("run")
    capsys.readouterr()
    run(f"{TUNING} --epochs 2")
    np.testing.assert_equal(saved("tuned")["layers"], saved("straight")["layers"])
    assert not capsys.readouterr().err
    assert "--init-from starts a new run" in refusal("--load-file tuned --init-from elsewhere", capsys)


def test_normalisation_is_inherited():
    run(f"{NEW_RUN} --normalize imagenet")
    assert make(TUNING).preprocessing["normalisation"] == saved()["preprocessing"]["normalisation"]
    assert "normalisation" not in make(f"{TUNING} --normalize none").preprocessing


def test_the_mean_is_inherited_for_any_size_of_image():
    mean = np.arange(192, dtype=np.float32).reshape(3, 8, 8)
    edit_meta(data_mean=mean.ravel())
    run(NEW_RUN)
    edit_meta(data_mean=np.zeros(192))
    model = make(TUNING)
    stored = model.train_data_provider.get_batch(1)["data"]
    np.testing.assert_equal(model.get_next_batch()[2][0], stored - mean.reshape(-1, 1))
    cropped = make(f"{TUNING} --data-provider cifar-cropped --crop-border 1").preprocessing["mean"]
    np.testing.assert_equal(cropped, np.broadcast_to(np.array([31.5, 95.5, 159.5])[:, None, None], (3, 6, 6)))
    assert not make(f"{TUNING} --normalize none").preprocessing["mean"].any()


@pytest.mark.parametrize("names", [["ant", "bee", "cat"], ["blue", "green", "red"]])
def test_a_last_layer_for_other_classes_starts_afresh(source, names, capsys):
    edit_meta(label_names=names)
    layers = make(TUNING).layers
    assert "skipped: out (made for other classes)" in capsys.readouterr().out
    np.testing.assert_equal(layers["conv"]["weights"], source["conv"]["weights"])
    np.testing.assert_equal(layers["out"]["weights"], make(f"{NEW_RUN} --save-file fresh").layers["out"]["weights"])


def test_a_run_folder_stands_for_its_best_checkpoint(capsys):
    run(f"{NEW_RUN} --epochs 2 --test-freq 2 --keep-best", scripted(0.2, 0.5))
    weights = make(TUNING).layers["conv"]["weights"]
    assert "First weights from run/1.2 (the run's best checkpoint)" in capsys.readouterr().out
    np.testing.assert_equal(weights, saved("run/1.2")["layers"]["conv"]["weights"])


def test_the_cases_that_the_source_trained_on_stay_known():
    edit_meta(**{DIGESTS_KEY: {number: np.array([number]) for number in range(1, 5)}})
    run(NEW_RUN)
    assert make(f"{TUNING} --train-range 3 --test-range 4").model_state["trained_digests"].tolist() == [1, 2, 3]
