"""Lowers the rates when the metric has stopped improving."""

from numbers import Real
from typing import TYPE_CHECKING, ClassVar

from gpumodel.model.tuning import Tuner, Tuning
from gpumodel.observers import events
from gpumodel.observers.steering import ProgressWatcher

if TYPE_CHECKING:
    from gpumodel.model import ConvNet


class Plateau(ProgressWatcher, Tuner):
    model: "ConvNet"
    state_types: ClassVar = ProgressWatcher.state_types | {"factor": Real}

    def notify(self, event: events.Event) -> None:
        ProgressWatcher.notify(self, event)
        Tuner.notify(self, event)

    def tuning(self) -> Tuning:
        return Tuning(rate_factor=self.state.get("factor", 1.0))

    def consider(self) -> None:
        settings = self.model.settings
        if 0 < settings.plateau_tests <= self.stale_tests:
            self.model.notify(events.Notice(f"Plateau: {self.describe_stall()}."))
            self.state.update(stale=0, factor=self.tuning().rate_factor * settings.plateau_factor)
