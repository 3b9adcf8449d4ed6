"""Which values are black and white in images of more than 8 bits a channel.

Cameras and scanners put 10, 12 or 14 bits into files of 16, which don't say so. The values have to tell.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Levels = tuple[int, int]  # black and white

WHOLE_RANGE = (0, 65535)

_STRAY_SHARE = 0.02  # of an image's different values, at either end, may come from hot or dead pixels
_LEAST_SHADES = 20  # an image with many values is spoilt if fewer remain


class Span(NamedTuple):
    """The least and the greatest value of an image, but for a few strays."""

    low: int
    high: int
    kinds: int  # how many different values it has

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Span":
        kinds = np.unique(values)
        strays = int(_STRAY_SHARE * len(kinds))
        return cls(int(kinds[strays]), int(kinds[-1 - strays]), len(kinds))

    def is_flattened_by(self, levels: Levels) -> bool:
        shades = 255 * (self.high - self.low) / (levels[1] - levels[0])
        return shades < _LEAST_SHADES and self.kinds > 2 * _LEAST_SHADES


def levels_for(spans: Sequence[Span]) -> Levels:
    """Chooses one scale for all, so that a dark image stays darker than a bright one.

    It is that of the least even number of bits that holds the values. If they lie in a narrow band of it, as a thermal
    camera's do, or are negative, it is that band with a margin.
    """
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    bits = max(8, high.bit_length() + high.bit_length() % 2)
    usual = 0, 2**bits - 1
    is_narrow = 8 * (high - low) < usual[1] and any(span.is_flattened_by(usual) for span in spans)
    margin = (high - low) // 8 + 1
    return (low - margin, high + margin) if low < 0 or (is_narrow and bits > 8) else usual


def scaled(values: NDArray[Any], levels: Levels) -> NDArray[np.uint8]:
    """The values as 8-bit pixels. Raises ValueError if most lie outside the levels; fewer are clipped."""
    black, white = levels
    if 2 * np.count_nonzero((values < black) | (values > white)) > values.size:
        raise ValueError(f"most of its values lie outside {black} to {white}, the levels of the data's bit depth")
    pixels: NDArray[Any] = np.rint((values.astype(np.float32) - black) * np.float32(255 / (white - black)))
    return pixels.clip(0, 255).astype(np.uint8)
