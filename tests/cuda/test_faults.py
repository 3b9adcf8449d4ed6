"""The faults that can be planted in the emulator do what they say."""

import numpy as np
import pytest

from gpumodel.engine import EngineError
from tests.cuda.nets import NET, pixel_batch
from tests.helpers.backends import Backend, arrays_of, features, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits

MINI = 8
GPU = Backend("cuda")
# What a fault is aimed at, the backend that runs it, and the first layer that it spoils.
TARGETS = [
    ("MappedPool", GPU, "pool"),
    ("Head", GPU, "p"),
    ("Plain<gm::Pool", GPU.but(plain=True), "pool"),
    ("kernel", GPU, "data"),
    ("cuDNN", GPU, "conv1"),
    ("cuBLASLt", GPU, "scores"),
]
each_target = pytest.mark.parametrize(("target", "backend", "layer"), TARGETS, ids=[row[0] for row in TARGETS])


def start(backend=GPU):
    return backend.engine(NET, busy_state(NET), MINI)


def outputs(backend, layer):
    return features(start(backend), pixel_batch(MINI), layer)


def trained(steps=4):
    engine = start()
    run(engine, pixel_batch(steps * MINI))
    return arrays_of(state_of(engine, NET))


@each_target
@pytest.mark.parametrize("kind", ["idle", "index", "nan"])
def test_a_fault_spoils_the_output(emulator, kind, target, backend, layer):
    right = outputs(backend, layer)
    emulator.plant(f"{kind}:{target}")
    wrong = outputs(backend, layer)
    assert not np.array_equal(wrong, right)
    if kind == "nan":
        assert np.isnan(wrong).any()
    if kind == "index" and not target.startswith("cu"):  # after a library, a kernel may add the bias
        np.testing.assert_array_equal(np.sort(wrong, axis=None), np.sort(right, axis=None))


def test_a_fault_strikes_only_its_target(emulator):
    right = outputs(GPU, "conv1")
    emulator.plant("nan:PoolDescent", "idle:Plain<gm::Pool", "launch:WideUpdate")
    np.testing.assert_array_equal(outputs(GPU, "conv1"), right)


@pytest.mark.parametrize("target", ["WideUpdate", "memset", "graph"])
def test_a_failed_launch_is_over_once_reported(emulator, target):
    expected = trained()
    emulator.plant(f"launch:{target}")
    with pytest.raises(EngineError, match="too many resources requested for launch"):
        trained()
    emulator.plant()
    assert_same_bits(trained(), expected)


@pytest.mark.parametrize("target", ["WideUpdate", "graph", "cuDNN", "cuBLASLt"])
def test_an_illegal_address_fails_every_later_call(emulator, target):
    engine = start()
    emulator.plant(f"illegal:{target}")
    with pytest.raises(EngineError, match="illegal memory access"):
        run(engine, pixel_batch(4 * MINI))
    emulator.plant()
    for call in lambda: state_of(engine, NET), lambda: run(engine, pixel_batch(MINI)), start:
        with pytest.raises(EngineError, match="illegal memory access"):
            call()


@pytest.mark.parametrize("kind", ["idle", "unordered"])
def test_a_faulty_graph_spoils_all_steps_but_the_first(emulator, kind):
    first, all_four = trained(1), trained()
    emulator.plant(f"{kind}:graph")
    assert_same_bits(trained(1), first)
    assert not all(np.array_equal(array, all_four[name]) for name, array in trained().items())
