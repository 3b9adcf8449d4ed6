"""The C interface gives a result or an error, whatever it is handed and in whatever order."""

import collections
import gc
from dataclasses import replace

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, EngineError
from gpumodel.plan import Planner, Target
from providers.pixels import PixelBatch
from tests.engine.fuzz import trial
from tests.helpers.backends import GRADIENTS, Backend, arrays_of, each_device, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits
from tests.helpers.trainings import MINI, batch, training_net

NET = training_net("version-1")


def new_engine(backend, mini=MINI):
    return backend.engine(NET, busy_state(NET), mini)


@each_device
def test_damaged_programs_and_batches(backend):
    outcomes = collections.Counter(trial(seed, backend.device) for seed in range(300))
    assert set(outcomes) == {"program ran", "program refused", "batch ran", "batch refused"}


@each_device
def test_calls_during_a_batch_are_refused_and_harm_nothing(backend):
    engine, matrices = new_engine(backend), batch(3 * MINI)
    engine.start_batch(matrices, TRAIN)
    for call in (
        lambda: engine.start_batch(batch(MINI, seed=1), TRAIN),
        lambda: engine.start_batch(matrices, GRADIENTS),
        lambda: engine.write_state(busy_state(NET, seed=1)),
        lambda: state_of(engine, NET),
        lambda: engine.timings(TRAIN),
    ):
        with pytest.raises(EngineError, match="a batch is under way"):
            call()
    undisturbed = new_engine(backend)
    assert engine.finish_batch() == run(undisturbed, matrices)
    assert_same_bits(arrays_of(state_of(engine, NET)), arrays_of(state_of(undisturbed, NET)))


@each_device
def test_an_idle_engine_has_nothing_to_finish_or_interrupt(backend):
    engine = new_engine(backend)
    with pytest.raises(EngineError, match="no batch is under way"):
        engine.finish_batch()
    engine.interrupt()
    assert run(engine, batch(3 * MINI)).steps == 3


@each_device
def test_the_device_checks_offsets_and_identities(backend):
    device, word = backend.open(), np.zeros(1, np.float32)
    plan = Planner(NET, Target(backend.device, threads=device.threads), MINI).plan(TEST)
    with pytest.raises(EngineError, match="a tensor lies outside its space"):
        device.add_program(plan)
    device.allocate_state(1 << 20)
    for offset in -1, (1 << 20) - 3, 2**63 - 1:
        for transfer in device.read_state, device.write_state:
            with pytest.raises(EngineError, match="outside the state"):
                transfer(offset, word)
    identity = device.add_program(plan)
    for program, op, message in (identity + 1, 0, "program"), (-1, 0, "program"), (identity, len(plan.ops), "op"):
        with pytest.raises(EngineError, match=f"no such {message}"):
            device.timing(program, op)
    with pytest.raises(EngineError, match="the state comes before any program"):
        device.allocate_state(4)


IMAGES, LABELS = batch(4)
PIXELS = PixelBatch(np.zeros((2, 5, 5, 3), np.uint8), np.zeros((4, 4), np.int32), np.zeros((4, 4, 3), np.float32))


def placed(*placement):
    return replace(PIXELS, placements=np.tile(np.array(placement, np.int32), (4, 1)))


@each_device
@pytest.mark.parametrize(
    ("matrices", "order", "message"),
    [
        ([IMAGES], None, "reads matrix 1, but the batch has only 1"),
        ([IMAGES, LABELS[:, :3]], None, r"one case count, not \[3, 4\]"),
        ([IMAGES, LABELS], [0, 1], r"one case count, not \[2, 4\]"),
        ([IMAGES[:, :0], LABELS[:, :0]], None, "the batch is empty"),
        ([IMAGES[1:], LABELS], None, "fewer rows than the net reads"),
        ([IMAGES, LABELS], [0, 1, 2, 4], "a case that is not there"),
        ([IMAGES, LABELS], [0, 1, 2, -1], "a case that is not there"),
        *(([placed(*p), LABELS], None, "outside its image") for p in ((2, 0, 0, 0), (0, 2, 0, 0), (0, 0, -1, 1))),
        ([placed(0, 0), LABELS], None, "four numbers for each case"),
        ([replace(PIXELS, pixels=PIXELS.pixels[..., :1]), LABELS], None, "the crop's size"),
    ],
)
def test_a_bad_batch_is_refused_and_the_engine_goes_on(backend, matrices, order, message):
    engine = new_engine(backend)
    with pytest.raises(EngineError, match=message):
        engine.start_batch(matrices, TRAIN, order=order and np.array(order))
    assert run(engine, [PIXELS, LABELS]) == run(new_engine(backend), [PIXELS, LABELS])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threads": -1}, "thread count"),
        ({"threads": 5000}, "thread count"),
        ({"vectors": "mmx" * 9}, "use .*portable"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(EngineError, match=message):
        Device("cpu", DeviceSettings(**settings))


@each_device
def test_two_engines_run_side_by_side(backend):
    backends = backend.but(threads=1), backend.but(threads=3, precision="bf16"), Backend(vectors="portable")
    batches = [batch(40 * MINI, seed) for seed in range(len(backends))]
    engines = [new_engine(x) for x in backends]
    for engine, matrices in zip(engines, batches, strict=True):
        engine.start_batch(matrices, TRAIN)
    results = [engine.finish_batch() for engine in engines]
    assert results == [run(new_engine(x), matrices) for x, matrices in zip(backends, batches, strict=True)]


@each_device
def test_an_engine_may_be_dropped_in_the_middle_of_a_batch(backend):
    new_engine(backend, mini=1).start_batch(batch(2000), TRAIN)
    gc.collect()
    assert run(new_engine(backend), batch(MINI)).complete
