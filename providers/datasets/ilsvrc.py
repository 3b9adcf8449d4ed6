"""Turns ILSVRC 2012 into JPEG batches, reading the publisher's three archives in place."""

import math
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

import numpy as np

from providers.datasets.assembling import COUNTS_KEY, ImageSums, count_classes, shape_entries
from providers.datasets.matlab import read_mat
from providers.datasets.parallel import map_pieces, pieces, with_progress
from providers.datasets.splitting import TEST, TRAIN
from providers.errors import UserError
from providers.folder import Meta, batch_path
from providers.pickles import save_pickle
from providers.recipe import JPEG_QUALITY, Recipe, StoredImage, store_image, stored_pixels
from providers.tasks import CLASSES

SUB_BATCH_SIZE = 1024
_TEST_NUMBERS_START_AT_MULTIPLES_OF = 1000

TRAIN_ARCHIVE = "ILSVRC2012_img_train.tar"
VALIDATION_ARCHIVE = "ILSVRC2012_img_val.tar"
DEVKIT_ARCHIVE = "ILSVRC2012_devkit_t12.tar.gz"
_DEVKIT_DATA = "ILSVRC2012_devkit_t12/data"
_CLASSES = 1000  # the synsets with higher ids are inner nodes of the hierarchy
_WORDNET_ID_LENGTH = 9


class Photo(NamedTuple):
    """An encoded image that is part or all of a file."""

    file: Path
    offset: int
    size: int
    name: str
    label: int


@dataclass(frozen=True)
class JpegLayout:
    size: int = 256  # the shorter side
    keep_aspect: bool = False
    batch_size: int = 3072

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.size, self.size, 3, "cover" if self.keep_aspect else "crop", "area", JPEG_QUALITY)


def write_jpeg_batches(
    train: Sequence[Photo], test: Sequence[Photo], label_names: list[str], layout: JpegLayout, folder: Path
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
    photos: Sequence[Photo], first: int, layout: JpegLayout, folder: Path, title: str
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


def make_ilsvrc(src: Path, folder: Path, layout: JpegLayout, seed: int) -> Meta:
    for name in (TRAIN_ARCHIVE, VALIDATION_ARCHIVE, DEVKIT_ARCHIVE):
        if not (src / name).is_file():
            raise UserError(f"{src}: has no {name}. --src is the folder with the three archives from image-net.org.")
    classes, validation_labels = _read_devkit(src / DEVKIT_ARCHIVE)
    validation = _validation_photos(src / VALIDATION_ARCHIVE, validation_labels)
    train = _training_photos(src / TRAIN_ARCHIVE, {wordnet: label for label, wordnet in enumerate(classes)})
    shuffled = [train[index] for index in np.random.default_rng(seed).permutation(len(train))]
    return write_jpeg_batches(shuffled, validation, list(classes.values()), layout, folder)


def _read_devkit(path: Path) -> tuple[dict[str, str], list[int]]:
    """Descriptions by WordNet id, in the order of the labels; and the validation images' labels."""
    with _archive(path, "r:*") as tar:
        table = read_mat(_member(tar, f"{_DEVKIT_DATA}/meta.mat").read())["synsets"]
        synsets = sorted((row["ILSVRC2012_ID"].item(), row["WNID"], row["words"]) for row in table)
        truth = _member(tar, f"{_DEVKIT_DATA}/ILSVRC2012_validation_ground_truth.txt").read()
        classes = {wordnet: words for number, wordnet, words in synsets if number <= _CLASSES}
        return classes, [int(number) - 1 for number in truth.split()]


def _training_photos(path: Path, labels: dict[str, int]) -> list[Photo]:
    from tqdm import tqdm

    photos = []
    with _archive(path, "r:") as outer:
        for part in tqdm(_files(outer), desc="indexing", unit=" classes", disable=None):
            with tarfile.open(fileobj=_member(outer, part), mode="r:") as inner:
                for image in _files(inner):
                    name = PurePosixPath(image.name).name
                    if (label := labels.get(name[:_WORDNET_ID_LENGTH])) is None:
                        raise UserError(f"{path}: {name} is of no class in {DEVKIT_ARCHIVE}. Use the 2012 archives.")
                    photos.append(Photo(path, part.offset_data + image.offset_data, image.size, name, label))
    if not photos:
        raise UserError(f"{path}: holds no images. Download it again.")
    return photos


def _validation_photos(path: Path, labels: list[int]) -> list[Photo]:
    with _archive(path, "r:") as tar:
        images = _files(tar)
    if len(images) != len(labels):
        raise UserError(f"{path}: has {len(images)} images, but the devkit labels {len(labels)}. Download it again.")
    return [Photo(path, i.offset_data, i.size, i.name, label) for i, label in zip(images, labels, strict=True)]


@contextmanager
def _archive(path: Path, mode: Literal["r:", "r:*"]) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, mode) as tar:
            yield tar
    except (tarfile.TarError, EOFError, KeyError, ValueError, zlib.error) as error:
        raise UserError(f"{path}: damaged, or not ILSVRC's own archive ({error}). Download it again.") from error


def _files(tar: tarfile.TarFile) -> list[tarfile.TarInfo]:
    return sorted((member for member in tar if member.isfile()), key=lambda member: member.name)


def _member(tar: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    if (content := tar.extractfile(member)) is None:
        raise KeyError(member)
    return content
