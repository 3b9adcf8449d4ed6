"""Things that watch and steer a run."""

from importlib.util import find_spec

from gpumodel.driver import IGPUModel, Observer
from gpumodel.errors import install_advice
from gpumodel.observers.best import BestKeeper
from gpumodel.observers.console import Console
from gpumodel.observers.files import LogFile, MetricsFile
from gpumodel.observers.judge import Judge, Judged
from gpumodel.observers.measures import Measures
from gpumodel.observers.patience import EarlyStop
from gpumodel.observers.run_record import RunRecorder
from gpumodel.observers.timers import TimedCheckpoints, TimeLimit
from gpumodel.options import OptionException

__all__ = ["Console", "Judged", "standard_observers"]


def standard_observers(model: IGPUModel) -> list[Observer]:
    """Those of every model, as its options ask."""
    settings, log = model.watching, LogFile(model)
    observers = [Console(model, log.write), log, RunRecorder(model), MetricsFile(model), Measures(model)]
    observers += [Judge(model), BestKeeper(model), EarlyStop(model)]
    if settings.max_time:
        observers.append(TimeLimit(model, settings.max_time))
    if settings.checkpoint_every:
        observers.append(TimedCheckpoints(model, settings.checkpoint_every))
    if (settings.tensorboard_events or settings.tensorboard_server) and not model.test_only:
        observers += _board_observers(model)
    return observers


def _board_observers(model: IGPUModel) -> list[Observer]:
    if find_spec("tensorboard") is None:
        raise OptionException(f"TensorBoard is not installed, but its options are on. {install_advice('tensorboard')}")
    from gpumodel.observers.board_events import BoardEvents
    from gpumodel.observers.board_server import BoardServer

    return [BoardEvents(model), BoardServer(model)] if model.watching.tensorboard_server else [BoardEvents(model)]
