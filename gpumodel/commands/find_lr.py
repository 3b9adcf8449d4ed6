"""Train for a few steps at a rising factor on all learning rates, plot the cost, and suggest a factor."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpumodel.commands.arguments import path, positive, split_words, whole_number
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command
from gpumodel.experiments.rate_finder import find_rates

FEWEST_STEPS, MOST_STEPS = 20, 100_000
USAGE = "find-lr [--out FILE]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=path, default=Path("find-lr.png"), metavar="FILE", help="the plot (default: %(default)s)")
    add("--force", action="store_true", help="replace a file that this command did not write")
    add("--steps", type=whole_number(FEWEST_STEPS, MOST_STEPS), default=120, metavar="N", help="default: %(default)s")
    add("--min-factor", type=positive, default=1e-3, metavar="X", help="of the first step (default: %(default)g)")
    add("--max-factor", type=positive, default=1e3, metavar="X", help="of the last step (default: %(default)g)")


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    command = Command("find-lr", argv, words)
    if args.min_factor >= args.max_factor:
        raise UserError(f"--min-factor is {args.min_factor:g}, and must be below --max-factor, {args.max_factor:g}.")
    factors = np.geomspace(args.min_factor, args.max_factor, args.steps).tolist()
    sweep = find_rates(command, factors, args.out, args.force)
    return 0 if sweep.suggestion else 1
