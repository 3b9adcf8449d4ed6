"""The options that `ConvNet` adds to those of every model."""

import pathlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from gpumodel import example
from gpumodel.inference.hardware import DEVICES, MAX_THREADS, PRECISIONS
from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import BuiltinValues, OptionsParser
from gpumodel.options import FloatOptionParser as Float
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import KeyValueOptionParser as KeyValue
from gpumodel.options import ListOptionParser as List
from gpumodel.options import PathOptionParser as Path
from gpumodel.options import StringOptionParser as String
from gpumodel.options.values import SidesOptionParser
from providers import BATCH_META_FILE, DataProvider
from providers.augmentation import FLIPS, TEST_VIEWS
from providers.datasets.splitting import TEST, TRAIN
from providers.folder import read_meta, recorded_parts
from providers.paths import expand_home
from providers.pixels import BORDERS

MAX_MINIBATCH = 1 << 20
MAX_ALPHA = 1000
TEST_FREQUENCIES = {1: 50, 2: 57}  # the defaults of the two versions
DATA_OPTIONS = ["data_path", "train_batch_range", "test_batch_range"]


def adapt_base_options(op: OptionsParser) -> None:
    op.description = (
        "Trains a convolutional net, resumes its training, or tests it. Given only --train-range 1-5 --test-range 6, "
        "it trains a built-in example. With --load-file, no other option is required."
    )
    op.example = "--data-path DIR --layer-def layers.cfg --layer-params params.cfg --train-range 1-5 --test-range 6"
    for name, default in {"num_epochs": 50000, "testing_freq": TEST_FREQUENCIES[1], "max_filesize_mb": 0}.items():
        op.options[name].default = default


def add_net_options(op: OptionsParser) -> None:
    """Adds the options. One that cuda-convnet lacked yields its name, since an old script may have added its own."""
    add = partial(op.add_option, group="Net")
    add("layer-def", "layer_def", Path, "Layer definition file", relative_to="layer_path")
    add("layer-params", "layer_params", Path, "Layer parameter file", relative_to="layer_path")
    add("layer-path", "layer_path", Path, "Layer files' folder", default="", yields=True)
    add("set", "cfg_overrides", KeyValue, "Override as layer.key=value; repeatable", default={}, yields=True)
    add("init-from", "init_from", Path, "Checkpoint to take the first weights from", default="", yields=True)
    add("fit-head", "fit_head", Flag, "First fit the last layer alone, as epoch 0", default=0, yields=True)
    add("conv-to-local", "conv_to_local", List(String), "Layers to turn from conv into local", default=[], save=False)
    add("unshare-weights", "unshare_weights", List(String), "Layers to give their own weights", default=[], save=False)

    add = partial(op.add_option, group="Data", yields=True)
    add(
        "inner-size",
        "inner_size",
        SidesOptionParser,
        "Side of the crops, or height x width; 0 for none",
        set_once=True,
        default=0,
    )
    add("crop-border", "crop_border", Integer, "Border that cifar-cropped cuts", set_once=True, default=4, minimum=0)
    add("scalar-mean", "scalar_mean", Float, "Number to subtract from pixels", set_once=True, default=-1.0)
    add("color-noise", "color_noise", Float, "Strength of the colour noise", default=0.0)
    add("normalize", "normalization", String, "By channel: data, imagenet or M,M,M/S,S,S", set_once=True, default="")

    _add_augmentation_options(op)

    add = partial(op.add_option, group="Training")
    add("mini", "minibatch_size", Integer, "Minibatch size", default=128, minimum=1, maximum=MAX_MINIBATCH)
    add("shuffle", "shuffle", Flag, "Shuffle each batch's cases every epoch", default=1, yields=True)

    add = partial(op.add_option, group="Steering", yields=True)
    add("plateau", "plateau_tests", Integer, "Tests without progress that lower the rates", default=0, minimum=0)
    add(
        "plateau-factor", "plateau_factor", Float, "Factor on the rates at a plateau", default=0.1, minimum=0, maximum=1
    )
    add("scheme", "scheme_file", Path, "File of training stages", default="")

    add = partial(op.add_option, group="Watching", yields=True)
    add("monitor", "monitored_layers", List(String), "Layers to monitor; patterns allowed", default=[])
    add("monitor-freq", "monitor_freq", Integer, "Batches between monitors; 0 for each test", default=0, minimum=0)
    add("snapshot-freq", "snapshot_freq", Integer, "Batches between pictures; 0 for none", default=0, minimum=0)
    add("visualizer", "visualizer_class", String, "Your own pictures: file.py:Class", default="", save=False)

    add = partial(op.add_option, group="Testing", save=False)
    add("multiview-test", "multiview_test", Flag, "Average the predictions over several crops", default=0)
    add("logreg-name", "logreg_name", String, "The cost.logreg layer to average", default="", save=True)
    add("check-grads", "check_grads", Flag, "Check the gradients, without training", default=0, excuses=DATA_OPTIONS)
    add = partial(add, default="", yields=True)
    add("tta", "test_views", String, "Views that a test averages", default="off", choices=list(TEST_VIEWS), save=True)
    add("test-out", "test_out", String, "Folder to write predictions to")
    add("write-features", "write_features", String, "Features: the layer to write", requires=["feature_path"])
    add("feature-path", "feature_path", String, "Features: the folder to write to")

    add = partial(op.add_option, group="Device", save=False, yields=True)
    add("device", "device", String, "Device to run on", default="auto", choices=DEVICES)
    add("precision", "precision", String, "Number format", default="auto", choices=PRECISIONS, save=True)
    add("self-check", "self_check", Flag, "Hold a GPU's step against the CPU before it is used", default=1)
    add("time-kernels", "time_kernels", Flag, "Time a GPU's kernels, and take the fastest", default=1, save=True)
    add("threads", "threads", Integer, "CPU threads; 0 for all cores", default=0, minimum=0, maximum=MAX_THREADS)
    add(
        "ranks",
        "ranks",
        Integer,
        "Processes to train on, on this machine",
        optional=True,
        minimum=1,
        maximum=MAX_THREADS,
    )
    add("share-norm", "share_norm", Flag, "Ranks share their batch norm statistics", default=0, save=True)
    add("profile", "profile", Flag, "Print each operation's time at the end", default=0)
    add("conserve-mem", "conserve_mem", Flag, "Conserve memory (always done)", default=0, yields=False)


def _add_augmentation_options(op: OptionsParser) -> None:
    add = partial(op.add_option, group="Augmentation", yields=True)
    add("flip", "augment_flip", String, "Mirroring; auto is the provider's way", default="auto", choices=FLIPS)
    add("shift", "augment_shift", Integer, "Largest random shift, in pixels", default=0, minimum=0)
    add("shift-padding", "augment_shift_padding", String, "What a shift uncovers", default="zeros", choices=BORDERS[1:])
    add("cutout", "augment_cutout", Integer, "Side of a square to blank out", default=0, minimum=0)
    add("color-jitter", "augment_color_jitter", List(Float), "Brightness, contrast, saturation and hue", default=[])
    add = partial(add, default=0.0, minimum=0)
    add("resized-crop", "augment_resized_crop", Float, "Least share of the area in a resized crop", maximum=1)
    add("mixup", "augment_mixup", Float, "Alpha for blending two images", maximum=MAX_ALPHA)
    add("cutmix", "augment_cutmix", Float, "Alpha for pasting a box of another image", maximum=MAX_ALPHA)


def fall_back_on_example(op: OptionsParser) -> None:
    """Takes the built-in example if no data or net is named. It sets defaults, which a resumed run overrules."""
    own = (op.builtin(name) for name in ("data_path", "dp_type", "layer_def", "layer_params", "layer_path"))
    if any(option and option.value for option in own):
        return
    op.example = "--train-range 1-5 --test-range 6"
    for name, value in example.DEFAULTS.items():
        if option := op.builtin(name):
            option.default = value
            option.set_default()


def default_ranges(op: OptionsParser) -> None:
    """Lets the ranges that are left open be the parts that the data folder records, less the batches of the others."""
    named = op.builtin("data_path")
    folder = expand_home(named.value) if named and named.value_given and named.value else None
    if not (folder and (folder / BATCH_META_FILE).exists()):
        return
    parts = recorded_parts(read_meta(folder))
    train, test, valid = (op.builtin(f"{name}_batch_range") for name in ("train", "test", "valid"))
    taken = {number for option in (train, test, valid) if option and option.value_given for number in option.value}
    for option, part in (train, TRAIN), (test, TEST):
        if option and (numbers := [number for number in parts.get(part, ()) if number not in taken]):
            option.default = numbers
            option.set_default()


def settle_options(op: OptionsParser, imported: bool) -> None:
    """Sets what follows from the mode, and from a checkpoint that cuda-convnet wrote."""
    settings = Settings(op)
    if settings.write_features:
        op.set_value("test_only", "1")
    if settings.check_grads:
        folder = op.get_value("data_path") or ""
        first = (DataProvider.get_batch_nums(folder) if folder else [])[:1] or [0]
        for name, value in zip(DATA_OPTIONS, (folder, first, first), strict=True):
            op.options[name].value = op.get_value(name) or value
    if imported and (shuffle := op.builtin("shuffle")) and not shuffle.value_given:
        shuffle.value = 0


def settle_test_frequency(op: OptionsParser, dialect: int, batches_per_epoch: int) -> int:
    """A new run tests at least once an epoch, unless it is told otherwise."""
    option = op.options["testing_freq"]
    if not option.value_given and not option.inherited and option.default == TEST_FREQUENCIES[1]:
        option.value = min(TEST_FREQUENCIES[dialect], batches_per_epoch)
    return int(option.value)


class Settings(BuiltinValues):
    """The present values of the options above, whichever of them a script has taken over or deleted."""

    layer_def: str
    layer_params: str
    layer_path: str
    cfg_overrides: dict[str, Any]
    init_from: str
    fit_head: int
    conv_to_local: list[str]
    unshare_weights: list[str]
    inner_size: int | str
    crop_border: int
    scalar_mean: float
    color_noise: float
    normalization: str
    minibatch_size: int
    shuffle: int
    plateau_tests: int
    plateau_factor: float
    scheme_file: str
    monitored_layers: list[str]
    monitor_freq: int
    snapshot_freq: int
    visualizer_class: str
    multiview_test: int
    test_views: str
    logreg_name: str
    check_grads: int
    test_out: str
    write_features: str
    feature_path: str
    device: str
    precision: str
    self_check: int
    time_kernels: int
    threads: int
    ranks: int | None
    share_norm: int
    profile: int

    def __init__(self, op: OptionsParser) -> None:
        super().__init__(op, add_net_options)

    def is_given_now(self, name: str) -> bool:
        """Whether this command line gave the option, rather than an earlier one of the run."""
        option = self._op.builtin(name)
        return bool(option and option.value_given and not option.inherited)

    def is_newly_named(self, name: str, stored: Mapping[str, Any]) -> bool:
        """Whether this command line gave the option another value than `stored`, a checkpoint's values, has."""
        option = self._op.builtin(name)
        return bool(option and self.is_given_now(name) and option.value != stored.get(option.name))

    def cfg_path(self, name: str) -> pathlib.Path:
        return expand_home(self.layer_path) / expand_home(name)

    def source_files(self, resumes: bool) -> list[pathlib.Path]:
        """The user's files that a run reads. A resume reads no definition file."""
        names = [self.layer_params] if resumes else [self.layer_def, self.layer_params]
        others = self.scheme_file, self.visualizer_class.rpartition(":")[0]
        return [self.cfg_path(name) for name in names if name] + [expand_home(name) for name in others if name]
