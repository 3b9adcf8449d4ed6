import re
from pathlib import Path

import numpy as np
import pytest

from gpumodel.net import (
    LayerParsingError,
    arrange_state,
    check_state,
    conv_to_local,
    for_testing,
    initial_state,
    overrides_from,
    parameter_changes,
    restore_net,
    unshare_weights,
)
from gpumodel.net.builder import Optimizer
from gpumodel.net.schedules import parse_schedule
from gpumodel.net.state import COUNTS, extra_keys
from tests.helpers.net_files import RATES, around, net_from

CONV = "type=conv filters=3 filterSize=3 padding=1"
NET = around(f"[a] {CONV} inputs=data [b] {CONV} weightSource=a [x] type=batchnorm")
CLASSIFIER = """[data] type=data dataIdx=0 [labels] type=data dataIdx=1 [fc] type=fc inputs=data outputs=3
    [p] type=softmax [cost] type=cost.logreg inputs=labels,p"""
EVERYTHING = f"{RATES} optimizer=adamw average=0.9"


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("linear[base=2]", {0: 2, 0.25: 1.5, 1: 0}),
        ("linear[base=2;warmup=0.2;start=0.5;floor=0.1]", {0: 1, 0.1: 1.5, 0.2: 2, 0.6: 1.1, 1: 0.2}),
        ("linear[base=2;until=0.4]", {0.1: 1.5, 0.4: 0, 0.9: 0}),
        ("const[base=2;warmup=0.1;until=0.5]", {0: 0, 0.05: 1, 0.49: 2, 0.5: 0}),
        ("exp[base=2;tgtFactor=4;warmup=0.5]", {0.25: 1, 0.75: 1, 1: 0.5}),
        ("Cosine[FLOOR=0.5; base=2]", {0: 2, 1 / 3: 1.75, 1: 1}),
        ("onecycle[base=1]", {0: 0.04, 0.1: 0.28, 0.3: 1, 0.65: 0.500002, 1: 4e-6}),
    ],
)
def test_smooth_schedules(text, rates):
    schedule = parse_schedule(text)
    assert {progress: schedule.at(progress) for progress in rates} == pytest.approx(rates)
    assert schedule.smooth
    assert parse_schedule(str(schedule)) == schedule


@pytest.mark.parametrize("text", ["0.5", "linear[base=1.0;tgtFactor=4.0]", "dexp[base=1.0;tgtFactor=4.0;numSteps=3]"])
def test_old_schedules_keep_their_pace_and_their_text(text):
    schedule = parse_schedule(text)
    assert (schedule.smooth, str(schedule)) == (False, text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("epsW=linear[base=1;tgtFactor=2;floor=0.5]", "both give the last rate"),
        ("epsW=cosine[base=1;warmup=5]", "warmup must be a share of the run"),
        ("epsW=cosine[base=1;warmup=1]", "keep warmup below 1"),
        ("epsW=onecycle[base=1;until=0.2]", "keep warmup below 0.2"),
        ("epsW=cosine[base=1;start=0.1]", "add warmup"),
        ("epsW=cosine[base=1;tgtFactor=2]", r"write cosine\[base=..;floor=..\].*also takes warmup, start, until"),
        ("optimizer=adam", "give momentum or nesterov or adamw or muon"),
        ("optimizer=adamw momB=1", "cfg:8: Layer 'fc': under adamw, momB must be below 1"),
        ("average=1", "from 0 to below 1"),
        ("classWeights=1,2", "has 2 numbers; give one for each of the 3 classes"),
        ("classWeights=1,2,-1", "at least 0"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(CLASSIFIER, f"{RATES} {keys}")


def test_muon_leaves_biases_and_scales_to_nesterov():
    a, _, norm = net_from(NET, "[DEFAULT] optimizer=muon muonSteps=3 epsW=1 epsB=1 coeff=1").trainable.values()
    rules = [(use.optimizer.kind, use.momentum) for use in (a.weights(0), a.biases(), norm.weights(0))]
    assert rules == [("muon", 0.95), ("nesterov", 0.9), ("nesterov", 0.9)]
    assert a.weights(0).optimizer == Optimizer("muon", iterations=3)


@pytest.mark.parametrize("keys", ["frozen=true", "epsW=0 epsB=0"])
def test_what_is_frozen_needs_no_momenta_until_it_thaws(keys):
    net = net_from(NET, f"[DEFAULT] coeff=1 {keys}")
    assert not any(layer.needs_gradient for layer in net.layers.values())
    with pytest.raises(LayerParsingError, match="momW is missing"):
        restore_net(net.describe(), overrides=overrides_from({"*.frozen": False, "*.epsW": 1}))


def test_a_layer_thaws_to_the_rates_that_it_was_given():
    net = net_from(NET, f"{RATES} [x] frozen=true")
    thawed = restore_net(net.describe(), overrides=overrides_from({"x.frozen": False}))
    assert [x.layers["x"].weights(0).rate.base for x in (net, thawed)] == [0, 0.1]
    assert list(map(str, parameter_changes(net, thawed))) == ["Layer 'x' frozen: true -> false"]


def test_the_manuals_example():
    page = Path(__file__).parents[2] / "docs/guides/optimisers.md"
    (parameters,) = re.findall(r"```ini\n(.*?)```", page.read_text(), re.S)
    net = net_from(CLASSIFIER.replace("[p]", "[norm] type=batchnorm [p]"), parameters.encode())
    assert (net.notes, net.layers["fc"].weights(0).optimizer.kind) == ([], "adamw")


def trained_state(net):
    """Every extra array is there, and holds 7."""
    state = initial_state(net, 0)
    for name, layer in net.trainable.items():
        for key, suffix in extra_keys(layer):
            shape = 1 if suffix in COUNTS else layer.weight_shapes[0] if key == "weights" else layer.bias_shape
            array = np.full(shape, 7, np.float32)
            state[name][key + suffix] = [array] if key == "weights" else array
    return arrange_state(net, state)


def suffixes(entry, key="weights"):
    return {name.removeprefix(key) for name in entry if name.startswith(key)} - {"", "Inc"}


@pytest.mark.parametrize(
    ("keys", "dropped"),
    [
        ("beta2=0.5 average=0.5", set()),
        ("average=0", {"Average", "AverageUpdates"}),
        ("optimizer=muon", {"Mean", "Squares", "Updates", "Pending"}),
        ("clipNorm=1", {"Pending"}),
    ],
)
def test_what_another_rule_has_left_is_dropped(keys, dropped):
    before = trained_state(net_from(NET, EVERYTHING))
    after = arrange_state(net_from(NET, f"{EVERYTHING} {keys}"), before)
    for name, key in ("a", "weights"), ("b", "weights"), ("x", "biases"):
        assert suffixes(before[name], key) - suffixes(after[name], key) == dropped


def test_for_testing_puts_the_averages_in_place():
    net = net_from(NET, f"{EVERYTHING} [b] average=0")
    state = trained_state(net)
    tested = for_testing(net, state)
    averaged = [tested["a"]["weights"][0], tested["b"]["weights"][0], tested["a"]["biases"], tested["x"]["variance"]]
    assert all((array == 7).all() for array in averaged)
    assert not tested["b"]["biases"].any() and not suffixes(tested["a"])
    assert (state["x"]["variance"] == 1).all()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("weightsMean", np.zeros((3, 1), np.float32), "weightsMean is no list"),
        ("weightsSquares", [np.zeros(2, np.float32)], r"weightsSquares\[0\] has the shape \(2,\), not \(3, 1\)"),
        ("meanAverage", "text", "meanAverage is no array of float32"),
        ("biasesUpdates", np.array([-1], np.float32), "biasesUpdates is not one count"),
        ("weightsAverageUpdates", [np.array([np.nan], np.float32)], "is not one count"),
    ],
)
def test_a_damaged_extra_array_is_named(key, value, message):
    net = net_from(NET, EVERYTHING)
    check_state(net, state := trained_state(net))
    state["x"][key] = value
    with pytest.raises(LayerParsingError, match=f"Layer 'x': .*{message}"):
        check_state(net, state)


def test_conv_to_local_spreads_the_averages_and_forgets_the_moments():
    net = net_from(NET, EVERYTHING)
    net, state = conv_to_local(net, trained_state(net), ["a"])
    check_state(net, state)
    assert (
        suffixes(state["a"]) == suffixes(state["b"]) == suffixes(state["a"], "biases") == {"Average", "AverageUpdates"}
    )
    assert state["b"]["weightsAverage"][0].tolist() == [[7] * 3] * 27 * 64


def test_unsharing_copies_the_average_and_leaves_the_moments_with_the_heir():
    net = net_from(around(f"[a] {CONV} inputs=data [b] {CONV} weightSource=a [x] {CONV} weightSource=a"), EVERYTHING)
    net, state = unshare_weights(net, trained_state(net), ["a"])
    check_state(net, state)
    assert suffixes(state["a"]) == {"Average", "AverageUpdates"}
    assert state["b"]["weightsSquares"][0] is state["x"]["weightsSquares"][0]
    assert not np.shares_memory(state["a"]["weightsAverage"][0], state["b"]["weightsAverage"][0])
