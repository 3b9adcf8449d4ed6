"""Print each layer's shape, parameters, FLOPs and memory, from a checkpoint or from --layer-def and --layer-params."""

import argparse
import re
from collections.abc import Sequence

from gpumodel.commands.arguments import split_words
from gpumodel.experiments.summary import summarise
from gpumodel.net import Shape
from gpumodel.plan import list_ops

SHAPE = re.compile(r"[1-9]\d{0,9}(x[1-9]\d{0,9}x[1-9]\d{0,9})?")
USAGE = "summary [CHECKPOINT] [--input-shape CxHxW] [--ops train|test]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input-shape", type=_shapes, default=[], metavar="CxHxW,...", help="of each matrix, in place of --data-path")
    add("--ops", choices=["train", "test"], nargs="?", const="train", help="also list the ops of one step")


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    summary = summarise(words, args.input_shape)
    print(summary)
    if args.ops:
        print(f"\n{list_ops(summary.training if args.ops == 'train' else summary.testing)}")
    return 0


def _shapes(text: str) -> list[Shape]:
    parts = text.lower().replace(" ", "").split(",")
    if not all(map(SHAPE.fullmatch, parts)):
        raise argparse.ArgumentTypeError(f"{text} is no shape; write channels x height x width, as 3x32x32, or a count")
    return [Shape(*map(int, part.split("x"))) for part in parts]
