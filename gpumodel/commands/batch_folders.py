"""What the verbs that write batch folders share: options, the starter net, and the closing words."""

import argparse
import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from gpumodel.commands.arguments import path, whole_number
from gpumodel.errors import UserError
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, starter_for
from gpumodel.options.parser import launch_words
from providers.datasets.assembling import COUNTS_KEY, shape_of
from providers.datasets.splitting import TEST, TRAIN, Division
from providers.datasets.writer import new_batch_folder, save_meta
from providers.folder import Meta, as_ranges
from providers.tasks import CLASSES, LABELS, REGRESSION, task_of

_TASK_WORDS = {CLASSES: "Classes, one for each case", LABELS: "Labels, any number for each case", REGRESSION: "Targets"}
_NAMES_SHOWN = 12


def add_out(parser: argparse.ArgumentParser, *aliases: str) -> None:
    parser.add_argument("--out", *aliases, type=path, required=True, metavar="DIR", help="a new or empty folder")


def add_division(parser: argparse.ArgumentParser, splits: bool = True, shuffles: bool = True) -> None:
    parser.set_defaults(test_share=Division.test_share, seed=Division.seed)
    if splits:
        parser.add_argument("--test-share", type=_share, metavar="X", help="to set aside (default: %(default)s)")
    if shuffles:
        parser.add_argument("--seed", type=whole_number(0), metavar="N", help="decides every draw (default: 0)")
    parser.add_argument("--per-batch", type=whole_number(1), metavar="N", help="the most cases in a batch")


def division(args: argparse.Namespace) -> Division:
    return Division(args.test_share, args.seed, args.per_batch)


def warn(text: str) -> None:
    from tqdm import tqdm

    tqdm.write(text, sys.stderr)


def keep_out_of(sources: Collection[Path], target: Path, option: str) -> None:
    for source in sources:
        if target.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{target}: lies in {source}, which we leave as it is. Choose another {option}.")


def write_folder(out: Path, fill: Callable[[Path], Meta], compress: bool = False) -> None:
    """`fill` writes the batches into the folder that it is given, and returns their meta."""
    with new_batch_folder(out) as folder:
        meta = fill(folder)
        is_trainable = "dims" not in meta and meta["label_names"] and {TRAIN, TEST} <= meta["parts"].keys()
        starter = starter_for(meta) if is_trainable else None
        if starter:
            starter.write(folder)
        save_meta(folder, meta, compress)
    print(f"Wrote {out}", *describe(meta, meta["parts"]), sep="\n  ")
    if (counts := meta.get(COUNTS_KEY)) and meta["label_names"]:
        rows = zip(meta["label_names"], *counts.values(), strict=True)
        print_table([[*counts, "class"], *([*(f"{count:,}" for count in own), name] for name, *own in rows)])
        print()
    if starter:
        print(f"To train the starter net in its {LAYERS_FILE} and {PARAMS_FILE}:")
        print(_training_command(out, meta, starter.options))


def describe(meta: Meta, parts: dict[str, dict[int, int]]) -> list[str]:
    names = meta["label_names"]
    shown = ", ".join(map(printable, names[:_NAMES_SHOWN])) + (", ..." if len(names) > _NAMES_SHOWN else "")
    lines = [_describe_cases(meta), f"{_TASK_WORDS[task_of(meta)]} ({len(names):,}): {shown}"]
    if isinstance(recipe := meta.get("recipe"), dict) and recipe.get("levels"):
        lines.insert(1, "In files of more than 8 bits, {} is black and {} is white".format(*recipe["levels"]))
    for name, sizes in parts.items():
        batches = "batches" if len(sizes) > 1 else "batch"
        lines.append(f"{name.capitalize()}: {sum(sizes.values()):,} cases in {batches} {as_ranges(list(sizes))}")
    return lines


def print_table(rows: list[list[str]]) -> None:
    """The name comes last, so that its length and its script cannot push the figures out of line."""
    width = max(len(cell) for row in rows for cell in row[:-1])
    print()
    for *figures, name in rows:
        print("", *(figure.rjust(width) for figure in figures), printable(name), sep="  ")


def printable(name: str) -> str:
    """A class's name may hold control characters, or letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return (name if name.isprintable() else repr(name)).encode(encoding, "backslashreplace").decode(encoding)


def _describe_cases(meta: Meta) -> str:
    if "dims" in meta:
        return f"Matrices of {', '.join(map(str, meta['dims']))} rows"
    channels, height, width = shape_of(meta)
    if min(height, width) == 1:
        return f"Vectors of {meta['num_vis']:,} values"
    colours = {1: "grey", 3: "in colour"}.get(channels, f"with {channels} channels")
    mirrored = "may be mirrored" if meta.get("mirror", 1) else "never mirrored"
    return f"{'JPEG images' if meta['dp_type'] == 'image' else 'Images'} of {height}x{width}, {colours}, {mirrored}"


def _training_command(out: Path, meta: Meta, options: dict[str, str | int]) -> str:
    out = out.absolute() if str(out).startswith("-") else out
    settings = {
        "--data-path": out,
        "--train-range": as_ranges(list(meta["parts"][TRAIN])),
        "--test-range": as_ranges(list(meta["parts"][TEST])),
        "--layer-def": out / LAYERS_FILE,
        "--layer-params": out / PARAMS_FILE,
        **options,
        "--save-file": out / "run",
    }
    return shlex.join([*_program(), "train", *(str(word) for setting in settings.items() for word in setting)])


def _program() -> list[str]:
    """As the user started it, since `gpumodel` need not be on the PATH."""
    words = launch_words(sys.argv[1:]) if len(sys.argv) > 1 else [""]
    return words if Path(words[-1]).name == "gpumodel" else [sys.executable, "-m", "gpumodel"]


def _share(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number between 0 and 1, such as 0.2")
