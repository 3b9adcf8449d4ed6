"""Graphs, streams and batches: however a step is queued, it gives the same bits."""

import time

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, Engine, target_for
from gpumodel.plan import Purpose
from tests.cuda.nets import NET, pixel_batch
from tests.helpers.backends import PLAIN, Backend, arrays_of, features, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close, assert_same_bits
from tests.helpers.random_nets import random_net

pytestmark = pytest.mark.usefixtures("card")
MINI = 8


def start(net=NET, precision="bf16", profile=False):
    """A profiled engine runs one op at a time on one stream, without graphs."""
    device = Device("cuda", DeviceSettings(profile=profile))
    return Engine(device, net, busy_state(net), target_for(device, precision), MINI, seed=1)


def weights(engine, net=NET):
    return arrays_of(state_of(engine, net))


@pytest.mark.parametrize("seed", range(20))
def test_graphs_and_streams_change_no_bit(seed, capfd):
    net, matrices = random_net(seed, 5 * MINI + 3)
    engines = [start(net, "bf16" if seed % 2 else "fp32", profile) for profile in (False, True)]
    for _ in range(2):
        got, expected = (run(engine, matrices).costs for engine in engines)
        assert_same_bits(got, expected)
    assert_same_bits(*(weights(engine, net) for engine in engines))
    assert "without a CUDA graph" not in capfd.readouterr().err


def test_a_graph_outlives_the_growth_of_shared_memory():
    def session(engine):
        costs = [run(engine, pixel_batch(3 * MINI), TEST).costs["cost"]]
        for cases in 4 * MINI, 20 * MINI + 1:  # each needs larger buffers than anything before it
            costs += [run(engine, pixel_batch(cases), purpose).costs["cost"] for purpose in (TRAIN, TEST)]
        return {"costs": costs, **weights(engine)}

    assert_same_bits(session(start()), session(start(profile=True)))


def test_an_interrupted_batch_goes_on_exactly():
    matrices, steps = pixel_batch(300 * MINI), 300
    whole, pieces = start(), start()
    run(whole, matrices)
    done = []
    while sum(done) < steps:
        pieces.start_batch(matrices, TRAIN, skip_steps=sum(done))
        time.sleep(0.002 * len(done))
        pieces.interrupt()
        done.append(pieces.finish_batch().steps)
    assert sum(done) == steps
    assert_same_bits(weights(pieces), weights(whole))


@pytest.mark.parametrize("resident", [False, True])
def test_one_graph_loads_pixels_and_floats(resident):
    engine = Backend("cuda").engine(NET, busy_state(NET), MINI)
    images, labels = pixel_batch(3 * MINI + 1, resident=resident)
    order = np.random.default_rng(0).permutation(labels.size)
    expected = features(PLAIN.engine(NET, busy_state(NET), MINI), [images, labels], "p", order=order)
    for feed in images, images.to_matrix(), images:
        assert_close({"p": features(engine, [feed, labels], "p", order=order)}, {"p": expected}, 1e-4)


def test_a_profile_times_every_op():
    engine, purpose = start(profile=True), Purpose(training=True, backward="update")
    run(engine, pixel_batch(2 * MINI), purpose)
    assert all(name and (seconds > 0) != (name == "joined") for name, seconds in engine.timings(purpose))


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_the_libraries_take_ordinary_layers(precision):
    engine = start(precision=precision)
    timings = zip(engine.plan(TRAIN).ops, engine.timings(TRAIN), strict=True)
    for op, (kernel, _) in timings:
        if op.kind.startswith("conv") and op.layer != "scores":  # which the head's kernel takes
            assert ("cuDNN" if op.layer.startswith("conv") else "cuBLASLt") in kernel, (op.layer, op.kind)
