"""Runs a net over pictures of any size, in overlapping tiles of the size that it was trained on."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.model import InferenceModel, in_chunks
from gpumodel.inference.pixelwise.answers import Answers, Planes
from gpumodel.inference.preprocessor import InputError
from gpumodel.net.errors import quoted
from providers.geometry import Size
from providers.pixelwise.patches import grid, tile_starts
from providers.pixelwise.provider import whole_patches
from providers.pixelwise.task import Pixels

Item = TypeVar("Item")
Span = tuple[slice, slice, NDArray[np.float32]]  # of a tile along an axis: in the picture, in itself, and its weights

OVERLAP = 1 / 4  # of a tile's side. Near its edge a tile lacks context, so there its neighbour takes over
VALUES_AT_A_TIME = 1 << 23
ROWS_AT_A_TIME = 64


class Tiler:
    """Beside the picture and the result, it keeps only one row of tiles in memory."""

    def __init__(self, model: InferenceModel, views: str | None = None, multiview: bool = False) -> None:
        """`views` is the value of --tta."""
        record = model.trained.preprocessing
        if not record.pixelwise:
            raise InputError(f"{model.checkpoint.source} was not trained on masks or target pictures. Use `predict`.")
        if not (answers := Answers.of(model.net, record, model.output_layer)) or not record.normalisation:
            layer = f"a layer {quoted(model.output_layer)}" if model.output_layer else "a layer"
            raise InputError(
                f"No cost of {model.checkpoint.source} judges {layer} with {record.pixelwise.outputs} values for "
                "each pixel, so it predicts no picture. Read a layer's features instead."
            )
        if multiview or views not in (None, "off", "mirror"):
            raise InputError("The net predicts each pixel, so of the views it can average only those of tta mirror.")
        self.model, self.answers, self.task = model, answers, answers.task
        self._scale, self._mirrors = record.normalisation.for_channels(self.task.pictures.channels), views == "mirror"
        self._patch = height, width = answers.patch
        self._overlaps = int(OVERLAP * height), int(OVERLAP * width)

    def decided(self, pictures: Iterable[tuple[Item, Pixels]]) -> Iterator[tuple[Item, Pixels]]:
        """Yields each item with its picture's mask or target, as `Answers.decided` gives them."""
        return self._results(pictures, self.answers.decided)

    def values(self, pictures: Iterable[tuple[Item, Pixels]]) -> Iterator[tuple[Item, NDArray[np.float32]]]:
        """Yields each item with its picture's (height, width, outputs)."""
        return self._results(pictures, lambda planes: planes.transpose(1, 2, 0))

    def _results(
        self, pictures: Iterable[tuple[Item, Pixels]], finish: Callable[[Planes], NDArray[Any]]
    ) -> Iterator[tuple[Item, NDArray[Any]]]:
        """The tiles of small pictures go through the net together."""
        waiting: deque[tuple[Item, Size, Size]] = deque()

        def tiles() -> Iterator[Pixels]:
            for item, picture in pictures:
                seen = self.task.shrunk(picture)
                waiting.append((item, (len(picture), picture.shape[1]), (len(seen), seen.shape[1])))
                yield from (cut.patch(seen, self._patch) for cut in grid(seen, self._patch, self._overlaps))

        count = max(VALUES_AT_A_TIME // (max(self.task.outputs, 3) * math.prod(self._patch)), 1)
        outputs = chain.from_iterable(map(self._computed, in_chunks(tiles(), count)))
        for first in outputs:
            item, size, seen = waiting.popleft()
            bands = self._blended(chain([first], outputs), seen)
            yield (
                item,
                np.concatenate([finish(band) for band in (bands if seen == size else _enlarged(bands, seen, size))]),
            )

    def _computed(self, tiles: Sequence[Pixels]) -> Planes:
        def planes_for(patches: Pixels) -> Planes:
            return self.answers.planes(self.model.forward(whole_patches(patches, self._scale), self.answers.layer))

        planes = planes_for(patches := np.stack(tiles))
        if self._mirrors:
            planes = (planes + planes_for(patches[:, :, ::-1].copy())[..., ::-1]) / 2
        if not np.isfinite(planes.sum()):
            raise InputError(
                f"The net of {self.model.checkpoint.source} gives NaN or infinity. Use another checkpoint."
            )
        return planes

    def _blended(self, tiles: Iterator[Planes], size: Size) -> Iterator[Planes]:
        """Takes one picture's tiles, and yields its rows as they are finished."""
        rows, columns = map(_spans, size, self._patch, self._overlaps)
        carried: Planes = np.zeros((self.task.outputs, 0, size[1]), np.float32)
        for (where, own_rows, down), end in zip(rows, [span[0].start for span in rows[1:]] + [size[0]], strict=True):
            band = np.zeros((self.task.outputs, len(down), size[1]), np.float32)
            band[:, : carried.shape[1]] = carried
            for place, own_columns, across in columns:
                band[:, :, place] += next(tiles)[:, own_rows, own_columns] * np.outer(down, across)
            yield band[:, : end - where.start]
            carried = band[:, end - where.start :]


def _spans(length: int, side: int, overlap: int) -> list[Span]:
    """At each place, the tiles' weights add up to 1."""
    places = np.arange(side, dtype=np.float32)
    ramp = np.minimum(places + 0.5, side - places - 0.5).clip(max=max(overlap, 1))
    total, parts = np.zeros(length, np.float32), []
    for start in tile_starts(length, side, overlap):
        first, last = max(start, 0), min(start + side, length)
        parts.append((slice(first, last), own := slice(first - start, last - start)))
        total[first:last] += ramp[own]
    return [(where, own, ramp[own] / total[where]) for where, own in parts]


def _enlarged(bands: Iterable[Planes], seen: Size, size: Size) -> Iterator[Planes]:
    """Resizes bilinearly, band by band, so that a class's outline is finer than the pixels that the net saw."""
    (upper, lower, down), (left, right, across) = map(_neighbours, seen, size)
    held: list[Planes] = []
    first = done = 0
    for band in bands:
        known = np.concatenate([*held, band], axis=1)
        ready = int(np.searchsorted(lower, first + known.shape[1]))
        for start in range(done, ready, ROWS_AT_A_TIME):
            rows = slice(start, min(start + ROWS_AT_A_TIME, ready))
            above, below = known[:, upper[rows] - first], known[:, lower[rows] - first]
            lines = above + down[rows, None] * (below - above)
            yield lines[..., left] + across * (lines[..., right] - lines[..., left])
        held, first, done = [known[:, -1:]], first + known.shape[1] - 1, ready


def _neighbours(length: int, size: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]:
    """For each of `size` places, the two of `length` between which it lies, and the weight of the second."""
    centres = ((np.arange(size) + 0.5) * length / size - 0.5).clip(0, length - 1)
    before = centres.astype(np.intp)
    return before, np.minimum(before + 1, length - 1), (centres - before).astype(np.float32)
