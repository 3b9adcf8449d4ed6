"""Small labelled images in memory, and their batch folder."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from providers.datasets.assembling import COUNTS_KEY, count_classes, shape_entries
from providers.datasets.splitting import TEST, TRAIN
from providers.digests import DIGESTS_KEY, digests_of
from providers.errors import UserError
from providers.folder import Meta, batch_path
from providers.pickles import save_pickle
from providers.tasks import CLASSES

TRAIN_BATCHES = 5


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]  # (images, channels, height, width)
    labels: list[int]

    def __getitem__(self, part: slice) -> "Split":
        return Split(self.images[part], self.labels[part])

    def unsorted(self) -> "Split":
        """Keeps the publisher's order, unless that has the classes in runs: then the images are shuffled."""
        changes = np.count_nonzero(np.diff(self.labels))
        shares = np.unique(self.labels, return_counts=True)[1] / max(len(self.labels), 1)
        if 2 * changes >= (len(self.labels) - 1) * (1 - shares @ shares):  # half as many as chance gives
            return self
        order = np.random.default_rng(0).permutation(len(self.labels))
        return Split(self.images[order], [self.labels[case] for case in order])


@dataclass(frozen=True)
class LabelledImages:
    train: Split
    test: Split
    label_names: list[str]
    mirror: bool = True  # whether a mirrored image keeps its class


def write_batches(data: LabelledImages, folder: Path, per_batch: int | None, compress: bool) -> Meta:
    """Five training batches and one test batch, of `per_batch` images each if that is given."""
    train, test = data.train.unsorted(), data.test.unsorted()
    if per_batch:
        train, test = train[: TRAIN_BATCHES * per_batch], test[:per_batch]
    if len(train.labels) < TRAIN_BATCHES or not test.labels or train.images.shape[1:] != test.images.shape[1:]:
        raise UserError(
            f"Training images of shape {train.images.shape} and test images of shape {test.images.shape} "
            f"cannot fill {TRAIN_BATCHES + 1} batches of one image size. Check --src."
        )
    ends = [len(train.labels) * number // TRAIN_BATCHES for number in range(TRAIN_BATCHES + 1)]
    batches = [train[start:end] for start, end in pairwise(ends)]
    for number, batch in enumerate([*batches, test], start=1):
        columns = batch.images.reshape(len(batch.labels), -1).T
        save_pickle(batch_path(folder, number), {"data": columns, "labels": batch.labels}, compress)

    sizes = {number: len(batch.labels) for number, batch in enumerate(batches, start=1)}
    return {
        "dp_type": "cifar",
        "label_names": data.label_names,
        **shape_entries(*train.images.shape[1:]),
        "num_cases_per_batch": len(batches[-1].labels),
        "data_mean": train.images.mean(axis=0).astype(np.float32).reshape(-1, 1),
        "mirror": int(data.mirror),
        "parts": {TRAIN: sizes, TEST: {TRAIN_BATCHES + 1: len(test.labels)}},
        COUNTS_KEY: {
            part: count_classes(split.labels, CLASSES, len(data.label_names))
            for part, split in ((TRAIN, train), (TEST, test))
        },
        DIGESTS_KEY: {number: digests_of(batch.images) for number, batch in enumerate([*batches, test], start=1)},
    }
