"""A GPU goes on to the next batch before it is asked to, and nothing that can be seen changes."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.driver import NonFiniteError, events
from gpumodel.engine import TEST, TRAIN, Engine
from gpumodel.plan import Purpose
from gpumodel.plan.steps import Progress
from tests.cuda.nets import NET, pixel_batch
from tests.helpers import running
from tests.helpers.backends import Backend, arrays_of, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits
from tests.helpers.scripted_runs import checkpoints, interrupt, metrics, scripted, watched_by

MINI, MIB = 8, 1 << 20
FIRST, SECOND, OTHER = (pixel_batch(steps * MINI) for steps in (2, 5, 3))


def warm_engine():
    """Only a step that has run before is queued ahead."""
    engine = Backend("cuda").engine(NET, busy_state(NET), MINI)
    for purpose in TEST, TRAIN:
        run(engine, FIRST, purpose)
    return engine


def weights(engine):
    return arrays_of(state_of(engine, NET))


def await_count(emulator, what, count):
    deadline = time.monotonic() + 20
    while emulator.count(what) < count:
        assert time.monotonic() < deadline, f"too little was queued: {what}"
        time.sleep(0.001)


def test_the_next_batch_is_uploaded_from_pinned_memory_and_queued_before_this_one_has_ended(emulator):
    engine, large = warm_engine(), pixel_batch(2 * MINI, side=400)  # several times the pinned memory
    before = {what: emulator.count(what) for what in ("replays", "uploaded", "unpinned")}
    with emulator.paused():
        engine.start_batch(FIRST, TRAIN)
        engine.queue_batch(large, TRAIN)
        await_count(emulator, "replays", before["replays"] + 4)
        assert emulator.count("uploaded") - before["uploaded"] > large[0].pixels.nbytes > 6 * MIB
    got = engine.finish_batch().costs, run(engine, large).costs, weights(engine)
    assert (emulator.count("replays"), emulator.count("unpinned")) == (before["replays"] + 4, before["unpinned"])

    plain = warm_engine()
    np.testing.assert_equal(got, (run(plain, FIRST).costs, run(plain, large).costs, weights(plain)))


def test_steps_of_two_sizes_are_queued_without_a_wait(emulator):
    engine, uneven = warm_engine(), pixel_batch(2 * MINI - 1)
    for _ in range(2):
        run(engine, uneven)
    before = emulator.count("replays")
    with emulator.paused():
        engine.start_batch(uneven, TRAIN)
        await_count(emulator, "replays", before + 2)
    assert engine.finish_batch().complete


def _rewrite(engine):
    engine.write_state(busy_state(NET))


def _reseed(engine):
    engine.seed += 1


INTERVENTIONS = {
    "nothing": lambda engine: None,
    "a test": lambda engine: run(engine, OTHER, TEST).costs,
    "another batch": lambda engine: run(engine, OTHER).costs,
    "other rates": lambda engine: run(engine, SECOND, progress=Progress(0.5, 0.5, 0.6)).costs,
    "another order": lambda engine: run(engine, SECOND, order=np.arange(5 * MINI)[::-1]).costs,
    "skipped steps": lambda engine: run(engine, SECOND, skip_steps=2).costs,
    "a new program": lambda engine: len(engine.plan(Purpose(False, features=("p",))).ops),
    "new weights": _rewrite,
    "another seed": _reseed,
}


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("name", INTERVENTIONS)
def test_whatever_comes_between_finds_the_state_as_it_was(name):
    def story(ahead):
        engine = warm_engine()
        engine.start_batch(FIRST, TRAIN)
        if ahead:
            engine.queue_batch(SECOND, TRAIN)
        seen = [engine.finish_batch().costs]
        time.sleep(0.05 * ahead)  # the results must be the same however far it gets
        seen += [weights(engine), INTERVENTIONS[name](engine), run(engine, SECOND).costs]
        return seen, weights(engine), engine.position

    np.testing.assert_equal(story(ahead=True), story(ahead=False))


def test_the_state_is_read_beside_the_steps_that_change_it(emulator):
    engine = warm_engine()
    expected, before = weights(engine), emulator.count("replays")
    engine.queue_batch(SECOND, TRAIN)
    await_count(emulator, "replays", before + 5)  # the first has run by then, or no third would be queued
    with emulator.paused():
        assert_same_bits(weights(engine), expected)
    assert run(engine, SECOND).complete and emulator.count("replays") == before + 5


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("memory", [4 * MIB, 10 * MIB, 100 * MIB])
def test_a_chain_of_batches_in_any_memory(emulator, memory, resident):
    batches = [pixel_batch(cases, resident, side=256) for cases in (16, 15, 16, 8, 15, 16)]  # up to 3 MiB

    def story(ahead):
        engine, costs = warm_engine(), []
        for batch, following in zip(batches, batches[1:] + batches[:1], strict=True):
            engine.start_batch(batch, TRAIN)
            if ahead:
                engine.queue_batch(following, TRAIN)
            costs.append(engine.finish_batch().costs)
        return costs, weights(engine)

    emulator.set(memory=memory)
    np.testing.assert_equal(story(ahead=True), story(ahead=False))


def test_without_room_for_a_copy_of_the_state_the_steps_wait_to_be_wanted(emulator):
    engine = warm_engine()
    expected, before = weights(engine), {what: emulator.count(what) for what in ("replays", "uploaded")}
    emulator.set(memory=1)  # the batch takes the room of the last, but nothing else fits
    engine.queue_batch(FIRST, TRAIN)
    await_count(emulator, "uploaded", before["uploaded"] + FIRST[0].pixels.nbytes)
    assert_same_bits(weights(engine), expected)
    assert emulator.count("replays") == before["replays"]
    assert run(engine, FIRST).complete and engine.queue_time


def test_an_interrupt_ends_only_the_batch_that_was_started(emulator):
    engine, plain = warm_engine(), warm_engine()
    before = emulator.count("replays")
    with emulator.paused():
        engine.start_batch(SECOND, TRAIN)
        engine.queue_batch(OTHER, TRAIN)
        await_count(emulator, "replays", before + 2)
        engine.interrupt()
    assert engine.finish_batch().steps == 2
    assert run(engine, SECOND, skip_steps=2).complete and run(engine, OTHER).complete
    for batch in SECOND, OTHER:
        run(plain, batch)
    assert_same_bits(weights(engine), weights(plain))


# Whole runs

RUN = f"{running.NEW_RUN} --device cuda --self-check 0 --mini 16 --train-range 1-3 --test-range 4 --keep-last 99"


@pytest.fixture
def project(emulator, tmp_path, monkeypatch):
    """Gives the batches that were taken over from the queue, as (epoch, batch)."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("gpumodel.engine.device.has_nvidia_driver", lambda: True)
    monkeypatch.chdir(tmp_path)
    running.write_data()
    running.write_net(running.RANDOM_NET)
    adopted, finish_batch = [], ConvNet.finish_batch

    def noting(model):
        adopted.extend([(model.epoch, model.batchnum)] * bool(model.get_queue_time()))
        return finish_batch(model)

    monkeypatch.setattr(ConvNet, "finish_batch", noting)
    return adopted


def _at(step, kind, act):
    def notify(model, event):
        if isinstance(event, kind) and model.get_num_batches_done() == step:
            act(model)

    return watched_by(notify)


def _ask_to_save(_):
    signal.raise_signal(signal.SIGUSR1)


def _stop(model):
    model.end_training("stopped early", "Enough.")


RUNS = {
    "tests": ("--test-freq 2", ConvNet),
    "validation": ("--test-freq 3 --train-range 1 --valid-range 2-3 --epochs 7", ConvNet),
    "timed checkpoints": ("--test-freq 99 --checkpoint-every 0.000001s", ConvNet),
    "a plateau and patience": ("--test-freq 3 --epochs 9 --plateau 1 --patience 2", scripted(0.1, 0.2, 0.3, 0.4)),
    "a scheme": ("--test-freq 99 --scheme scheme.cfg", ConvNet),
    "a monitor": ("--test-freq 99 --monitor conv --monitor-freq 2", ConvNet),
    "fp16": ("--test-freq 2 --precision fp16", ConvNet),
    "a stop": ("--test-freq 99", _at(4, events.RoundFinished, _stop)),
    "a request to save": ("--test-freq 99", _at(4, events.BatchFinished, _ask_to_save)),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_the_same_as_without(project, monkeypatch, name):
    options, model = RUNS[name]
    Path("scheme.cfg").write_text("[fast]\nepochs=1\n[slow]\nepochs=1\nrate=0.1\n")
    running.run(f"{RUN} --epochs 2 {options}", model)
    assert len(project) >= 2
    monkeypatch.setattr(Engine, "runs_ahead", False)
    running.run(f"{RUN} --epochs 2 {options} --save-file plain", model)
    assert checkpoints() == checkpoints("plain") and metrics() == metrics("plain")
    for checkpoint in checkpoints():
        running.assert_same_run(f"run/{checkpoint}", f"plain/{checkpoint}")


def test_every_training_batch_but_the_first_is_queued_even_past_a_checkpoint(project):
    running.run(f"{RUN} --epochs 2 --test-freq 2")
    assert project == [(1, 2), (1, 3), (2, 1), (2, 2), (2, 3)]


def test_a_scripts_hooks_are_not_called_ahead(project):
    class Ordered(ConvNet):
        def get_case_order(self, cases):
            return np.random.permutation(cases)

    running.run(f"{RUN} --test-freq 99", Ordered)
    assert not project


@pytest.mark.parametrize("kind", [events.BatchStarted, events.BatchFinished])
def test_a_run_that_a_signal_stops_resumes_exactly(project, kind):
    running.run(f"{RUN} --epochs 2 --test-freq 99 --save-file whole")
    interrupt(f"{RUN} --epochs 2 --test-freq 99", kind, 3)
    running.run("-f run --device cuda")
    running.assert_same_run("run", "whole")


def test_divergence_is_reported_at_its_own_batch(project, monkeypatch):
    def message(folder):
        with pytest.raises(NonFiniteError) as caught:
            running.run(f"{RUN} --epochs 9 --test-freq 99 --precision fp32 --set *.epsW=100 --save-file {folder}")
        return str(caught.value)

    running.write_net(running.PLAIN_NET.replace("neuron=relu", "neuron=square"))
    ahead = message("run")
    monkeypatch.setattr(Engine, "runs_ahead", False)
    assert ahead == message("plain") and "first layer affected" in ahead
