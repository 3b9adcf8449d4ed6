"""From the caller's arrays and files to what the net reads, with the crops and the mean of the run's tests."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.errors import UserError
from gpumodel.inference.pixel_targets import per_pixel_target
from gpumodel.inference.trained import TrainedNet
from gpumodel.net import Net, Shape
from gpumodel.net.errors import quoted
from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.data import Data
from providers import PixelBatch
from providers.augmentation import TEST_VIEWS, Averaging, with_views
from providers.checks import Matrix
from providers.datasets.parallel import map_items
from providers.decoding import UnreadableImage
from providers.geometry import View, fixed_placements, nine_views, ten_views
from providers.levels import WHOLE_RANGE
from providers.recipe import Recipe, StoredImage, store_image, stored_pixels

StoredImages = Sequence[NDArray[Any]] | NDArray[Any]  # each (height, width, channels); they may differ in size

MULTIVIEW = "multiview"


class InputError(UserError, ValueError):
    """The model cannot take this data, or do this with it."""


def as_numbers(given: ArrayLike, name: str) -> NDArray[Any]:
    """Makes the caller's cases a NumPy array, and refuses any that hold more than finite numbers."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name}: the cases differ in shape. Give them all one size.") from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InputError(f"{name}: holds {array.dtype} of shape {array.shape}. Give numbers, with cases on axis 0.")
    if array.dtype.kind == "f" and array.size:
        within, largest = tuple(range(1, array.ndim)), np.finfo(np.float32).max
        sound = (array.min(axis=within) >= -largest) & (array.max(axis=within) <= largest)
        if not sound.all():
            raise InputError(f"{name}: case {sound.argmin()} holds NaN or infinity. Correct or remove it.")
    return array


class Preprocessor:
    """Makes matrix 0. An export builds the same steps into its graph, from `shape`, `mean` and `scale`."""

    def __init__(self, trained: TrainedNet) -> None:
        self._trained, self._record = trained, trained.preprocessing
        record, net = self._record, trained.net
        self.mean: NDArray[Any] | None = None  # (channels, height, width): a crop of its size is cut, less this
        self.scale: NDArray[np.float32] | None = None  # (channels,): factors after that
        if record.mean is None or not record.stored_shape:
            self.shape = (trained.lacks_mean and _shape_read_by_layers(net)) or served_shape(net, 0)
        else:
            self.shape, self.mean = Shape(*record.stored_shape), record.mean - np.float32(record.offset or 0)
            self.scale = record.normalisation.for_channels(len(self.mean)).scale if record.normalisation else None
        channels, height, width = self.shape.channels, self.shape.height, self.shape.width
        self.takes_images = min(height, width) > 1
        self.takes_vectors = channels == height == 1  # the providers describe a vector as one row of grey pixels
        self.takes_pixels = self.mean is not None and record.pixel_type == "uint8" and not self.takes_vectors
        is_flat = self.takes_vectors or self.shape.pixels == 1
        self.sides: tuple[int, ...] = (self.shape.size,) if is_flat else (height, width, channels)
        if height == 1 and len(self.sides) == 3:  # a signal
            self.sides = (width, channels)
        self.recipe = record.recipe if self.mean is not None and record.pixel_type == "uint8" else None
        planes = np.zeros((channels, height, width)) if self.mean is None else self.mean
        self._mean = np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)

    # Files and arrays

    def require_recipe(self) -> Recipe:
        if not self.recipe:
            raise InputError(
                f"{self._trained.source} does not say how to turn an image file into its input. A net that was "
                "trained on other values than 8-bit pixels takes arrays, from Python or .npy files."
                + " For one of cuda-convnet's, give --data-path."
                * bool(self._trained.checkpoint.imported_version)
            )
        return self.recipe

    def decode(
        self, files: Sequence[Path], on_unreadable: Callable[[UnreadableImage], None] | None
    ) -> Iterator[tuple[int, StoredImage, NDArray[np.uint8]]]:
        """Yields each readable file's place in the list, what a batch would store of it, and the pixels of that."""
        recipe = self.require_recipe()

        def attempt(file: Path) -> tuple[StoredImage, NDArray[np.uint8]] | UnreadableImage:
            try:
                stored = store_image(file, recipe)
                return stored, stored_pixels(stored)
            except UnreadableImage as error:
                return error

        for place, result in enumerate(map_items(attempt, files)):
            if not isinstance(result, UnreadableImage):
                yield place, *result
            elif on_unreadable:
                on_unreadable(result)
            else:
                raise result

    def images(self, given: ArrayLike) -> NDArray[Any]:
        """Reshapes an array in any of the accepted forms to (cases, height, width, channels)."""
        array = as_numbers(given, "x")
        channels, height, width = self.shape.channels, self.shape.height, self.shape.width
        sides = _without_ones(array.shape[1:])
        is_last = sides == _without_ones((height, width, channels))
        is_first = sides == _without_ones((channels, height, width)) and (self._trained.channels_first or not is_last)
        if is_first or array.shape[1:] == (self.shape.size,):
            array = array.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        elif is_last:
            array = array.reshape(-1, height, width, channels)
        else:
            cure = "For one case, give x[None]." if array.size == self.shape.size else "Resize or transpose it."
            raise InputError(
                f"x has shape {array.shape}, but the model takes (cases, {str(list(self.sides))[1:-1]}). {cure}"
            )
        self.check_scale(array)
        return array

    def check_scale(self, values: NDArray[Any]) -> None:
        """Refuses pixels on another scale than the run's, and raw ones that it cannot prepare."""
        if not values.size:
            return
        notes = self._trained.notes
        if notes and (values.dtype == np.uint8 or (self._trained.lacks_mean and _look_raw(values))):
            raise InputError(f"These are raw pixels, and the model cannot prepare them. {notes[0]}")
        mean = np.abs(self._mean).max()
        if self.takes_pixels and values.dtype.kind == "f" and 0 < values.max() <= 1 < mean:
            raise InputError("The images have no value above 1, but the model was trained on 0 to 255. Scale them up.")
        if self.takes_pixels and values.dtype.kind in "iu" and (values.max() > 255 or self._are_deep(values)):
            raise InputError(
                "The images have more than 8 bits, but the model was trained on 0 to 255. "
                "Scale them to that and give them as uint8, or give their files."
            )
        if not self.takes_pixels and self.takes_images and values.dtype == np.uint8 and 0 < mean <= 1 < values.max():
            raise InputError(
                "The images are 8-bit pixels, but the model was trained on small numbers, such as 0 to 1. "
                "Scale them as its training images were, and give them as floats."
            )

    def _are_deep(self, values: NDArray[Any]) -> bool:
        """Whether they are typed like the run's own files of 10 to 14 bits, since a dark one may stay below 256."""
        return values.dtype == np.uint16 and self.recipe is not None and self.recipe.levels not in (None, WHOLE_RANGE)

    # Views

    def choose_views(self, multiview: bool, tta: str | None) -> str:
        """Gives MULTIVIEW, or a value of --tta: if neither is asked for, the one that the run's tests used."""
        views = self._views_asked_for(multiview, tta)
        if views != "off" and not self.takes_images:
            raise InputError("tta and multiview move images, and this net takes vectors. Leave them out.")
        if views != "off" and (layer := per_pixel_target(self._trained.net, self._record.class_names)):
            raise InputError(
                f"The net predicts values for the image's pixels (layer {quoted(layer)}), and those of moved views "
                'cannot be averaged. Leave out multiview, and give --tta off, or in Python tta="off".'
            )
        return views

    def _views_asked_for(self, multiview: bool, tta: str | None) -> str:
        if tta not in (None, *TEST_VIEWS):
            raise InputError(f"tta={tta!r} is not one of {', '.join(TEST_VIEWS)}.")
        if not multiview:
            return tta or self._trained.test_views
        if tta not in (None, "off"):
            raise InputError("tta and multiview each choose the views to average. Give one of them.")
        if self.mean is None or not self._record.views:
            raise InputError(
                "The net was trained on whole images, so there are no views to average. Drop multiview, or use tta."
            )
        return MULTIVIEW

    def averaging(self, views: str) -> Averaging:
        return Averaging.of_crops(self._record.views or 1) if views == MULTIVIEW else Averaging.of_tta(views)

    def matrices(self, images: StoredImages, views: str) -> Iterator[Matrix]:
        """Yields matrix 0 for each view."""
        if views == MULTIVIEW:
            batches = (self._crops(images, view) for view in range(self.averaging(views).views))
        else:
            centres = self._crops(images, None)
            batches = (centres if views == "off" else with_views(centres, [view]) for view in TEST_VIEWS[views])
        for batch in batches:
            yield batch if batch.pixels.dtype == np.uint8 and self.takes_images else batch.to_matrix()

    def centres(self, images: StoredImages) -> NDArray[Any]:
        """Gives (cases, height, width, channels): what the net sees of each image, before the mean is subtracted."""
        return self._crops(images, None).pixels

    def _crops(self, images: StoredImages, view: int | None) -> PixelBatch:
        """Cuts one of the provider's views of each image, or else its centre."""
        height, width, _ = self._mean.shape
        places = {size: self._place(size[0], size[1], view) for size in {image.shape[:2] for image in images}}
        crops = np.empty((len(images), *self._mean.shape), np.uint8 if images[0].dtype == np.uint8 else np.float32)
        for crop, image in zip(crops, images, strict=True):
            top, left, mirrored = places[image.shape[:2]]
            crop[...] = image[top : top + height, left : left + width][:, :: -1 if mirrored else 1]
        scale = 1.0 if self.scale is None else self.scale
        return PixelBatch(crops, fixed_placements(len(crops), [(0, 0, 0)]), self._mean, scale=scale)

    def _place(self, height: int, width: int, view: int | None) -> View:
        rows, columns = height - self._mean.shape[0], width - self._mean.shape[1]
        if view is None:
            return rows // 2, columns // 2, 0
        return (nine_views(rows // 2, columns // 2) if self._record.views == 9 else ten_views(rows, columns))[view]


def served_shape(net: Net, matrix: int) -> Shape:
    """Gives the shape in which the run's provider served a matrix's cases, or else that of a vector."""
    width, shape = net.matrices.get(matrix, 1), net.data.shapes.get(matrix)
    return shape if shape and shape.size == width else Shape(width)


def _shape_read_by_layers(net: Net) -> Shape | None:
    """cuda-convnet's data layers have no shape, but the first layer that takes matrix 0 as an image has one."""
    for layer in net.layers.values():
        for index, source in enumerate(layer.sources):
            if isinstance(source, Data) and source.matrix == 0 and source.outputs == source.width:
                if isinstance(layer, FilterLayer):
                    return layer.banks[index].image
                if isinstance(layer, ImageLayer):
                    return layer.image
    return None


def _look_raw(values: NDArray[Any]) -> bool:
    return bool(values.min() >= 0 and values.max() > 1 and not (values % 1).any())


def _without_ones(shape: Sequence[int]) -> list[int]:
    """Axes of length 1 make no difference to the order of the values."""
    return [length for length in shape if length != 1]
