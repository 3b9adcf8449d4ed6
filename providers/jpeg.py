"""Decodes and crops JPEGs on several cores. Pillow releases the interpreter's lock while it decodes."""

import io
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGE_PIXELS = 80_000_000
_IMAGES_PER_TASK = 16

_SEGMENT = struct.Struct(">HHBHHB")  # marker and length; in a frame header, then bits, height, width and channels
_FRAME_MARKERS = {0xFFC0, 0xFFC1, 0xFFC2}
_SKIPPED_MARKERS = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)}  # tables, comments, metadata

# From an image's index and the largest top and left that a crop can have, the (top, left) of each crop.
Corners = Callable[[int, int, int], Sequence[tuple[int, int]]]


def decode(encoded: bytes | str, where: str) -> "Image":
    """Python 2's byte strings arrive as latin-1 text. PNG is read too, as ILSVRC has one under a JPEG's name."""
    from PIL import Image, UnidentifiedImageError

    try:
        content = encoded.encode("latin1") if isinstance(encoded, str) else bytes(memoryview(encoded))
        if size := _size_of_common_jpeg(content):
            return Image.frombytes("RGB", size, content, "jpeg", "RGB", "")
        image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")
    except Image.DecompressionBombError:
        raise DataProviderException(
            f"{where}: the image is above the limit of {MAX_IMAGE_PIXELS:,} pixels. Shrink it."
        ) from None
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        reason = "no JPEG header" if isinstance(error, UnidentifiedImageError) else error
        raise DataProviderException(f"{where}: the image is damaged ({reason}). Replace or remove it.") from error


def _size_of_common_jpeg(content: bytes) -> tuple[int, int] | None:
    """(width, height) of a regular 8-bit colour JPEG, which can then skip `Image.open`.

    That parses headers in Python, which costs about a tenth of a small image's time, all of it under the lock.
    """
    offset = 2
    while content.startswith(b"\xff\xd8") and offset + _SEGMENT.size <= len(content):
        marker, length, bits, height, width, channels = _SEGMENT.unpack_from(content, offset)
        if marker in _FRAME_MARKERS and (bits, channels) == (8, 3) and 0 < width * height <= MAX_IMAGE_PIXELS:
            return width, height
        if marker not in _SKIPPED_MARKERS:
            break
        offset += 2 + length
    return None


def decode_crops(
    jpegs: Sequence[bytes | str],
    corners: Corners,
    pixels: NDArray[np.uint8],
    threads: int,
    where: str,
    wanted: Sequence[int] | None = None,
) -> None:
    """Fills `pixels`, which is (crops of an image, images, height, width, 3), for the `wanted` images or all."""
    cases = range(len(jpegs)) if wanted is None else wanted
    height, width = pixels.shape[2:4]

    def decode_from(first: int) -> None:
        for case in cases[first : first + _IMAGES_PER_TASK]:
            image = decode(jpegs[case], f"{where}, case {case}")
            if image.height < height or image.width < width:
                raise DataProviderException(
                    f"{where}, case {case}: the image is {image.height}x{image.width}, smaller than the crop of "
                    f"{height}x{width}. Store images with the shorter side that the meta gives."
                )
            whole = np.asarray(image)
            for crop, (top, left) in enumerate(corners(case, image.height - height, image.width - width)):
                pixels[crop, case] = whole[top : top + height, left : left + width]

    with ThreadPoolExecutor(threads, "jpeg") as pool:
        list(pool.map(decode_from, range(0, len(cases), _IMAGES_PER_TASK)))
