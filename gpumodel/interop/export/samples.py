"""The cases that an 8-bit export is calibrated on, and those that it is then tested on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.errors import UserError
from gpumodel.inference import InferenceModel
from gpumodel.inference.scores import Truth
from gpumodel.inference.sources import TrainingCases, case_image, from_batches, from_files
from gpumodel.interop.export.model import ExportError
from gpumodel.net import Shape
from providers import BATCH_META_FILE, load_pickle
from providers.datasets.class_folders import list_class_folders
from providers.datasets.splitting import TEST, TRAIN
from providers.datasets.stored import ALL, StoredFolder
from providers.folder import as_ranges, batch_path, read_meta
from providers.paths import find_files
from providers.pixelwise.making import each_picture
from providers.pixelwise.pairing import list_pictures
from providers.pixelwise.patches import grid
from providers.pixelwise.task import PIXELWISE, PixelTask
from providers.tasks import CLASSES

Image = NDArray[Any]  # (height, width, channels), as a batch stores it
Item = TypeVar("Item")
Warn = Callable[[str], object]

CALIBRATION_CASES = 200
CALIBRATION_TILES, TILES_OF_A_PICTURE = 32, 16  # each pixel of a tile is a case
LEAST_CASES = 8
MOST_BATCHES = 4  # that are read for calibration
MOST_UNLABELLED = 1000
CURE = "Give --data-path the run's batch folder, or a folder of photos like those that the model will see."


@dataclass(frozen=True)
class Samples:
    calibration: list[Image]
    source: str
    tests: Iterable[tuple[Image, Truth | None]]  # none of them is a calibration case
    test_source: str
    unannotated: Sequence[int] = ()

    def __post_init__(self) -> None:
        if len(self.calibration) < LEAST_CASES:
            raise ExportError(
                f"{self.source} gives {len(self.calibration)} cases to calibrate on, and --int8 needs {LEAST_CASES}. "
                f"Give more: {2 * CALIBRATION_CASES} are plenty."
            )


def samples_for(model: InferenceModel, data: Path | ArrayLike | None, warn: Warn) -> Samples:
    """`data` is a batch folder, a folder of photos, or an array of cases. By default it is the run's own."""
    if data is not None and not isinstance(data, Path):
        return _from_array(model.preprocessor.images(data))
    folder = data or model.trained.data_path
    if folder is None:
        raise ExportError(f"--int8 needs cases to calibrate on, and this model names no data. {CURE}")
    if not folder.is_dir():
        raise ExportError(f"--int8 needs cases to calibrate on, and there is no folder {folder}. {CURE}")
    if task := model.trained.preprocessing.pixelwise:
        return _from_tiles(task, model.preprocessor.shape, folder, warn)
    return (_from_batches if (folder / BATCH_META_FILE).is_file() else _from_photos)(model, folder, warn)


def _shuffled(items: Sequence[Item]) -> list[Item]:
    return [items[place] for place in np.random.default_rng(0).permutation(len(items))]


def _split(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Deals cases that have no parts into those for calibration and those for the test."""
    mixed, count = _shuffled(items), min(CALIBRATION_CASES, len(items) // 2)
    return mixed[:count], mixed[count : count + MOST_UNLABELLED]


def _leave_out(warn: Warn, reason: object) -> None:
    warn(f"Left out: {reason}")


def _from_array(images: NDArray[Any]) -> Samples:
    chosen, others = _split(list(images))
    return Samples(chosen, "the array", [(image, None) for image in others], "its other cases")


def _from_tiles(task: PixelTask, tile: Shape, path: Path, warn: Warn) -> Samples:
    """Takes the pictures of a run's first batch, or of a folder. Masks and targets are not compared."""
    if (path / BATCH_META_FILE).is_file():
        if read_meta(path).get(PIXELWISE) != task.describe():
            raise ExportError(f"{path} does not hold this model's kind of pictures. {CURE}")
        pictures, rng = load_pickle(batch_path(path, 1))["data"], np.random.default_rng(0)
        pictures = [task.with_noise(picture, rng) for picture in pictures] if task.noise else pictures
    else:
        pairs = _shuffled(list_pictures(path).found)
        read = each_picture(task, pairs, None, partial(_leave_out, warn))
        pictures = (task.shrunk(picture) for _, picture in read)
    size = tile.height, tile.width
    tiles = (cut.patch(own, size).copy() for own in pictures for cut in _shuffled(grid(own, size))[:TILES_OF_A_PICTURE])
    chosen, others = _split(list(islice(tiles, 2 * CALIBRATION_TILES)))
    return Samples(chosen, str(path), [(image, None) for image in others], "its other tiles")


def _from_batches(model: InferenceModel, path: Path, warn: Warn) -> Samples:
    try:
        folder = StoredFolder(path)
    except UserError as error:
        raise ExportError(f"--int8 cannot read its cases. {error} {CURE}") from error
    stored = model.checkpoint.stored_values
    if stored.get("data_path"):
        train, test = stored["train_batch_range"], stored["test_batch_range"]
    else:  # the model was imported, or trained on arrays
        parts = folder.parts()
        train, test = parts.get(TRAIN) or parts.get(ALL, []), parts.get(TEST)
    labelled = from_batches(model, path, test, TrainingCases(model), partial(_leave_out, warn))
    numbers = sorted(_shuffled(train)[:MOST_BATCHES])
    images = []
    for number in numbers:
        cases = _shuffled(list(folder.cases(number)))[: -(-CALIBRATION_CASES // len(numbers))]
        images += [
            case_image(model, case.data[0] if isinstance(case.data, list) else case.data).copy() for case in cases
        ]
    source = f"batch{'es' * (len(numbers) > 1)} {as_ranges(numbers)} of {path}"
    tests = ((case.image, case.truth) for case in labelled.cases if not case.is_trained_on)
    return Samples(_shuffled(images), source, tests, labelled.title, labelled.unannotated)


def _from_photos(model: InferenceModel, path: Path, warn: Warn) -> Samples:
    leave_out = partial(_leave_out, warn)

    def decoded(files: Sequence[Path]) -> Iterator[Image]:
        return (image for _, _, image in model.preprocessor.decode(files, leave_out))

    model.preprocessor.require_recipe()
    try:
        listing = list_class_folders(path, CLASSES)
        labelled = from_files(model, path, listing, TrainingCases(model), leave_out)
    except UserError as error:
        if any(entry.is_dir() for entry in path.iterdir()):
            warn(f"No accuracy is measured, since the folders are not the model's classes. {shorten(str(error), 200)}")
        chosen, others = _split(find_files([path]))
        return Samples(
            list(decoded(chosen)), str(path), ((image, None) for image in decoded(others)), "its other photos"
        )
    training = [file for file, part in zip(listing.files, listing.parts, strict=True) if part == TRAIN]
    chosen = (
        _shuffled(training)[:CALIBRATION_CASES] if 0 < len(training) < len(listing.files) else _split(listing.files)[0]
    )
    names = set(map(str, chosen))
    tests = ((case.image, case.truth) for case in labelled.cases if not (case.is_trained_on or case.name in names))
    return Samples(list(decoded(chosen)), str(path), tests, labelled.title, labelled.unannotated)
