"""What several verbs' command lines share: kinds of value, and groups of options."""

import argparse
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from gpumodel.errors import UserError
from providers.datasets.images import LARGEST_SIZE
from providers.datasets.sources import Reading
from providers.datasets.splitting import Division
from providers.levels import Levels
from providers.normalisation import WHITE
from providers.paths import expand_home
from providers.pixelwise.reading import RULES
from providers.pixelwise.task import USUAL_NOISE
from providers.sides import Sides, parse_sides
from providers.tasks import TASKS


def split_words(
    argv: Sequence[str], usage: str, description: str | None, add_arguments: Callable[[argparse.ArgumentParser], None]
) -> tuple[argparse.Namespace, list[str]]:
    """Parses a verb's own options, and gives the words left for the training command. `usage` starts with the verb."""
    parser = argparse.ArgumentParser(
        prog=f"gpumodel {usage.split()[0]}",
        usage=f"gpumodel {usage} [training options]",
        description=description,
        epilog="Any other option is one of `gpumodel train --help`. A path that comes first stands for --load-file.",
        allow_abbrev=False,
    )
    add_arguments(parser)
    words = list(argv)
    if words and not words[0].startswith("-"):
        words[0] = f"--load-file={words[0]}"
    return parser.parse_known_args(words)


def add_pruning_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scope", choices=["global", "layer"], default="global", help="rank all weights together, or each matrix's")
    add("--layers", type=_names, default=[], metavar="LAYER,...", help="default: all with weight matrices")


def add_out(parser: argparse.ArgumentParser, *aliases: str) -> None:
    parser.add_argument("--out", *aliases, type=path, required=True, metavar="DIR", help="a new or empty folder")


def add_image_options(
    parser: argparse.ArgumentParser, size: int | None, fit: str | None, tasks: Sequence[str] = TASKS
) -> None:
    """Adds the options that say how to read and store image files. Defaults of None are left to the command."""
    add = parser.add_argument
    sizes, usual = sides(2, LARGEST_SIZE), size or "by the pictures, the model and the device"
    add(
        "--size",
        type=sizes,
        default=size,
        metavar="N|HxW",
        help=f"the side to store, or height x width (default: {usual})",
    )
    squaring = f"how images get that shape (default: {fit or 'squash'})"
    add("--fit", choices=["crop", "pad", "squash"], default=fit, help=squaring)
    levels = "in files of more than 8 bits, such as 0 4095 (default: by their values)"
    add("--levels", type=int, nargs=2, metavar=("BLACK", "WHITE"), help=levels)
    add_task(parser, tasks)
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a CSV file").add_argument
    add("--image-dir", type=path, metavar="DIR", help="where its paths start (default: its own folder)")
    add("--path-column", metavar="NAME", help="a heading or a number, if several columns could name the files")
    add("--label-columns", nargs="+", metavar="NAME", help="headings, or numbers counted from 1")
    add("--label-separator", metavar="TEXT", help="between the labels in a cell (default: ; or | or ,)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the numbers leave it open")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def add_task(parser: argparse.ArgumentParser, tasks: Sequence[str] = TASKS) -> None:
    parser.add_argument("--task", choices=tasks, help="what is to be learnt (default: by the labels)")


def add_target_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--masks", type=path, metavar="DIR", help="a mask for each picture, under its name")
    parser.add_argument("--targets", type=path, metavar="DIR", help="what each picture is to become, under its name")


def add_pixel_options(parser: argparse.ArgumentParser) -> None:
    add_target_folders(parser)
    add = parser.add_argument_group("for masks").add_argument
    add("--mask-values", choices=RULES, help="how their values give classes (default: by the masks)")
    add("--ignore", metavar="VALUE,...", help="of pixels that do not count, or none (default: 255 among class numbers)")
    add("--class-names", type=_names, metavar="NAME,...", help="in the order of the masks' values")
    add("--shrink", type=whole_number(1), metavar="N", help="divides the pictures' sides (default: by the masks)")
    add = parser.add_argument_group("for --task denoise").add_argument
    add("--noise", type=_shades, metavar="X", help=f"the deviation to add, of {WHITE} (default: {USUAL_NOISE:g})")


def _shades(text: str) -> float:
    with suppress(ValueError):
        if 1 <= float(text) <= WHITE:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} must be a number of shades, from 1 to {WHITE}")


def reading(args: argparse.Namespace) -> Reading:
    return Reading(**{field.name: vars(args).get(field.name) for field in fields(Reading)})


def image_levels(args: argparse.Namespace) -> Levels | None:
    if args.levels and not -(2**31) <= args.levels[0] < args.levels[1] < 2**32:
        raise UserError("--levels takes the value of black and then the higher one of white, such as 0 4095.")
    return (args.levels[0], args.levels[1]) if args.levels else None


def add_division(parser: argparse.ArgumentParser, splits: bool = True, shuffles: bool = True) -> None:
    parser.set_defaults(test_share=Division.test_share, seed=Division.seed)
    if splits:
        parser.add_argument("--test-share", type=test_share, metavar="X", help="to set aside (default: %(default)s)")
    if shuffles:
        parser.add_argument("--seed", type=whole_number(0), metavar="N", help="decides every draw (default: 0)")
    parser.add_argument("--per-batch", type=whole_number(1), metavar="N", help="the most cases in a batch")


def division(args: argparse.Namespace) -> Division:
    return Division(args.test_share, args.seed, args.per_batch)


def test_share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} must be a number between 0 and 1, such as 0.2")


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


def sides(minimum: int, maximum: int) -> Callable[[str], Sides]:
    def parse(text: str) -> Sides:
        try:
            return parse_sides(text, minimum, maximum)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def share(text: str) -> float:
    """Reads a share of the weights, such as 0.9 or 90%."""
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1; write 0.9 or 90% to prune nine in ten")
    return value


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no finite number above 0")
    return float(text)
