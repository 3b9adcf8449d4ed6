"""A few more cases, in a batch or as a batch of their own, change nothing beyond noise."""

from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.inference import TrainedNet
from providers import save_sequences
from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.running import COST, HEAD, INPUTS, NEW_RUN, edit_batch, make, run, saved, write_net

RUN = f"{NEW_RUN} --precision fp32 --mini 24"
NORMED = f"{INPUTS} [wide] type=fc inputs=data outputs=9 [norm] type=batchnorm inputs=wide {HEAD.format('norm')} {COST}"


def keep_cases(**counts):
    for name, count in counts.items():
        edit_batch(name[1:], data=lambda data, n=count: data[:, :n], labels=lambda labels, n=count: labels[:n])


def movement(line):
    model = make(line)
    before = model.layers["out"]["weights"][0].copy()
    model.run()
    return model.layers["out"]["weights"][0] - before


@pytest.mark.parametrize("dialect", ["", "gpu=0"])
@pytest.mark.parametrize(
    "rule",
    ["momW=0.5", "momW=0.5 clipNorm=1", "optimizer=nesterov momW=0.5 wc=1e6", "optimizer=adamw", "optimizer=muon"],
)
@pytest.mark.parametrize("extra", ["in the batch", "as a last batch", "as a first batch"])
def test_one_more_case_moves_the_weights_about_as_far(dialect, rule, extra):
    net = f"{INPUTS} [out] type=fc inputs=data outputs=3 initW=0.0001 {dialect} [probs] type=softmax inputs=out {COST}"
    write_net(net, f"[DEFAULT] epsW=1e-9 epsB=0 coeff=1 {rule}")
    line = f"{RUN} --mini 48 --epochs 12"
    keep_cases(b1=1, b2=49, b3=1)
    more = movement(f"{line} --train-range 2 --save-file more") if extra == "in the batch" else None
    keep_cases(b2=48)
    if more is None:
        more = movement(f"{line} --train-range {'2-3' if 'last' in extra else '1-2'} --test-range 4 --save-file more")
    usual = movement(f"{line} --train-range 2")
    assert np.linalg.norm(more - usual) < 0.5 * np.linalg.norm(usual)
    assert np.linalg.norm(more) == pytest.approx(np.linalg.norm(usual), rel=0.3)


def test_if_every_batch_is_small_each_takes_a_whole_step():
    run(f"{RUN} --mini 50 --save-file fitting")
    run(f"{RUN} --mini 500")
    np.testing.assert_allclose(*(saved(name)["layers"]["out"]["weights"] for name in ("run", "fitting")), atol=1e-6)


def test_batch_norm_takes_no_statistics_from_a_scrap_even_after_a_resume():
    write_net(NORMED)
    keep_cases(b2=2)
    run(f"{RUN} --train-range 1")
    before = saved()["layers"]
    model = run("--load-file run --train-range 1-2")
    assert [cases for _, cases in model.train_outputs] == [50, 2]
    np.testing.assert_equal(saved()["layers"], before)


def test_without_batch_norm_a_scrap_is_learnt_from():
    keep_cases(b2=1)
    assert run(RUN).engine_position["cases"] == 51


def test_a_carried_state_keeps_its_lanes_and_spares_batch_norm_the_rest():
    rng = np.random.default_rng(0)
    part = [rng.normal(size=(2, 1)) for _ in range(33)], rng.integers(3, size=33)
    save_sequences("sequences", train=part, test=part, label_names="abc", steps=2, batch_size=33)
    lstm = f"{INPUTS} [flags] type=data dataIdx=2 [lstm] type=lstm inputs=data,flags steps=2 outputs=4"
    line = f"{RUN} --data-path sequences --train-range 1 --test-range 2 --mini 16"
    write_net(f"{lstm} {HEAD.format('lstm')} {COST}")
    assert run(f"{line} --save-file plain").engine_position == {"cases": 33, "passes": 3, "largest_batch": 33}
    write_net(f"{lstm} [norm] type=batchnorm inputs=lstm {HEAD.format('norm')} {COST}")
    assert run(line).engine_position == {"cases": 32, "passes": 2, "largest_batch": 32}


def test_an_imported_run_keeps_its_arithmetic_through_every_resume():
    layers = old_layers(1, np.zeros((192, 3), np.float32))
    state = {"epoch": 1, "batchnum": 1, "train_outputs": [({"logprob": [1.0, 1.0]}, 50)], "test_outputs": []}
    given = {"data_path": "data", "dp_type": "cifar", "train_batch_range": [1], "test_batch_range": [3]}
    Path("old").mkdir()
    Path("old/1.1").write_bytes(old_checkpoint(1, state | {"layers": layers}, given | {"minibatch_size": 49}))
    run("--load-file old --epochs 2")
    model = make("--load-file old --epochs 3")
    weights, biases = (np.array(model.layers["out"][key], float) for key in ("weights", "biases"))
    images, labels = make("--load-file old").get_next_batch()[2]
    for cases in slice(49), slice(49, 50):  # the last case alone takes a whole step
        x, wanted = images[:, cases].T, np.eye(3)[labels[0, cases].astype(int)]
        scores = np.exp(x @ weights[0] + biases)
        errors = 1e-5 * (scores / scores.sum(axis=1, keepdims=True) - wanted) / len(x)
        weights, biases = weights - x.T @ errors, biases - errors.sum(axis=0)
    model.run()
    np.testing.assert_allclose(model.layers["out"]["weights"], weights, atol=1e-7)

    run(NEW_RUN)
    for folder, expected in ("old", True), ("run", False):  # as an earlier release saved them
        checkpoint = ConvNet.load_checkpoint(folder)
        del checkpoint["model_state"]["imported"], checkpoint["model_state"]["engine_position"]["largest_batch"]
        assert TrainedNet(checkpoint).is_imported == expected
