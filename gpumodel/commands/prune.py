"""Prune a checkpoint's smallest weights into a new run. With --epochs it trains on; without, it is tested."""

import argparse
from collections.abc import Sequence

from gpumodel.commands.arguments import add_pruning_arguments, share, split_words
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command
from gpumodel.experiments.pruning import Cut, prune_run

USAGE = "prune CHECKPOINT --sparsity SHARE --out DIR [--epochs N]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--load-file", "-f", metavar="CHECKPOINT", help="a checkpoint or a run folder")
    parser.add_argument("--sparsity", type=share, required=True, metavar="SHARE", help="of the weights, such as 0.9")
    parser.add_argument("--out", "--save-file", required=True, metavar="DIR", help="the pruned run's folder")
    add_pruning_arguments(parser)


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    command = Command("prune", argv, words)
    if not args.load_file:
        raise UserError("There is nothing to prune. Name a checkpoint or a run folder first: gpumodel prune RUN ...")
    prune_run(command, args.load_file, args.out, Cut(args.sparsity, args.scope, args.layers))
    return 0
