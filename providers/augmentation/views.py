"""Test-time averaging: the views of each image, and how a net's answers to them are combined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException
from providers.geometry import View, fixed_placements
from providers.pixels import PixelBatch

# Each view's shift and mirroring, and its weight; the plain view is first. The six are those of Keller Jordan's
# airbench (arXiv 2404.00498).
TEST_VIEWS: dict[str, dict[View, float]] = {
    "off": {(0, 0, 0): 1.0},
    "mirror": {(0, 0, 0): 1 / 2, (0, 0, 1): 1 / 2},
    "six": {(shift, shift, mirrored): 1 / 8 if shift else 1 / 4 for shift in (0, -1, 1) for mirrored in (0, 1)},
}


def with_views(images: PixelBatch, views: Sequence[View]) -> PixelBatch:
    """From the centre crop of each image to all its views, view by view. A shift reflects the crop's own edge."""
    height, width, _ = images.mean.shape
    if min(height, width) == 1:
        raise DataProviderException("--tta mirrors and shifts images, and these cases are vectors. Leave it out.")
    if images.pixels.shape[1:3] != (height, width):
        _, top, left, _ = images.placements[0]
        images = replace(images, pixels=images.pixels[:, top : top + height, left : left + width], resident=False)
    return replace(images, placements=fixed_placements(len(images.pixels), views), border="reflect")


@dataclass(frozen=True)
class Averaging:
    weights: tuple[float, ...]  # of the views
    of_scores: bool  # whether a softmax's inputs are averaged, in place of its probabilities
    reported_view: int  # for what is not averaged

    @classmethod
    def of_crops(cls, views: int) -> "Averaging":
        """--multiview-test"""
        return cls((1.0,) * views, False, views - 1)

    @classmethod
    def of_tta(cls, name: str) -> "Averaging":
        weights = tuple(TEST_VIEWS[name].values())
        return cls(weights, len(weights) > 1, 0)

    @property
    def views(self) -> int:
        return len(self.weights)

    def combine(self, outputs: Iterable[NDArray[Any]], is_softmax: bool) -> NDArray[np.float64]:
        """From each view's (images, outputs). The logarithms of a softmax are its inputs, but for a constant."""
        in_logs = self.of_scores and is_softmax
        total: Any = 0.0
        for weight, view in zip(self.weights, outputs, strict=True):
            values = np.asarray(view, np.float64)
            total += weight * (np.log(np.maximum(values, np.finfo(np.float32).tiny)) if in_logs else values)
        mean: NDArray[np.float64] = total / sum(self.weights)
        if in_logs:
            mean = np.exp(mean)
            mean /= mean.sum(axis=1, keepdims=True)
        return mean
