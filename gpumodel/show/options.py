"""The options of shownet.py."""

from functools import partial

from gpumodel.model import ConvNet
from gpumodel.options import BooleanOptionParser as Flag
from gpumodel.options import IntegerOptionParser as Integer
from gpumodel.options import OptionsParser
from gpumodel.options import StringOptionParser as String

# Those of `ConvNet` that can be given. The checkpoint has the others.
DATA = ("data_path", "train_batch_range", "test_batch_range", "dp_type", "dp_param", "inner_size", "scalar_mean")
TESTING = ("multiview_test", "test_views", "write_features", "feature_path")
DEVICE = ("gpu", "device", "precision", "threads")
KEPT = (*DATA, *TESTING, *DEVICE, "force_replace")


class ShowAttributes:
    show_cost: str
    cost_idx: int
    smooth_test_errors: int
    show_filters: str
    input_idx: int
    channels: int
    no_rgb: int
    yuv_to_rgb: int
    norm_filters: int
    local_plane: int
    show_preds: str
    only_errors: int
    save_preds: str


def show_options(training: OptionsParser) -> OptionsParser:
    op = OptionsParser(
        "Plots a checkpoint's costs, filters or predictions, in windows or into files.",
        "--load-file runs/first --show-cost logprob --cost-idx 1 --out errors.png",
    )
    op.options["load_file"] = load_file = training.options["load_file"]
    load_file.default = None
    _add_picture_options(op)
    for name in KEPT:
        op.options[name] = training.options[name]
        op.options[name].optional = True
    return op


def _add_picture_options(op: OptionsParser) -> None:
    add = partial(op.add_option, save=False, group="Output")
    add("out", "out", String, "Picture file, in place of a window", default="", yields=True)

    add = partial(add, group="Costs")
    add("show-cost", "show_cost", String, "Cost layer to plot", default="")
    add("cost-idx", "cost_idx", Integer, "Cost value; 1 is the error rate", default=0, minimum=0)
    add("smooth-test-errors", "smooth_test_errors", Flag, "Average tests over the test range", default=1)

    add = partial(add, group="Filters", default=0)
    add("show-filters", "show_filters", String, "Layer whose filters to show", default="")
    add("input-idx", "input_idx", Integer, "Input whose filters to show", minimum=0)
    add("channels", "channels", Integer, "Channels of an fc layer's input", minimum=0)
    add("local-plane", "local_plane", Integer, "Filter of a local layer to show", minimum=0)
    add("no-rgb", "no_rgb", Flag, "Show three channels apart, in grey")
    add("yuv-to-rgb", "yuv_to_rgb", Flag, "Convert filters from YUV")
    add("norm-filters", "norm_filters", Flag, "Give all filters the same contrast")

    add = partial(add, group="Predictions", default="")
    add("show-preds", "show_preds", String, "Layer whose predictions to show")
    add("only-errors", "only_errors", Flag, "Show only the mistakes", default=0, requires=["show_preds"])
    add("save-preds", "save_preds", String, "Folder for a tar file of all images", requires=["show_preds"])


def add_training_options(op: OptionsParser) -> None:
    """Gives the options that cannot be typed their stored values, as a resume would: so no stored mode comes back."""
    training = ConvNet.get_options_parser()
    training.program = op.program
    for name in ("load_file", *KEPT):
        training.delete_option(name)
    for option in training.options.values():
        option.set_default()
    op.merge_from(training)
    op.set_value("test_only", "1")
