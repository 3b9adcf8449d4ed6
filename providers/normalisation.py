"""A mean and a standard deviation for each channel, in place of the mean image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException

MEASURED = "data"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WHITE = 255
LEAST_STD = 1e-6


@dataclass(frozen=True)
class Normalisation:
    """A case is `(pixel - mean) / std`. Both are in the pixels' own units."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of_fractions(cls, mean: Sequence[float], std: Sequence[float]) -> "Normalisation":
        """From numbers for pixels of 0 to 1, as other frameworks state them."""
        return cls(tuple(WHITE * value for value in mean), tuple(WHITE * value for value in std))

    @classmethod
    def parse(cls, text: str) -> "Normalisation":
        """`imagenet`, or fractions as `M,M,M/S,S,S`."""
        if text == "imagenet":
            return cls.of_fractions(*IMAGENET)
        try:
            mean, std = ([float(number) for number in part.split(",")] for part in text.split("/"))
        except ValueError:
            mean, std = [], []
        if not mean or len(mean) != len(std):
            raise DataProviderException(
                f"--normalize {text!r} is not data, imagenet or none. Otherwise give a mean and a standard deviation "
                "for each channel, such as 0.49,0.48,0.45/0.25,0.24,0.26."
            )
        if not (all(0 <= value <= 1 for value in mean) and all(LEAST_STD <= value <= 1 for value in std)):
            raise DataProviderException(
                f"--normalize {text}: the numbers are for pixels of 0 to 1, and no deviation may be 0. "
                f"If yours are for 0 to {WHITE}, divide them by {WHITE}."
            )
        return cls.of_fractions(mean, std)

    @classmethod
    def measure(cls, images: NDArray[Any]) -> "Normalisation":
        """Of (images, height, width, channels). A channel that never varies is only centred."""
        planes = np.moveaxis(images, 3, 0)
        mean = tuple(float(plane.mean(dtype=np.float64)) for plane in planes)
        std = (float(plane.std(dtype=np.float64)) for plane in planes)
        return cls(mean, tuple(value if value >= LEAST_STD else 1.0 for value in std))

    @classmethod
    def from_description(cls, description: Any) -> "Normalisation":
        try:
            mean, std = numbers = np.array([description[key] for key in ("mean", "std")], np.float64)
            if numbers.ndim == 2 and np.isfinite(numbers).all() and std.min() >= LEAST_STD:
                return cls(tuple(mean.tolist()), tuple(std.tolist()))
        except (KeyError, TypeError, ValueError):
            pass
        raise DataProviderException("The checkpoint's record of its normalisation is damaged. Use another checkpoint.")

    def describe(self) -> dict[str, list[float]]:
        return {"mean": list(self.mean), "std": list(self.std)}

    def for_channels(self, channels: int) -> "Normalisation":
        """One pair of numbers serves any count."""
        if len(self.mean) not in (1, channels):
            raise DataProviderException(
                f"--normalize, as given or as taken from a checkpoint, is for {len(self.mean)} channels, but the "
                f"images have {channels}. Give --normalize {MEASURED}, or numbers for {channels}."
            )
        repeats = channels // len(self.mean)
        return Normalisation(self.mean * repeats, self.std * repeats)

    def mean_image(self, height: int, width: int) -> NDArray[np.float32]:
        """(channels, height, width)"""
        return np.tile(np.array(self.mean, np.float32)[:, None, None], (1, height, width))

    @property
    def scale(self) -> NDArray[np.float32]:
        return np.reciprocal(self.std).astype(np.float32)


UNSCALED = Normalisation((0.0,), (1.0,))  # leaves pixels at 0 to 255
