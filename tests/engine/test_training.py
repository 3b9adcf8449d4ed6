"""Whole training steps against the reference trainer."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from gpumodel.engine import TEST
from tests.helpers.backends import Backend, arrays_of, each, plain_and_tuned, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close, assert_costs_close
from tests.helpers.trainings import MINI, TRAININGS, batch, training_net
from tests.oracle.reference_trainer import ReferenceTrainer

# In an imported run each ends in a short minibatch, and in a net of four pieces, 9 and 1 cases leave passes empty.
BATCHES = [(batch(MINI + 9, seed=1), 0.0), (batch(MINI + 1, seed=2), 0.4), (batch(7, seed=3), 0.9)]


@pytest.fixture(scope="module", params=product(TRAININGS, ["new", "imported"]), ids="-".join)
def reference(request):
    name, origin = request.param
    net = replace(training_net(name), imported=origin == "imported")
    trainer = ReferenceTrainer(net, busy_state(net), MINI)
    costs = [trainer.train(matrices, progress) for matrices, progress in BATCHES]
    return net, costs, trainer


def check(backend, reference, tolerance):
    net, costs, trainer = reference
    first = arrays_of(busy_state(net))
    engine = backend.engine(net, busy_state(net), MINI)
    for (matrices, progress), expected in zip(BATCHES, costs, strict=True):
        result = run(engine, matrices, progress=progress)
        assert result.cases == matrices[0].shape[1]
        assert_costs_close(result.costs, expected, tolerance, backend.precision)

    # What each array has moved by, since the first weights would hide an error.
    got, expected = arrays_of(state_of(engine, net)), arrays_of(trainer.state)
    moves = [{name: arrays[name] - first[name] for name in expected} for arrays in (got, expected)]
    assert_close(*moves, tolerance, backend.precision)
    assert all(not moves[0][name].any() for name, move in moves[1].items() if not np.any(move))
    matrices = BATCHES[0][0]
    assert_costs_close(run(engine, matrices, TEST).costs, trainer.test(matrices).costs, tolerance, backend.precision)


@plain_and_tuned
def test_fp32(reference, backend):
    check(backend, reference, 1e-4)


@each(Backend(precision="bf16"), Backend("cuda", precision="bf16"))
def test_bf16(reference, backend):
    check(backend, reference, 0.04)
