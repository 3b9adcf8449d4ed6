"""What is done to the images of a training batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.augmentation.boxes import boxes_round_random_pixels, boxes_to_resize
from providers.augmentation.colour import jitter_maps
from providers.augmentation.mixing import mixed
from providers.errors import DataProviderException
from providers.geometry import Size
from providers.pixels import Ints, PixelBatch

FLIPS = ("auto", "on", "off", "alternate")
STREAM, FIRST_FLIP_STREAM = 0xA0, 0xA1  # set these random numbers apart from the providers' and the shuffle's


@dataclass(frozen=True)
class Augmentation:
    """The options of the same names. With the defaults, a batch stays as its provider made it."""

    flip: str = "auto"
    shift: int = 0
    shift_padding: str = "zeros"
    resized_crop: float = 0.0
    color_jitter: tuple[float, ...] = ()  # brightness, contrast, saturation, hue
    cutout: int = 0
    mixup: float = 0.0
    cutmix: float = 0.0

    def apply(
        self, images: PixelBatch, targets: Sequence[NDArray[Any]], seed: int, epoch: int, batchnum: int
    ) -> list[Any]:
        """The batch's matrices. No pixel is read, so they may be filled in afterwards."""
        self._check_fit(images)
        rng = _generator(seed, epoch, batchnum, STREAM)
        count, (height, width, channels) = images.shape[1], images.mean.shape
        placements = images.placements.copy()
        changes: dict[str, Any] = {"placements": placements}
        if self.flip != "auto":
            placements[:, 3] = self._flips(rng, count, _generator(seed, 0, batchnum, FIRST_FLIP_STREAM), epoch)
        if self.resized_crop:
            stored: Size = images.pixels.shape[1], images.pixels.shape[2]
            placements[:, 1:3], changes["sizes"] = boxes_to_resize(
                rng, count, self.resized_crop, stored, (height, width)
            )
        if self.shift:
            placements[:, 1:3] += rng.integers(-self.shift, self.shift + 1, (count, 2), np.int32)
            changes["border"] = self.shift_padding
        if any(self.color_jitter):
            changes["colours"] = jitter_maps(rng, count, channels, self.color_jitter)
        if self.cutout:
            changes["cutouts"] = boxes_round_random_pixels(rng, np.full((count, 2), self.cutout), (height, width))
        images = replace(images, **changes)
        if self.mixup or self.cutmix:
            return mixed(rng, images, targets, self.mixup, self.cutmix)
        return [images, *targets]

    def _flips(self, rng: np.random.Generator, count: int, fixed: np.random.Generator, epoch: int) -> Ints:
        """`fixed` is the same in every epoch."""
        if self.flip == "alternate":
            return fixed.integers(2, size=count, dtype=np.int32) ^ (epoch % 2)
        return rng.integers(1 + (self.flip == "on"), size=count, dtype=np.int32)

    def _check_fit(self, images: PixelBatch) -> None:
        height, width, _ = images.mean.shape
        if height == 1 and (self.shift or self.resized_crop or self.cutout or self.cutmix or self.mirrors):
            raise DataProviderException(
                "The cases are vectors, not images, so of the augmentations only --mixup applies. Leave out the rest."
            )
        side = min(height, width)
        for name, value, most in ("shift", self.shift, side - 1), ("cutout", self.cutout, side):
            if value > most:
                raise DataProviderException(
                    f"--{name} {value} doesn't fit images of {height}x{width}. Use at most {most}."
                )
        if any(self.color_jitter) and images.pixels.dtype != np.uint8:
            raise DataProviderException(
                "--color-jitter needs 8-bit pixels, and these images are stored as other numbers. Store them as uint8."
            )

    @property
    def mirrors(self) -> bool:
        return self.flip in ("on", "alternate")

    @property
    def moving_options(self) -> list[str]:
        """Those in use that take pixels to other places, apart from --flip."""
        values = {"--shift": self.shift, "--resized-crop": self.resized_crop, "--cutmix": self.cutmix}
        return [option for option, value in values.items() if value]


def _generator(*key: int) -> np.random.Generator:
    return np.random.default_rng([int(part) % 2**64 for part in key])
