"""Times the training of the nets in benchmarks/nets, on random images.

    python benchmarks/training.py quick resnet9 --device cuda

A run is timed through its log, after its first epoch. So the rate includes loading, cropping and flipping.
"""

import argparse
import math
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
TRAINING_BATCHES = 3
BATCH_LINE = re.compile(r"(?P<epoch>\d+)\.\d+ \(.*logprob:\s*(?P<cost>[^,\s]+)")


@dataclass(frozen=True)
class Workload:
    stored_side: int
    cropped_side: int
    classes: int
    steps: dict[str, int]  # in a batch, by device


WORKLOADS = {
    "quick": Workload(32, 32, 10, {"cpu": 16, "cuda": 80}),
    "local": Workload(32, 24, 10, {"cpu": 16, "cuda": 80}),
    "resnet9": Workload(32, 32, 10, {"cpu": 2, "cuda": 80}),
    "alexnet": Workload(256, 224, 1000, {"cpu": 2, "cuda": 24}),
}


class NotTimed(Exception):
    pass


def write_batches(folder: Path, work: Workload, sizes: list[int]) -> None:
    random, values = np.random.default_rng(0), 3 * work.stored_side**2
    for number, cases in enumerate(sizes, 1):
        pixels = random.integers(256, size=(values, cases), dtype=np.uint8)
        with (folder / f"data_batch_{number}").open("wb") as file:
            pickle.dump({"data": pixels, "labels": random.integers(work.classes, size=cases).tolist()}, file)
    meta = {
        "num_vis": values,
        "img_size": work.stored_side,
        "label_names": [str(label) for label in range(work.classes)],
        "data_mean": np.full((values, 1), 127.5, np.float32),
    }
    (folder / "batches.meta").write_bytes(pickle.dumps(meta))


def seconds_per_batch(log: Iterable[str], least_seconds: float) -> float:
    """Reads the log as it is written, until a whole epoch and `least_seconds` have been timed."""
    ends = []
    for line in log:
        if line.startswith("Running on"):
            print(line, end="", flush=True)
        if not (batch := BATCH_LINE.match(line)):
            continue
        if not math.isfinite(float(batch["cost"])):
            raise NotTimed(f"the cost is {batch['cost']}")
        if int(batch["epoch"]) > 1:
            ends.append(time.perf_counter())
        if len(ends) > TRAINING_BATCHES and ends[-1] - ends[0] >= least_seconds:
            return (ends[-1] - ends[0]) / (len(ends) - 1)
    raise NotTimed("the run ended too soon")


def images_per_second(net: str, args: argparse.Namespace) -> float:
    work = WORKLOADS[net]
    cases: int = args.mini * (args.steps or work.steps[args.device])
    with tempfile.TemporaryDirectory() as folder:
        write_batches(Path(folder), work, [*[cases] * TRAINING_BATCHES, args.mini])
        command = [
            *(sys.executable, "-m", "gpumodel", "train", f"--data-path={folder}", f"--save-file={folder}/run"),
            *(f"--layer-def={HERE}/nets/{net}-layers.cfg", f"--layer-params={HERE}/nets/{net}-params.cfg"),
            *("--data-provider=cifar", f"--inner-size={work.cropped_side}", f"--mini={args.mini}"),
            *(f"--train-range=1-{TRAINING_BATCHES}", f"--test-range={TRAINING_BATCHES + 1}"),
            *("--epochs=100000", "--test-freq=1000000", f"--device={args.device}", f"--precision={args.precision}"),
        ]
        with subprocess.Popen(command, cwd=HERE.parent, stdout=subprocess.PIPE, text=True) as run:
            try:
                return cases / seconds_per_batch(run.stdout or (), args.seconds)
            finally:
                run.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+", choices=WORKLOADS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--mini", type=int, default=128)
    parser.add_argument("--steps", type=int, help="minibatches in a batch; by default more on a GPU than on a CPU")
    parser.add_argument("--seconds", type=float, default=5, help="the least time to measure for")
    args = parser.parse_args()
    failed = False
    for net in args.nets:
        try:
            print(f"{net}: {images_per_second(net, args):,.0f} images/s", flush=True)
        except NotTimed as reason:
            failed = True
            print(f"{net}: failed, since {reason}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
