"""What several verbs' command lines share: kinds of value, and the training command's options beside their own."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from gpumodel.experiments.command import Command
from providers.paths import expand_home


def split_words(
    argv: Sequence[str], usage: str, description: str | None, add_arguments: Callable[[argparse.ArgumentParser], None]
) -> tuple[argparse.Namespace, Command]:
    """The verb's own options, and the words that are left for the training command. `usage` starts with the verb."""
    verb = usage.split()[0]
    parser = argparse.ArgumentParser(
        prog=f"gpumodel {verb}",
        usage=f"gpumodel {usage} [training options]",
        description=description,
        epilog="Any other option is one of `gpumodel train --help`. A path that comes first stands for --load-file.",
        allow_abbrev=False,
    )
    add_arguments(parser)
    words = list(argv)
    if words and not words[0].startswith("-"):
        words[0] = f"--load-file={words[0]}"
    own, others = parser.parse_known_args(words)
    return own, Command(verb, argv, others)


def add_pruning_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scope", choices=["global", "layer"], default="global", help="rank all weights together, or each matrix's")
    add("--layers", type=_names, default=[], metavar="LAYER,...", help="default: all with weight matrices")


def _names(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def path(text: str) -> Path:
    return expand_home(text)


def whole_number(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum or (maximum and int(text) > maximum):
            limits = f"from {minimum} to {maximum:,}" if maximum else f"at least {minimum}"
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, {limits}")
        return int(text)

    return parse


def share(text: str) -> float:
    """Such as 0.9 or 90%."""
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1; write 0.9 or 90% to prune nine in ten")
    return value


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no finite number above 0")
    return float(text)
