"""Today's update rules against the reference trainer."""

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from gpumodel.engine import TEST
from gpumodel.experiments.pruning import impose
from gpumodel.net.builder import Slot
from gpumodel.plan.steps import Progress
from tests.helpers.backends import Backend, arrays_of, each, plain_and_tuned, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close
from tests.helpers.trainings import MINI, RULES, batch, classifier
from tests.oracle.reference_trainer import ReferenceTrainer

SPAN = 1 / 3
BATCHES = [(batch(MINI + 9, seed=1), 0.0), (batch(MINI + 5, seed=2), SPAN), (batch(2 * MINI, seed=3), 2 * SPAN)]


def first_state(net, pruned):
    state, random = busy_state(net), np.random.default_rng(0)
    if pruned:
        impose(state, {Slot(x, "weights", 0): random.random(state[x]["weights"][0].shape) < 0.6 for x in ("a", "out")})
    return state


@pytest.fixture(scope="module", params=RULES)
def reference(request):
    net, pruned = classifier(*RULES[request.param]), request.param.endswith("pruned")
    trainer = ReferenceTrainer(net, first_state(net, pruned), MINI)
    costs = [trainer.train(matrices, progress, span=SPAN) for matrices, progress in BATCHES]
    return net, pruned, costs, trainer


def check(backend, reference, tolerance):
    net, pruned, costs, trainer = reference
    first = arrays_of(first_state(net, pruned))
    engine = backend.engine(net, first_state(net, pruned), MINI)
    for (matrices, done), expected in zip(BATCHES, costs, strict=True):
        result = run(engine, matrices, progress=Progress(done, done, done + SPAN))
        assert_close(result.costs, expected, tolerance, backend.precision)

    # What each array has moved by, since the first weights would hide an error. Each kind has a scale of its own.
    got, expected = arrays_of(state_of(engine, net)), arrays_of(trainer.state)
    for kind in {kind_of(name) for name in expected}:
        starts = {name: first.get(name.replace("Average[", "["), 0) for name in expected if kind_of(name) == kind}
        moves = [{name: arrays[name] - start for name, start in starts.items()} for arrays in (got, expected)]
        assert_close(*moves, tolerance, backend.precision)
    for slot, mask in trainer.masks.items():
        names = (f"{slot.layer}.weights{suffix}[0]" for suffix in ("", "Inc", "Average"))
        assert not any(got[name][~mask].any() for name in names if name in got)
    matrices = BATCHES[0][0]
    assert_close(run(engine, matrices, TEST).costs, trainer.test(matrices).costs, tolerance, backend.precision)


def kind_of(name):
    return next((kind for kind in ("Updates", "Mean", "Squares") if kind in name), "")


@plain_and_tuned
def test_fp32(reference, backend):
    check(backend, reference, 2e-4)


@each(Backend(precision="bf16"), Backend("cuda", precision="bf16"))
def test_bf16(reference, backend):
    check(backend, reference, 0.06)
