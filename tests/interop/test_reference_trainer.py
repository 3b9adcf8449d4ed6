"""One weight w, inputs of 1 and the cost w^2, so that each case has the gradient 2w."""

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from gpumodel.net import DataSpec, initial_state
from tests.helpers.net_files import around, net_from
from tests.oracle import evaluate
from tests.oracle.reference_trainer import ReferenceTrainer

FC = "type=fc outputs=1 useBias=0"


def trained(layers, parameters, cases, mini, first=1.0):
    net = net_from(around(layers), f"[DEFAULT] epsW=0.1 momW=0 coeff=1 {parameters}", DataSpec({0: 1}))
    net.imported = True
    state = initial_state(net, 0)
    for name in net.trainable:
        state[name]["weights"][0][...] = first
    trainer = ReferenceTrainer(net, state, mini)
    trainer.train([np.ones((1, cases))])
    return [trainer.state[name]["weights"][0].item() for name in net.trainable]


@pytest.mark.parametrize(
    ("keys", "parameters", "cases", "weight"),
    [
        ("", "momW=0.5 wc=1", 4, 0.7 - 0.15 - 0.21),
        ("", "", 3, 0.8 * 0.8),  # version 1 divides a short minibatch by its real size
        ("gpu=0", "", 3, 0.8 * 0.9),
        ("gpu=0", "updatePeriod=2", 6, 0.8),
        ("", "epsW=0 wball=3", 2, 1),
        ("", "wball=3", 2, 3),
    ],
)
def test_update_rule(keys, parameters, cases, weight):
    assert trained(f"[x] {FC} inputs=data {keys}", parameters, cases, mini=2) == pytest.approx([weight])


def test_a_zero_filter_stays_zero_under_wball():
    assert trained(f"[x] {FC} inputs=data", "wball=3", cases=2, mini=2, first=0) == [0]


def test_each_use_of_a_shared_matrix_has_its_own_rate():
    layers = f"[a] {FC} inputs=data [x] {FC} inputs=a weightSource=a"
    assert trained(layers, "[x] epsW=0.05 wc=9", cases=1, mini=1) == pytest.approx([0.7, 0.7])


def test_a_hybrid_net_updates_its_top_after_each_part():
    layers = f"[a] {FC} inputs=data gpu=0,1 [x] {FC} inputs=a gpu=0"
    assert trained(layers, "", cases=2, mini=2) == pytest.approx([1 - 0.1 * (2 + 2 * 0.64) / 2, 0.64])


@pytest.mark.parametrize(
    ("parameters", "cases", "weight"),
    [
        ("optimizer=nesterov momW=0.5", 1, 1 - 1.5 * 0.2),
        ("optimizer=adamw momW=0.9 wc=2", 1, 1 - 0.1 - 0.2),
        ("optimizer=muon muonSteps=1", 1, 1 - 0.1 * (3.4445 - 4.7750 + 2.0315)),
        ("clipNorm=0.5", 2, 1 - 2 * 0.05),
        ("updatePeriod=2", 3, 0.8),
    ],
)
def test_todays_rules(parameters, cases, weight):
    assert trained(f"[x] {FC} inputs=data", parameters, cases, mini=1) == pytest.approx([weight])


@pytest.mark.parametrize(("training", "cost"), [(True, 2.755877403954071), (False, 2.43933573019353)])
def test_smoothing_and_class_weights_give_pytorchs_summed_cross_entropy(training, cost):
    layers = "[labels] type=data dataIdx=1 [z] type=data dataIdx=0 [p] type=softmax inputs=z"
    parameters = "[cost] coeff=1 smoothing=0.2 classWeights=1,2,0.5"
    net = net_from(f"{layers} [cost] type=cost.logreg inputs=labels,p", parameters, DataSpec({0: 3, 1: 1}))
    result = evaluate(net, {}, [[[0.5, 0], [-1, 1], [2, -2]], [[0, 1]]], training=training)
    assert result.costs["cost"][0] == pytest.approx(cost)
