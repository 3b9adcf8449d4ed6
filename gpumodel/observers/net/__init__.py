"""The observers that know about layers, which `ConvNet` adds to those of every model."""

from typing import TYPE_CHECKING

from gpumodel.driver import Observer
from gpumodel.observers.net.monitor import Monitor
from gpumodel.observers.net.plateau import Plateau
from gpumodel.observers.net.preview import Preview
from gpumodel.observers.net.scheme import Scheme
from gpumodel.observers.net.snapshots import Snapshots, wants_pictures

if TYPE_CHECKING:
    from gpumodel.model import ConvNet

__all__ = ["net_observers"]


def net_observers(model: "ConvNet") -> list[Observer]:
    settings = model.settings
    observers: list[Observer] = [Scheme(model)] if settings.scheme_file else []
    observers.append(Plateau(model))  # always, since a rate that it has lowered stays low
    if settings.monitored_layers and not model.test_only:
        observers.append(Monitor(model))
    if settings.visualizer_class or wants_pictures(model):
        observers.append(Snapshots(model))
    return [*observers, Preview(model)]
