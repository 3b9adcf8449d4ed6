"""Every case of the table, in value and gradient. test_tuned.py then holds each tuned kernel to the plain ones."""

import functools

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from gpumodel.plan import Purpose
from tests.engine.draws import choices
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, each, run
from tests.helpers.cases import CASES, busy_state
from tests.helpers.compare import assert_close
from tests.helpers.random_nets import random_net
from tests.oracle import LOWERINGS, Draws, Patch, evaluate

MINI = 5
CPU, GPU = Backend(), Backend("cuda")
# Rounding to bf16 moves values across these layers' kinks, and breaks ties otherwise.
KINKED = {"relu", "lrelu", "brelu", "nrelu", "abs", "max", "maxabs", "eltmax", "cmpool"}


def has_kinks(net):
    names = {layer.type for layer in net.layers.values()}
    names |= {layer.function.name for layer in net.layers.values() if layer.type == "neuron"}
    names |= {layer.method for layer in net.layers.values() if layer.type == "pool"}
    return not KINKED.isdisjoint(names)


@functools.cache
def expectations(name):
    net, matrices = CASES[name].net(), CASES[name].matrices(MINI)
    state = busy_state(net)
    masks, noise, patches = choices(PLAIN.engine(net, state, MINI), net, matrices)
    draws = Draws(masks, noise, {layer: Patch(*patch) for layer, patch in patches.items()})
    training = evaluate(net, state, matrices, training=True, draws=draws)
    changes = masks or noise or patches or training.statistics or "smoothed" in name
    return net, state, matrices, {True: training, False: evaluate(net, state, matrices) if changes else training}


@each(PLAIN, CPU, CPU.but(precision="bf16"), GPU.but(plain=True), GPU, GPU.but(precision="bf16"))
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.types <= set(LOWERINGS)])
def test_values_and_gradients(name, backend):
    net, state, matrices, expected = expectations(name)
    engine, exact = backend.engine(net, state, MINI), backend.precision == "fp32"
    tolerance = 3e-5 if exact else 0.05

    for training in True, False:
        result = run(engine, matrices, Purpose(training, features=tuple(expected[training].outputs)))
        for layer, output in expected[training].outputs.items():
            assert_close({layer: result.features[layer]}, {layer: output}, tolerance, backend.precision)
        assert_close(result.costs, expected[training].costs, tolerance, backend.precision)

    if exact or not name.endswith("ties"):  # bf16 has its own rule for ties: see test_conventions.py
        gradients = run(engine, matrices, GRADIENTS).gradients
        tolerance = 0.15 if not exact and has_kinks(net) else tolerance
        assert_close(gradients, expected[True].gradients, tolerance, backend.precision)


@functools.cache
def graph_expectations(seed):
    net, matrices = random_net(seed, MINI, LOWERINGS)
    state = busy_state(net)
    return net, state, matrices, evaluate(net, state, matrices)


@each(CPU, GPU)
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed, backend):
    net, state, matrices, expected = graph_expectations(seed)
    result = run(backend.engine(net, state, MINI), matrices, Purpose(training=False, backward="gradients"))
    unreached = {slot: np.zeros_like(gradient) for slot, gradient in expected.gradients.items()}
    assert_close(result.costs, expected.costs, 1e-4)
    assert_close(unreached | result.gradients, expected.gradients, 2e-4)
