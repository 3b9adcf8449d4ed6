"""Writes labelled photos as a folder of JPEG batches, with only one sub-batch in memory at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from providers.datasets.assembling import COUNTS_KEY, count_classes, shape_entries
from providers.datasets.parallel import map_pieces, pieces, with_progress
from providers.datasets.splitting import TEST, TRAIN
from providers.datasets.statistics import ImageSums
from providers.folder import Meta, batch_path
from providers.pickles import save_pickle
from providers.recipe import JPEG_QUALITY, Recipe, StoredImage, store_image, stored_pixels
from providers.tasks import CLASSES

SUB_BATCH_SIZE = 1024
_TEST_NUMBERS_START_AT_MULTIPLES_OF = 1000


class Photo(NamedTuple):
    """An encoded image that is part or all of a file."""

    file: Path
    offset: int
    size: int
    name: str
    label: int


@dataclass(frozen=True)
class Layout:
    size: int = 256  # the shorter side
    keep_aspect: bool = False
    batch_size: int = 3072

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.size, self.size, 3, "cover" if self.keep_aspect else "crop", "area", JPEG_QUALITY)


def write_jpeg_batches(
    train: Sequence[Photo], test: Sequence[Photo], label_names: list[str], layout: Layout, folder: Path
) -> Meta:
    train_sizes, sums = _write_split(train, 0, layout, folder, "training images")
    step = _TEST_NUMBERS_START_AT_MULTIPLES_OF
    test_sizes, _ = _write_split(test, math.ceil(len(train_sizes) / step) * step, layout, folder, "test images")
    return {
        "dp_type": "image",
        "label_names": label_names,
        **shape_entries(3, layout.size, layout.size),
        "batch_size": layout.batch_size,
        **sums.meta_entries(),
        "recipe": layout.recipe.describe(),
        "parts": {TRAIN: train_sizes, TEST: test_sizes},
        COUNTS_KEY: {
            part: count_classes((photo.label for photo in photos), CLASSES, len(label_names))
            for part, photos in ((TRAIN, train), (TEST, test))
        },
    }


def _write_split(
    photos: Sequence[Photo], first: int, layout: Layout, folder: Path, title: str
) -> tuple[dict[int, int], ImageSums]:
    batches = dict(enumerate(pieces(photos, layout.batch_size), start=first))
    sums = ImageSums(layout.size, layout.size, 3)
    for number, batch in with_progress(batches.items(), title, len(batches), "batches"):
        path = batch_path(folder, number)
        path.mkdir()
        for part, sub_batch in enumerate(pieces(batch, SUB_BATCH_SIZE)):
            jpegs = []
            for encoded, more in map_pieces(partial(_shrink, layout.recipe), sub_batch):
                jpegs += encoded
                sums.add(more)
            labels, names = [[photo.label] for photo in sub_batch], [photo.name for photo in sub_batch]
            save_pickle(path / f"{path.name}.{part}", {"data": jpegs, "labels": labels, "paths": names})
    return {number: len(batch) for number, batch in batches.items()}, sums


def _shrink(recipe: Recipe, photos: Sequence[Photo]) -> tuple[list[StoredImage], ImageSums]:
    jpegs, sums = [], ImageSums(recipe.height, recipe.width, 3)
    for photo in photos:
        with photo.file.open("rb") as file:
            file.seek(photo.offset)
            jpegs.append(store_image(file.read(photo.size), recipe, f"{photo.file}: {photo.name}"))
        sums.add_image(stored_pixels(jpegs[-1]))
    return jpegs, sums
