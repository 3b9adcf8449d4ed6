"""Weights that are packed once are never stale, and threads that share a case give its values."""

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN
from gpumodel.net import Shape
from gpumodel.plan import Planner, Purpose, Target, planner
from tests.helpers.backends import PLAIN, VECTORS, Backend, features, run, state_of
from tests.helpers.cases import CASES, Case, busy_state, conv
from tests.helpers.compare import assert_close
from tests.helpers.tuned_kernels import PRECISIONS, TOLERANCES, WINOGRAD_TOLERANCE

MINI = 4
TOWER = (
    "[c] type=conv inputs=in filters=17 filterSize=3 padding=1 initW=0.2 [n] type=batchnorm inputs=c neuron=silu "
    "[d] type=conv inputs=n depthwise=true filterSize=3 initW=0.2 [x] type=fc inputs=d outputs=5 initW=0.05"
)
FROZEN = "[c] frozen=true [n] frozen=true"


def tower(parameters=""):
    return Case(TOWER, parameters)


def test_only_ops_whose_arrays_stay_are_steady():
    def steady(purpose):
        ops = Planner(tower(FROZEN).net(), Target(), MINI).plan(purpose).ops
        return {op.layer for op in ops if op.steady}

    assert steady(TEST) == {"in", "c", "d", "x", "out"}  # the norm is folded into c
    assert steady(TRAIN) == {"c", "n"}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("method", ["patches", "winograd"])
@pytest.mark.parametrize("parameters", ["", FROZEN, "[c] average=0.5 [n] average=0.5"])
def test_a_used_engine_computes_as_a_new_one(parameters, method, precision):
    case, backend = tower(parameters), Backend(method=method, precision=precision)
    net, matrices = case.net(), case.matrices(MINI + 1)
    engine, seen = backend.engine(net, busy_state(net), MINI), []
    for change in (
        lambda: None,
        lambda: run(engine, matrices),
        lambda: engine.write_state(busy_state(net, seed=1)),
        lambda: run(engine, matrices),
    ):
        change()
        seen.append(features(backend.engine(net, state_of(engine, net), MINI), matrices, "x"))
        for disturb in (
            lambda: None,
            lambda: engine.plan(Purpose(True, "gradients")),
            lambda: run(engine, matrices, TEST),
        ):
            disturb()
            np.testing.assert_array_equal(features(engine, matrices, "x"), seen[-1])
    assert len({values.tobytes() for values in seen}) == len(seen)


def test_frozen_layers_are_packed_anew_for_new_weights():
    case = tower(FROZEN)
    net, matrices = case.net(), case.matrices(MINI)
    used, new = (Backend().engine(net, busy_state(net, seed), MINI) for seed in (0, 1))
    run(used, matrices)
    used.write_state(busy_state(net, seed=1))
    assert run(used, matrices).costs == run(new, matrices).costs


SHARED = {
    "tower": tower(),
    "rows": conv((24, 23, 21), "filters=40 filterSize=3 stride=2 padding=1 neuron=relu"),
    "filters": conv((70, 5, 4), "filters=203 filterSize=3 padding=1"),
    "groups": conv((66, 5, 4), "filters=150 groups=2 filterSize=3 padding=1"),
    "pointwise-rows": conv((48, 19, 17), "filters=24 filterSize=1"),
    "pointwise-filters": conv((256, 5, 5), "filters=330 filterSize=1 sharedBiases=false"),
    "fc": Case("[x] type=fc inputs=in outputs=301 initW=0.1", image=Shape(33, 7, 7)),
    "depthwise": conv((40, 29, 23), "depthwise=true filterSize=5 padding=2"),
    "pool": Case("[x] type=pool inputs=in pool=max sizeX=3 stride=2", image=Shape(17, 15, 9)),
    "local": CASES["local-gaps"],
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", SHARED)
def test_threads_share_few_cases(name, precision, monkeypatch):
    monkeypatch.setattr(planner, "LEAST_SHARED_FLOPS", 0)
    case = SHARED[name]
    net, matrices = case.net(), case.matrices(2)
    layers = busy_state(net)
    wanted = features(PLAIN.but(precision=precision).engine(net, layers, MINI), matrices, "x")
    for vectors, (threads, cases) in zip(VECTORS * 2, [(2, 1), (3, 1), (5, 2)] * 3, strict=False):
        engine = Backend(vectors=vectors, threads=threads, precision=precision).engine(net, layers, MINI)
        purpose = engine.suited(Purpose(training=False, features=("x",)), cases)
        assert not any(stage.tile for stage in engine.plan(purpose).stages)
        got = run(engine, [matrix[:, :cases] for matrix in matrices], purpose).features["x"]
        assert_close({"x": got}, {"x": wanted[:cases]}, max(TOLERANCES[precision], WINOGRAD_TOLERANCE), precision)


def test_small_nets_and_larger_batches_keep_the_usual_plan(monkeypatch):
    net = tower().net()
    assert Backend().engine(net, busy_state(net), MINI).suited(TEST, 1) == TEST
    monkeypatch.setattr(planner, "LEAST_SHARED_FLOPS", 0)
    assert Backend().engine(net, busy_state(net), MINI).suited(TEST, 2) == TEST
