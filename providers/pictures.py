"""What the providers of images share: the 8-bit path, and its float twin."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import as_floats
from providers.augmentation import TEST_VIEWS, Augmentation, with_views
from providers.base import Batch, LabeledDataProvider, Shape
from providers.errors import DataProviderException, UserError
from providers.folder import BATCH_META_FILE
from providers.geometry import Size
from providers.normalisation import MEASURED, Normalisation
from providers.params import int_param
from providers.pixels import MixedLabels, PixelBatch
from providers.preprocessing import TRAINED_ON, Preprocessing
from providers.recipe import Recipe
from providers.tasks import CLASSES, task_of

MEASURED_VALUES = 1 << 23  # of the first batch, for --normalize data


class PictureProvider(LabeledDataProvider, ABC):
    """A case is `crop - mean + offset`, or with a normalisation `(crop - mean) / std`."""

    stored_shape: Shape
    crop_size: Size
    data_mean: Any
    has_applied_options = False  # whether batches have passed through `_augmented`
    _stores_longer_sides = False  # whether an image may be wider or higher than `stored_shape`

    @abstractmethod
    def _next_matrices(self) -> Batch:
        """Matrix 0 is a `PixelBatch` wherever the data allows."""

    @abstractmethod
    def _mean_and_offset(self) -> tuple[Any, float]:
        """The mean is one number or a flat image of the crop's size. It is asked for anew, as subclasses edit it."""

    @abstractmethod
    def _sample_images(self, count: int) -> NDArray[Any]:
        """(images, height, width, channels): about as many, from all over the range's first batch."""

    def get_next_batch(self) -> Batch:
        epoch, batchnum, (images, *others) = self._next_matrices()
        if any(isinstance(matrix, MixedLabels) for matrix in others):
            raise DataProviderException(
                "--mixup and --cutmix give each case two labels, which the plain matrices of get_next_batch cannot "
                "hold. Leave them out, or do without your own get_next_batch, batch hooks and driver."
            )
        return epoch, batchnum, [images.to_matrix() if isinstance(images, PixelBatch) else images, *others]

    def get_next_device_batch(self) -> Batch:
        return self.get_next_batch() if self._customised else self._next_matrices()

    def get_data_dims(self, idx: int = 0) -> int:
        if idx == 0:
            return math.prod(self._case_shape)
        return 1 if self._task == CLASSES else self.get_num_classes()

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        fits = idx == 0 and self.get_data_dims(idx=0) == math.prod(self._case_shape)
        return self._case_shape if fits else None

    def get_plottable_data(self, data: NDArray[Any] | PixelBatch, add_mean: bool = True) -> NDArray[np.float32]:
        """Matrix 0 as (cases, height, width, 3) in 0..1. With under three channels, the first is shown as grey."""
        matrix = data.to_matrix() if isinstance(data, PixelBatch) else data
        images = matrix.reshape(*self._case_shape, -1).transpose(3, 1, 2, 0)
        if add_mean:
            images = images / self._scale + self._device_mean()
        colours = [0, 1, 2] if self._case_shape[0] >= 3 else [0, 0, 0]
        return np.clip(images[..., colours] / 255, 0, 1).astype(np.float32)

    def describe_preprocessing(self) -> dict[str, Any]:
        record = replace(Preprocessing.of_meta(self.batch_meta), task=self._task, normalisation=self._normalisation)
        if self._customised:
            return record.describe()
        with suppress(UserError):  # a folder may hold only its meta, and a bad batch is reported when it is served
            record = replace(record, pixel_type="uint8" if self.has_8bit_images else "float32")
        is_cropped = self._stores_longer_sides or self._case_shape != self.stored_shape
        return replace(
            record,
            data_mean=None,  # `mean` is the part of it that is used
            stored_shape=list(self.stored_shape),
            crop_shape=list(self._case_shape),
            mean=self._mean_image(),
            offset=self._offset,
            recipe=self.image_recipe(),
            views=getattr(self, "num_views", 0) if is_cropped else 0,
        ).describe()

    def image_moves(self) -> dict[str, str]:
        """What takes the pixels of its images to other places, each with the way to stop that."""
        if self._customised and not self.has_applied_options:  # a subclass that makes its own batches
            return {}
        if self.test:
            views = {"--multiview-test": "leave out --multiview-test"} if self.multiview else {}
            return views | ({"--tta": "give --tta off"} if self.dp_params.get("test_views") else {})
        augmentation = self._augmentation or Augmentation()
        moves = {option: f"leave out {option}" for option in augmentation.moving_options}
        if augmentation.mirrors or (augmentation.flip == "auto" and self.mirrors and self._augments):
            moves["--flip" if augmentation.mirrors else "the provider's mirroring"] = "give --flip off"
        if self.crop_size != self.stored_shape[1:] and not augmentation.resized_crop:
            moves["random crops"] = "take whole images, with --inner-size 0 or --crop-border 0"
        return moves

    def image_recipe(self) -> Recipe | None:
        """A meta says None if its values did not come from image files."""
        if "recipe" not in self.batch_meta:
            return self._usual_recipe()
        description = self.batch_meta["recipe"]
        return Recipe.from_description(description) if isinstance(description, dict) else None

    def _usual_recipe(self) -> Recipe | None:
        shape = self.get_data_shape()
        channels, height, width = self.stored_shape
        return Recipe(height, width, channels) if shape and channels in (1, 3) else None

    @property
    def _augments(self) -> bool:
        """Whether it crops and mirrors training images of its own accord."""
        return True

    @property
    def _task(self) -> str:
        return task_of(self.batch_meta)

    @property
    def inner_size(self) -> int:
        return self.crop_size[0]

    @inner_size.setter
    def inner_size(self, side: int) -> None:
        self.crop_size = side, side

    @property
    def _case_shape(self) -> Shape:
        return self.stored_shape[0], *self.crop_size

    @property
    def _customised(self) -> bool:
        return self._replaces(PictureProvider, "get_next_batch")

    @property
    def _meta_path(self) -> str:
        return f"{self.data_dir}/{BATCH_META_FILE}"

    def _set_up(self, stored: Shape, crop: Size, views: int | None) -> None:
        self.stored_shape, self.crop_size = stored, crop
        self.num_colors, self.img_size, _ = stored
        self.border_size = (self.img_size - self.inner_size) // 2
        self.batches_generated = 0
        self.mirrors = bool(int_param(self.dp_params, "mirror", self.batch_meta.get("mirror", 1)))
        self.multiview = bool(views and self.test and self.dp_params["multiview_test"])
        self.data_mult = views if views and self.multiview else 1
        if views:
            self.num_views = views

    def _stored_mean(self) -> NDArray[np.float32]:
        mean = as_floats(self._meta_entry("data_mean", "the mean image"), f"{self._meta_path}: 'data_mean'")
        if not np.isfinite(mean).all():
            raise DataProviderException(f"{self._meta_path}: 'data_mean' holds NaN or infinity. Compute it again.")
        return mean

    @property
    def _augmentation(self) -> Augmentation | None:
        augmentation = self.dp_params.get("augmentation")
        return augmentation if isinstance(augmentation, Augmentation) and not self.test else None

    def _augmented(self, images: PixelBatch, targets: list[Any], epoch: int, batchnum: int) -> list[Any]:
        """A batch's matrices, as the options for normalisation, augmentation and test views want them."""
        self.has_applied_options = True
        if self._normalisation:
            images = replace(images, scale=images.scale * self._scale)
        if augmentation := self._augmentation:
            return augmentation.apply(images, targets, self.dp_params["seed"], epoch, batchnum)
        if self.test and (name := self.dp_params.get("test_views")) in TEST_VIEWS:
            views = list(TEST_VIEWS[name])
            return [with_views(images, views), *(np.tile(matrix, len(views)) for matrix in targets)]
        return [images, *targets]

    @property
    def _normalisation(self) -> Normalisation | None:
        """It is measured once, by the provider that is asked first, for all that share `dp_params`."""
        if self.dp_params.get("normalisation") == MEASURED:
            images = self._sample_images(max(MEASURED_VALUES // math.prod(self.stored_shape), 1))
            self.dp_params["normalisation"] = Normalisation.measure(images)
        normalisation = self.dp_params.get("normalisation")
        return normalisation.for_channels(self.stored_shape[0]) if isinstance(normalisation, Normalisation) else None

    @property
    def _scale(self) -> NDArray[np.float32] | float:
        return normalisation.scale if (normalisation := self._normalisation) else 1.0

    @property
    def _offset(self) -> float:
        return 0.0 if self._normalisation else self._mean_and_offset_in_use()[1]

    def _mean_and_offset_in_use(self) -> tuple[Any, float]:
        """Those that the net was trained with come before the data's own."""
        record = self.dp_params.get(TRAINED_ON)
        if record and np.shape(record.mean) == self._case_shape:
            return record.mean, record.offset or 0.0
        return self._mean_and_offset()

    def _mean_image(self) -> NDArray[np.float32]:
        if normalisation := self._normalisation:
            return normalisation.mean_image(*self.crop_size)
        mean = np.array(self._mean_and_offset_in_use()[0], np.float32)
        if mean.size == 1:
            return np.full(self._case_shape, mean.item(), np.float32)
        if mean.size != math.prod(self._case_shape):
            raise DataProviderException(
                f"{type(self).__name__}: the mean has {mean.size} values, but a crop of shape {self._case_shape} "
                f"has {math.prod(self._case_shape)}. Set the mean and the crop's size together."
            )
        return mean.reshape(self._case_shape)

    def _device_mean(self) -> NDArray[np.float32]:
        mean = self._mean_image() - np.float32(self._offset)
        return np.ascontiguousarray(mean.transpose(1, 2, 0))
