"""Mixup and cutmix: each case is blended with another of its batch, and so are its targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.augmentation.boxes import boxes_round_random_pixels
from providers.mixed_labels import MixedLabels
from providers.pixels import Floats, PixelBatch


def mixed(
    rng: np.random.Generator, images: PixelBatch, targets: Sequence[NDArray[Any]], mixup: float, cutmix: float
) -> list[Any]:
    """`mixup` and `cutmix` are the parameters of their beta distributions. With both, each case gets one of them."""
    cases, (height, width, _) = images.shape[1], images.mean.shape
    partners = rng.permutation(cases)
    is_cut = rng.random(cases) < (0.5 if mixup and cutmix else bool(cutmix))
    alphas = np.where(is_cut, cutmix, mixup)
    drawn = rng.beta(alphas, alphas)

    sides = np.rint(np.sqrt(drawn)[:, None] * (height, width)).astype(int)
    boxes = np.where(is_cut[:, None], boxes_round_random_pixels(rng, sides, (height, width)), (0, 0, height, width))
    lesser = np.minimum(drawn, 1 - drawn)  # so that each image leads once in an epoch
    opacities = np.where(is_cut, 1, lesser).astype(np.float32)
    shares = (opacities * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (height * width)).astype(np.float32)

    blends = np.column_stack([np.arange(cases), partners, boxes]).astype(np.int32)
    blended = replace(images, blends=blends, opacities=opacities)
    return [blended, *(_mixed_targets(matrix, partners, shares) for matrix in targets)]


def _mixed_targets(matrix: NDArray[Any], partners: NDArray[np.integer], shares: Floats) -> MixedLabels | Floats:
    """A single row may hold class numbers, which have no average. Errors are counted against the first of the two."""
    own, other = matrix.astype(np.float32), matrix[:, partners].astype(np.float32)
    if len(matrix) > 1:
        return own + shares * (other - own)
    return MixedLabels(np.where(shares <= 0.5, np.vstack([own, other, shares]), np.vstack([other, own, 1 - shares])))
