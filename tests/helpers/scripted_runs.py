"""The small net, with faults and metrics on demand."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from gpumodel import ConvNet, Observer
from gpumodel.checkpoint import checkpoint_files
from gpumodel.driver import RunStopped, events
from gpumodel.engine import engine
from gpumodel.runs import read_run
from tests.helpers.running import NEW_RUN, make, run

RUN = f"{NEW_RUN} --test-range 4 --test-freq 2"  # a test after each epoch


def watched_by(notify, model=ConvNet):
    watcher = type("Watcher", (Observer,), {"notify": lambda self, event: notify(self.model, event)})
    return type("Watched", (model,), {"make_observers": lambda self: [*model.make_observers(self), watcher(self)]})


def scripted(*errors):
    """A model whose test error in each epoch is as listed."""

    class Scripted(ConvNet):
        def get_test_error(self):
            super().get_test_error()
            return {"logprob": [100.0, 100.0 * errors[self.epoch - 1]]}, 100

    return Scripted


def interrupt(line, kind, step, model=ConvNet):
    """Sends SIGTERM at that event of that batch."""

    def notify(model, event):
        if isinstance(event, kind) and model.get_num_batches_done() == step:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(RunStopped):
        run(line, watched_by(notify, model))


def kill(line, step, model=ConvNet):
    """Leaves `run` as a kill just after that batch would."""

    def notify(model, event):
        if isinstance(event, events.BatchFinished) and model.get_num_batches_done() == step:
            model.cleanup()
            shutil.copytree("run", "killed", symlinks=True, ignore=shutil.ignore_patterns(".lock"))

    run(line, watched_by(notify, model))
    Path("run").rename("unbroken")
    Path("killed").rename("run")


def checkpoints(folder="run"):
    return [path.name for path in reversed(checkpoint_files(Path(folder)))]


def metrics(folder="run"):
    """The metrics, without what depends on the clock."""
    rows = read_run(folder).metrics()
    return [(row.kind, row.step, {k: v for k, v in row.values.items() if "second" not in k}) for row in rows]


def stopped_after(steps, line, monkeypatch):
    """Sends SIGTERM in batch 2.1, and has the engine end it after exactly that many steps. Gives their cases."""
    model, done = make(line), []
    marshal = engine.batch_struct

    def cut_short(feeds, outputs, order, timetable, seed):
        if (model.epoch, model.batchnum) == (2, 1):
            timetable = replace(timetable, steps=timetable.steps[:steps])
            done.extend(cases for _, cases, *_ in timetable.steps)
            monkeypatch.setattr(engine, "batch_struct", marshal)
            os.kill(os.getpid(), signal.SIGTERM)
        return marshal(feeds, outputs, order, timetable, seed)

    monkeypatch.setattr(engine, "batch_struct", cut_short)
    monkeypatch.setattr(model, "interrupt_batch", lambda: None)
    with pytest.raises(RunStopped):
        model.run()
    assert ConvNet.load_checkpoint("run")["progress"]["steps_done"] == sum(done)
    return sum(done)
