"""Fixed linear maps along one axis of an image."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.net.builder import AxisMap


def selection(sources: NDArray[np.integer]) -> AxisMap:
    return AxisMap(len(sources), np.arange(len(sources)), sources, np.ones(len(sources)))


def mixture(rows: ArrayLike) -> AxisMap:
    """Output i is row i of a dense matrix times the input."""
    matrix = np.asarray(rows, np.float64)
    targets, sources = np.nonzero(matrix)
    return AxisMap(len(matrix), targets, sources, matrix[targets, sources])


def gaussian(length: int, size: int, deviation: float) -> AxisMap:
    offsets = np.arange(size) - size // 2
    taps = np.exp(-0.5 * (offsets / deviation) ** 2)
    taps /= taps.sum()
    reaching = np.abs(offsets) < length
    sources = np.arange(length)[:, None] + offsets[reaching]
    targets, columns = np.nonzero((sources >= 0) & (sources < length))
    return AxisMap(length, targets, sources[targets, columns], taps[reaching][columns])


def bilinear(length: int, size: int, step: float) -> AxisMap:
    """`size` samples, `step` apart and centred. The clamp at 1.01 from the end is cuda-convnet's."""
    return _between(np.clip(np.arange(size) * step + (length - size * step) / 2, 0, max(0.0, length - 1.01)), length)


def nearest_places(length: int, size: int) -> AxisMap:
    """Each of `size` equal cells takes the place under its centre."""
    return selection((2 * np.arange(size) + 1) * length // (2 * size))


def interpolation(length: int, size: int) -> AxisMap:
    """Each of `size` equal cells blends the two places beside its centre. Past the outer ones it repeats them."""
    return _between(np.clip((np.arange(size) + 0.5) * length / size - 0.5, 0, length - 1), length)


def _between(places: NDArray[np.floating], length: int) -> AxisMap:
    below = places.astype(np.int64)
    share = places - below
    sources = np.stack([below, np.minimum(below + 1, length - 1)], axis=1)
    targets = np.arange(len(places)).repeat(2)
    return AxisMap(len(places), targets, sources.ravel(), np.stack([1 - share, share], axis=1).ravel())
