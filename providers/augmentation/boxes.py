"""Random boxes in images."""

import numpy as np
from numpy.typing import NDArray

from providers.geometry import Size
from providers.pixels import Ints

WIDEST_ASPECT = 4 / 3
ATTEMPTS = 10


def boxes_round_random_pixels(rng: np.random.Generator, sides: NDArray[np.integer], image: Size) -> Ints:
    """(top, left, bottom, right) for each (height, width), less what sticks out of the image."""
    corners = rng.integers(image, size=sides.shape) - sides // 2
    boxes: Ints = np.clip(np.hstack([corners, corners + sides]), 0, (*image, *image)).astype(np.int32)
    return boxes


def boxes_to_resize(
    rng: np.random.Generator, count: int, least_area: float, image: Size, crop: Size
) -> tuple[Ints, Ints]:
    """Corners and sizes. Each is the first of some attempts that fits, or else the whole image."""
    areas = rng.uniform(least_area, 1, (count, ATTEMPTS)) * image[0] * image[1]
    aspects = WIDEST_ASPECT ** rng.uniform(-1, 1, (count, ATTEMPTS)) * crop[1] / crop[0]
    attempts = np.maximum(np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2))), 1)
    attempts = np.concatenate([attempts, np.broadcast_to(image, (count, 1, 2))], axis=1).astype(np.int32)
    sizes = attempts[np.arange(count), (attempts <= image).all(axis=2).argmax(axis=1)]
    return rng.integers(np.add(image, 1) - sizes).astype(np.int32), sizes
