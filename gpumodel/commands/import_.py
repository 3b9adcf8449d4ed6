"""Turn one of timm's pretrained ResNets into layer files and a checkpoint, to predict with, export or fine-tune."""

import argparse
import shlex

from gpumodel.commands.arguments import add_out
from gpumodel.interop.timm import DEFINITION_FILE, PARAMETER_FILE, read_pretrained, write_model
from gpumodel.model import ConvNet
from gpumodel.options import OptionsParser
from providers.datasets.writer import new_batch_folder

# Predicting inherits the minibatch, and `show` expects every checkpoint to have ranges.
OPTIONS = {"minibatch_size": "32", "train_batch_range": "1-5", "test_batch_range": "6"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a name on the Hugging Face hub, such as timm/resnet18.a1_in1k, or a folder with such a model's files"
    parser.add_argument("model", metavar="MODEL", help=help_text)
    add_out(parser)


def run(args: argparse.Namespace) -> None:
    with new_batch_folder(args.out) as folder:
        model = read_pretrained(args.model)
        class_names = write_model(model, folder, _options())
    out = args.out.absolute() if str(args.out).startswith("-") else args.out
    recipe = model.config.recipe
    files = ["--layer-def", str(out / DEFINITION_FILE), "--layer-params", str(out / PARAMETER_FILE)]
    print(
        f"Wrote {out}: {model.config.architecture}, for {len(class_names):,} classes "
        f"and images of {recipe.height}x{recipe.width}",
        "To use it as it is:",
        f"  {shlex.join(['gpumodel', 'predict', str(out)])} PHOTO",
        "To fine-tune it for N classes, add your data's options to:",
        f"  {shlex.join(['gpumodel', 'train', '--init-from', str(out), *files])} --set fc.outputs=N",
        sep="\n",
    )


def _options() -> OptionsParser:
    op = ConvNet.get_options_parser()
    for name, text in OPTIONS.items():
        op.set_value(name, text)
    op.options["data_path"].value = ""
    return op
