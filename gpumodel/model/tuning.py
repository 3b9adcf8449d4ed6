"""Changes to a net's hyper-parameters in the course of a run."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, Protocol

from gpumodel.model.options import Settings
from gpumodel.net import Net, Override, parameter_changes, restore_net
from gpumodel.observers import ObservedModel, Observer, events
from gpumodel.observers.steering import ProgressWatcher


@dataclass(frozen=True)
class Tuning:
    overrides: tuple[Override, ...] = ()
    rate_factor: float = 1.0  # on every rate. The stored net is without it, so a resume cannot apply it twice.


class TunedModel(ObservedModel, Protocol):
    settings: Settings
    net: Net

    def retune(self) -> None: ...


class Tuner(Observer):
    """An observer whose `tuning` the net follows. It is asked when the net is built, and before each batch."""

    model: TunedModel

    def tuning(self) -> Tuning:
        raise NotImplementedError

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.BatchStarted):
            self.model.retune()


class Plateau(ProgressWatcher, Tuner):
    """Lowers the rates when the metric has stopped improving."""

    model: TunedModel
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


def joint_tuning(observers: Iterable[Observer]) -> Tuning:
    tunings = [observer.tuning() for observer in observers if isinstance(observer, Tuner)]
    overrides = tuple(override for tuning in tunings for override in tuning.overrides)
    return Tuning(overrides, math.prod(tuning.rate_factor for tuning in tunings))


def change_lines(net: Net, revised: Net, before: Tuning, now: Tuning) -> Iterator[str]:
    yield from map(str, parameter_changes(net, revised))
    if now.rate_factor != before.rate_factor:
        yield f"Factor on all rates: {before.rate_factor:g} -> {now.rate_factor:g}"


def with_scaled_rates(net: Net, factor: float) -> Net:
    if factor == 1:
        return net
    scaled = replace(restore_net(net.describe()), imported=net.imported)
    for layer in scaled.trainable.values():
        layer.weight_rates = tuple(replace(rate, base=rate.base * factor) for rate in layer.weight_rates)
        if layer.use_bias:
            layer.bias_rate = replace(layer.bias_rate, base=layer.bias_rate.base * factor)
    return scaled
