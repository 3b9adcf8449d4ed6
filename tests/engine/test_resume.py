"""However a run is cut up, it comes to the same bits."""

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN
from gpumodel.net import arrange_state
from gpumodel.plan import Position, Purpose
from tests.helpers.backends import GRADIENTS, Backend, arrays_of, each, each_device, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits
from tests.helpers.trainings import CONV, FC, MINI, batch, classifier, training_net

in_both_precisions = each(*(Backend(device, precision=p) for device in ("cpu", "cuda") for p in ("fp32", "bf16")))


def noisy_net():
    layers = f"[c] inputs=data {CONV} gpu=0 [n] type=batchnorm inputs=c neuron=nrelu [a] type=dropout inputs=n"
    return classifier(f"{layers} [b] inputs=a {FC}", "[DEFAULT] epsW=0.001 epsB=0.001 [c] updatePeriod=3")


def successor(backend, engine, net):
    new = backend.engine(net, arrange_state(net, state_of(engine, net)), MINI)
    new.position = engine.position
    return new


@in_both_precisions
@pytest.mark.parametrize("name", ["noisy", "periods", "hybrid-three-levels", "shared-fc-v1"])
def test_a_new_engine_goes_on_from_the_state(name, backend):
    net = noisy_net() if name == "noisy" else training_net(name)
    unbroken, broken = (backend.engine(net, busy_state(net), MINI) for _ in range(2))
    for seed, cases in enumerate((MINI, 3 * MINI + 1, 5, 2 * MINI)):
        matrices = batch(cases, seed)
        assert run(broken, matrices, progress=seed / 4).costs == run(unbroken, matrices, progress=seed / 4).costs
        broken = successor(backend, broken, net)
    assert_same_bits(arrays_of(state_of(broken, net)), arrays_of(state_of(unbroken, net)))


@in_both_precisions
def test_an_interrupted_batch_goes_on_from_its_step(backend):
    net, steps = noisy_net(), 300
    matrices, order = batch(steps * MINI - 5), np.random.default_rng(0).permutation(steps * MINI - 5)
    unbroken, broken = (backend.engine(net, busy_state(net), MINI) for _ in range(2))
    whole = run(unbroken, matrices, order=order)

    parts = []
    while len(parts) < 3 or not parts[-1].complete:
        broken.start_batch(matrices, TRAIN, order=order, skip_steps=sum(part.steps for part in parts))
        if len(parts) < 3:
            broken.interrupt()
        parts.append(broken.finish_batch())
        broken = successor(backend, broken, net)

    assert not all(part.complete for part in parts)
    assert (sum(part.steps for part in parts), sum(part.cases for part in parts)) == (steps, whole.cases)
    assert np.sum([part.costs["cost"] for part in parts], axis=0) == pytest.approx(whole.costs["cost"], rel=1e-12)
    assert_same_bits(arrays_of(state_of(broken, net)), arrays_of(state_of(unbroken, net)))


@each_device
def test_skipped_steps_are_those_of_the_batchs_beginning(backend):
    net, matrices = noisy_net(), batch(4 * MINI - 2)  # its halves are cut alike
    unbroken, broken = (backend.engine(net, busy_state(net), MINI) for _ in range(2))
    whole = run(unbroken, matrices)
    first = run(broken, [matrix[:, : 2 * MINI - 1] for matrix in matrices])
    rest = run(broken, matrices, skip_steps=2)
    assert (rest.steps, rest.cases, rest.complete) == (2, 2 * MINI - 1, True)
    assert np.add(first.costs["cost"], rest.costs["cost"]) == pytest.approx(whole.costs["cost"], rel=1e-12)
    assert_same_bits(arrays_of(state_of(broken, net)), arrays_of(state_of(unbroken, net)))


@each_device
def test_only_updates_move_the_state_and_the_position(backend):
    net, matrices = noisy_net(), batch(MINI + 1)
    engine = backend.engine(net, busy_state(net), MINI)
    before = arrays_of(state_of(engine, net))
    for purpose in TEST, GRADIENTS, Purpose(training=True, features=("a",)):
        run(engine, matrices, purpose)
    assert_same_bits(arrays_of(state_of(engine, net)), before)
    assert engine.position == Position(0, 0)

    run(engine, matrices)
    run(engine, matrices, Purpose(training=True, backward="update", features=("a",)))
    assert engine.position == Position(cases=2 * (MINI + 1), passes=4, largest_batch=MINI + 1)


@in_both_precisions
def test_a_written_state_takes_effect_at_once(backend):
    net, matrices = training_net("periods"), batch(MINI)
    used, fresh = backend.engine(net, busy_state(net), MINI), backend.engine(net, busy_state(net, seed=1), MINI)
    run(used, matrices)  # leaves gradients waiting
    used.write_state(busy_state(net, seed=1))
    assert run(used, matrices, TEST).costs == run(fresh, matrices, TEST).costs
    assert_same_bits(arrays_of(state_of(used, net)), arrays_of(state_of(fresh, net)))


@each_device
def test_a_large_matrix_survives_the_trip_to_the_device(backend):
    net = classifier(f"[a] inputs=data {CONV} filters=70 [b] inputs=a {FC} outputs=501")
    state = busy_state(net)
    read = state_of(backend.engine(net, state, MINI), net)
    assert_same_bits(arrays_of(read), arrays_of(state))
    assert np.isfortran(read["b"]["weights"][0]) and not np.isfortran(read["a"]["weights"][0])
