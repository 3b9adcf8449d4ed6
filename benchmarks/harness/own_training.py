"""gpumodel's training as a contestant: the command line, timed through its log from the second epoch on.

So its rate includes loading, cropping and flipping, and the run's records.
"""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from harness.results import OURS, Entry
from harness.turns import Contestant, NotTimed
from harness.workloads import TRAINING_BATCHES, Workload, write_batches
from workers.job import DECAY, MOMENTUM, RATE
from workers.layers import NETS

BATCH_LINE = re.compile(r"\d+\.\d+ \(.*logprob:\s*(?P<cost>[^,\s]+)")
ALL_LAYERS_LEARN = f"""\
[DEFAULT]
epsW={RATE}
epsB={RATE}
momW={MOMENTUM}
momB={MOMENTUM}
wc={DECAY}
coeff=1
"""


def read_log(lines: Iterable[str], entry: Entry, cases: int) -> Iterator[int]:
    batches = 0
    for line in lines:
        if line.startswith("Running on "):
            entry.setting = line.removeprefix("Running on ").strip().partition(", since ")[0]
        if batch := BATCH_LINE.match(line):
            if not math.isfinite(float(batch["cost"])):
                raise NotTimed(f"the cost is {batch['cost']}")
            if (batches := batches + 1) >= TRAINING_BATCHES:
                yield cases


def own_training(work: Workload, folder: Path, device: str, *options: str, imported: Path | None = None) -> Contestant:
    """Writes the data into `folder`. One of timm's nets starts from `imported`."""
    cases = work.minibatch * work.steps[device]
    write_batches(folder, work, cases)
    net = [f"--layer-def={NETS}/{work.net}-layers.cfg", f"--layer-params={NETS}/{work.net}-params.cfg"]
    if imported:
        (folder / "params.cfg").write_text(ALL_LAYERS_LEARN)
        net = [f"--layer-def={imported}/layers.cfg", f"--layer-params={folder}/params.cfg", f"--init-from={imported}"]
    command = [
        *(sys.executable, "-m", "gpumodel", "train", *net, f"--data-path={folder}", f"--save-file={folder}/run"),
        *("--data-provider=cifar", f"--inner-size={work.side}", f"--mini={work.minibatch}"),
        *(f"--train-range=1-{TRAINING_BATCHES}", f"--test-range={TRAINING_BATCHES + 1}"),
        *("--epochs=100000", "--test-freq=1000000", f"--device={device}", *options),
    ]
    return Contestant(OURS, command, partial(read_log, cases=cases), queues_work=device == "cuda")
