"""The options with which any model's run is watched and steered."""

from functools import partial

from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import BuiltinValues, OptionsParser
from gpumodel.options import DurationOptionParser as Duration
from gpumodel.options import FloatOptionParser as Float
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import RangeOptionParser as Range
from gpumodel.options import StringOptionParser as String

LOG_FORMS = ("auto", "brief", "full")


def add_watch_options(op: OptionsParser) -> None:
    """Adds them. They all yield, since a script written for cuda-convnet may have its own."""
    add = partial(op.add_option, group="Steering", yields=True)
    add("valid-range", "valid_batch_range", Range, "Batches to validate on, at each test", optional=True)
    add(
        "metric",
        "watched_metric",
        String,
        "What best means: a score such as accuracy or f1, or [max:]cost[index]",
        default="",
    )
    add("min-delta", "min_delta", Float, "Least change that counts as progress", default=0.0, minimum=0)
    add("patience", "stop_patience", Integer, "Tests without progress that end the run", default=0, minimum=0)
    add("max-time", "max_time", Duration, "Time after which this launch ends", optional=True)

    add = partial(op.add_option, group="Checkpoints", yields=True)
    add("keep-best", "keep_best", Flag, "Keep the best checkpoint", optional=True)
    add("best-of", "best_of", String, "The tests that may be the best", default="all", choices=["all", "ends"])
    add("keep-last", "keep_last", Integer, "Newest checkpoints to keep, whatever their size", optional=True, minimum=1)
    add("checkpoint-every", "checkpoint_every", Duration, "Longest time between checkpoints", optional=True)
    add("force", "force_replace", Flag, "Replace files that this command did not write", default=0, save=False)

    add = partial(op.add_option, group="Watching", yields=True)
    add("name", "run_name", String, "Name of the run", default="")
    add("log", "log_form", String, "Form of the log; auto is brief on a terminal", default="auto", choices=LOG_FORMS)
    add("tensorboard", "tensorboard_server", Flag, "Serve TensorBoard during the run", default=0, save=False)
    add("tensorboard-port", "tensorboard_port", Integer, "TensorBoard's port", optional=True, minimum=0, maximum=65535)
    add("tensorboard-events", "tensorboard_events", Flag, "Write TensorBoard's files, without serving", default=0)


class WatchSettings(BuiltinValues):
    valid_batch_range: list[int] | None
    watched_metric: str
    min_delta: float
    stop_patience: int
    max_time: float | None
    keep_best: int | None
    best_of: str
    keep_last: int | None
    checkpoint_every: float | None
    force_replace: int
    run_name: str
    log_form: str
    tensorboard_server: int
    tensorboard_port: int | None
    tensorboard_events: int

    def __init__(self, op: OptionsParser) -> None:
        super().__init__(op, add_watch_options)
