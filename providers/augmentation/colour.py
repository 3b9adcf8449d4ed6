"""Colour jitter, as one affine map for each image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from providers.pixels import Floats

MID_GREY = 128  # contrast turns about it, and not about the image's mean, which would take a pass over the pixels
TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])  # NTSC's


def jitter_maps(rng: np.random.Generator, count: int, channels: int, strengths: Sequence[float]) -> Floats:
    """`strengths` are of the brightness, the contrast, the saturation and the hue."""
    brightness, contrast, saturation, hue = (rng.uniform(-1, 1, (count, 4)) * strengths).T
    return colour_maps(channels, 1 + brightness, 1 + contrast, 1 + saturation, hue)


def colour_maps(
    channels: int,
    brightness: NDArray[np.floating],
    contrast: NDArray[np.floating],
    saturation: NDArray[np.floating],
    hue: NDArray[np.floating],
) -> Floats:
    """Three factors, and turns from red towards yellow. Only three channels have a saturation and a hue."""
    maps = np.empty((len(hue), channels, channels + 1), np.float32)
    mixes = _chroma_maps(saturation, hue) if channels == 3 else np.eye(channels)
    maps[:, :, :-1] = mixes * (brightness * contrast)[:, None, None]
    maps[:, :, -1] = (MID_GREY * (1 - contrast))[:, None]
    return maps


def _chroma_maps(saturation: NDArray[np.floating], hue: NDArray[np.floating]) -> NDArray[np.floating]:
    """They scale and turn the plane of I and Q, and so keep the luma and every grey."""
    in_yiq = np.zeros((len(hue), 3, 3))
    in_yiq[:, 0, 0] = 1
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * np.cos(2 * np.pi * hue)
    in_yiq[:, 1, 2] = saturation * np.sin(2 * np.pi * hue)
    in_yiq[:, 2, 1] = -in_yiq[:, 1, 2]
    maps: NDArray[np.floating] = np.linalg.inv(TO_YIQ) @ in_yiq @ TO_YIQ
    return maps
