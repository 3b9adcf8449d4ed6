"""The nets that are timed, and their data."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TRAINING_BATCHES = 3


@dataclass(frozen=True)
class Workload:
    net: str
    stored_side: int
    side: int  # of the crop that the net sees
    classes: int
    minibatch: int
    steps: dict[str, int]  # in a batch, by device

    @property
    def is_timms(self) -> bool:
        return self.net not in OWN


OWN = {  # those of benchmarks/nets
    "quick": Workload("quick", 32, 32, 10, 128, {"cpu": 16, "cuda": 80}),
    "local": Workload("local", 32, 24, 10, 128, {"cpu": 16, "cuda": 80}),
    "resnet9": Workload("resnet9", 32, 32, 10, 128, {"cpu": 2, "cuda": 80}),
    "alexnet": Workload("alexnet", 256, 224, 1000, 128, {"cpu": 2, "cuda": 24}),
}
TIMMS = ("resnet18", "resnet50", "convnext_atto", "efficientnet_b0")


def workload(net: str, side: int) -> Workload:
    """Any other name is one of timm's, and takes pictures of that side."""
    return OWN.get(net) or Workload(net, side, side, 1000, 32, {"cpu": 2, "cuda": 80})


def write_batches(folder: Path, work: Workload, cases: int) -> None:
    """Random images: training batches of that many, and a test batch of one minibatch."""
    random, values = np.random.default_rng(0), 3 * work.stored_side**2
    for number, count in enumerate([*[cases] * TRAINING_BATCHES, work.minibatch], 1):
        pixels = random.integers(256, size=(values, count), dtype=np.uint8)
        with (folder / f"data_batch_{number}").open("wb") as file:
            pickle.dump({"data": pixels, "labels": random.integers(work.classes, size=count).tolist()}, file)
    meta = {
        "num_vis": values,
        "img_size": work.stored_side,
        "label_names": [str(label) for label in range(work.classes)],
        "data_mean": np.full((values, 1), 127.5, np.float32),
    }
    (folder / "batches.meta").write_bytes(pickle.dumps(meta))
