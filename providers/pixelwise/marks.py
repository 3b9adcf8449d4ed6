"""Decodes a mask to the values that it holds, before anyone knows what they mean."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from providers.decoding import UnreadableImage, opened_image, upright

if TYPE_CHECKING:
    from PIL.Image import Image

Source = Path | NDArray[Any]  # a file, or its pixels
Values = NDArray[np.integer]

GREY, PALETTE, COLOUR = "grey", "palette", "colour"
TRANSPARENT = 1 << 24  # beside the colours, which are 0xRRGGBB
WHITE = 255
_EACH_CHANNEL = 0x010101


@dataclass(frozen=True, eq=False)
class Marks:
    values: Values  # grey values, places in the palette, or colours
    form: str
    palette: Values | None = None  # the colour of each place
    is_lossy: bool = False

    @property
    def colours(self) -> Values:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.form == COLOUR else self.values.clip(0, WHITE).astype(np.int32) * _EACH_CHANNEL

    @property
    def looks_grey(self) -> bool:
        return self.form == GREY or bool(((colours := self.colours) == (colours & WHITE) * _EACH_CHANNEL).all())

    def as_form(self, form: str) -> Values:
        """The values in the terms of another form. Colours that have none there stay as they are."""
        if form == COLOUR:
            return self.colours
        if form == GREY and self.form != GREY and self.looks_grey:
            return self.colours & WHITE
        return self.values


def channels_of(colours: Values) -> NDArray[np.int32]:
    """Adds an axis of red, green and blue."""
    return (np.asarray(colours, np.int32)[..., None] >> np.array([16, 8, 0], np.int32)) & WHITE


def read_marks(source: Source, name: str) -> Marks:
    """Raises `UnreadableImage`."""
    if not isinstance(source, Path):
        return _of_array(source, name)
    with opened_image(source, name) as file:
        require_one_page(file, name)
        image, is_lossy = upright(file, file), file.format in ("JPEG", "MPO", "AVIF") or _is_lossy_webp(file, source)
        if image.mode == "P":
            swatch = image.resize((WHITE + 1, 1))
            swatch.frombytes(bytes(range(WHITE + 1)))
            return Marks(np.asarray(image), PALETTE, _packed(np.asarray(swatch.convert("RGBA")))[0])
        if image.mode == "1" or len(image.getbands()) > 1:
            image = image.convert("L" if image.mode == "1" else "RGBA")
        pixels = np.asarray(image)
    if pixels.ndim == 3:
        return Marks(_packed(pixels), COLOUR, is_lossy=is_lossy)
    return Marks(_whole_numbers(pixels, name), GREY, is_lossy=is_lossy)


def require_one_page(image: "Image", name: str) -> None:
    """Refuses a stack of slices, of which all but the first would be lost. Smaller pages are only previews."""
    if image.format == "TIFF" and (pages := getattr(image, "n_frames", 1)) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise UnreadableImage(f"{name}: is a stack of {pages:,} pages. Save each as a file of its own.")
        image.seek(0)


def _is_lossy_webp(image: "Image", path: Path) -> bool:
    return image.format == "WEBP" and b"VP8L" not in path.read_bytes()


def _of_array(array: NDArray[Any], name: str) -> Marks:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim == 2:
        return Marks(_whole_numbers(array, name), GREY)
    if array.ndim == 3 and np.isin(array, (0, 1)).all() and (array.sum(axis=2) == 1).all():  # a plane for each class
        return Marks(array.argmax(axis=2), GREY)
    if array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8:
        return Marks(_packed(array), COLOUR)
    raise UnreadableImage(f"{name}: has shape {array.shape}. Give a mask as (height, width) class numbers.")


def _whole_numbers(values: NDArray[Any], name: str) -> Values:
    """Fractions between 0 and 1 are taken for shades of grey."""
    if not (np.abs(values) < TRANSPARENT).all():
        raise UnreadableImage(f"{name}: holds NaN or a huge value. Give a mask class numbers.")
    if values.dtype.kind == "f" and (values % 1).any():
        if values.min() < 0 or values.max() > 1:
            raise UnreadableImage(f"{name}: holds fractions outside 0 to 1. Give a mask class numbers.")
        values = np.rint(values * WHITE)
    return values if values.dtype == np.uint8 else values.astype(np.int32)


def _packed(pixels: NDArray[np.uint8]) -> Values:
    """A pixel is transparent if it is at most half as opaque as the file's most opaque one."""
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    colours: Values = red << 16 | green << 8 | blue
    if pixels.shape[2] == 4:
        colours[pixels[..., 3] <= pixels[..., 3].max() // 2] = TRANSPARENT
    return colours
