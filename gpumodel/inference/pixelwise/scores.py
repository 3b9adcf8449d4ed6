"""Scores of masks and of pictures, which are added up pixel by pixel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpumodel.spreadsheet import Cell
from gpumodel.text import one_line
from providers.normalisation import WHITE
from providers.pixelwise.reading import IGNORED
from providers.pixelwise.task import Pixels, PixelTask

MOST_CLASSES_NAMED = 4
PIXELS_AT_A_TIME = 1 << 20


class PixelScores(ABC):
    _is_spoilt = False

    def spoil(self) -> None:
        """Notes that some answers were NaN."""
        self._is_spoilt = True

    def add(self, guess: Pixels, truth: Pixels) -> None:
        """Both have the channels last."""
        guess, truth = (pixels.reshape(-1, pixels.shape[-1]) for pixels in (guess, truth))
        for start in range(0, len(truth), PIXELS_AT_A_TIME):
            self._add(guess[start : start + PIXELS_AT_A_TIME], truth[start : start + PIXELS_AT_A_TIME])

    @abstractmethod
    def _add(self, guess: Pixels, truth: Pixels) -> None: ...

    @abstractmethod
    def table(self) -> list[list[Cell]]:
        """Headings, and a row for each class or channel. A score that is undefined is NaN."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """The overall scores by name, the main one first. Higher is better."""

    def of_one_picture(self) -> dict[str, float]:
        """Like `metrics`, to rank pictures by."""
        return self.metrics()

    @abstractmethod
    def summary(self) -> list[str]:
        """Lines of a name, a colon and a value."""

    @abstractmethod
    def verdict(self) -> str:
        """The result as the end of a sentence."""


def pixel_scores(task: PixelTask, names: Sequence[str]) -> PixelScores:
    return MaskScores(names) if task.reading else PictureScores(task.outputs)


class MaskScores(PixelScores):
    """A class's pixels are pooled over all pictures. Means leave out one that is neither there nor predicted."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.confusions = np.zeros((len(names), len(names)), np.int64)  # pixels, by true and predicted class

    def _add(self, guess: Pixels, truth: Pixels) -> None:
        count = len(self._names)
        pairs = np.bincount((truth.astype(np.intp) * count + guess)[truth != IGNORED], minlength=count**2)
        self.confusions += pairs.reshape(count, count)

    def _ratios(self) -> dict[str, NDArray[np.float64]]:
        hits, actual, declared = self.confusions.diagonal(), self.confusions.sum(axis=1), self.confusions.sum(axis=0)
        with np.errstate(invalid="ignore"):
            overlaps = {"dice": 2 * hits / (actual + declared), "iou": hits / (actual + declared - hits)}
            return {"precision": hits / declared, "recall": hits / actual, **overlaps}

    def table(self) -> list[list[Cell]]:
        ratios = self._ratios()
        columns = (column.tolist() for column in (self.confusions.sum(axis=1), *ratios.values()))
        return [["class", "pixels", *ratios], *map(list, zip(self._names, *columns, strict=True))]

    def metrics(self) -> dict[str, float]:
        if not (pixels := int(self.confusions.sum())) or self._is_spoilt:
            return dict.fromkeys(("iou", "dice", "accuracy"), math.nan)
        means = {name: float(np.nanmean(self._ratios()[name])) for name in ("iou", "dice")}
        return means | {"accuracy": int(self.confusions.trace()) / pixels}

    def of_one_picture(self) -> dict[str, float]:
        """The means are over its true classes, or one stray pixel of another would weigh as much as a missed object."""
        there, ratios = np.flatnonzero(self.confusions.sum(axis=1)), self._ratios()
        return self.metrics() | {name: float(ratios[name][there].mean()) for name in ("iou", "dice") if there.size}

    def summary(self) -> list[str]:
        titles = "Mean IoU", "Mean Dice", "Pixels right"
        return [f"{title}: {value:.2%}" for title, value in zip(titles, self.metrics().values(), strict=True)]

    def verdict(self) -> str:
        metrics, ratios = self.metrics(), self._ratios()
        scored = np.flatnonzero(~np.isnan(ratios["iou"])).tolist()
        if not scored:
            return "every pixel is ignored."
        named = sorted(scored, key=lambda number: ratios["iou"][number])[:MOST_CLASSES_NAMED]
        each = (f"{ratios['iou'][k]:.1%} and {ratios['dice'][k]:.1%} for {one_line(self._names[k])}" for k in named)
        text = f"the mean IoU is {metrics['iou']:.1%} and the mean Dice {metrics['dice']:.1%}"
        return f"{text} ({'the worst: ' * (len(named) < len(scored))}{'; '.join(each)})."


class PictureScores(PixelScores):
    """Errors are in shades of 255."""

    def __init__(self, channels: int) -> None:
        self._names = ["red", "green", "blue"] if channels == 3 else ["grey"]
        self.pixels, self._sums = 0, np.zeros((2, channels), np.int64)  # of the errors, and of their squares

    def _add(self, guess: Pixels, truth: Pixels) -> None:
        errors = np.abs(guess.T.astype(np.int32, order="C") - truth.T)
        self.pixels += len(truth)
        self._sums += [errors.sum(axis=1, dtype=np.int64), (errors * errors).sum(axis=1, dtype=np.int64)]

    def _figures(self, sums: NDArray[np.number]) -> list[float]:
        if not self.pixels or self._is_spoilt:
            return [math.nan] * 3
        absolute, squared = (float(total) / self.pixels for total in sums)
        return [absolute, math.sqrt(squared), 10 * math.log10(WHITE**2 / squared) if squared else math.inf]

    def table(self) -> list[list[Cell]]:
        rows: list[list[Cell]] = [[name, *self._figures(self._sums[:, k])] for k, name in enumerate(self._names)]
        return [["channel", "mae", "rmse", "psnr"], *rows]

    def metrics(self) -> dict[str, float]:
        return {"psnr": self._figures(self._sums.mean(axis=1))[2]}

    def summary(self) -> list[str]:
        absolute, root, psnr = self._figures(self._sums.mean(axis=1))
        return [f"PSNR: {psnr:.2f} dB", f"Mean absolute error: {absolute:.2f} of {WHITE}", f"RMSE: {root:.2f}"]

    def verdict(self) -> str:
        absolute, _, psnr = self._figures(self._sums.mean(axis=1))
        return f"the PSNR is {psnr:.2f} dB, and a value is off by {absolute:.1f} of {WHITE} on average."
