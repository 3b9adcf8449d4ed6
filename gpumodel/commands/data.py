"""Look into a batch folder, or copy its cases into a new one. The source is never changed."""

import argparse
import re
from functools import partial

from gpumodel.commands.arguments import add_division, add_out, division, path
from gpumodel.experiments.batch_folders import keep_out_of, print_survey, write_folder
from gpumodel.text import warn
from providers.datasets.rearranging import Ranges, rearrange
from providers.datasets.stored import StoredFolder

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
    info.add_argument("folder", type=path, metavar="DIR", help="a batch folder")
    info.add_argument("--sheet", type=path, metavar="FILE", help="a PNG file (default: DIR's name and -samples.png)")
    info.add_argument("--force", action="store_true", help="replace a sheet that this command did not write")
    _add_ranges(info)
    for action, summary in _ACTIONS.items():
        options = actions.add_parser(action, help=summary, description=summary)
        options.add_argument(
            "folders", type=path, nargs="+" if action == "merge" else 1, metavar="DIR", help="a batch folder"
        )
        add_out(options)
        add_division(options, splits=action == "split", shuffles=action != "sort")
        _add_ranges(options)


def run(args: argparse.Namespace) -> None:
    ranges = Ranges(args.test_range, args.train_range)
    if args.action == "info":
        print_survey(args.folder, ranges, args.sheet, args.force)
        return
    keep_out_of(args.folders, args.out, "--out")
    sources = [StoredFolder(folder) for folder in args.folders]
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
