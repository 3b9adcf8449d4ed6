"""List, annotate and compare runs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gpumodel.commands.arguments import path
from gpumodel.experiments.metrics import find_one_run, read_metrics
from gpumodel.experiments.report import SUFFIXES, check_format, write_files
from gpumodel.experiments.sheet import comparison, listing
from gpumodel.spreadsheet import STYLES

ACTIONS = {
    "list": "list runs, oldest first; the default",
    "compare": "show the settings that differ and the best results, best run first",
    "annotate": "add a line to a run's notes",
}
RUN_HELP = "a folder, which stands for all runs in it, or a run's id or name"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="gpumodel runs", description=__doc__)
    add_arguments(parser)
    names_action = argv and argv[0] in (*ACTIONS, "-h", "--help")
    args = parser.parse_args(argv if names_action else ["list", *argv])
    if args.action == "annotate":
        find_one_run(args.run, args.home).annotate(" ".join(args.note))
    else:
        _show(args)
    return 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for action, summary in ACTIONS.items():
        add = actions.add_parser(action, help=summary, description=summary).add_argument
        add("--in", dest="home", type=path, default=Path("runs"), metavar="DIR", help="where runs are (default: runs)")
        if action == "annotate":
            add("run", metavar="PATH", help="a run's folder, id or name")
            add("note", nargs="+", metavar="TEXT", help="the line to add")
            continue
        add("runs", nargs="*", metavar="PATH", help=RUN_HELP)
        add("--metric", default="", help="a score such as f1, or [max:]cost[index] (default: each run's own)")
        order = "best" if action == "compare" else "started"
        add("--sort", choices=["best", "started", "name"], default=order, help="the order (default: %(default)s)")
        add("--csv", action="store_true", help="print CSV instead of a table")
        add("--csv-style", choices=STYLES, default="comma", help="semicolon has decimal commas; plain is for programs")
        add("--out", type=Path, action="append", default=[], metavar="FILE", help=f"also write {', '.join(SUFFIXES)}")
        add("--force", action="store_true", help="replace a file that this command did not write")


def _show(args: argparse.Namespace) -> None:
    for out in args.out:
        check_format(out)
    results = read_metrics(args.runs, args.home, args.metric, args.sort)
    sheet = comparison(results) if args.action == "compare" else listing(results)
    write_files(args.out, sheet, results, args.csv_style, args.force)
    if args.csv:
        sheet.write_csv(None, args.csv_style)
    else:
        print(sheet.as_table(), *(f"Wrote {out}" for out in args.out), sep="\n")
