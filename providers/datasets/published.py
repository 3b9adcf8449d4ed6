"""The small data sets that can be downloaded: CIFAR-10, CIFAR-100, MNIST and Fashion-MNIST."""

import gzip
import hashlib
import math
import shutil
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.datasets.assembling import COUNTS_KEY, count_classes, shape_entries
from providers.datasets.splitting import TEST, TRAIN
from providers.digests import DIGESTS_KEY, digests_of
from providers.errors import UserError
from providers.folder import Meta, batch_path, read_batch_file
from providers.pickles import MAX_DECOMPRESSED_BYTES, save_pickle
from providers.tasks import CLASSES

_TIMEOUT_SECONDS = 60

TRAIN_BATCHES = 5


@dataclass(frozen=True)
class Download:
    url: str
    md5: str  # the kind of checksum that the publishers give


_CIFAR_SITE = "https://www.cs.toronto.edu/~kriz"
CIFAR10_DOWNLOADS = (Download(f"{_CIFAR_SITE}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),)
CIFAR100_DOWNLOADS = (Download(f"{_CIFAR_SITE}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),)
_CIFAR_SHAPE = (3, 32, 32)

_MNIST_SITE = "https://ossci-datasets.s3.amazonaws.com/mnist"
MNIST_DOWNLOADS = (
    Download(f"{_MNIST_SITE}/train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    Download(f"{_MNIST_SITE}/train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
    Download(f"{_MNIST_SITE}/t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    Download(f"{_MNIST_SITE}/t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
)
_FASHION_SITE = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
FASHION_DOWNLOADS = (
    Download(f"{_FASHION_SITE}/train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
    Download(f"{_FASHION_SITE}/train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
    Download(f"{_FASHION_SITE}/t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
    Download(f"{_FASHION_SITE}/t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
)
_GARMENTS = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
_UNSIGNED_BYTES = 0x08


def fetch(download: Download, folder: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm import tqdm

    name = download.url.rpartition("/")[2]
    cure = "Try again, or fetch the files yourself and pass their folder as --src."
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urlopen(download.url, timeout=_TIMEOUT_SECONDS) as response,
            (folder / name).open("wb") as file,
            tqdm(desc=name, total=response.length, unit="B", unit_scale=True, disable=None) as progress,
        ):
            while block := response.read(1 << 16):
                file.write(block)
                digest.update(block)
                progress.update(len(block))
    except (OSError, HTTPException) as error:
        raise UserError(f"{download.url}: the download failed ({error}). {cure}") from error
    if digest.hexdigest() != download.md5:
        raise UserError(f"{download.url}: the MD5 checksum is {digest.hexdigest()}, not {download.md5}. {cure}")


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
    """Writes five training batches and one test batch, of `per_batch` images each if that is given."""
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


def read_cifar10(src: Path) -> LabelledImages:
    files = ["batches.meta", "test_batch", *(f"data_batch_{number}" for number in range(1, 6))]
    with _unpacked(src, "cifar-10-python.tar.gz", "cifar-10-batches-py", files) as paths:
        return _read_cifar(src, paths, "labels", "label_names")


def read_cifar100(src: Path) -> LabelledImages:
    with _unpacked(src, "cifar-100-python.tar.gz", "cifar-100-python", ["meta", "test", "train"]) as paths:
        return _read_cifar(src, paths, "fine_labels", "fine_label_names")


def _read_cifar(src: Path, paths: list[Path], labels_key: str, names_key: str) -> LabelledImages:
    meta, test, *train = map(read_batch_file, paths)
    try:
        names = [name.decode() if isinstance(name, bytes) else name for name in meta[names_key]]
        return LabelledImages(_cifar_split(train, labels_key), _cifar_split([test], labels_key), names)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{src}: these are not CIFAR's own files ({error!r}). Download them again.") from error


def _cifar_split(batches: list[Any], labels_key: str) -> Split:
    labels = [int(label) for batch in batches for label in batch[labels_key]]
    return Split(np.concatenate([batch["data"] for batch in batches]).reshape(len(labels), *_CIFAR_SHAPE), labels)


@contextmanager
def _unpacked(src: Path, archive_name: str, folder_name: str, files: list[str]) -> Iterator[list[Path]]:
    """Yields the files' paths. `src` is the archive, the folder that it unpacks to, or one that holds either."""
    with TemporaryDirectory() as scratch:
        folder = src / folder_name if (src / folder_name).is_dir() else src
        archive = src if src.is_file() else src / archive_name
        if not (folder / files[0]).is_file() and archive.is_file():
            folder = Path(scratch)
            _extract(archive, files, folder)
        for name in files:
            if not (folder / name).is_file():
                raise UserError(f"{src}: has no {name}. --src is {archive_name}, or the folder that it unpacks to.")
        yield [folder / name for name in files]


def _extract(archive: Path, files: list[str], folder: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if member.size > MAX_DECOMPRESSED_BYTES:
                    raise UserError(f"{archive}: {name} is above the limit of {MAX_DECOMPRESSED_BYTES:,} bytes.")
                if name in files and member.isfile() and (content := tar.extractfile(member)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{archive}: damaged, or not a tar archive. Download it again.") from error


def read_mnist(src: Path) -> LabelledImages:
    return LabelledImages(_idx_split(src, "train"), _idx_split(src, "t10k"), list("0123456789"), mirror=False)


def read_fashion_mnist(src: Path) -> LabelledImages:
    return LabelledImages(_idx_split(src, "train"), _idx_split(src, "t10k"), _GARMENTS)


def _idx_split(src: Path, split: str) -> Split:
    images, labels = _read_idx(src, f"{split}-images", 3), _read_idx(src, f"{split}-labels", 1)
    if len(images) != len(labels):
        raise UserError(f"{src}: {split} has {len(images)} images but {len(labels)} labels. Download both again.")
    return Split(images[:, None], labels.tolist())


def _read_idx(src: Path, stem: str, axes: int) -> NDArray[np.uint8]:
    """Browsers often unpack the download, and MNIST's archives then give a name with a dot."""
    names = [f"{stem}-idx{axes}-ubyte.gz", f"{stem}-idx{axes}-ubyte", f"{stem}.idx{axes}-ubyte"]
    path = next((src / name for name in names if (src / name).is_file()), None)
    if path is None:
        raise UserError(f"{src}: has no {names[0]}. --src is the folder with the publisher's four files.")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 * (1 + axes)))
            if magic != _UNSIGNED_BYTES << 8 | axes or math.prod(shape) > MAX_DECOMPRESSED_BYTES:
                raise ValueError("wrong header")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)  # + 1 reaches gzip's CRC
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UserError(f"{path}: damaged, or not an IDX file ({error}). Download it again.") from error


@dataclass(frozen=True)
class Published:
    description: str
    downloads: tuple[Download, ...]
    read: Callable[[Path], LabelledImages]


PUBLISHED = {
    "fashion-mnist": Published("28x28 grey garments, 10 classes", FASHION_DOWNLOADS, read_fashion_mnist),
    "mnist": Published("28x28 grey digits, 10 classes", MNIST_DOWNLOADS, read_mnist),
    "cifar10": Published("32x32 colour photos, 10 classes", CIFAR10_DOWNLOADS, read_cifar10),
    "cifar100": Published("32x32 colour photos, 100 classes", CIFAR100_DOWNLOADS, read_cifar100),
}


def make_published(dataset: Published, src: Path | None, folder: Path, per_batch: int | None, compress: bool) -> Meta:
    with TemporaryDirectory(dir=folder) as scratch:
        if src is None:
            src = Path(scratch)
            for download in dataset.downloads:
                fetch(download, src)
        return write_batches(dataset.read(src), folder, per_batch, compress)
