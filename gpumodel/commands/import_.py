"""Turn one of timm's pretrained models into layer files and a checkpoint, to predict with, export or fine-tune."""

import argparse
import shlex

from gpumodel.commands.arguments import add_out
from gpumodel.experiments.importing import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a name on the Hugging Face hub, such as timm/resnet18.a1_in1k, or a folder with such a model's files"
    parser.add_argument("model", metavar="MODEL", help=help_text)
    add_out(parser)


def run(args: argparse.Namespace) -> None:
    description = import_model(args.model, args.out)
    out = args.out.absolute() if str(args.out).startswith("-") else args.out
    print(
        f"Wrote {out}: {description}",
        "To use it as it is:",
        f"  gpumodel predict {shlex.quote(str(out))} PHOTO",
        "To fine-tune it on a folder of photos:",
        f"  gpumodel train PHOTOS --model {shlex.quote(str(out))}",
        sep="\n",
    )
