"""List, annotate and compare runs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gpumodel.errors import UserError, warn
from gpumodel.experiments.metrics import RunMetrics, check_metric, gather_runs, metrics_of, ranked
from gpumodel.experiments.report import report, write_plot
from gpumodel.experiments.sheet import Sheet, comparison, listing
from gpumodel.runs import RunRecordError
from gpumodel.runs.metadata import METADATA_FILE
from gpumodel.runs.metrics import METRICS_FILE
from gpumodel.runs.record import NOTES_FILE
from gpumodel.show import output
from gpumodel.spreadsheet import STYLES
from providers.outputs import OutputPath
from providers.paths import expand_home

ACTIONS = {
    "list": "list runs, oldest first; the default",
    "compare": "show the settings that differ and the best figures, best run first",
    "annotate": "add a line to a run's notes",
}
SUFFIXES = (".csv", ".html", ".htm", *output.SUFFIXES)
RUN_HELP = "a folder, which stands for all runs in it, or a run's id or name"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="gpumodel runs", description=__doc__)
    add_arguments(parser)
    names_action = argv and argv[0] in (*ACTIONS, "-h", "--help")
    args = parser.parse_args(argv if names_action else ["list", *argv])
    args.home = expand_home(args.home)
    (_annotate if args.action == "annotate" else _show)(args)
    return 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for action, summary in ACTIONS.items():
        add = actions.add_parser(action, help=summary, description=summary).add_argument
        add("--in", dest="home", type=Path, default=Path("runs"), metavar="DIR", help="where runs are (default: runs)")
        if action == "annotate":
            add("run", metavar="PATH", help="a run's folder, id or name")
            add("note", nargs="+", metavar="TEXT")
            continue
        add("runs", nargs="*", metavar="PATH", help=RUN_HELP)
        add("--metric", default="", help="as [max:]cost[index] (default: each run's own)")
        add("--sort", choices=["best", "started", "name"], default="best" if action == "compare" else "started")
        add("--csv", action="store_true", help="print CSV instead of a table")
        add("--csv-style", choices=STYLES, default="comma", help="semicolon has decimal commas; plain is for programs")
        add("--out", type=Path, action="append", default=[], metavar="FILE", help=f"also write {', '.join(SUFFIXES)}")
        add("--force", action="store_true", help="replace a file that this command did not write")


def _annotate(args: argparse.Namespace) -> None:
    runs = gather_runs([args.run], args.home)
    if len(runs) > 1:
        runs = [run for run in runs if run.folder == expand_home(args.run)] or runs
    if len(runs) > 1:
        raise UserError(f"{args.run!r} stands for {len(runs)} runs. Give one's folder or id; see `gpumodel runs`.")
    runs[0].annotate(" ".join(args.note))


def _show(args: argparse.Namespace) -> None:
    for path in args.out:
        if path.suffix.lower() not in SUFFIXES:
            raise UserError(f"{path} does not say which format to write. End it with one of: {', '.join(SUFFIXES)}")
    figures = _sorted(_read(args), args.sort)
    check_metric(args.metric, figures)
    sheet = comparison(figures) if args.action == "compare" else listing(figures)
    records = [one.run.folder / name for one in figures for name in (METADATA_FILE, METRICS_FILE, NOTES_FILE)]
    for out in [OutputPath(path, "gpumodel runs", force=args.force, inputs=records) for path in args.out]:
        _write(out, sheet, figures, args.csv_style)
    if args.csv:
        sheet.write_csv(None, args.csv_style)
    else:
        print(sheet.as_table(), *(f"Wrote {path}" for path in args.out), sep="\n")


def _read(args: argparse.Namespace) -> list[RunMetrics]:
    """One damaged run must not hide the others."""
    figures = []
    for run in gather_runs(args.runs, args.home):
        try:
            figures.append(metrics_of(run, args.metric))
        except RunRecordError as error:
            warn(str(error))
    if not figures:
        raise UserError("None of these runs can be read, for the reasons above.")
    return figures


def _sorted(figures: list[RunMetrics], order: str) -> list[RunMetrics]:
    if order == "best":
        return ranked(figures)
    if order == "name":
        return sorted(figures, key=lambda one: (one.run.name, one.run.folder))
    return sorted(figures, key=lambda one: [launch.started for launch in one.run.launches])


def _write(out: OutputPath, sheet: Sheet, figures: Sequence[RunMetrics], csv_style: str) -> None:
    suffix = out.path.suffix.lower()
    if suffix == ".csv":
        sheet.write_csv(out, csv_style)
        return
    with out.open() as file:
        if suffix in output.SUFFIXES:
            write_plot(figures, file, suffix[1:])
        else:
            file.write(report(sheet, figures).encode())
