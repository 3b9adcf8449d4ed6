"""Times two one-thread ranks against one.

    python benchmarks/ranks.py                                   # the built-in example
    python benchmarks/ranks.py --pairs 5 -- --data-path DIR --layer-def ... --train-range 1-5 --test-range 6 --epochs 1

The two take turns, so that a drift in the machine's speed falls on both. A run's rate is the median over its batches
but the first.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpumodel.runs import read_run

CONVNET = Path(__file__).parents[1] / "convnet.py"
EXAMPLE = ["--train-range", "1-5", "--test-range", "6", "--epochs", "2"]


def images_per_second(words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(CONVNET), *words, "--test-freq", "1000000", "--save-file", folder]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit(1)
        rates = [row.values["images_per_second"] for row in read_run(folder).metrics() if row.kind == "train"]
    return statistics.median(rates[1:] or rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("words", nargs="*", help="options of convnet.py, after --")
    arguments = parser.parse_args()
    words = [*(arguments.words or EXAMPLE), "--device", "cpu"]

    ratios = []
    for _ in range(arguments.pairs):
        one, two = (images_per_second([*words, "--threads", "1", "--ranks", ranks]) for ranks in "12")
        ratios.append(two / one)
        print(f"One rank {one:,.0f} images/s, two {two:,.0f}: {two / one:.2f}x", flush=True)
    print(f"Two ranks over one: {statistics.median(ratios):.2f}x (pairs from {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
