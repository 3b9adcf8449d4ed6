"""Providers of images that are stored uncompressed, all of one size."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers import geometry
from providers.arrays import as_floats, cases_first, require_numbers
from providers.base import Batch, LabeledMemoryDataProvider, Shape
from providers.cache import Arrays, BatchCache
from providers.checks import check_labels
from providers.errors import DataProviderException
from providers.folder import refuse_cifar_download
from providers.geometry import Size, View
from providers.pictures import PictureProvider
from providers.pixels import PixelBatch
from providers.sides import picture_size_text
from providers.tasks import CLASSES, PLACES, stated_task, target_matrix


class CIFARDataProvider(PictureProvider, LabeledMemoryDataProvider):
    """Serves uncompressed images minus the mean; in dialect 2 as mirrored crops, and minus `scalar_mean` too."""

    _renumbers_classes = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if "data_mean" not in self.batch_meta:
            refuse_cifar_download(self.data_dir)
        mean = self._stored_mean()
        dims = mean.size if mean.size > 1 else int(self._meta_entry("num_vis", "the number of values in a case"))
        shape = geometry.stored_shape(self.batch_meta, dims, self._meta_path)
        if shape is None and self._augments:
            raise DataProviderException(
                f"{self._meta_path}: {dims} values make no square image of 1 or 3 channels. "
                "Add 'img_size' (a side, or (height, width)) to the meta."
            )
        self._is_flat = shape is None
        stored = shape or (1, 1, dims)
        self._set_up(stored, self._choose_crop(stored), len(self._views(0, 0)) or None)
        self.data_mean = geometry.centre_cut(np.resize(mean, dims), stored, self.crop_size)
        self._cache = BatchCache(self.dp_params)

    @property
    def label_task(self) -> str | None:
        return None if self._customised else stated_task(self.batch_meta)

    @property
    def has_8bit_images(self) -> bool:
        """Loads the current batch to find out."""
        if self._customised or self._serves_data_dic or self._is_flat:
            return False
        return bool(self._current_arrays()[0].dtype == np.uint8)

    @cached_property
    def cropped_data(self) -> list[NDArray[np.float32]]:
        """Two buffers for subclasses that crop for themselves."""
        cases = self.data_dic[0]["data"].shape[1] * self.data_mult
        return [np.zeros((self.get_data_dims(), cases), np.float32) for _ in range(2)]

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        return None if self._is_flat else super().get_data_shape(idx)

    def preview_batch(self, batchnum: int) -> list[Any]:
        if self._customised or self._data_dic is not None:
            return []
        pixels, labels = self._cache.get(batchnum, self._load_arrays, keep=batchnum in self.batch_range)
        if pixels.dtype == np.uint8:
            return [None, labels]
        placements = self._placements(len(pixels), self.batch_rng(self.curr_epoch, batchnum))
        return [PixelBatch(pixels, placements, self._device_mean()).to_matrix(), labels]

    def image_columns(self, stored: object, path: str) -> NDArray[Any]:
        """A batch's 'data' as (dims, images), whichever way round it is stored."""
        if isinstance(stored, list) and stored and isinstance(stored[0], bytes | str):
            raise DataProviderException(f"{path}: holds encoded images, not pixels. Use --data-provider image.")
        data, dims = require_numbers(stored, f"{path}: 'data'"), math.prod(self.stored_shape)
        if data.size == 0:
            raise DataProviderException(f"{path}: the batch is empty. Make it again, or leave it out of the range.")
        if data.ndim != 2 or dims not in data.shape:
            raise DataProviderException(
                f"{path}: 'data' has shape {data.shape}, but the meta describes images of {dims} values. "
                f"Store it as ({dims}, images)."
            )
        if len(data) != dims or (data.shape[1] == dims and self.batch_meta.get("data_in_rows")):
            return data.T
        return data

    @property
    def _augments(self) -> bool:
        return bool(self.dp_params["dialect"] == 2)

    @property
    def _serves_data_dic(self) -> bool:
        """Whether batches come from `data_dic`, which a subclass may have edited. With augmentation they cannot."""
        return self._data_dic is not None and not self._augments

    def _choose_crop(self, stored: Shape) -> Size:
        return geometry.crop_size(stored, self.dp_params["inner_size"] if self._augments else 0, self.data_dir)

    def _views(self, rows: int, columns: int) -> list[View]:
        """The views of a multiview test, given the borders round the centre crop."""
        return geometry.nine_views(rows, columns) if self._augments else []

    def _mean_and_offset(self) -> tuple[Any, float]:
        return self.data_mean, -self.dp_params["scalar_mean"] if self._augments else 0.0

    def _next_matrices(self) -> Batch:
        self.batches_generated += 1
        if self._serves_data_dic:
            entry = self.data_dic[self.batch_idx]
            return *self._take_turn(), [np.array(entry[key], np.float32) for key in ("data", "labels")]
        pixels, labels = self._current_arrays()
        resident = self._data_dic is None and self.curr_batchnum in self._cache
        epoch, batchnum = self._take_turn()
        placements = self._placements(len(pixels), self.batch_rng(epoch, batchnum))
        crops = PixelBatch(pixels, placements, self._device_mean(), resident=resident)
        images, targets = self._augmented(crops, [labels.copy()], epoch, batchnum)
        is_8bit = pixels.dtype == np.uint8 and not self._is_flat
        return epoch, batchnum, [images if is_8bit else images.to_matrix(), targets]

    def _sample_images(self, count: int) -> NDArray[Any]:
        pixels = self._cache.get(self.batch_range[0], self._load_arrays)[0]
        return pixels[:: math.ceil(len(pixels) / count)]

    def _placements(self, images: int, rng: np.random.Generator) -> NDArray[np.int32]:
        rows, columns = ((side - crop) // 2 for side, crop in zip(self.stored_shape[1:], self.crop_size, strict=True))
        views = self._views(rows, columns) if self.multiview else [(rows, columns, 0)]
        placements = geometry.fixed_placements(images, views)
        if self._augments and not self.test:
            placements[:, 1:] = rng.integers([2 * rows + 1, 2 * columns + 1, 1 + self.mirrors], size=(images, 3))
        return placements

    def _current_arrays(self) -> Arrays:
        if self._data_dic is None:
            return self._cache.get(self.curr_batchnum, self._load_arrays)
        return self._as_arrays(self.data_dic[self.batch_idx], self.curr_batchnum)

    def _load_arrays(self, batchnum: int) -> Arrays:
        return self._as_arrays(self.whole_batch(batchnum, "data", "labels"), batchnum)

    def _as_arrays(self, batch: dict[str, Any], batchnum: int) -> Arrays:
        data, labels = self._in_columns(batch, batchnum)
        channels, height, width = self.stored_shape
        pixels = cases_first(data, channels, np.uint8 if data.dtype == np.uint8 else np.float32)
        return [pixels.reshape(-1, height, width, channels), labels]

    def _load_entry(self, batchnum: int) -> Any:
        batch = self.whole_batch(batchnum, "data", "labels")
        data, batch["labels"] = self._in_columns(batch, batchnum)
        batch["data"] = np.ascontiguousarray(data)
        if not self._augments:
            batch["data"] = np.subtract(batch["data"], self._mean_image().reshape(-1, 1), dtype=np.float32)
        return batch

    def _in_columns(self, batch: dict[str, Any], batchnum: int) -> Arrays:
        """The images as (dims, images), and their labels, repeated for each view."""
        path = self.get_data_file_name(batchnum)
        data = self.image_columns(batch["data"], path)
        if self._task == CLASSES:
            labels = as_floats(batch["labels"], f"{path}: 'labels'").reshape(1, -1)
            if places := self.batch_meta.get(PLACES):
                check_labels(labels, len(places), path)
                labels = np.array(places, np.float32)[labels.astype(int)]
        else:
            labels = target_matrix(batch["labels"], self.batch_meta, path)
        images = data.shape[1]
        if labels.shape[1] == images:
            labels = np.tile(labels, self.data_mult)
        if labels.shape[1] != images * self.data_mult:
            raise DataProviderException(f"{path}: has {images} images but {labels.shape[1]} labels. Give one for each.")
        return [data, labels]


class CroppedCIFARDataProvider(CIFARDataProvider):
    """Serves mirrored crops that leave out `crop_border` pixels on each side, minus the mean."""

    @property
    def _augments(self) -> bool:
        return True

    def _choose_crop(self, stored: Shape) -> Size:
        border, (_, height, width) = self.dp_params["crop_border"], stored
        if not 0 <= 2 * border < min(height, width):
            raise DataProviderException(
                f"{self.data_dir}: --crop-border={border} doesn't fit images of {picture_size_text(height, width)}. "
                f"Use 0 to {(min(height, width) - 1) // 2}."
            )
        return height - 2 * border, width - 2 * border

    def _views(self, rows: int, columns: int) -> list[View]:
        return geometry.ten_views(2 * rows, 2 * columns)

    def _mean_and_offset(self) -> tuple[Any, float]:
        return self.data_mean, 0.0
