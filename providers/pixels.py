"""The 8-bit path: images travel as bytes, and the device crops, augments and centres them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cases = slice | NDArray[np.integer]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]

BORDERS = ("none", "zeros", "reflect")  # in the order of the C interface

ARRAY_TYPES: dict[str, type] = {
    "pixels": np.uint8,
    **dict.fromkeys(("placements", "sizes", "cutouts", "blends"), np.int32),
    **dict.fromkeys(("mean", "tint", "scale", "colours", "opacities"), np.float32),
}
_ONE_FOR_EACH_CROP = ("placements", "sizes", "colours", "tint", "cutouts")


@dataclass(frozen=True, eq=False)
class PixelBatch:
    """Stands for a float32 (dims, cases) matrix whose column i is `(crop_i - mean + tint[i]) * scale`.

    A crop is resized, mirrored and recoloured before that, and its cutout is set to 0 afterwards. With `blends`, each
    column is made of two such crops. A box is (top, left, bottom, right), and the last two lie outside it.
    """

    pixels: NDArray[np.uint8]  # (images, height, width, channels), C order
    placements: Ints  # (crops, 4): image, top, left, and 1 to mirror the crop
    mean: Floats  # (crop height, crop width, channels); never mirrored
    tint: Floats | None = None  # (crops, channels)
    scale: float | Floats = 1.0  # or one for each channel
    resident: bool = False  # `pixels` never changes and is served again, so a device may keep a copy
    border: str = "none"  # what a crop finds beyond the image's edge
    sizes: Ints | None = None  # (crops, 2): the height and width that are resized, bilinearly, to the crop's
    colours: Floats | None = None  # (crops, channels, channels + 1): an affine map, clamped to 0..255
    cutouts: Ints | None = None  # (crops, 4): a box
    blends: Ints | None = None  # (cases, 6): a crop, another, and the box in which the other shows
    opacities: Floats | None = None  # (cases,), with `blends`: of the other crop

    @property
    def shape(self) -> tuple[int, int]:
        return self.mean.size, len(self.placements if self.blends is None else self.blends)

    def shape_problem(self) -> str | None:
        """What it needs and lacks, if its arrays do not fit one another. A device cannot see where they end."""
        if (self.pixels.ndim, self.mean.ndim) != (4, 3):
            return "pixels of shape (images, height, width, channels) and a mean of (height, width, channels)"
        crops, cases, channels = len(self.placements), self.shape[1], self.pixels.shape[3]
        if self.placements.shape[1:] != (4,):
            return f"placements with four numbers for each case, not of shape {self.placements.shape}"
        if self.border not in BORDERS:
            return f"one of the borders {', '.join(BORDERS)}, not {self.border!r}"
        if (self.blends is None) != (self.opacities is None):
            return "both blends and opacities, or neither"
        shapes = {
            "sizes": (crops, 2),
            "colours": (crops, channels, channels + 1),
            "tint": (crops, channels),
            "scale": (channels,) if np.ndim(self.scale) else (),
            "cutouts": (crops, 4),
            "blends": (cases, 6),
            "opacities": (cases,),
        }
        for name, shape in shapes.items():
            if (array := getattr(self, name)) is not None and np.shape(array) != shape:
                return f"{name} of shape {shape}, not {np.shape(array)}"
        return None

    def select(self, cases: Cases) -> "PixelBatch":
        if self.blends is not None and self.opacities is not None:
            return replace(self, blends=self.blends[cases], opacities=self.opacities[cases])
        arrays = {name: getattr(self, name) for name in _ONE_FOR_EACH_CROP}
        return replace(self, **{name: array[cases] for name, array in arrays.items() if array is not None})

    def images_read(self) -> Ints:
        """The places in `pixels` of the images that the cases read, each once."""
        crops = slice(None) if self.blends is None else self.blends[:, :2].ravel()
        return np.unique(self.placements[crops, 0])

    def to_matrix(self) -> Floats:
        """The same values in cuda-convnet's layout, for code that reads or edits them."""
        if self.blends is None or self.opacities is None:
            values = self._crops()
        else:
            crops = replace(self, blends=None, opacities=None)
            own, other = (crops.select(chosen)._crops() for chosen in self.blends.T[:2])
            values = _between(own, other, self._in_boxes(self.blends[:, 2:]) * self.opacities[:, None, None, None])
        return values.transpose(3, 1, 2, 0).reshape(self.shape)

    def _crops(self) -> Floats:
        pixels = self._stored(*self._places()) if self.sizes is None else self._resized(self.sizes)
        if self.colours is not None:
            weights, terms = self.colours[:, None, :, :-1], self.colours[:, None, None, :, -1]
            pixels = np.clip(pixels @ weights.swapaxes(2, 3) + terms, 0, 255)
        values: Floats = pixels - self.mean
        if self.tint is not None:
            values += self.tint[:, None, None, :]
        values *= np.asarray(self.scale, np.float32)
        if self.cutouts is not None:
            np.copyto(values, 0, where=self._in_boxes(self.cutouts))
        return values

    def _places(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The rows and the columns of each crop, in the order in which they are shown."""
        rows, columns = (np.arange(side) for side in self.mean.shape[:2])
        return rows[None], np.where(self.placements[:, 3:], columns[::-1], columns)

    def _resized(self, sizes: Ints) -> Floats:
        rows, columns = self._places()
        upper, lower, down = _neighbours(rows, sizes[:, :1])
        left, right, across = _neighbours(columns, sizes[:, 1:])
        first, second = (
            _between(self._stored(upper, side), self._stored(lower, side), down[:, :, None, None])
            for side in (left, right)
        )
        return _between(first, second, across[:, None, :, None])

    def _stored(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        """The pixels at these distances from each crop's corner."""
        image, top, left, _ = self.placements.T[..., None]
        rows, columns = (top + rows)[:, :, None], (left + columns)[:, None, :]
        last_row, last_column = self.pixels.shape[1] - 1, self.pixels.shape[2] - 1
        own_rows, own_columns = last_row - abs(last_row - abs(rows)), last_column - abs(last_column - abs(columns))
        pixels: NDArray[Any] = self.pixels[image[..., None], own_rows, own_columns]
        if self.border == "zeros":
            pixels[(own_rows != rows) | (own_columns != columns)] = 0
        return pixels

    def _in_boxes(self, boxes: Ints) -> NDArray[np.bool_]:
        """Which pixels lie in each box, as (boxes, height, width, 1)."""
        top, left, bottom, right = boxes.T[..., None, None, None]
        rows, columns = np.arange(self.mean.shape[0])[:, None, None], np.arange(self.mean.shape[1])[:, None]
        inside: NDArray[np.bool_] = ((top <= rows) & (rows < bottom)) & ((left <= columns) & (columns < right))
        return inside


def _neighbours(places: NDArray[Any], stored: Ints) -> tuple[NDArray[Any], NDArray[Any], Floats]:
    """The two of `stored` pixels between whose centres that of each place lies, and the weight of the second."""
    centres = np.maximum((places + 0.5) * stored / places.shape[1] - 0.5, 0)
    first = centres.astype(np.intp)
    return first, np.minimum(first + 1, stored - 1), (centres - first).astype(np.float32)


def _between(first: NDArray[Any], second: NDArray[Any], weight: Floats) -> Floats:
    result: Floats = first + weight * np.subtract(second, first, dtype=np.float32)
    return result


@dataclass(frozen=True, eq=False)
class MixedLabels:
    """Stands for a (1, cases) matrix of labels. cost.logreg reads all three rows, and any other layer the first."""

    rows: NDArray[np.float32]  # (3, cases): the label, the other image's label, and the other image's share

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.rows.shape[1]

    def select(self, cases: slice | NDArray[np.integer]) -> "MixedLabels":
        return MixedLabels(self.rows.T[cases].T)

    def to_matrix(self) -> NDArray[np.float32]:
        return self.rows[:1]

    def as_amounts(self) -> NDArray[np.float32]:
        """The two labels in their shares, for labels that are no class numbers."""
        own, other, share = self.rows[:, None]
        amounts: NDArray[np.float32] = own + share * (other - own)
        return amounts
