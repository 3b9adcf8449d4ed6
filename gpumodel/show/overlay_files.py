"""A folder with a picture for each predicted file, of what in it spoke for the answer."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
from PIL import Image

from gpumodel.inference import InferenceModel, InputError, Prediction
from gpumodel.inference.explanation import CASES_AT_A_TIME, Explainer
from gpumodel.inference.model import in_chunks
from gpumodel.inference.preprocessor import StoredImages
from gpumodel.inference.scores import Columns
from gpumodel.show.overlay import overlay, side_by_side
from providers.outputs import OutputPath
from providers.tasks import CLASSES, LABELS

MOST_PANELS = 8
LONGEST_NAME = 240  # bytes, which leaves a file system's 255 room for a number and the ending


def overlay_paths(files: Sequence[Path], given: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Names each file's picture: its path from the folder that holds all that was `given`, with `.png` added."""
    for path in given:
        if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{folder} would lie among the images in {path}. Give --explain a folder outside it.")
    top = folder_of_all(given)
    paths: dict[Path, Path] = {}
    taken: set[str] = set()
    for file in dict.fromkeys(files):
        place = folder / _absolute(file).relative_to(top)
        name = os.fsencode(place.name)
        stem = place.name if len(name) <= LONGEST_NAME else name[:LONGEST_NAME].decode(errors="ignore")
        # Some file systems take A.jpg for a.jpg.
        names = (place.with_name(f"{stem}{f'-{number}' * (number > 1)}.png") for number in count(1))
        paths[file] = next(path for path in names if str(path).casefold() not in taken)
        taken.add(str(paths[file]).casefold())
    return paths


def folder_of_all(given: Sequence[Path]) -> str:
    return os.path.commonpath([_absolute(path if path.is_dir() else path.parent) for path in given])


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their own names)


class OverlayWriter:
    def __init__(self, model: InferenceModel, columns: Columns, output_for: Callable[[Path], OutputPath]) -> None:
        """`output_for` gives the place of a file's picture."""
        self._model, self._columns, self._output_for = model, columns, output_for
        self._explainer = Explainer(model)

    def write(self, files: Sequence[Path], images: StoredImages, prediction: Prediction) -> None:
        outputs = self._outputs(prediction)
        panels = self._panels(images, outputs)
        for file, own in zip(files, outputs, strict=True):
            picture = side_by_side(list(islice(panels, len(own))))
            with self._output_for(file).open() as out:
                picture.save(out, "PNG", compress_level=1)

    def _outputs(self, prediction: Prediction) -> list[list[int]]:
        """Each case's answers, in the order of its row in the table. Without a label, the likeliest stands in."""
        if self._model.task == CLASSES:
            return list(prediction.top(min(self._columns.top, MOST_PANELS)).tolist())
        if self._model.task == LABELS:
            above = (np.flatnonzero(row > self._columns.threshold)[:MOST_PANELS].tolist() for row in prediction.values)
            return [labels or [int(best)] for labels, best in zip(above, prediction.classes, strict=True)]
        return [list(range(min(len(prediction.names), MOST_PANELS)))] * len(prediction)

    def _panels(self, images: StoredImages, outputs: list[list[int]]) -> Iterator[Image.Image]:
        pairs = ((image, output) for image, own in zip(images, outputs, strict=True) for output in own)
        for chunk in in_chunks(pairs, CASES_AT_A_TIME):
            stored, wanted = zip(*chunk, strict=True)
            yield from map(overlay, self._model.preprocessor.centres(stored), self._explainer.relevance(stored, wanted))
