"""A matrix that is updated a slice at a time learns what it would as a whole."""

import pytest

from gpumodel.engine import TRAIN
from gpumodel.plan import slicing
from tests.helpers.backends import PLAIN, Backend, arrays_of, each, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close
from tests.helpers.trainings import CONV, MINI, SMOOTH, batch, classifier, stack


@each(PLAIN, Backend(), Backend(threads=3, tiles=False), Backend(precision="bf16"), Backend(method="library"))
@pytest.mark.parametrize(
    "keys",
    ["type=fc outputs=301", "type=conv filters=257 filterSize=5 modulesX=1", "type=local filters=256 filterSize=4"],
)
def test_slices_add_up(backend, keys, monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_VALUES", 1000)
    net = classifier(stack(CONV, f"{keys} {SMOOTH}"), "[DEFAULT] epsW=0.01 epsB=0.01 [b] wc=0.1 wball=1")
    first, moves, updates = arrays_of(busy_state(net)), [], []
    for fuse in True, False:
        engine = backend.but(fuse=fuse).engine(net, busy_state(net), MINI)
        run(engine, batch(2 * MINI + 1))
        moves.append({name: array - first[name] for name, array in arrays_of(state_of(engine, net)).items()})
        updates.append(sum(op.kind == "update" and op.layer == "b" for op in engine.plan(TRAIN).ops))
    assert updates[0] > updates[1] == 2
    assert_close(*moves, 1e-4 if backend.precision == "fp32" else 0.01, backend.precision)
