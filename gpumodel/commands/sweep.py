"""Train a net with many settings, on a grid or at random, and rank the runs."""

import argparse
import math
import sys
from collections.abc import Sequence

from gpumodel.commands.arguments import path, split_words, whole_number
from gpumodel.errors import RunStopped, write_through
from gpumodel.experiments.pool import signals_raise
from gpumodel.experiments.search_space import MAX_TRIALS, read_axes
from gpumodel.experiments.sweep import Search, TrialState
from gpumodel.options import DurationOptionParser, OptionException


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--vary",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "VALUE"),
        help="an option without its dashes, or layer.key, and then its values; with --random also LOW..HIGH[:log]",
    )
    add("--random", type=whole_number(1, MAX_TRIALS), metavar="N", help="try N random points instead of the grid")
    add("--out", type=path, required=True, metavar="DIR", help="the same command goes on from there")
    add("--devices", default="", metavar="LIST", help="such as 0,1 or cpu,cpu (default: every GPU, or else the CPU)")
    add("--time-limit", type=duration, default=0, metavar="TIME", help="of each trial, such as 90s, 15m or 2h")
    add("--retry", action="store_true", help="also go on with the trials that failed or ran out of time")


def main(argv: Sequence[str]) -> int:
    usage = "sweep --vary NAME VALUE... [--vary ...] [--random N] --out DIR"
    args, words = split_words(argv, usage, __doc__, add_arguments)
    search = Search(args.out, words, read_axes(args.vary), args.random)
    devices = args.devices.lower().replace(",", " ").split()
    try:
        with signals_raise():
            trials = search.run(devices, args.time_limit or math.inf, args.retry)
    except RunStopped:
        write_through(sys.stderr, "To go on, give the same gpumodel sweep command again.\n")
        raise
    print(*search.result_lines(trials), sep="\n")
    return 0 if all(trial.state is TrialState.DONE for trial in trials) else 1


def duration(text: str) -> float:
    try:
        return DurationOptionParser.parse(text)
    except OptionException as error:
        raise argparse.ArgumentTypeError(str(error)) from None
