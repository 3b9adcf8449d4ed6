"""What `Model.evaluate` gives, and the arrays that it takes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel import text
from gpumodel.errors import UserError
from gpumodel.experiments.array_data import ASKER, label_array
from gpumodel.inference import InferenceModel, InputError
from gpumodel.inference.evaluation import Examination
from gpumodel.inference.head import Head
from gpumodel.inference.mistakes import JudgedCase
from gpumodel.inference.pixelwise.evaluation import PixelExamination
from gpumodel.inference.pixelwise.scores import MaskScores, PixelScores
from gpumodel.inference.scores import ClassScores, Columns, Scores, Truth
from gpumodel.inference.sources import Labelled, LabelledSet, TrainingCases, from_sequences
from gpumodel.runs.metrics import PIXEL_SCORES
from gpumodel.show.evaluation_page import score_text
from providers.datasets.array_labels import read_labels
from providers.datasets.csv_table import number
from providers.tasks import CLASSES, LABELS, REGRESSION

MOST_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Mistake:
    """A case with a high loss."""

    name: str  # the file, or `x[17]`
    loss: float
    true: list[str] | list[float]  # the names of its classes or labels, or its targets
    predicted: list[str] | list[float]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's scores on some cases. One that the task lacks, or that is a ratio of nothing, is NaN."""

    cases: int
    accuracy: float  # for several labels: the share of cases with all of them right
    balanced_accuracy: float
    f1: float  # the mean over the classes
    r2: float
    by_name: dict[str, dict[str, float]]  # for each class or target, its row of scores.csv
    confusions: dict[tuple[str, str], int]  # cases or pixels, by true and predicted class
    mistakes: list[Mistake]  # the worst, by loss
    _text: str = field(compare=False)
    iou: float = math.nan  # of masks: the mean over the classes, as is `dice`. Their `accuracy` is of the pixels
    dice: float = math.nan
    psnr: float = math.nan  # of pictures, in dB

    def __repr__(self) -> str:
        return self._text

    @classmethod
    def of(cls, examination: Examination) -> "Evaluation":
        scores, worst, titles = examination.scores, examination.worst, examination.model.head.titles
        confusions = scores.confusions if isinstance(scores, ClassScores) else {}
        return replace(
            cls._of_scores(examination.title, scores.cases, scores, scores.summary()),
            confusions={(titles[true], titles[guess]): count for (true, guess), count in sorted(confusions.items())},
            mistakes=[_mistake(case, worst.columns, worst.unannotated) for case in worst.cases if case.is_wrong],
        )

    @classmethod
    def of_pixels(cls, examination: PixelExamination) -> "Evaluation":
        scores, names = examination.scores, examination.tiler.model.class_names
        counts = np.ndenumerate(scores.confusions) if isinstance(scores, MaskScores) else ()
        return replace(
            cls._of_scores(examination.title, len(examination.each), scores, examination.summary()),
            confusions={(names[true], names[guess]): int(pixels) for (true, guess), pixels in counts if pixels},
        )

    @classmethod
    def _of_scores(cls, title: str, cases: int, scores: Scores | PixelScores, summary: list[str]) -> "Evaluation":
        metrics, (headings, *rows) = scores.metrics(), scores.table()
        shown = [
            [*map(score_text, cells), text.one_line(str(name))] for name, *cells in [headings, *rows[:MOST_ROWS_SHOWN]]
        ]
        lines = [f"On {title}", *summary, "", text.table(shown, text_columns=0, name_last=True)]
        lines += [f"... by_name has all {len(rows):,}"] if len(rows) > MOST_ROWS_SHOWN else []
        return cls(
            cases=cases,
            accuracy=metrics.get("accuracy", math.nan),
            balanced_accuracy=metrics.get("balanced-accuracy", math.nan),
            f1=metrics.get("f1", math.nan),
            r2=metrics.get("r2", math.nan),
            by_name={
                str(name): dict(zip(map(str, headings[1:]), map(float, cells), strict=True)) for name, *cells in rows
            },
            confusions={},
            mistakes=[],
            _text="\n".join(lines),
            **{name: metrics.get(name, math.nan) for name in PIXEL_SCORES},
        )


def _mistake(case: JudgedCase, columns: Columns, unannotated: list[int]) -> Mistake:
    head = columns.head
    if head.task == REGRESSION:
        return Mistake(case.name, case.loss, list(case.truth), case.values.tolist())
    above = np.setdiff1d(np.flatnonzero(case.values > columns.threshold), unannotated).tolist()
    predicted = above if head.task == LABELS else [case.values.argmax()]
    return Mistake(case.name, case.loss, [head.titles[i] for i in case.truth], [head.titles[i] for i in predicted])


def from_arrays(model: InferenceModel, x: ArrayLike, y: ArrayLike, trained: TrainingCases) -> LabelledSet:
    if model.trained.cutting:
        return from_sequences(model, x, y)
    images, labels = model.preprocessor.images(x), label_array(y, "y")
    if labels.ndim not in (1, 2) or len(labels) != len(images) or not labels.size:
        raise InputError(
            f"y has shape {labels.shape}. Give a label, or a row of them, for each of {len(images)} cases."
        )
    truths = _truths(labels.reshape(len(labels), -1), model.head)
    has_digests = model.preprocessor.takes_images and model.trained.training_digests is not None
    cases = (
        Labelled(f"x[{place}]", image, truth, has_digests and trained.has(image.transpose(2, 0, 1)))
        for place, (image, truth) in enumerate(zip(images, truths, strict=True))
    )
    return LabelledSet("x", cases, len(images), ())


def _truths(y: NDArray[Any], head: Head) -> list[Truth]:
    """Reads (cases, columns) of labels as `train` does, against the model's own classes."""
    if head.task == CLASSES and y.shape[1] == 1 and y.dtype.kind not in "US":
        y = _as_places(y, head.titles)
    try:
        labels = read_labels(y, head.task, head.titles, ASKER).values
    except UserError as error:
        raise InputError(str(error)) from None
    if head.task == LABELS:
        return [np.flatnonzero(row).tolist() for row in labels]
    return list(labels.astype(int if head.task == CLASSES else float).reshape(len(y), -1).tolist())


def _as_places(y: NDArray[Any], names: list[str]) -> NDArray[Any]:
    """Numbers are the classes' places, unless the classes are named by other numbers, such as -1 and 1."""
    places = {number(name): place for place, name in enumerate(names)}
    kinds, cases = np.unique(y[:, 0].astype(float), return_inverse=True)
    if not all(kind in places for kind in kinds):
        return y
    named = np.array([places[kind] for kind in kinds])
    if (named != kinds).any() and np.isin(kinds, range(len(names))).all():
        raise InputError(
            "y: its numbers could be the names of the model's classes, or their places. Give the names as text."
        )
    return named[cases][:, None]
