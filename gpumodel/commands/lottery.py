"""Search for lottery tickets: train, prune the smallest weights, rewind the others, and train again."""

import argparse
from collections.abc import Sequence
from itertools import pairwise

from gpumodel.commands.arguments import add_pruning_arguments, path, share, split_words, whole_number
from gpumodel.errors import RunStopped
from gpumodel.experiments.command import Command
from gpumodel.experiments.lottery import TABLE_FILE, Lottery, even_steps

MAX_ROUNDS = 1000
MAX_EPOCH = 10**9
USAGE = "lottery --sparsity SHARE,... --out DIR"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--sparsity", type=shares, required=True, metavar="SHARE,...", help="of each round, such as 0.5,0.75,0.9")
    add("--rounds", type=whole_number(1, MAX_ROUNDS), default=1, metavar="N", help="even steps to the first sparsity")
    add("--rewind", type=whole_number(0, MAX_EPOCH), default=0, metavar="EPOCH", help="default: 0, the first weights")
    add("--out", "--save-file", type=path, required=True, metavar="DIR", help="the same command goes on from there")
    add_pruning_arguments(parser)


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    command = Command("lottery", argv, words)
    lottery = Lottery(args.out, command, args.scope, args.layers, args.rewind)
    try:
        record = lottery.run(even_steps(args.sparsity[0], args.rounds) + args.sparsity[1:])
    except RunStopped:
        print("To go on with the whole search, give the same gpumodel lottery command again.")
        raise
    print(f"\n{record.table()}\nWrote {lottery.folder / TABLE_FILE}")
    return 0


def shares(text: str) -> list[float]:
    values = [share(part.strip()) for part in text.split(",")]
    if any(earlier >= later for earlier, later in pairwise(values)):
        raise argparse.ArgumentTypeError(f"{text} does not rise; each round prunes more than the one before")
    return values
