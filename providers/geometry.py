"""The size of stored images, and where crops lie in them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.base import Shape
from providers.errors import DataProviderException
from providers.folder import Meta
from providers.sides import Sides, as_size, picture_size_text, sides_text, size_text

Size = tuple[int, int]  # height, width
View = tuple[int, int, int]  # top, left, and 1 to mirror


def stored_shape(meta: Meta, dims: int, where: str) -> Shape | None:
    """What the meta leaves out follows from `dims`: square images, of three channels if possible, else of one."""
    channels = meta.get("num_colors")
    if (size := meta.get("img_size")) is None:
        for guess in [int(channels)] if channels else [3, 1]:
            side = math.isqrt(max(dims // guess, 0))
            if side and guess * side * side == dims:
                return guess, side, side
        return None
    sides = np.ravel(size)
    if sides.dtype.kind in "iuf" and len(sides) in (1, 2) and sides.min() >= 1:
        height, width = int(sides[0]), int(sides[-1])
        if dims % (height * width) == 0 and channels in (None, dims // (height * width)):
            return dims // (height * width), height, width
    raise DataProviderException(
        f"{where}: img_size={size!r} and num_colors={channels!r} don't fit images of {dims} values. "
        "img_size is the stored images' side, or (height, width)."
    )


def crop_size(stored: Shape, inner_size: Sides, where: str) -> Size:
    (_, height, width), crop = stored, as_size(inner_size)
    if min(crop) < 0 or crop[0] > height or crop[1] > width:
        raise DataProviderException(
            f"{where}: --inner-size={sides_text(inner_size)} doesn't fit images of {picture_size_text(height, width)}. "
            f"Use 1 to {min(height, width)}, a height x width of at most {size_text(height, width)}, or 0 for no crop."
        )
    return crop if inner_size else (height, width)


def centre_cut(mean: NDArray[Any], stored: Shape, crop: Size) -> NDArray[np.float32]:
    """A flat mean image cut to the crop's size, as a column."""
    top, left = (stored[1] - crop[0]) // 2, (stored[2] - crop[1]) // 2
    return mean.reshape(stored)[:, top : top + crop[0], left : left + crop[1]].astype(np.float32).reshape(-1, 1)


def five_crops(max_top: int, max_left: int) -> list[tuple[int, int]]:
    """The corners, with the centre in third place."""
    return [(0, 0), (0, max_left), (max_top // 2, max_left // 2), (max_top, 0), (max_top, max_left)]


def ten_views(max_top: int, max_left: int) -> list[View]:
    """The five crops, and then their mirror images."""
    return [(*corner, mirrored) for mirrored in (0, 1) for corner in five_crops(max_top, max_left)]


def nine_views(rows: int, columns: int) -> list[View]:
    """A grid, given the borders round the centre crop."""
    return [(y * rows, x * columns, 0) for y in range(3) for x in range(3)]


def crop_corners(max_top: int, max_left: int, multiview: bool, fractions: Iterable[float] | None) -> list[Size]:
    """The corners of one image's crops: all views, the place that two random fractions pick, or else the centre."""
    if multiview:
        return five_crops(max_top, max_left)
    if fractions is None:
        return [(max_top // 2, max_left // 2)]
    down, across = fractions
    return [(int(down * (max_top + 1)), int(across * (max_left + 1)))]


def fixed_placements(images: int, views: Sequence[View]) -> NDArray[np.int32]:
    """Every view of every image, view by view."""
    placements = np.empty((len(views), images, 4), np.int32)
    placements[:, :, 0] = np.arange(images)
    placements[:, :, 1:] = np.array(views)[:, None, :]
    return placements.reshape(-1, 4)
