"""fp16's dynamic loss scaling."""

import numpy as np
import pytest

from gpumodel.engine import Engine, target_for
from gpumodel.plan.loss_scale import LossScale
from tests.helpers.backends import PLAIN, Backend, arrays_of, each, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close, assert_same_bits
from tests.helpers.trainings import ADAMW, CONV, FC, MINI, MUON, TRAININGS, batch, classifier, stack, training_net

pytestmark = each(PLAIN, Backend("cuda"))
LAYERS = stack(CONV, FC)
OVERFLOWING = LossScale(2.0**24, 7)


def start(backend, net, scale=None, precision="fp16", state=None, mini=MINI):
    device = backend.open()
    return Engine(device, net, state or busy_state(net), target_for(device, precision), mini, 1, scale)


def weights(engine, net):
    return arrays_of(state_of(engine, net))


def changes(engine, net, matrices):
    before = weights(engine, net)
    run(engine, matrices)
    return {name: array - before[name] for name, array in weights(engine, net).items()}


@pytest.mark.parametrize("rule", TRAININGS)
def test_every_update_rule_follows_fp32(backend, rule):
    net = training_net(rule)
    engine = start(backend, net, LossScale(64.0))
    got, expected = (changes(x, net, batch(4 * MINI)) for x in (engine, start(PLAIN, net, precision="fp32")))
    assert engine.loss_scale.scale == 64
    assert_close(got, expected, 0.02, "fp16")  # a change is a small difference of values that have 11 bits


def test_gradients_below_the_range_of_fp16_are_kept(backend):
    net = classifier(LAYERS, "[DEFAULT] epsW=1e7 epsB=1e7 momW=0 momB=0 [cost] coeff=1e-8")
    scaled, unscaled, exact = (
        changes(start(backend, net, LossScale(scale), precision), net, batch(MINI))["a.weights[0]"]
        for scale, precision in [(2.0**24, "fp16"), (1.0, "fp16"), (1.0, "fp32")]
    )
    assert_close({"a": scaled}, {"a": exact}, 0.01, "fp16")
    assert not unscaled.any()


@pytest.mark.parametrize("parameters", ["[a] wc=0.1", ADAMW, MUON, "[DEFAULT] clipNorm=0.1"])
def test_an_overflow_skips_the_step_and_halves_the_scale(backend, parameters):
    engine = start(backend, net := classifier(LAYERS, parameters), OVERFLOWING)
    before = weights(engine, net)
    assert np.isfinite(run(engine, batch(MINI)).costs["cost"]).all()
    assert_same_bits(weights(engine, net), before)
    assert engine.loss_scale == LossScale(2.0**23, 0)


def test_the_scale_comes_down_until_training_goes_on(backend):
    engine = start(backend, net := classifier(LAYERS), OVERFLOWING)
    moved = changes(engine, net, batch(20 * MINI))
    assert all(np.isfinite(array).all() and array.any() for array in moved.values())
    assert 2**10 <= engine.loss_scale.scale < 2**17


@pytest.mark.parametrize(("scale", "expected"), [(4.0, 8.0), (2.0**24, 2.0**24)])
def test_the_scale_doubles_after_a_thousand_clean_steps(backend, scale, expected):
    engine = start(backend, classifier(LAYERS, "[cost] coeff=1e-6"), LossScale(scale, 998))
    run(engine, batch(MINI))
    assert engine.loss_scale == LossScale(scale, 999)
    run(engine, batch(2 * MINI))
    assert engine.loss_scale == LossScale(expected, 1)


def test_gradients_that_no_scale_mends_show_in_the_weights(backend):
    engine = start(backend, net := classifier(LAYERS, "[cost] coeff=1e30"))
    run(engine, batch(30 * MINI))
    assert not np.isfinite(weights(engine, net)["a.weights[0]"]).all()


def test_a_resume_is_exact(backend):
    whole = start(backend, net := classifier(LAYERS), OVERFLOWING)
    run(whole, batch(5 * MINI))
    resumed = start(backend, net, whole.loss_scale, state=state_of(whole, net))
    resumed.position = whole.position
    for engine in whole, resumed:
        run(engine, batch(10 * MINI, seed=1))
    assert_same_bits(weights(resumed, net), weights(whole, net))
    assert resumed.loss_scale == whole.loss_scale
