"""Acts when the metric has stopped improving."""

import math
from numbers import Real
from typing import ClassVar

from gpumodel.driver import IGPUModel, events
from gpumodel.observers.judge import Judged


class ProgressWatcher(events.Observer):
    """Counts the tests since the last progress. A closing test doesn't count: an unbroken run would not have it."""

    state_types: ClassVar = {"loss": Real, "stale": int}

    @property
    def stale_tests(self) -> int:
        return int(self.state.get("stale", 0))

    def notify(self, event: events.Event) -> None:
        if not isinstance(event, Judged) or not event.scheduled or not math.isfinite(event.loss):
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
    def __init__(self, model: IGPUModel) -> None:
        super().__init__(model)
        patience = (model.load_dic or {}).get("stored_values", {}).get("stop_patience")
        if isinstance(patience, int) and 0 < patience <= self.stale_tests:
            model._run.store.loaded_is_result = True

    def __enter__(self) -> None:
        self.consider()

    def consider(self) -> None:
        if 0 < self.model.watching.stop_patience <= self.stale_tests:
            self.model.end_training(
                "stopped early",
                f"Stopped early: {self.describe_stall()}. To train on, give a larger --patience, or 0 for no limit.",
            )
