"""Conversions between the layouts of matrices and images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException

_TILE_ROWS = 256
_TILE_ROW_BYTES = 1024
_CACHE_LINE = 64


def as_numbers(value: object) -> NDArray[Any] | None:
    """The value as an array, or None for text, ragged lists and anything else that is not an array of real numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = np.array(array.tolist())
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def require_numbers(value: object, what: str) -> NDArray[Any]:
    array = as_numbers(value)
    if array is None:
        raise DataProviderException(f"{what} must be an array of numbers, with rows of equal length.")
    return array


def as_floats(value: object, what: str) -> NDArray[np.float32]:
    return require_numbers(value, what).astype(np.float32, copy=False)


def cases_first(matrix: NDArray[Any], channels: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Copies planar (channels * pixels, cases) into C-ordered (cases, pixels, channels)."""
    cases = matrix.shape[1]
    planes = matrix.reshape(channels, -1, cases)
    pixels = planes.shape[1]
    result = np.empty((cases, pixels, channels), dtype)
    if matrix.flags.f_contiguous:
        for channel, plane in enumerate(planes):
            result[:, :, channel] = plane.T
        return result

    # A plain transposition misses the cache at every value. This one goes through a tile that stays in the cache,
    # with padded rows, since rows a power of two apart would compete for the same cache sets.
    step, width = max(1, _TILE_ROWS // channels), _TILE_ROW_BYTES // result.itemsize
    scratch = np.empty((step, channels, width + _CACHE_LINE // result.itemsize), dtype)
    for pixel in range(0, pixels, step):
        for case in range(0, cases, width):
            source = planes[:, pixel : pixel + step, case : case + width].swapaxes(0, 1)
            tile = scratch[: len(source), :, : source.shape[2]]
            tile[...] = source
            result[case : case + width, pixel : pixel + step] = tile.transpose(2, 0, 1)
    return result
