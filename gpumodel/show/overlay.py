"""An image with what speaks for an output laid over it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LEAST_SIDE = 224  # a smaller image is enlarged, pixel for pixel
# From no relevance to the most. Their lightness rises, so the order shows without colour vision too.
COLOURS = np.array([(0, 0, 24), (87, 16, 110), (212, 60, 60), (250, 150, 10), (255, 250, 130)])
OPACITY = 0.5
GAP = 4


def as_picture(image: NDArray[Any]) -> Image.Image:
    """Shows (height, width, channels). Other values than 8-bit pixels are stretched from black to white."""
    return _enlarged(_colour_pixels(image))


def overlay(image: NDArray[Any], relevance: NDArray[np.floating]) -> Image.Image:
    """Colours an image by its (height, width) relevance, as a share of the largest. What is negative counts as 0."""
    positive = np.nan_to_num(relevance).clip(0)
    shares, stops = positive / (positive.max() or 1), np.linspace(0, 1, len(COLOURS))
    heat = np.stack([np.interp(shares, stops, channel) for channel in COLOURS.T], axis=-1)
    return _enlarged((1 - OPACITY) * _colour_pixels(image) + OPACITY * heat)


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width, height = pictures[0].size
    sheet = Image.new("RGB", (len(pictures) * (width + GAP) - GAP, height), "white")
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place * (width + GAP), 0))
    return sheet


def _colour_pixels(image: NDArray[Any]) -> NDArray[Any]:
    shown = image if image.shape[2] == 3 else image.mean(axis=2, keepdims=True).repeat(3, axis=2)
    if image.dtype != np.uint8:
        shown = shown.astype(np.float64)
        shown = (shown - shown.min()) * 255 / (np.ptp(shown) or 1)
    return shown


def _enlarged(pixels: NDArray[Any]) -> Image.Image:
    picture = Image.fromarray(pixels.round().astype(np.uint8))
    factor = -(-LEAST_SIDE // max(picture.size))
    return picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)
