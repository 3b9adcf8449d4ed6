"""Look into a batch folder, or copy its cases into a new one. The source is never changed."""

import argparse
import re
from functools import partial
from pathlib import Path

import numpy as np

from gpumodel.commands.arguments import path
from gpumodel.commands.batch_folders import (
    add_division,
    add_out,
    describe,
    division,
    keep_out_of,
    print_table,
    warn,
    write_folder,
)
from providers.datasets.assembling import holds_vectors
from providers.datasets.rearranging import Ranges, rearrange
from providers.datasets.stored import StoredFolder
from providers.datasets.survey import Survey, draw_sheet, survey_folder
from providers.outputs import OutputPath

_ACTIONS = {
    "split": "divide the training and test cases anew, class by class",
    "merge": "join folders, part with part; classes are matched by name",
    "shuffle": "put each part's cases in a random order",
    "sort": "order each part's cases by their labels",
}
_MOST_BATCHES = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    info = actions.add_parser("info", help="count each class's cases, and draw a sheet of samples")
    info.add_argument("folder", type=path, metavar="DIR")
    info.add_argument("--sheet", type=path, metavar="FILE", help="a PNG file (default: DIR's name and -samples.png)")
    info.add_argument("--force", action="store_true", help="replace a sheet that this command did not write")
    _add_ranges(info)
    for action, summary in _ACTIONS.items():
        options = actions.add_parser(action, help=summary, description=summary)
        options.add_argument("folders", type=path, nargs="+" if action == "merge" else 1, metavar="DIR")
        add_out(options)
        add_division(options, splits=action == "split", shuffles=action != "sort")
        _add_ranges(options)


def run(args: argparse.Namespace) -> None:
    if args.action == "info":
        _info(args)
        return
    keep_out_of(args.folders, args.out, "--out")
    sources = [StoredFolder(folder) for folder in args.folders]
    ranges = Ranges(args.test_range, args.train_range)
    write_folder(args.out, partial(rearrange, args.action, sources, ranges, division(args), warn=warn))


def _add_ranges(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=_range, metavar="N[-N]")
    add("--test-range", help="the test batches, if the folder doesn't say")
    add("--train-range", help="the training batches; those in neither range are held out")


def _range(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < _MOST_BATCHES:
        raise argparse.ArgumentTypeError(f"{text!r} must be a batch's number or a range of them, such as 6 or 6-7")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _info(args: argparse.Namespace) -> None:
    source = StoredFolder(args.folder)
    sheet = None if holds_vectors(source.meta) else _sheet(args)
    survey = survey_folder(source, source.parts(args.test_range, args.train_range))
    print(args.folder, *describe(source.meta, survey.sizes), sep="\n  ")
    names = source.meta["label_names"]
    print_table(_target_rows(survey, names) if survey.targets else _class_rows(survey, names))
    if sheet and survey.samples:
        with sheet.open() as file:
            draw_sheet(source, survey, file)
        print(f"Samples: {sheet.path}")


def _sheet(args: argparse.Namespace) -> OutputPath:
    """The file for the samples. With the data's own folder as the working directory, the default lies beside it."""
    folder = args.folder.resolve()
    place = folder.parent if Path.cwd().is_relative_to(folder) else Path()
    sheet = args.sheet or place / f"{folder.name}-samples.png"
    keep_out_of([args.folder], sheet, "--sheet")
    return OutputPath(sheet, "gpumodel data info", force=args.force, inputs=[args.folder])


def _class_rows(survey: Survey, names: list[str]) -> list[list[str]]:
    rows: dict[float | None, str] = dict(enumerate(names))
    seen = {label for counts in survey.counts.values() for label in counts}
    rows |= {label: f"({label}, which has no name)" for label in sorted(seen - rows.keys() - {None})}
    if None in seen:
        rows[None] = "(no class)"
    body = [[*(f"{counts[label]:,}" for counts in survey.counts.values()), name] for label, name in rows.items()]
    return [[*survey.counts, "class"], *body]


def _target_rows(survey: Survey, names: list[str]) -> list[list[str]]:
    rows = [["least", "mean", "greatest", "std", "target"]]
    for name, values in zip(names, np.transpose(survey.targets), strict=True):
        rows.append([*(f"{figure:.6g}" for figure in (values.min(), values.mean(), values.max(), values.std())), name])
    return rows
