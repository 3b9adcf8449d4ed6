"""The options that every model has."""

import os
import random
from functools import partial
from typing import Any

from gpumodel.checkpoint import Checkpoint
from gpumodel.observers.options import add_watch_options
from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import FloatOptionParser as Float
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import KeyValueOptionParser as KeyValue
from gpumodel.options import ListOptionParser as List
from gpumodel.options import OptionMissingException, OptionsParser
from gpumodel.options import PathOptionParser as Path
from gpumodel.options import RangeOptionParser as Range
from gpumodel.options import StringOptionParser as String
from gpumodel.options.parser import spellings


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


def choose_seed(op: OptionsParser) -> int:
    """Gives a run without a seed one to keep. A script's own --seed counts, as does cuda-convnet's variable."""
    option = op.builtin("seed")
    if option is None:
        return 0
    if option.value is None:
        scripts = spellings(op.options.values()).get("--seed")
        if scripts and scripts.value_given and isinstance(scripts.value, int) and scripts.value >= 0:
            option.set_value(str(scripts.value))
        else:
            option.set_value(os.environ.get("CONVNET_RANDOM_SEED") or str(random.SystemRandom().randrange(2**31)))
    return int(option.value)


def require_ranges(op: OptionsParser) -> None:
    """Refuses a run whose batch ranges were excused on the command line, and then not supplied."""
    for name in ("train_batch_range", "test_batch_range"):
        if not op.options[name].value:
            raise OptionMissingException(f"{op.options[name].title} not supplied")


def settle_test_one(op: OptionsParser, checkpoint: Checkpoint | None) -> None:
    """Lets a run from cuda-convnet keep its inherited --test-one. Release 0.1.0's default gives way to today's."""
    option = op.options.get("test_one")
    if option and option.inherited and not option.value_given:
        if checkpoint and checkpoint.imported_version:
            option.value_given = True
        else:
            option.set_default()
