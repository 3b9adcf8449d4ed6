"""The options that every model has, and the attributes that hold their values."""

from functools import partial
from typing import Any

from gpumodel.driver.watch_options import add_watch_options
from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import FloatOptionParser as Float
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import KeyValueOptionParser as KeyValue
from gpumodel.options import ListOptionParser as List
from gpumodel.options import OptionsParser
from gpumodel.options import PathOptionParser as Path
from gpumodel.options import RangeOptionParser as Range
from gpumodel.options import StringOptionParser as String


class OptionAttributes:
    """The values here serve a subclass that has deleted the option."""

    data_path: str = ""
    dp_type: str = ""
    train_batch_range: list[int]
    test_batch_range: list[int]
    num_epochs: int
    seed: int = 0
    run_seed: int  # the same, unless a script has an option `seed` of its own
    testing_freq: int
    test_one: int = 0
    test_only: int = 0
    load_file: str = ""
    save_path: str = "runs"
    save_file_override: str = ""
    force_save: int = 0
    max_test_err: float | None = None
    max_filesize_mb: int = 0


def base_options() -> OptionsParser:
    op = OptionsParser(
        "Trains a model, resumes its training, or tests it.", "--data-path DIR --train-range 1-5 --test-range 6"
    )

    add = partial(op.add_option, group="Data")
    add("data-path", "data_path", Path, "Folder of batches")
    add("train-range", "train_batch_range", Range, "Batches to train on")
    add("test-range", "test_batch_range", Range, "Batches to test on")
    add("data-provider", "dp_type", String, "Provider name or file.py:Class, if not inferred", default="")
    add("dp-param", "dp_param", KeyValue, "Setting for the provider; repeatable", default={}, yields=True)

    add = partial(op.add_option, group="Training")
    add("epochs", "num_epochs", Integer, "Epochs in all, earlier ones included", default=500, minimum=1)
    seeds: dict[str, Any] = {"minimum": 0, "maximum": 2**63 - 1}
    add("seed", "seed", Integer, "Random seed, if not drawn", set_once=True, optional=True, yields=True, **seeds)

    add = partial(op.add_option, group="Testing")
    add("test-freq", "testing_freq", Integer, "Batches between tests and checkpoints", default=25, minimum=1)
    add("test-one", "test_one", Flag, "Until the closing test, test one batch at a time", default=0)
    add("test-only", "test_only", Flag, "Test the whole range, without training", default=0, save=False)

    add = partial(op.add_option, group="Checkpoints")
    resume = partial(add, default="", save=False)
    resume("load-file", "load_file", String, "Checkpoint or run folder to load", excuses=op.EXCUSE_ALL, aliases=["f"])
    resume("save-file", "save_file_override", String, "Run folder; resumed if it holds a checkpoint")
    add("save-path", "save_path", Path, "Where to make a new run folder", default="runs")
    add("force-save", "force_save", Flag, "Save at the end, even without training", default=0, save=False)
    add("max-test-err", "max_test_err", Float, "Highest test error to save at", optional=True)
    add("max-filesize", "max_filesize_mb", Integer, "MiB of checkpoints to keep, two at least", default=5000, minimum=0)
    add("zip-save", "zip_save", Flag, "Zip checkpoints (ignored)", default=0, save=False, yields=True)

    add = partial(op.add_option, group="Device", save=False)
    add("gpu", "gpu", List(Integer), "GPU numbers", optional=True)
    add("num-gpus", "num_gpus", Integer, "Number of GPUs (ignored)", default=1, minimum=1, yields=True)
    add_watch_options(op)
    return op
