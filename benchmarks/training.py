"""Times gpumodel alone, training the nets in benchmarks/nets on random images. compare.py adds the peers.

python benchmarks/training.py quick resnet9 --device cuda
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.own_training import own_training
from harness.results import OURS
from harness.turns import race
from harness.workloads import OWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+", choices=OWN)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--mini", type=int, default=128)
    parser.add_argument("--steps", type=int, help="minibatches in a batch; by default more on a GPU than on a CPU")
    parser.add_argument("--seconds", type=float, default=5, help="the least time to measure for")
    args = parser.parse_args()
    failed = False
    for net in args.nets:
        work = replace(OWN[net], minibatch=args.mini, steps={args.device: args.steps or OWN[net].steps[args.device]})
        with TemporaryDirectory() as folder:
            ours = own_training(work, Path(folder), args.device, f"--precision={args.precision}")
            entry = race([ours], 1, args.seconds)[OURS]
        if entry.setting:
            print(f"Running on {entry.setting}")
        failed |= bool(entry.failure)
        outcome = f"failed, since {entry.failure}" if entry.failure else f"{entry.rates[0]:,.0f} images/s"
        print(f"{net}: {outcome}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
