"""Where the cells of a feature map lie on the net's input, so that a picture of the map can be laid over it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Layer, Shape
from gpumodel.net.builder import AxisMap, Windows
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.geometry import Crop, Mirror, Resampling
from gpumodel.net.layers.pooling import Pool


@dataclass(frozen=True)
class Spacing:
    """Along one axis, cell j of `count` is centred on the input's pixel `first + j * step`."""

    first: float
    step: float
    count: int

    def pick(self, first: float, step: float, count: int) -> "Spacing":
        """Gives the spacing of cells that are so placed among these."""
        return Spacing(self.first + first * self.step, step * self.step, count)

    def stretched(self, count: int) -> "Spacing":
        """Covers the same extent with another number of cells."""
        step = self.count / count
        return self.pick((step - 1) / 2, step, count)

    def under(self, windows: Windows) -> "Spacing":
        """Windows that divide the axis between them get equal shares of it, as in other tools' Grad-CAM."""
        if windows.count * windows.stride == self.count:
            return self.stretched(windows.count)
        return self.pick(windows.start + (windows.reach - 1) / 2, windows.stride, windows.count)

    def resampled(self, mapping: AxisMap) -> "Spacing":
        """Goes by the two samples in the middle, since those at the edges are clamped."""
        if mapping.size == 1:
            return self.stretched(1)
        weights = np.bincount(mapping.targets, mapping.weights)
        centres = np.bincount(mapping.targets, mapping.weights * mapping.sources) / weights
        middle = mapping.size // 2
        step = float(centres[middle] - centres[middle - 1])
        return self.pick(centres[middle] - middle * step, step, mapping.size) if step else self.stretched(mapping.size)

    def interpolation(self, pixels: int) -> NDArray[np.float32]:
        """Gives (pixels, cells): linear between the cells' centres, and 0 more than a step beyond the outer ones."""
        places = (np.arange(pixels) - self.first) / self.step
        shares = 1 - abs(places.clip(0, self.count - 1)[:, None] - np.arange(self.count))
        is_covered = (places > -1) & (places < self.count)
        return np.asarray(shares.clip(0) * is_covered[:, None], np.float32)


class CellGrid(NamedTuple):
    rows: Spacing
    columns: Spacing

    def stretched(self, shape: Shape) -> "CellGrid":
        return CellGrid(self.rows.stretched(shape.height), self.columns.stretched(shape.width))


def grid_of(layer: Layer, height: int, width: int) -> CellGrid:
    """Follows the layer's largest inputs down to the image, which has that height and width."""
    path = [layer]
    while path[-1].sources:
        first = path[-1].sources[0]
        is_filtered = isinstance(path[-1], FilterLayer)
        path.append(first if is_filtered else max(path[-1].sources, key=lambda source: source.shape.pixels))
    grid = CellGrid(Spacing(0, 1, height), Spacing(0, 1, width))
    for step in reversed(path):
        if step.shape.pixels > 1:
            grid = _through(step, grid)
    return grid


def _through(layer: Layer, grid: CellGrid) -> CellGrid:
    shape = layer.shape
    if isinstance(layer, FilterLayer):
        bank = layer.banks[0]
        rows, columns = grid.stretched(bank.image)
        return CellGrid(rows.under(bank.rows), columns.under(bank.columns))
    rows, columns = grid.stretched(layer.image) if isinstance(layer, ImageLayer) else grid
    if isinstance(layer, Pool):
        return CellGrid(rows.under(layer.rows), columns.under(layer.columns))
    if isinstance(layer, Resampling):
        return CellGrid(rows.resampled(layer.along(rows.count)), columns.resampled(layer.along(columns.count)))
    if isinstance(layer, Crop):
        return CellGrid(rows.pick(layer.top, 1, shape.height), columns.pick(layer.left, 1, shape.width))
    if isinstance(layer, Mirror):
        return CellGrid(rows, columns.pick(shape.width - 1, -1, shape.width))
    return grid.stretched(shape)
