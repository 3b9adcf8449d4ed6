"""Scores a model on whole pictures and their masks or targets, and keeps the worst to be shown."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpumodel.inference.evaluation import LeftOut
from gpumodel.inference.pixelwise.scores import PictureScores, pixel_scores
from gpumodel.inference.pixelwise.tiling import Tiler
from gpumodel.inference.preprocessor import InputError
from gpumodel.spreadsheet import Cell
from providers import BATCH_META_FILE
from providers.datasets.splitting import HELD_OUT, TEST
from providers.digests import case_digest
from providers.folder import read_meta
from providers.pixelwise.making import each_usable, read_pair
from providers.pixelwise.pairing import Pair, Pairs, list_pictures, pair_files
from providers.pixelwise.provider import FILES_KEY
from providers.pixelwise.task import DENOISE, MASKS, UNPAIRED, Pixels, resized

LARGEST_SHOWN = 768  # pixels a side


@dataclass(frozen=True, eq=False)
class Shown:
    """A scored picture, at a bounded size."""

    name: str
    score: float
    picture: Pixels
    truth: Pixels
    guess: Pixels


def pairs_to_score(tiler: Tiler, folder: Path | None, targets: Path | None) -> Pairs:
    """Without a folder, the files that the run has set aside."""
    noun = "mask" if tiler.task.kind == MASKS else "target"
    if folder and targets:
        return pair_files(folder, targets, noun)
    if folder and tiler.task.kind in UNPAIRED:
        return list_pictures(folder)
    data = tiler.model.trained.data_path
    parts = read_meta(data).get(FILES_KEY, {}) if data and (data / BATCH_META_FILE).is_file() else {}
    if folder or targets or not (files := parts.get(HELD_OUT) or parts.get(TEST)):
        needs = f", and their {noun}s with --{noun}s" * (tiler.task.kind not in UNPAIRED)
        raise InputError(f"Name a folder of pictures to score the net on{needs}.")
    found = [Pair(own, Path(own), *((rest[0], Path(rest[0])) if rest else ())) for own, *rest in files]
    return Pairs("the run's test pictures", found)


class PixelExamination:
    """One pass over some pairs. The pictures that the run trained on count only `with_training`."""

    def __init__(self, tiler: Tiler, pairs: Pairs, left_out: LeftOut, with_training: bool, worst: int) -> None:
        self.tiler, self.left_out = tiler, left_out
        self._new_scores = partial(pixel_scores, tiler.task, tiler.model.trained.preprocessing.class_names)
        self.scores = self._new_scores()
        self.each: list[tuple[str, dict[str, float]]] = []  # each picture's name and metrics
        self.worst: list[Shown] = []
        self.usable = self.trained_on = 0
        self._pairs, self._with_training, self._most_shown = pairs, with_training, worst
        self._untouched = PictureScores(tiler.task.outputs)  # of the inputs, where those are spoilt targets

    def run(self, training_option: str) -> None:
        for reason in self._pairs.left_out:
            self.left_out(reason)
        for (name, picture, truth), guess in self.tiler.decided(self._counting_pictures()):
            own = self._new_scores()
            for scores in own, self.scores:
                scores.add(guess, truth)
            if self._repairs(picture, truth):
                self._untouched.add(picture, truth)
            self.each.append((name, metrics := own.of_one_picture()))
            self._keep_if_bad(name, next(iter(metrics.values())), picture, truth, guess)
        self.left_out.conclude(self.usable)
        if not self.each:
            raise InputError(
                f"The run trained on all {self.usable:,} pictures of {self._pairs.title}, so they say nothing of new "
                f"ones. Give other pictures, or score them anyway with {training_option}."
            )

    def _repairs(self, picture: Pixels, truth: Pixels) -> bool:
        return self.tiler.task.kind != MASKS and picture is not truth and picture.shape == truth.shape

    def _counting_pictures(self) -> Iterator[tuple[tuple[str, Pixels, Pixels], Pixels]]:
        task, digests = self.tiler.task, self.tiler.model.trained.training_digests
        known = set() if digests is None else set(digests.tolist())
        for pair, (picture, truth) in each_usable(
            partial(read_pair, task), self._pairs.found, "scoring", self.left_out
        ):
            digest = case_digest(picture)
            self.usable += 1
            self.trained_on += digest in known
            if task.kind == DENOISE and pair.target is None:
                picture = task.with_noise(picture, np.random.default_rng(digest % 2**64))
            if self._with_training or digest not in known:
                yield (pair.name, picture, truth), picture

    def _keep_if_bad(self, name: str, score: float, picture: Pixels, truth: Pixels, guess: Pixels) -> None:
        is_full = len(self.worst) >= self._most_shown
        if math.isnan(score) or (is_full and not (self.worst and score < self.worst[-1].score)):
            return
        height, width = (math.ceil(side * min(LARGEST_SHOWN / max(truth.shape), 1)) for side in truth.shape[:2])
        truth, guess = (resized(pixels, height, width, self.tiler.task.kind == MASKS) for pixels in (truth, guess))
        shown = Shown(name, score, resized(picture, height, width, False), truth, guess)
        self.worst = sorted([*self.worst, shown], key=lambda each: each.score)[: self._most_shown]

    @property
    def title(self) -> str:
        if not self.trained_on:
            return self._pairs.title
        which = f"the {self.trained_on:,} of {self.usable:,} pictures that the run trained on"
        return f"{self._pairs.title}, {'INCLUDING' if self._with_training else 'without'} {which}"

    def summary(self) -> list[str]:
        """Lines of a name, a colon and a value."""
        lines = [f"Pictures: {len(self.each):,}", *self.scores.summary()]
        if self.tiler.task.kind != MASKS:
            lines.append(f"Mean PSNR of a picture: {statistics.fmean(own['psnr'] for _, own in self.each):.2f} dB")
        if self._untouched.pixels:
            lines.append(f"PSNR of the inputs: {self._untouched.metrics()['psnr']:.2f} dB")
        return lines

    def picture_table(self) -> list[list[Cell]]:
        rows: list[list[Cell]] = [[name, *own.values()] for name, own in self.each]
        return [["file", *self.scores.metrics()], *rows]
