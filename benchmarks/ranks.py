"""Times two one-thread ranks against one, and estimates a step on 8 GPUs and on 8 machines.

    python benchmarks/ranks.py                                   # the built-in example
    python benchmarks/ranks.py --pairs 5 -- --data-path DIR --layer-def ... --train-range 1-5 --test-range 6 --epochs 1

The two take turns, so that a drift in the machine's speed falls on both. A run's rate is the median over its batches
but the first.

The estimates keep one rank's work as measured, so the total --mini is 8 times as large. They add the time that a ring
needs for the step's bytes, all of it hidden behind the computing at best and none at worst. Latency is left out.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpumodel.checkpoint import load_checkpoint
from gpumodel.engine import TRAIN
from gpumodel.inference import TrainedNet
from gpumodel.plan import Planner, Target
from gpumodel.runs import read_run
from gpumodel.text import table

CONVNET = Path(__file__).parents[1] / "convnet.py"
EXAMPLE = ["--train-range", "1-5", "--test-range", "6", "--epochs", "2"]
RANKS = 8

# Gigabytes a second in one direction: assumed, at about 80% of each link's nominal rate.
GPU_LINKS = {"PCIe 4.0 x16": 25.0, "NVLink of an H100": 360.0}
MACHINE_LINKS = {"1 Gbit Ethernet": 0.1, "10 Gbit Ethernet": 1.0, "100 Gbit": 10.0}


@dataclass(frozen=True)
class Measured:
    images_per_second: float
    minibatch: int
    exchanged_bytes: int  # by each of RANKS ranks, in a step


def measure(words: list[str], *device: str) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(CONVNET), *words, *device, "--test-freq", "1000000", "--save-file", folder]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit(1)
        rates = [row.values["images_per_second"] for row in read_run(folder).metrics() if row.kind == "train"]
        checkpoint = load_checkpoint(folder)
    minibatch = checkpoint["op"].get_value("minibatch_size")
    plan = Planner(TrainedNet(checkpoint).net, Target(ranks=RANKS), RANKS * minibatch).plan(TRAIN)
    return Measured(statistics.median(rates[1:] or rates), minibatch, plan.exchanged_bytes)


def print_estimates(title: str, one: Measured, rate: float, links: dict[str, float]) -> None:
    computing = one.minibatch / rate
    print(f"\nEstimate for {RANKS} {title}, each computing for {1000 * computing:.1f} ms a step")
    rows = []
    for link, gigabytes in links.items():
        exchanging = 2 * (RANKS - 1) / RANKS * one.exchanged_bytes / (gigabytes * 1e9)
        worst, best = (RANKS * computing / step for step in (computing + exchanging, max(computing, exchanging)))
        rows.append([f"  {link}", f"{1000 * exchanging:.2f} ms to exchange", f"{worst:.1f}x to {best:.1f}x"])
    print(table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--gpu-rate", type=float, help="images a second on one GPU, for the estimate of 8")
    parser.add_argument("words", nargs="*", help="options of convnet.py, after --")
    arguments = parser.parse_args()
    words = [*(arguments.words or EXAMPLE), "--device", "cpu"]

    ratios = []
    for _ in range(arguments.pairs):
        one, two = (measure(words, "--threads", "1", "--ranks", ranks).images_per_second for ranks in "12")
        ratios.append(two / one)
        print(f"One rank {one:,.0f} images/s, two {two:,.0f}: {two / one:.2f}x", flush=True)
    print(f"Two ranks over one: {statistics.median(ratios):.2f}x (pairs from {min(ratios):.2f} to {max(ratios):.2f})")

    machine = measure(words)
    print(f"\nA step exchanges {machine.exchanged_bytes / 1e6:,.2f} MB")
    print_estimates("machines like this", machine, machine.images_per_second, MACHINE_LINKS)
    if arguments.gpu_rate:
        print_estimates("GPUs", machine, arguments.gpu_rate, GPU_LINKS)
    else:
        print(f"\nFor an estimate of {RANKS} GPUs, give the rate of one with --gpu-rate.")


if __name__ == "__main__":
    main()
