"""Counts what a batch folder holds, and draws samples of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from providers import jpeg
from providers.datasets.assembling import holds_vectors, shape_of
from providers.datasets.cases import Case, classes_in
from providers.datasets.parallel import with_progress
from providers.datasets.stored import StoredFolder
from providers.tasks import REGRESSION

if TYPE_CHECKING:
    from PIL.Image import Image

SHEET_ROWS, SHEET_COLUMNS = 40, 10
_ROWS_WITHOUT_CLASSES = 4
_TILE, _GAP, _CAPTION, _FONT_SIZE = 84, 4, 18, 12
_FONT = "fonts/ttf/DejaVuSans.ttf"  # Matplotlib's, which has far more letters than Pillow's


@dataclass
class Survey:
    sizes: dict[str, dict[int, int]] = field(default_factory=dict)  # as a meta's "parts"
    counts: dict[str, Counter[Any]] = field(default_factory=dict)  # by part and class; None counts cases with none
    targets: list[list[float]] = field(default_factory=list)
    samples: dict[Any, list[Case]] = field(default_factory=lambda: defaultdict(list))  # by row of the sheet


def survey_folder(source: StoredFolder, parts: dict[str, list[int]]) -> Survey:
    survey = Survey({part: {} for part in parts}, {part: Counter() for part in parts})
    has_pictures = not holds_vectors(source.meta)
    batches = [(part, number) for part, numbers in parts.items() for number in numbers]
    for part, number in with_progress(batches, "reading", len(batches), "batches"):
        survey.sizes[part][number] = 0
        for case in source.cases(number):
            survey.sizes[part][number] += 1
            if source.task == REGRESSION:
                rows: list[Any] = [len(survey.targets) % _ROWS_WITHOUT_CLASSES]
                survey.targets.append(case.label)
            else:
                rows = classes_in(case.label, source.task)
                survey.counts[part].update(rows or [None])
            for row in rows:
                if has_pictures and row in range(SHEET_ROWS) and len(survey.samples[row]) < SHEET_COLUMNS:
                    data = case.data.copy() if isinstance(case.data, np.ndarray) else case.data  # frees the batch
                    survey.samples[row].append(case._replace(data=data))
    return survey


def draw_sheet(source: StoredFolder, survey: Survey, file: BinaryIO) -> None:
    """A row for each class under its name; for a regression, each image under its targets."""
    from matplotlib import get_data_path
    from PIL import Image, ImageDraw, ImageFont

    names, step = source.meta["label_names"], _TILE + _GAP
    sheet = Image.new("RGB", (SHEET_COLUMNS * step + _GAP, len(survey.samples) * (step + _CAPTION)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.truetype(str(Path(get_data_path(), _FONT)), _FONT_SIZE)
    for place, row in enumerate(sorted(survey.samples)):
        top = place * (step + _CAPTION)
        for column, case in enumerate(survey.samples[row]):
            left = _GAP + column * step
            if source.task == REGRESSION:
                pen.text((left, top + 2), " ".join(f"{target:.3g}" for target in case.label[:2]), "black", font)
            elif column == 0:
                pen.text((left, top + 2), " ".join(names[row].split()) if row < len(names) else str(row), "black", font)
            sheet.paste(_tile(case.data, source), (left, top + _CAPTION))
    sheet.save(file, "PNG")


def _tile(data: Any, source: StoredFolder) -> "Image":
    from PIL import Image, ImageOps

    if isinstance(data, np.ndarray):
        planes = data.reshape(shape_of(source.meta))
        planes = planes[[0, 1, 2] if len(planes) >= 3 else [0, 0, 0]]
        if planes.dtype != np.uint8 or source.meta.get("recipe", {}) is None:  # of unknown scale
            planes = np.nan_to_num(planes.astype(np.float64))
            planes = (planes - planes.min()) * (255 / (np.ptp(planes) or 1))
        image = Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8))
    else:
        image = Image.fromarray(jpeg.decode(data, str(source.path)))
    resampling = Image.Resampling.NEAREST if max(image.size) < _TILE else Image.Resampling.BICUBIC
    return ImageOps.contain(image, (_TILE, _TILE), resampling)
