"""Times gpumodel beside its peers, in turns. `make bench` sets the peers up and runs this.

    make bench OPTIONS='--nets resnet18 resnet34 --modes train --size 224'

It prints the tables, and writes the results and their chart. docs/performance.md has the method.
"""

import argparse
import datetime
import platform
import re
import shutil
import signal
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from gpumodel.commands.arguments import path, positive, whole_number
from gpumodel.errors import UserError, report_error
from harness.chart import chart
from harness.field import PREDICTORS, TRAINERS, Field, usual_peers
from harness.results import MODES, TITLES, Race, Results, tables
from harness.turns import ROOT
from harness.workloads import OWN, TIMMS, workload
from providers.cores import usable_cores
from providers.outputs import OutputPath

HOME = ROOT / "build/bench"


def net_name(text: str) -> str:
    if not re.fullmatch(r"\w+", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a name such as resnet18, with no tag")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    nets = f"any of timm's that gpumodel imports, or {', '.join(OWN)} (default: those, and {', '.join(TIMMS)})"
    add("--nets", nargs="+", type=net_name, default=[*OWN, *TIMMS], metavar="NET", help=nets)
    add("--modes", nargs="+", choices=MODES, default=list(MODES), help="only timm's nets predict (default: all)")
    add("--peers", nargs="*", choices=TRAINERS | PREDICTORS, help="default: all that suit the device and precision")
    precisions = "fp32 holds all to that, and avx2 also to those instructions (default: each takes its own)"
    add("--precision", choices=["auto", "fp32", "avx2"], default="auto", help=precisions)
    add("--size", type=whole_number(32), default=160, help="of the pictures for timm's nets (default: 160)")
    add("--mini", type=whole_number(1), help="default: 32 for timm's nets, and 128 for the others")
    add("--rounds", type=whole_number(1), default=5, help="default: 5")
    add("--seconds", type=positive, default=1.0, help="the least length of a turn (default: 1)")
    add("--threads", type=whole_number(1), default=usable_cores(), help="default: one for each core")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="a GPU is timed only in training")
    add("--peer-python", type=path, default=HOME / "peers/bin/python", help="the interpreter that has the peers")
    add("--cache", type=path, default=HOME / "cache", help="keeps timm's nets, and what torch.compile makes")
    add("--out", type=path, default=HOME / "results.json", help="the chart goes beside it, as .svg")
    add("--force", action="store_true", help="replace files that this did not write")
    args = parser.parse_args()
    if args.peers is None:
        args.peers = usual_peers(args.device, args.precision)
    if args.precision == "avx2" and "onnxruntime" in args.peers:
        parser.error("onnxruntime cannot be held to AVX2. Leave it out of --peers.")
    if args.out.suffix != ".json":
        parser.error("--out must end in .json")
    return args


def processor() -> str:
    """A virtual machine may give little of the name, so the family's number tells the generation."""
    found = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{found['model name']} (family {found['cpu family']})" if len(found) == 2 else platform.machine()


def progress(race: Race) -> str:
    rates = (
        f"{TITLES[name]} {f'{statistics.median(entry.rates):,.1f}' if entry.rates else 'failed'}"
        for name, entry in race.entries.items()
    )
    return f"{race.net}, {race.mode}: {', '.join(rates)}"


def compare(args: argparse.Namespace) -> Results:
    """The file is written after every race, so an interruption loses only that one."""
    works = [workload(net, args.size) for net in dict.fromkeys(args.nets)]
    peer_python = shutil.which(args.peer_python)
    if not peer_python and (args.peers or any(work.is_timms for work in works)):
        raise UserError(f"{args.peer_python} is no program. Run `make bench`, or name the peers' with --peer-python.")
    out, picture = (OutputPath(args.out.with_suffix(end), "compare.py", force=args.force) for end in (".json", ".svg"))
    python = Path(peer_python or args.peer_python).absolute()
    field = Field(python, args.peers, args.cache.absolute(), args.device, args.threads, args.precision)
    today = datetime.date.today().isoformat()
    results = Results(processor(), args.device, args.threads, args.precision, today, args.seconds, [])
    for work in works:
        sized = replace(work, minibatch=args.mini or work.minibatch)
        for race in field.races(sized, list(dict.fromkeys(args.modes)), args.rounds, args.seconds):
            print(progress(race), file=sys.stderr, flush=True)
            results.races.append(race)
            with out.open() as file:
                file.write(results.json().encode())
    if not results.races:
        raise UserError("Prediction is timed only for timm's nets on the CPU. Add `train` to --modes.")
    print(f"Wrote {args.out}", file=sys.stderr)
    if any(race.leads for race in results.races):
        with picture.open() as file:
            file.write(chart(results, "svg"))
    return results


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or suspended contestants would stay
    try:
        results = compare(parse_arguments())
    except UserError as error:
        return report_error(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(tables(results))
    return any(entry.failure for race in results.races for entry in race.entries.values())


if __name__ == "__main__":
    sys.exit(main())
