"""Ends or saves a run when its metric has stopped improving, or when the clock says so."""

import math
from numbers import Real
from time import monotonic
from typing import ClassVar, Protocol

from gpumodel.observers import events
from gpumodel.observers.base import ObservedModel, Observer


class SteeredModel(ObservedModel, Protocol):
    has_unsaved_work: bool

    def save_state(self) -> object: ...
    def keep_loaded_checkpoint(self) -> None: ...


class ProgressWatcher(Observer):
    """Counts the tests since the last progress. A closing test doesn't count: an unbroken run would not have it."""

    state_types: ClassVar = {"loss": Real, "stale": int}

    @property
    def stale_tests(self) -> int:
        return int(self.state.get("stale", 0))

    def notify(self, event: events.Event) -> None:
        if not isinstance(event, events.Judged) or not event.scheduled or not math.isfinite(event.loss):
            return
        state, margin = self.state, self.model.watching.min_delta
        if state.get("basis") != event.basis or event.loss < state.get("loss", math.inf) - margin:
            state.update(basis=event.basis, loss=event.loss, stale=0)
        else:
            state["stale"] = self.stale_tests + 1
            self.consider()

    def describe_stall(self) -> str:
        return f"{self.state.get('basis')} has not improved in {self.stale_tests} test{'s' * (self.stale_tests != 1)}"

    def consider(self) -> None:
        raise NotImplementedError


class EarlyStop(ProgressWatcher):
    def __init__(self, model: SteeredModel) -> None:
        super().__init__(model)
        patience = model.load_dic and model.load_dic.stored_values.get("stop_patience")
        if isinstance(patience, int) and 0 < patience <= self.stale_tests:
            model.keep_loaded_checkpoint()

    def __enter__(self) -> None:
        self.consider()

    def consider(self) -> None:
        if 0 < self.model.watching.stop_patience <= self.stale_tests:
            self.model.end_training(
                "stopped early",
                f"Stopped early: {self.describe_stall()}. To train on, give a larger --patience, or 0 for no limit.",
            )


class TimeLimit(Observer):
    def __init__(self, model: ObservedModel, seconds: float) -> None:
        super().__init__(model)
        self._seconds = seconds

    def __enter__(self) -> None:
        self._deadline = monotonic() + self._seconds

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.BatchFinished) and monotonic() >= self._deadline:
            self.model.end_training("out of time", f"--max-time is up, after {self._seconds:g} seconds.")


class TimedCheckpoints(Observer):
    model: SteeredModel

    def __init__(self, model: ObservedModel, seconds: float) -> None:
        super().__init__(model)
        self._seconds = seconds
        self._due = 0.0

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.TrainingStarted | events.RoundFinished):
            now = monotonic()
            if self.model.has_unsaved_work and now >= self._due:
                self.model.save_state()
            if not self.model.has_unsaved_work:
                self._due = now + self._seconds
