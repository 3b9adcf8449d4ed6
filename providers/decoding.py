"""Decodes an image file of any common kind to what a viewer shows: upright, opaque, and 8 bits a channel."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException
from providers.jpeg import MAX_IMAGE_PIXELS
from providers.levels import WHOLE_RANGE, Levels, Span, levels_for, scaled
from providers.pickles import StrPath

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

ImageSource = StrPath | bytes  # a file, or its content

# Pillow reads more, but some of those (EPS) are programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")

_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # Pillow's names for how such pixels are stored
_ORIENTATION_TAG = 0x0112
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class UnreadableImage(DataProviderException):
    """An image file that cannot be decoded. The message is the file's name, a colon and the reason."""


class Inspection(NamedTuple):
    is_colour: bool
    span: Span | None  # of an image with more than 8 bits a channel
    size: tuple[int, int]  # height and width, as stored


def decode_image(
    source: ImageSource, channels: int, least_side: int, name: str, levels: Levels | None = None
) -> "Image":
    """Decodes an image file, in mode L or RGB.

    A large JPEG is decoded at a fraction of its size, but no smaller than `least_side`.

    An image of more than 8 bits a channel is scaled by `levels`, or else by those that its own values suggest.
    """
    with opened_image(source, name) as image:
        image.draft(None, (least_side, least_side))
        plain = _on_white(_with_8_bits(image, source, name, levels))
        if plain.mode != "L":
            plain = plain.convert("RGB")
        return upright(plain.convert("L" if channels == 1 else "RGB"), image)


def upright(image: "Image", file: "Image") -> "Image":
    """Turns an image as the EXIF tag of its file says."""
    from PIL.Image import Transpose

    turn = _turn_to_upright(file)
    return image.transpose(Transpose[turn]) if turn else image


def inspect_image(source: ImageSource) -> Inspection | None:
    """What it takes to choose a recipe, or None for an unreadable file. Of an 8-bit image, only the header is read."""
    from PIL.Image import getmodebase

    try:
        with opened_image(source, "") as image:
            values = _deep_values(image, source, "")
            span = None if values is None else Span.of(values)
            return Inspection(getmodebase(image.mode) != "L", span, (image.height, image.width))
    except UnreadableImage:
        return None


@contextmanager
def opened_image(source: ImageSource, name: str) -> Iterator["ImageFile"]:
    """Whatever goes wrong with the file, in the block too, becomes an `UnreadableImage`."""
    from PIL import Image, UnidentifiedImageError

    Image.init()
    formats = [kind for kind in FORMATS if kind in Image.OPEN]
    try:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
            Image.open(file, formats=formats) as image,
        ):
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(f"{name}: above the limit of {MAX_IMAGE_PIXELS:,} pixels. Shrink it.") from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{name}: not an image of a known kind. Save it as JPEG or PNG.") from None
    except Exception as error:  # damaged bytes can make a decoder raise nearly anything
        if isinstance(error, OSError) and error.filename:
            raise UnreadableImage(f"{name}: cannot be read: {error.strerror}.") from error
        raise UnreadableImage(f"{name}: cannot be decoded ({error}). Replace or remove it.") from error


def _with_8_bits(image: "ImageFile", source: ImageSource, name: str, levels: Levels | None) -> "Image":
    """Pillow's own conversion of deep grey images clips them at 255."""
    from PIL.Image import fromarray

    if image.mode == "F":
        floats = np.asarray(image)
        if not (floats.min() >= 0 and floats.max() <= 1):
            raise ValueError("its values must lie between 0 and 1")
        return fromarray(scaled(floats, (0, 1)))
    is_left_to_pillow = levels == WHOLE_RANGE and image.mode[0] != "I"
    if is_left_to_pillow or (values := _deep_values(image, source, name)) is None:
        image.load()
        return image
    pixels = fromarray(scaled(values, levels or levels_for([Span.of(values)])))
    if image.mode == "RGBA":
        pixels.putalpha(image.getchannel("A"))
    return pixels


def _deep_values(image: "ImageFile", source: ImageSource, name: str) -> NDArray[Any] | None:
    """The grey or RGB values of a freshly opened image, if they are whole numbers of more than 8 bits."""
    if image.mode[0] == "I":
        return np.asarray(image)
    if not image.tile or not _DEEP_COLOUR.fullmatch(str(_as_tuple(image.tile[0][3])[0])):
        return None
    # Pillow keeps only the high byte of a colour. Told that the bytes come in the other order, it gives the low one.
    with opened_image(source, name) as again:
        again.tile = [_with_bytes_swapped(tile) for tile in again.tile]
        values: NDArray[Any] = np.asarray(image, np.uint16) << 8 | np.asarray(again)
    return values[..., :3]


def _with_bytes_swapped(tile: Any) -> Any:
    *placement, arguments = tile
    layout, *others = _as_tuple(arguments)
    is_big_endian = layout[-1] == "B" or (layout[-1] == "N" and sys.byteorder == "big")
    swapped = layout[:-1] + ("L" if is_big_endian else "B")
    fields = (*placement, (swapped, *others) if isinstance(arguments, tuple) else swapped)
    return tile._make(fields) if hasattr(tile, "_make") else fields  # a plain tuple before Pillow 11


def _as_tuple(arguments: object) -> tuple[Any, ...]:
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _on_white(image: "Image") -> "Image":
    from PIL.Image import alpha_composite, new

    if not image.has_transparency_data:
        return image
    return alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))


def _turn_to_upright(image: "Image") -> str | None:
    try:
        return _UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # a damaged tag, in any of many ways; the pixels are still good
        return None
