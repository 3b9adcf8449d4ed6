"""Decodes and crops JPEGs on several cores. The decoders release the interpreter's lock."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException
from providers.sides import picture_size_text, size_text

MAX_IMAGE_PIXELS = 80_000_000
_IMAGES_PER_TASK = 16

# From an image's index and the largest top and left that a crop can have, the (top, left) of each crop.
Corners = Callable[[int, int, int], Sequence[tuple[int, int]]]


def decode(encoded: bytes | str, where: str) -> NDArray[np.uint8]:
    """Decodes a JPEG to (height, width, 3). Python 2's byte strings arrive as latin-1 text."""
    import simplejpeg
    from PIL import Image, UnidentifiedImageError

    try:
        content = encoded.encode("latin1") if isinstance(encoded, str) else bytes(memoryview(encoded))
        # simplejpeg is a third faster. Pillow also takes flawed JPEGs, and the PNG that ILSVRC has among them.
        with suppress(KeyError, ValueError):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
            if colours in ("YCbCr", "Gray") and height * width <= MAX_IMAGE_PIXELS:
                return np.asarray(simplejpeg.decode_jpeg(content))
        image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        return np.array(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise DataProviderException(
            f"{where}: the image is above the limit of {MAX_IMAGE_PIXELS:,} pixels. Shrink it."
        ) from None
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        reason = "no JPEG header" if isinstance(error, UnidentifiedImageError) else error
        raise DataProviderException(f"{where}: the image is damaged ({reason}). Replace or remove it.") from error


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
            rows, columns = image.shape[:2]
            if rows < height or columns < width:
                raise DataProviderException(
                    f"{where}, case {case}: the image is {picture_size_text(rows, columns)}, smaller than the crop of "
                    f"{size_text(height, width)}. Store images with the shorter side that the meta gives."
                )
            for crop, (top, left) in enumerate(corners(case, rows - height, columns - width)):
                pixels[crop, case] = image[top : top + height, left : left + width]

    with ThreadPoolExecutor(threads, "jpeg") as pool:
        list(pool.map(decode_from, range(0, len(cases), _IMAGES_PER_TASK)))
