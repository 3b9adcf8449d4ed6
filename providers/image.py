"""The provider of JPEG batches."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers import geometry
from providers.arrays import as_floats
from providers.base import Batch
from providers.cache import RecycledBuffer
from providers.cores import usable_cores
from providers.errors import DataProviderException
from providers.jpeg import decode_crops
from providers.params import int_param
from providers.pictures import PictureProvider
from providers.pixels import PixelBatch
from providers.recipe import JPEG_QUALITY, Recipe
from providers.sides import picture_size_text
from providers.tasks import CLASSES, served_classes, stated_task, target_matrix


class ImageDataProvider(PictureProvider):
    """Serves crops, one label of each image, and all its labels as a matrix. Each batch is read and decoded anew."""

    _renumbers_classes = True
    _stores_longer_sides = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        side = math.isqrt(int(self._meta_entry("num_vis", "3 times the square of the shorter side")) // 3)
        is_oblong = np.size(self.batch_meta.get("img_size", side)) == 2
        stored = is_oblong and geometry.stored_shape(self.batch_meta, int(self.batch_meta["num_vis"]), self._meta_path)
        stored = stored or (3, side, side)
        self._set_up(stored, geometry.crop_size(stored, self.dp_params["inner_size"], self.data_dir), views=10)
        self.batch_size = self.batch_meta.get("batch_size")
        self.label_offset = int(self.batch_meta.get("label_offset", 0))
        self.scalar_mean = self.dp_params["scalar_mean"]
        self.color_noise_coeff = self.dp_params["color_noise"]
        self.threads = max(int_param(self.dp_params, "threads", 0), 0) or usable_cores()
        self._buffer = RecycledBuffer()

        if self.scalar_mean >= 0 and "data_mean" not in self.batch_meta:
            self.data_mean = np.full((math.prod(stored), 1), self.scalar_mean, np.float32)
        else:
            self.data_mean = self._stored_mean().reshape(-1, 1)
        if self.data_mean.size != math.prod(stored):
            raise DataProviderException(
                f"{self._meta_path}: 'data_mean' has {self.data_mean.size} values, but 'num_vis' means colour "
                f"images of {picture_size_text(*stored[1:])}, which have {math.prod(stored)}. "
                "Compute the mean again."
            )
        self.data_mean_crop = geometry.centre_cut(self.data_mean, stored, self.crop_size).T
        if self.color_noise_coeff > 0 or "color_pca" in self.batch_meta:
            self._read_colour_statistics()

    @property
    def label_task(self) -> str | None:
        return None if self._customised else stated_task(self.batch_meta)

    @property
    def has_8bit_images(self) -> bool:
        return not self._customised

    def get_data_dims(self, idx: int = 0) -> int:
        return self.get_num_classes() if idx == 2 else super().get_data_dims(idx)

    def preview_batch(self, batchnum: int) -> list[Any]:
        if self._customised:
            return []
        return [None, *self._read(batchnum, self.batch_rng(self.curr_epoch, batchnum))[1]]

    def _usual_recipe(self) -> Recipe:
        """What cuda-convnet2's make-data did."""
        return Recipe(*self.stored_shape[1:], 3, filter="area", jpeg_quality=JPEG_QUALITY)

    def _read_colour_statistics(self) -> None:
        pca = self._meta_entry("color_pca", "the colour statistics that --color-noise needs")
        parts = [as_floats(part, f"{self._meta_path}: 'color_pca'") for part in pca]
        if [part.size for part in parts] != [3, 9]:
            raise DataProviderException(f"{self._meta_path}: 'color_pca' must be 3 deviations and a 3x3 matrix.")
        self.color_stdevs, self.color_eig = parts[0].reshape(3), parts[1].reshape(3, 3)

    def _mean_and_offset(self) -> tuple[Any, float]:
        return self.scalar_mean if self.scalar_mean >= 0 else self.data_mean_crop, 0.0

    def _next_matrices(self) -> Batch:
        rng = self.batch_rng(self.curr_epoch, self.curr_batchnum)
        jpegs, label_matrices = self._read(self.curr_batchnum, rng)
        epoch, batchnum = self._take_turn()
        self.batches_generated += 1
        fractions = rng.random((len(jpegs), 2)).tolist()  # an image's size is known only once it is opened
        crops = self._buffer.take((5 if self.multiview else 1, len(jpegs), *self._decoded_size, 3))
        matrices = self._augmented(self._images(crops, rng), label_matrices, epoch, batchnum)

        def corners(case: int, max_top: int, max_left: int) -> list[tuple[int, int]]:
            return geometry.crop_corners(max_top, max_left, self.multiview, None if self.test else fractions[case])

        wanted = None
        if self.wanted_cases:
            cases = np.asarray(self.wanted_cases(epoch, batchnum, matrices[0].shape[1]), np.intp)
            wanted = np.unique(matrices[0].select(cases).images_read() % len(jpegs)).tolist()
        decode_crops(jpegs, corners, crops, self.threads, self.get_data_file_name(batchnum), wanted)
        return epoch, batchnum, matrices

    @property
    def _decoded_size(self) -> geometry.Size:
        """The size to decode to. The device takes a resized crop from the stored size."""
        return self.stored_shape[1:] if self._augmentation and self._augmentation.resized_crop else self.crop_size

    def _sample_images(self, count: int) -> NDArray[Any]:
        batchnum = self.batch_range[0]
        jpegs = self._read(batchnum, self.batch_rng(0, batchnum))[0]
        jpegs = jpegs[:: math.ceil(len(jpegs) / count)]
        crops = np.empty((1, len(jpegs), *self.crop_size, 3), np.uint8)
        where = f"A sample of {self.get_data_file_name(batchnum)}"
        decode_crops(jpegs, lambda _, top, left: [(top // 2, left // 2)], crops, self.threads, where)
        return crops.reshape(crops.shape[1:])

    def _read(self, batchnum: int, rng: np.random.Generator) -> tuple[list[bytes | str], list[NDArray[np.float32]]]:
        batch, where = self.whole_batch(batchnum, "data", "labels"), self.get_data_file_name(batchnum)
        jpegs, labels = batch["data"], batch["labels"]
        if isinstance(jpegs, np.ndarray) and jpegs.ndim > 1:
            raise DataProviderException(f"{where}: holds pixels, not JPEGs. Use --data-provider cifar.")
        if not len(jpegs) or len(jpegs) != len(labels):
            raise DataProviderException(
                f"{where}: has {len(jpegs)} images and {len(labels)} label lists. It needs as many of each, at least 1."
            )
        return jpegs, [np.tile(matrix, (self.data_mult, 1)).T for matrix in self._labels(labels, rng, where)]

    def _images(self, crops: NDArray[np.uint8], rng: np.random.Generator) -> PixelBatch:
        """Wraps `crops`, which is (crops of an image, images, height, width, 3) and has yet to be filled."""
        images = crops.shape[1]
        pixels = crops.reshape(-1, *crops.shape[2:])
        pixels.flags.writeable = False
        placements = geometry.fixed_placements(len(pixels), [(0, 0, 0), (0, 0, 1)] if self.multiview else [(0, 0, 0)])
        if not self.test:
            placements[:, 3] = rng.integers(1 + self.mirrors, size=images)
        if self.test or self.color_noise_coeff <= 0:
            return PixelBatch(pixels, placements, self._device_mean())
        noise = (rng.standard_normal((images, 3)) * self.color_stdevs) @ self.color_eig.T
        tint = (self.color_noise_coeff * noise).astype(np.float32)
        return PixelBatch(pixels, placements, self._device_mean(), tint, 1 / (1 + self.color_noise_coeff))

    def _labels(self, labels: list[Any], rng: np.random.Generator, where: str) -> list[NDArray[np.float32]]:
        """One row for each image: a label drawn from its own, and 1 at each of its labels; or its targets."""
        if self._task != CLASSES:
            return [target_matrix(labels, self.batch_meta, where).T]
        classes = self.get_num_classes()
        chosen = np.full((len(labels), 1), self.label_offset - 1, np.float32)
        marked = np.zeros((len(labels), classes), np.float32)
        for case, (given, draw) in enumerate(zip(labels, rng.random(len(labels)), strict=True)):
            own = served_classes(given, self.batch_meta, self.label_offset, f"{where}, case {case}")
            marked[case, own] = 1
            if own:
                chosen[case] = own[int(draw * len(own))]
        return [chosen, marked]
