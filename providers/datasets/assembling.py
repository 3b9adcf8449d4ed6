"""Writes spooled cases as batches, with one batch in memory at a time, and sums their statistics."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers import jpeg
from providers.datasets.cases import Case, Label, Spool, classes_in
from providers.datasets.layouts import SIGNAL_KEY
from providers.datasets.parallel import map_pieces, with_progress
from providers.datasets.splitting import Parts
from providers.digests import DIGESTS_KEY
from providers.folder import Meta, batch_path
from providers.pickles import save_pickle
from providers.tasks import REGRESSION, task_of

COUNTS_KEY = "class_counts"  # of a meta: for each part, the cases of each class

_MOST_CASES = 10_000
_MOST_VALUES = 1 << 27  # in a batch, once it is decoded


def shape_entries(channels: int, height: int, width: int) -> Meta:
    size = height if height == width else (height, width)
    return {"num_vis": channels * height * width, "num_colors": channels, "img_size": size}


def shape_of(meta: Meta) -> tuple[int, int, int]:
    """(channels, height, width), from what `shape_entries` wrote."""
    sides = np.ravel(meta["img_size"])
    return meta["num_colors"], int(sides[0]), int(sides[-1])


def holds_vectors(meta: Meta) -> bool:
    return "dims" in meta or min(shape_of(meta)[1:]) == 1


def level_mean(mean: NDArray[np.float32], channels: int) -> NDArray[np.float32]:
    """Gives each channel one mean for all its steps, so that a pattern looks the same wherever in a signal it lies."""
    levels = mean.reshape(channels, -1).mean(axis=1, dtype=np.float64)
    return np.asarray(levels.repeat(mean.size // channels).reshape(mean.shape), np.float32)


def count_classes(labels: Iterable[Label], task: str, classes: int) -> list[int]:
    counts = Counter(number for label in labels for number in classes_in(label, task))
    return [counts[number] for number in range(classes)]


def training_statistics(spool: Spool, train: Sequence[int], meta: Meta) -> Meta:
    if "dims" in meta:
        return {}
    channels, height, width = shape_of(meta)

    def add_up(cases: Sequence[int]) -> ImageSums:
        sums = ImageSums(height, width, channels)
        for case in cases:
            data = spool[case].data
            if isinstance(data, np.ndarray):
                sums.add_image(data.reshape(channels, height, width).transpose(1, 2, 0))
            else:
                sums.add_image(jpeg.decode(data, f"Case {case}"))
        return sums

    total = ImageSums(height, width, channels)
    for sums in map_pieces(add_up, train):
        total.add(sums)
    entries = total.meta_entries()
    if meta.get(SIGNAL_KEY):
        entries["data_mean"] = level_mean(entries["data_mean"], channels)
    if task_of(meta) == REGRESSION:
        targets = np.array([spool.labels[case] for case in train], np.float64)
        std = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1)
        entries |= {"target_mean": targets.mean(axis=0).tolist(), "target_std": std.tolist()}
    return entries


def write_parts(spool: Spool, parts: Parts, meta: Meta, per_batch: int | None, folder: Path) -> Meta:
    """Numbers the batches from 1, part by part, and returns the meta that describes them."""
    values = sum(meta["dims"]) if "dims" in meta else meta["num_vis"]
    most = per_batch or min(max(_MOST_VALUES // values, 1), _MOST_CASES)
    batches = [
        (name, cases.tolist())
        for name, part in parts.items()
        for cases in np.array_split(part, math.ceil(len(part) / most))
    ]
    sizes: dict[str, dict[int, int]] = {name: {} for name in parts}
    for number, (name, cases) in enumerate(with_progress(batches, "writing", len(batches), "batches"), start=1):
        save_pickle(batch_path(folder, number), _batch([spool[case] for case in cases], meta))
        sizes[name][number] = len(cases)
    size_key = "batch_size" if meta["dp_type"] == "image" else "num_cases_per_batch"
    meta = meta | {"parts": sizes, size_key: max(len(cases) for _, cases in batches)}
    if (task := task_of(meta)) != REGRESSION:
        labels, classes = spool.labels, len(meta["label_names"])
        meta[COUNTS_KEY] = {
            name: count_classes((labels[c] for c in part), task, classes) for name, part in parts.items()
        }
    if "dims" not in meta:
        digests = np.array(spool.digests, np.int64)
        meta[DIGESTS_KEY] = {number: digests[cases] for number, (_, cases) in enumerate(batches, start=1)}
    return meta


def _batch(cases: list[Case], meta: Meta) -> dict[str, Any]:
    keys = dict.fromkeys(key for case in cases for key in case.extras)
    batch = {key: [case.extras.get(key) for case in cases] for key in keys}
    data, labels = [case.data for case in cases], [case.label for case in cases]
    if "dims" in meta:
        matrices = [np.stack(columns).T for columns in zip(*data, strict=True)]
        if labels[0] is not None:
            matrices[1] = np.array([labels], np.float32)
        return batch | {"matrices": matrices}
    if isinstance(data[0], np.ndarray):
        return batch | {"data": np.stack(data).T, "labels": labels}
    if task_of(meta) != REGRESSION:
        labels = [classes_in(label, task_of(meta)) for label in labels]
    return batch | {"data": data, "labels": labels}


class ImageSums:
    def __init__(self, height: int, width: int, channels: int) -> None:
        self._images = 0
        self._pixels = np.zeros((height, width, channels))
        self._products = np.zeros((3, 3))

    def add_image(self, image: NDArray[Any]) -> None:
        """Adds an image to the sums. Of a larger (height, width, channels) image, the centre counts."""
        height, width, channels = self._pixels.shape
        top, left = (len(image) - height) // 2, (image.shape[1] - width) // 2
        centre = image[top : top + height, left : left + width].astype(np.float64)
        self._images += 1
        self._pixels += centre
        if channels == 3:
            colours = centre.reshape(-1, 3)
            self._products += colours.T @ colours

    def add(self, other: "ImageSums") -> None:
        self._images += other._images
        self._pixels += other._pixels
        self._products += other._products

    def meta_entries(self) -> Meta:
        mean = (self._pixels / self._images).transpose(2, 0, 1).astype(np.float32).reshape(-1, 1)
        return {"data_mean": mean} | ({"color_pca": self._principal_colours()} if self._pixels.shape[2] == 3 else {})

    def _principal_colours(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Standard deviations in ascending order, and their directions in RGB as columns."""
        count = self._images * self._pixels[..., 0].size
        mean = self._pixels.sum(axis=(0, 1)) / count
        variances, directions = np.linalg.eigh(self._products / count - np.outer(mean, mean))
        return np.sqrt(np.maximum(variances, 0)), directions
