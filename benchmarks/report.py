"""Prints the tables of compare.py's results, and draws their chart.

    python benchmarks/report.py build/bench/results.json --chart docs/speed.svg

Several files make one report. Where they have the same net and mode, the later one counts.
"""

import argparse
import sys
from dataclasses import replace

from gpumodel.commands.arguments import path
from gpumodel.errors import UserError, report_error
from harness.chart import chart
from harness.results import read_results, tables
from providers.outputs import OutputPath


def report(args: argparse.Namespace) -> None:
    parts = [read_results(file) for file in args.files]
    if len(conditions := dict.fromkeys(part.conditions for part in parts)) > 1:
        raise UserError(f"The files differ in their conditions ({'; '.join(conditions)}). Report each alone.")
    races = {(race.net, race.mode): race for part in parts for race in part.races}
    results = replace(parts[-1], races=list(races.values()))
    print(tables(results))
    if not args.chart:
        return
    if args.chart.suffix not in (".svg", ".png"):
        raise UserError(f"--chart {args.chart} must end in .svg or .png.")
    if not any(race.leads for race in results.races):
        raise UserError("No race has figures of both gpumodel and a peer, so there is nothing to draw.")
    with OutputPath(args.chart, "report.py", force=args.force, inputs=args.files).open() as file:
        file.write(chart(results, args.chart.suffix[1:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=path, metavar="RESULTS.json")
    parser.add_argument("--chart", type=path, metavar="FILE", help="an .svg or .png file")
    parser.add_argument("--force", action="store_true", help="replace a file that this did not write")
    try:
        report(parser.parse_args())
    except UserError as error:
        return report_error(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
