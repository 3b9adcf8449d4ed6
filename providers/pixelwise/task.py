"""The record of what a net learns for each pixel, and of how pictures are read for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.decoding import UnreadableImage, decode_image, opened_image
from providers.errors import DataProviderException
from providers.jpeg import MAX_IMAGE_PIXELS
from providers.levels import Levels, Span, levels_for, scaled
from providers.normalisation import Normalisation
from providers.pixelwise.marks import WHITE, Source, read_marks, require_one_page
from providers.pixelwise.reading import MaskReading

Pixels = NDArray[np.uint8]  # (height, width, channels)

PIXELWISE = "pixelwise"  # its key in a meta, and in a checkpoint's preprocessing
VERSION = 1
MASKS, PICTURES, DENOISE, AUTOENCODE = KINDS = ("masks", "pictures", "denoise", "autoencode")
UNPAIRED = DENOISE, AUTOENCODE
USUAL_NOISE = 25.0

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Decoding:
    """From a file or an array to 8-bit pixels."""

    channels: int
    levels: Levels | None = None  # black and white in pictures of more than 8 bits

    def read(self, source: Source, name: str) -> Pixels:
        """Raises `UnreadableImage`."""
        if isinstance(source, Path):
            with opened_image(source, name) as image:
                require_one_page(image, name)
            return np.atleast_3d(np.asarray(decode_image(source, self.channels, MAX_IMAGE_PIXELS, name, self.levels)))
        if source.ndim not in (2, 3) or not source.size or source.shape[2:] not in ((), (1,), (3,)):
            raise UnreadableImage(
                f"{name}: has shape {source.shape}. Give (height, width), or that and 1 or 3 channels."
            )
        pixels = self._with_8_bits(np.atleast_3d(source), name)
        if pixels.shape[2] > self.channels:
            return np.asarray(np.rint(pixels @ _LUMA)[..., None], np.uint8)
        return np.ascontiguousarray(pixels.repeat(self.channels // pixels.shape[2], axis=2))

    def _with_8_bits(self, values: NDArray[Any], name: str) -> Pixels:
        if values.dtype == np.uint8:
            return values
        if values.dtype.kind in "fb":
            if not (values.min() >= 0 and values.max() <= 1):
                raise UnreadableImage(
                    f"{name}: holds floats outside 0 to 1. Clip or scale them to that, or give uint8."
                )
            return scaled(values, (0, 1))
        try:
            return scaled(values, self.levels or levels_for([Span.of(values)]))
        except ValueError as error:
            raise UnreadableImage(f"{name}: {error}. Scale it as the other pictures are.") from None


@dataclass(frozen=True)
class PixelTask:
    kind: str
    pictures: Decoding
    targets: MaskReading | Decoding
    shrink: int = 1  # the net sees each side divided by this
    noise: float = 0.0  # the deviation of what DENOISE adds, in shades of 255

    @property
    def reading(self) -> MaskReading | None:
        return self.targets if isinstance(self.targets, MaskReading) else None

    @property
    def outputs(self) -> int:
        """The net's values for each pixel."""
        return len(self.targets.values) if isinstance(self.targets, MaskReading) else self.targets.channels

    def read_target(self, source: Source, name: str) -> Pixels:
        """A mask has one channel, of places among the classes."""
        if isinstance(self.targets, MaskReading):
            return self.targets.classes_in(read_marks(source, name), name)[..., None]
        return self.targets.read(source, name)

    def shrunk(self, pixels: Pixels, is_mask: bool = False) -> Pixels:
        height, width = (max(round(side / self.shrink), 1) for side in pixels.shape[:2])
        return resized(pixels, height, width, is_mask)

    def with_noise(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """It is rounded and clipped, as that of a file would be."""
        noisy = rng.standard_normal(pixels.shape, np.float32)
        noisy *= self.noise
        noisy += pixels
        return np.rint(noisy, out=noisy).clip(0, WHITE, out=noisy).astype(np.uint8)

    def target_scale(self, inputs: Normalisation) -> Normalisation:
        """Target pictures are normalised as the inputs are, so that a net can add a correction to its input."""
        if len(inputs.mean) != self.outputs:
            inputs = Normalisation((float(np.mean(inputs.mean)),), (float(np.mean(inputs.std)),))
        return inputs.for_channels(self.outputs)

    def describe(self) -> dict[str, Any]:
        targets = self.targets.describe() if isinstance(self.targets, MaskReading) else _described(self.targets)
        return {"version": VERSION, **vars(self), "pictures": _described(self.pictures), "targets": targets}

    @classmethod
    def from_description(cls, stored: Any) -> "PixelTask":
        try:
            if stored["version"] != VERSION:
                raise DataProviderException(
                    f"The record of the pixels' targets has format {stored['version']!r}, and we read {VERSION}. "
                    "Upgrade gpumodel."
                )
            targets = (MaskReading.from_description if stored["kind"] == MASKS else _decoding)(stored["targets"])
            task = cls(
                stored["kind"], _decoding(stored["pictures"]), targets, int(stored["shrink"]), float(stored["noise"])
            )
            if task.kind in KINDS and task.shrink >= 1 and 0 <= task.noise <= WHITE:
                return task
        except (LookupError, OverflowError, TypeError, ValueError):
            pass
        raise DataProviderException("The record of the pixels' targets is damaged. Use another checkpoint or folder.")


def _described(decoding: Decoding) -> dict[str, Any]:
    return {"channels": decoding.channels, "levels": decoding.levels and list(decoding.levels)}


def _decoding(stored: Mapping[str, Any]) -> Decoding:
    levels = (int(stored["levels"][0]), int(stored["levels"][1])) if stored["levels"] else None
    if stored["channels"] not in (1, 3) or (levels and levels[0] >= levels[1]):
        raise ValueError(stored)
    return Decoding(int(stored["channels"]), levels)


def resized(pixels: Pixels, height: int, width: int, is_mask: bool) -> Pixels:
    """A mask takes the nearest pixel, so that its classes never blend."""
    from PIL.Image import Resampling, fromarray

    if pixels.shape[:2] == (height, width):
        return pixels
    image = fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(
        np.asarray(image.resize((width, height), Resampling.NEAREST if is_mask else Resampling.BILINEAR))
    )
