"""The command line of the verbs that take the training command's options beside their own."""

import argparse
from collections.abc import Callable, Sequence

from gpumodel.study.training import Command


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
