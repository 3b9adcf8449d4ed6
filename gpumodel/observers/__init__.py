"""A run's events, and the observers that watch and steer it."""

from importlib.util import find_spec
from typing import Protocol

from gpumodel.errors import install_advice
from gpumodel.observers.base import ObservedModel, Observer
from gpumodel.observers.board_server import BoardServer
from gpumodel.observers.console import Console, LoggedModel
from gpumodel.observers.evaluator import BestKeeper, Evaluator
from gpumodel.observers.events import Judged
from gpumodel.observers.files import LogFile, MeasuredModel, Measures, MetricsFile
from gpumodel.observers.results import Results, SummedModel
from gpumodel.observers.run_record import RecordedModel, RunRecorder
from gpumodel.observers.steering import EarlyStop, SteeredModel, TimedCheckpoints, TimeLimit
from gpumodel.options import OptionException

__all__ = ["Console", "Judged", "ObservedModel", "Observer", "standard_observers"]


class StandardModel(LoggedModel, RecordedModel, MeasuredModel, SummedModel, SteeredModel, Protocol):
    """All that the standard observers ask of a model."""


def standard_observers(model: StandardModel) -> list[Observer]:
    """Makes the observers that every model has, as its options ask."""
    settings, log = model.watching, LogFile(model)
    observers = [Console(model, log.write), log, RunRecorder(model), MetricsFile(model), Measures(model)]
    observers += [Evaluator(model), BestKeeper(model), Results(model), EarlyStop(model)]
    if settings.max_time:
        observers.append(TimeLimit(model, settings.max_time))
    if settings.checkpoint_every:
        observers.append(TimedCheckpoints(model, settings.checkpoint_every))
    if (settings.tensorboard_events or settings.tensorboard_server) and not model.test_only:
        observers += _board_observers(model)
    return observers


def _board_observers(model: StandardModel) -> list[Observer]:
    if find_spec("tensorboard") is None:
        raise OptionException(f"TensorBoard is not installed, but its options are on. {install_advice('tensorboard')}")
    from gpumodel.observers.board_events import BoardEvents  # it loads the tensorboard package

    return [BoardEvents(model), BoardServer(model)] if model.watching.tensorboard_server else [BoardEvents(model)]
