"""From stored images to what the net reads: the crops and the mean that the run's provider used in a test."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.api.arrays import as_numbers
from gpumodel.api.errors import InputError
from gpumodel.checkpoint import Checkpoint
from gpumodel.interop.export import Input
from gpumodel.interop.export.preprocessing import NormalisedInput, Preprocessing, holds_vectors
from gpumodel.model.pixel_targets import per_pixel_target
from gpumodel.model.stored import imported_version
from gpumodel.net import Net, Shape
from gpumodel.net.errors import quoted
from providers import PixelBatch
from providers.augmentation import TEST_VIEWS, Averaging, with_views
from providers.checks import Matrix
from providers.geometry import View, fixed_placements, nine_views, ten_views
from providers.recipe import Recipe

Images = Sequence[NDArray[Any]] | NDArray[Any]  # each (height, width, channels); they may differ in size

MULTIVIEW = "multiview"


class Intake:
    def __init__(self, checkpoint: Checkpoint, net: Net, data_path: Path | None, data_provider: str | None) -> None:
        preprocessing = Preprocessing(checkpoint, net, data_path, data_provider)
        self._checkpoint, self._provider_name = checkpoint, preprocessing.provider_name
        self.record, self.data_path = preprocessing.record, preprocessing.folder
        self.class_names, self.notes = preprocessing.class_names, preprocessing.notes
        width, shape = net.matrices.get(0, 1), net.data.shapes.get(0)
        first = preprocessing.stored_input(Input("x", shape if shape and shape.size == width else Shape(width)), None)
        self.shape = first.shape
        self.sides = (self.shape.size,) if holds_vectors(self.shape) else tuple(first.sides)
        self.has_mean = first.mean is not None
        mean = (
            np.zeros((self.shape.channels, self.shape.height, self.shape.width)) if first.mean is None else first.mean
        )
        self._mean = np.ascontiguousarray(mean.transpose(1, 2, 0), np.float32)
        self._scale = first.scale if isinstance(first, NormalisedInput) else 1.0
        self._takes_pixels = first.dtype == "uint8" and self.has_mean
        self._preprocessing, self._net = preprocessing, net

    @property
    def takes_images(self) -> bool:
        return min(self.shape.height, self.shape.width) > 1

    def recipe(self) -> Recipe:
        if not (recipe := self._preprocessing.recipe):
            raise InputError(
                f"{self._checkpoint['path']} does not say how to turn an image file into its input. A net that was "
                "trained on other values than 8-bit pixels takes arrays, from Python; see docs/python.md."
                + " For one of cuda-convnet's, give --data-path."
                * bool(imported_version(self._checkpoint))
            )
        return recipe

    def images(self, given: ArrayLike) -> NDArray[Any]:
        """An array in any of the accepted forms, as (cases, height, width, channels)."""
        array = as_numbers(given, "x")
        channels, height, width = self.shape.channels, self.shape.height, self.shape.width
        if array.shape[1:] == (self.shape.size,):
            array = array.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        elif _without_ones(array.shape[1:]) == _without_ones((height, width, channels)):
            array = array.reshape(-1, height, width, channels)
        else:
            cure = "For one case, give x[None]." if array.size == self.shape.size else "Resize or transpose it."
            raise InputError(
                f"x has shape {array.shape}, but the model takes (cases, {str(list(self.sides))[1:-1]}). {cure}"
            )
        self.check_scale(array)
        return array

    def check_scale(self, values: NDArray[Any]) -> None:
        """Refuses pixels of 0 to 1 where the run had 0 to 255, the reverse, and raw ones that it cannot prepare."""
        if (
            self.notes
            and values.size
            and (values.dtype == np.uint8 or (self._preprocessing.lacks_mean and _look_raw(values)))
        ):
            raise InputError(f"These are raw pixels, and the model cannot prepare them. {self.notes[0]}")
        if not (self.has_mean and values.size):
            return
        mean = np.abs(self._mean).max()
        if self._takes_pixels and values.dtype.kind == "f" and 0 < values.max() <= 1 < mean:
            raise InputError("The images have no value above 1, but the model was trained on 0 to 255. Scale them up.")
        if not self._takes_pixels and self.takes_images and values.dtype == np.uint8 and 0 < mean <= 1 < values.max():
            raise InputError(
                "The images are 8-bit pixels, but the model was trained on small numbers, such as 0 to 1. "
                "Scale them as its training images were, and give them as floats."
            )

    def choose_views(self, multiview: bool, tta: str | None) -> str:
        """MULTIVIEW, or a value of --tta. If neither is asked for, it is the one that the run's tests used."""
        views = self._views_asked_for(multiview, tta)
        if views != "off" and not self.takes_images:
            raise InputError("tta and multiview move images, and this net takes vectors. Leave them out.")
        if views != "off" and (layer := per_pixel_target(self._net, self.class_names)):
            raise InputError(
                f"The net predicts values for the image's pixels (layer {quoted(layer)}), and those of moved views "
                'cannot be averaged. Leave out multiview, and give --tta off, or in Python tta="off".'
            )
        return views

    def _views_asked_for(self, multiview: bool, tta: str | None) -> str:
        if tta not in (None, *TEST_VIEWS):
            raise InputError(f"tta={tta!r} is not one of {', '.join(TEST_VIEWS)}.")
        if not multiview:
            return tta or self._preprocessing.test_views
        if tta not in (None, "off"):
            raise InputError("tta and multiview each choose the views to average. Give one of them.")
        if not self._reads_jpegs and self._mean.size == self.shape.size:
            raise InputError(
                "The net was trained on whole images, so there are no views to average. Drop multiview, or use tta."
            )
        return MULTIVIEW

    def averaging(self, views: str) -> Averaging:
        if views == MULTIVIEW:
            return Averaging.of_crops(len(self._views(self.shape.height, self.shape.width)))
        return Averaging.of_tta(views)

    def matrices(self, images: Images, views: str) -> Iterator[Matrix]:
        """One for each view."""
        if views == MULTIVIEW:
            batches = (self._crops(images, view) for view in range(self.averaging(views).views))
        else:
            centres = self._crops(images, None)
            batches = (centres if views == "off" else with_views(centres, [view]) for view in TEST_VIEWS[views])
        for batch in batches:
            yield batch if batch.pixels.dtype == np.uint8 and self.takes_images else batch.to_matrix()

    def _crops(self, images: Images, view: int | None) -> PixelBatch:
        """One of the provider's views of each image, or else its centre."""
        height, width, _ = self._mean.shape
        places = {size: self._place(size[0], size[1], view) for size in {image.shape[:2] for image in images}}
        crops = np.empty((len(images), *self._mean.shape), np.uint8 if images[0].dtype == np.uint8 else np.float32)
        for crop, image in zip(crops, images, strict=True):
            top, left, mirrored = places[image.shape[:2]]
            crop[...] = image[top : top + height, left : left + width][:, :: -1 if mirrored else 1]
        return PixelBatch(crops, fixed_placements(len(crops), [(0, 0, 0)]), self._mean, scale=self._scale)

    def _place(self, height: int, width: int, view: int | None) -> View:
        if view is None:
            return (height - self._mean.shape[0]) // 2, (width - self._mean.shape[1]) // 2, 0
        return self._views(height, width)[view]

    def _views(self, height: int, width: int) -> list[View]:
        rows, columns = height - self._mean.shape[0], width - self._mean.shape[1]
        dialect = imported_version(self._checkpoint) or self._checkpoint["model_state"].get("data_dialect")
        if dialect == 2 and not self._reads_jpegs and self._provider_name != "cifar-cropped":
            return nine_views(rows // 2, columns // 2)
        return ten_views(rows, columns)

    @property
    def _reads_jpegs(self) -> bool:
        return self._provider_name == "image" or bool((self.record.get("recipe") or {}).get("jpeg_quality"))


def _look_raw(values: NDArray[Any]) -> bool:
    return bool(values.min() >= 0 and values.max() > 1 and not (values % 1).any())


def _without_ones(shape: Sequence[int]) -> list[int]:
    """Axes of length 1 make no difference to the order of the values."""
    return [length for length in shape if length != 1]
