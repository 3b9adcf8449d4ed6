"""Cuts patches from pictures of any size. A picture and its target always get the same cut."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from providers.augmentation import WIDEST_ASPECT
from providers.geometry import Size
from providers.pixelwise.reading import IGNORED
from providers.pixelwise.task import Pixels, resized

LEAST_PATCHES = 64  # of a training batch, which then fills some minibatches however few its pictures
PATCHES_STEP = 16


@dataclass(frozen=True)
class PatchCut:
    """A box, which may overhang its picture, and what is done to it."""

    top: int
    left: int
    height: int
    width: int
    mirrored: bool = False
    turns: int = 0  # of a quarter

    def patch(self, pixels: Pixels, size: Size, is_mask: bool = False) -> Pixels:
        """Beyond its edges a picture is reflected, and a mask is ignored."""
        for axis, (start, length) in enumerate([(self.top, self.height), (self.left, self.width)]):
            pixels = _run_of(pixels, axis, start, length, is_mask)
        pixels = resized(pixels, *size, is_mask)[:, :: -1 if self.mirrored else 1]
        return np.rot90(pixels, self.turns) if self.turns else pixels


def _run_of(pixels: Pixels, axis: int, start: int, length: int, is_mask: bool) -> Pixels:
    size, before = pixels.shape[axis], (slice(None),) * axis
    if 0 <= start <= size - length:
        return pixels[(*before, slice(start, start + length))]
    places = np.arange(start, start + length)
    run: Pixels = pixels.take(np.minimum(places % (2 * size), (-1 - places) % (2 * size)), axis)
    if is_mask:
        run[(*before, (places < 0) | (places >= size))] = IGNORED
    return run


def tile_starts(length: int, side: int, overlap: int = 0) -> list[int]:
    """Spreads as few tiles as can cover a length evenly over it. A shorter one lies in the middle of its tile."""
    if length <= side:
        return [(length - side) // 2]
    count = math.ceil((length - overlap) / (side - overlap))
    return [place * (length - side) // (count - 1) for place in range(count)]


def grid(picture: Pixels, patch: Size, overlaps: Size = (0, 0)) -> list[PatchCut]:
    """Covers a picture, row by row."""
    return [PatchCut(top, left, *patch) for top, left in product(*map(tile_starts, picture.shape, patch, overlaps))]


def tile_count(height: int, width: int, patch: Size) -> int:
    return math.ceil(height / patch[0]) * math.ceil(width / patch[1])


def patches_worth(height: int, width: int, patch: Size) -> float:
    """How many training patches a picture gets in an epoch: as many as have its area, and at least one."""
    return max(height / patch[0], 1) * max(width / patch[1], 1)


def patch_count(worth: float) -> int:
    """Of a training batch whose pictures are worth so many."""
    return max(PATCHES_STEP * math.ceil(worth / PATCHES_STEP), LEAST_PATCHES)


def random_boxes(rng: np.random.Generator, count: int, patch: Size, least_area: float) -> NDArray[np.int64]:
    """Draws heights and widths. Their mean area is the patch's, since tests see pictures at their own scale."""
    if not least_area:
        return np.full((count, 2), patch)
    areas = rng.uniform(least_area, 1, count) * 2 / (1 + least_area)
    aspects = WIDEST_ASPECT ** rng.uniform(-1, 1, count)
    sides = patch * np.sqrt(np.stack([areas / aspects, areas * aspects], axis=1))
    return np.rint(sides).clip(1).astype(np.int64)


def corners_round(
    centres: NDArray[np.floating], boxes: NDArray[np.int64], sizes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Moves each box from its centre until it lies within its picture, or the picture within it."""
    room = sizes - boxes
    return np.rint(centres - boxes / 2).clip(np.minimum(room, 0), np.maximum(room, 0)).astype(np.int64)
