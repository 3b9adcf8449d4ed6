"""A layer's weights as a sheet of tiles."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Layer, Net, Shape
from gpumodel.net.errors import listed, quoted
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.layers.upsampling import TransposedConvolution
from gpumodel.net.state import Arrays
from gpumodel.show.output import LITERAL, ShowNetError, check_index, pick_layer
from gpumodel.text import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Floats = NDArray[np.float64]

TILES_PER_ROW = 16
MOST_FILTERS = 384
YUV_TO_RGB = np.array([[1, 0, 1.28033], [1, -0.21482, -0.38059], [1, 2.12798, 0]])

# In pixels of the figure.
DPI = 100
USUAL_SIDE = 1100
LARGEST_SIDE = 4000
LARGEST_ZOOM = 32
LEAST_WIDTH = 640
MARGIN = 16
HEADING = 44


@dataclass(frozen=True)
class FilterSheet:
    title: str
    pixels: Floats  # in 0..1: (height, width) for grey, or (height, width, 3)
    seams: list[int]  # the columns at which one channel of a filter ends and its next begins


def filter_sheet(
    net: Net,
    layers: Arrays,
    name: str,
    *,
    input_idx: int = 0,
    channels: int = 0,
    plane: int = 0,
    rgb: bool = True,
    yuv_to_rgb: bool = False,
    normalise: bool = False,
) -> FilterSheet:
    """Lays out a layer's filters as one image.

    `channels` says how a fully connected layer's input is laid out; `plane` is the filter of a local layer.
    """
    weighted = {key: layer for key, layer in net.layers.items() if isinstance(layer, WeightLayer)}
    layer = pick_layer(name, weighted, "layer with filters")
    check_index("--input-idx", input_idx, len(layer.weight_shapes), name, "inputs")
    shape, matrix = _filter_shape(layer, input_idx, channels), layers[name]["weights"][input_idx]

    if isinstance(layer, FilterLayer) and layer.local:
        check_index("--local-plane", plane, matrix.shape[1], name, "filters")
        chosen, per_row, remark = matrix[:, plane], layer.shape.width, f" (plane {plane})"
    else:
        chosen, per_row, remark = matrix[:, :MOST_FILTERS].T, TILES_PER_ROW, ""
    filters = np.array(chosen, np.float64).reshape(-1, shape.channels, shape.height, shape.width)
    filters = _scaled(filters, yuv_to_rgb and shape.channels == 3, normalise)

    title = f"Layer {one_line(name, 30)} {shape.height_by_width} filters 0-{len(filters) - 1}{remark}"
    if rgb and shape.channels == 3:
        return FilterSheet(title, _mosaic(filters.transpose(0, 2, 3, 1), per_row), [])
    strips = filters.transpose(0, 2, 1, 3).reshape(len(filters), shape.height, -1)
    pixels = _mosaic(strips, math.ceil(per_row / shape.channels))
    lefts = range(1, pixels.shape[1] - 1, strips.shape[2] + 1)
    return FilterSheet(title, pixels, [left + c * shape.width for left in lefts for c in range(1, shape.channels)])


def _filter_shape(layer: WeightLayer, input_idx: int, channels: int) -> Shape:
    if isinstance(layer, FilterLayer):
        bank = layer.banks[input_idx]
        return Shape(bank.depth, bank.rows.size, bank.columns.size)
    if isinstance(layer, TransposedConvolution):
        return Shape(layer.filters, layer.rows.size, layer.columns.size)
    if isinstance(layer, Lstm):
        return Shape(1, 1, layer.weight_shapes[0][0])
    source = layer.sources[input_idx]
    if source.shape.pixels > 1 and channels in (0, source.shape.channels):
        return source.shape
    squares = _square_shapes(source)
    if channels not in squares:
        problem = f"does not make square images of {channels} channels" if channels else "has no known image shape"
        raise ShowNetError(
            f"Layer {quoted(layer.name)} reads {quoted(source.name)}, whose row of {source.outputs} values {problem}. "
            f"Give --channels as one of: {listed([str(count) for count in sorted(squares)], 20)}"
        )
    return squares[channels]


def _square_shapes(source: Layer) -> dict[int, Shape]:
    """Lists the square images of this size, by channel count."""
    sides = (side for side in range(1, math.isqrt(source.outputs) + 1) if source.outputs % side**2 == 0)
    shapes = (Shape(source.outputs // side**2, side, side) for side in sides)
    return {shape.channels: shape for shape in shapes}


def _scaled(filters: Floats, from_yuv: bool, normalise: bool) -> Floats:
    filters = np.nan_to_num(filters, posinf=0, neginf=0)  # cuda-convnet may have saved a run that diverged
    if from_yuv:
        filters = np.einsum("cd,fdyx->fcyx", YUV_TO_RGB, filters)
    if normalise:
        filters = filters - filters.mean(axis=(1, 2, 3), keepdims=True)
        spreads = filters.std(axis=(1, 2, 3), keepdims=True)
        filters = filters / np.where(spreads > 0, spreads, 1)
    span = np.ptp(filters)
    return (filters - filters.min()) / span if span else np.full_like(filters, 0.5)


def _mosaic(tiles: Floats, per_row: int) -> Floats:
    """Puts the tiles side by side, with a black line of one pixel round each."""
    count, height, width, *colours = tiles.shape
    rows, columns = math.ceil(count / per_row), min(count, per_row)
    pixels = np.zeros((rows * (height + 1) + 1, columns * (width + 1) + 1, *colours))
    for number, tile in enumerate(tiles):
        row, column = divmod(number, per_row)
        top, left = 1 + row * (height + 1), 1 + column * (width + 1)
        pixels[top : top + height, left : left + width] = tile
    return pixels


def draw_filters(figure: "Figure", sheet: FilterSheet) -> None:
    """Draws the sheet, and sizes the figure so that each weight is a whole number of pixels wide."""
    rows, columns = sheet.pixels.shape[:2]
    longest = max(rows, columns)
    zoom = min(max(USUAL_SIDE // longest, 1), LARGEST_ZOOM, LARGEST_SIDE / longest)
    shown_width, shown_height = math.ceil(columns * zoom), math.ceil(rows * zoom)
    width, height = max(shown_width + 2 * MARGIN, LEAST_WIDTH), shown_height + MARGIN + HEADING
    figure.set_dpi(DPI)
    figure.set_size_inches(width / DPI, height / DPI)

    left = (width - shown_width) // 2
    axes = figure.add_axes((left / width, MARGIN / height, shown_width / width, shown_height / height))
    axes.imshow(sheet.pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest", origin="upper")
    if zoom >= 3:
        axes.vlines([seam - 0.5 for seam in sheet.seams], -0.5, rows - 0.5, color="black", linewidth=72 / DPI)
    axes.set_title(sheet.title, pad=10, **LITERAL)
    axes.set_axis_off()
