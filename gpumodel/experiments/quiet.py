"""A `ConvNet` that keeps no log and no record of a run."""

from gpumodel.errors import warn
from gpumodel.model import ConvNet
from gpumodel.observers import Observer, events


class Warnings(Observer):
    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.Notice) and event.warning:
            warn(event.text)


class QuietNet(ConvNet):
    def make_observers(self) -> list[Observer]:
        return [Warnings(self)]
