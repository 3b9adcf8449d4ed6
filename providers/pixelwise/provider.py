"""The provider of patches and their masks or target pictures."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.augmentation import Augmentation, boxes_round_random_pixels
from providers.base import Batch, Shape
from providers.cache import Arrays, BatchCache
from providers.datasets.parallel import map_items
from providers.errors import DataProviderException
from providers.geometry import fixed_placements
from providers.normalisation import MEASURED, Normalisation
from providers.params import int_param
from providers.pictures import PictureProvider
from providers.pixels import PixelBatch
from providers.pixelwise.patches import PatchCut, corners_round, grid, patch_count, patches_worth, random_boxes
from providers.pixelwise.reading import IGNORED
from providers.pixelwise.task import DENOISE, MASKS, PIXELWISE, UNPAIRED, Pixels, PixelTask
from providers.preprocessing import TRAINED_ON
from providers.sides import as_size

NAME, PATCH_KEY = "patches", "patch_size"
FILES_KEY, COUNTS_KEY, PIXELS_KEY = "held_out_files", "picture_counts", "class_pixels"  # of the meta
RARE_SHARE = 1 / 3  # of the training patches show one of the classes beside the commonest, as in nnU-Net
_OFF_CENTRE = 0.4  # of a patch's side, that the pixel of such a class may lie


class PatchProvider(PictureProvider):
    """Serves patches as matrix 0, and as matrix 1 their masks, or their targets normalised as they are.

    Training draws new patches in each epoch. A test covers each picture with a grid of them.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.pixel_task = PixelTask.from_description(self._meta_entry(PIXELWISE, "what is learnt for each pixel"))
        size = as_size(self.dp_params["inner_size"] or tuple(self._meta_entry(PATCH_KEY, "a patch's height and width")))
        self._set_up((self.pixel_task.pictures.channels, *size), size, None)
        self._turns = bool(int_param(self.dp_params, "turn", self.batch_meta.get("turn", 0)))
        self._has_masks = self.pixel_task.kind == MASKS
        self._cache = BatchCache(self.dp_params)
        self._class_counts: dict[int, NDArray[np.int64]] = {}
        if not self.dp_params.get("normalisation"):
            self.dp_params["normalisation"] = MEASURED
        self._check_options()

    def _check_options(self) -> None:
        if self._augmentation and self._augmentation.mixup:
            raise DataProviderException("--mixup would blend the targets of each pixel. Use --cutmix, or leave it out.")
        if self.dp_params.get("test_views"):
            raise DataProviderException(
                "Tests on patches take one view. Give --tta to `predict` or `evaluate` instead."
            )
        trained = self.dp_params.get(TRAINED_ON)
        if trained and (learnt := trained.pixelwise) and learnt != self.pixel_task:
            raise DataProviderException(
                f"{self.data_dir} was read or scaled otherwise than the run's own data. To score the run on other "
                "pictures, give those to `gpumodel evaluate`. To train on them, start a new run with --model."
            )

    @property
    def has_8bit_images(self) -> bool:
        return not self._customised

    def get_data_dims(self, idx: int = 0) -> int:
        return math.prod(self.get_data_shape(idx) or (0,))

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        channels = {0: self.num_colors, 1: 1 if self._has_masks else self.pixel_task.outputs}.get(idx)
        return (channels, *self.crop_size) if channels else None

    def describe_preprocessing(self) -> dict[str, Any]:
        description = {key: value for key, value in super().describe_preprocessing().items() if key != "task"}
        return description | {PIXELWISE: self.pixel_task.describe()}

    def image_moves(self) -> dict[str, str]:
        """None leaves a target behind."""
        return {}

    def _usual_recipe(self) -> None:
        """A file is never resized to one case."""

    def _mean_and_offset(self) -> tuple[Any, float]:
        return 0.0, 0.0  # there is always a normalisation

    def _sample_images(self, count: int) -> NDArray[Any]:
        pictures, _ = self._stored(self.batch_range[0])
        tiles = self._grid(pictures)
        return np.stack(
            [cut.patch(pictures[own], self.crop_size) for own, cut in tiles[:: math.ceil(len(tiles) / count)]]
        )

    # Batches

    def _stored(self, batchnum: int) -> tuple[Arrays, Arrays]:
        """The pictures and their targets."""
        arrays = self._cache.get(batchnum, self._load_arrays)
        if self.pixel_task.kind in UNPAIRED:
            return arrays, arrays
        return arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]

    def _load_arrays(self, batchnum: int) -> Arrays:
        keys = ["data"] if self.pixel_task.kind in UNPAIRED else ["data", "targets"]
        batch = self.whole_batch(batchnum, *keys)
        arrays = [np.asarray(array) for key in keys for array in batch[key]]
        channels = [self.num_colors, self.get_data_dims(1) // math.prod(self.crop_size)][: len(keys)]
        wanted = [(*np.shape(picture)[:2], depth) for depth in channels for picture in batch["data"]]
        if not arrays or [array.shape for array in arrays] != wanted or any(each.dtype != np.uint8 for each in arrays):
            raise DataProviderException(
                f"{self.get_data_file_name(batchnum)}: does not hold 8-bit pictures and targets of their sizes. "
                "Make the data again, in a new run folder."
            )
        return arrays

    def _next_matrices(self) -> Batch:
        pictures, targets = self._stored(self.curr_batchnum)
        epoch, batchnum = self._take_turn()
        self.batches_generated += 1
        self.has_applied_options = True
        rng = self.batch_rng(0 if self.test else epoch, batchnum)  # every test gets the same noise
        moves = self._augmentation or Augmentation()
        cuts = self._grid(pictures) if self.test else self._drawn(pictures, targets, moves, rng, epoch, batchnum)
        patches = self._patches(pictures, cuts, is_mask=False)
        wanted = patches if targets is pictures else self._patches(targets, cuts, self._has_masks)
        if self.test and self._has_masks:
            _ignore_repeats(wanted, cuts)
        if moves.cutmix:
            patches, wanted = _with_pasted_boxes(rng, patches, wanted, moves.cutmix)
        if self.pixel_task.kind == DENOISE:
            patches = self.pixel_task.with_noise(patches, rng)

        scale = self._normalisation
        assert scale
        recolouring = Augmentation(color_jitter=moves.color_jitter, cutout=moves.cutout)  # these move no pixel
        [images] = recolouring.apply(whole_patches(patches, scale), [], self.dp_params["seed"], epoch, batchnum)
        if self._has_masks:
            return epoch, batchnum, [images, wanted.reshape(len(wanted), -1).T]
        return epoch, batchnum, [images, whole_patches(wanted, self.pixel_task.target_scale(scale))]

    def _patches(self, arrays: Arrays, cuts: list[tuple[int, PatchCut]], is_mask: bool) -> Pixels:
        return np.stack(list(map_items(lambda item: item[1].patch(arrays[item[0]], self.crop_size, is_mask), cuts)))

    def _grid(self, pictures: Arrays) -> list[tuple[int, PatchCut]]:
        """Gives each patch's picture and cut."""
        return [(place, cut) for place, picture in enumerate(pictures) for cut in grid(picture, self.crop_size)]

    def _drawn(
        self,
        pictures: Arrays,
        targets: Arrays,
        moves: Augmentation,
        rng: np.random.Generator,
        epoch: int,
        batchnum: int,
    ) -> list[tuple[int, PatchCut]]:
        """Like `_grid`. Each picture gets its share of the patches, but for those that go to the rarer classes."""
        if moves.shift >= (side := min(self.crop_size)):
            raise DataProviderException(f"--shift {moves.shift} doesn't fit patches of {side}. Use less.")
        sizes = np.array([picture.shape[:2] for picture in pictures])
        ends = np.cumsum([patches_worth(height, width, self.crop_size) for height, width in sizes.tolist()])
        count = patch_count(ends[-1])
        owners = np.searchsorted(ends, (np.arange(count) + rng.random()) * ends[-1] / count).clip(max=len(ends) - 1)
        centres = rng.random((count, 2)) * sizes[owners]
        if self._has_masks:
            self._aim_at_rare_classes(owners, centres, targets, rng, batchnum)
        boxes = random_boxes(rng, count, self.crop_size, moves.resized_crop)
        corners = corners_round(centres, boxes, sizes[owners]) + rng.integers(-moves.shift, moves.shift + 1, (count, 2))

        mirrors = self.mirrors if moves.flip == "auto" else moves.mirrors
        mirrored = np.full(count, epoch % 2) if moves.flip == "alternate" else rng.integers(1 + mirrors, size=count)
        turns = rng.integers(4 if self._turns and moves.flip == "auto" else 1, size=count)
        if self.crop_size[0] != self.crop_size[1]:
            turns -= turns % 2
        rows = np.column_stack([owners, corners, boxes, mirrored, turns]).tolist()
        return [(owner, PatchCut(*numbers)) for owner, *numbers in rows]

    def _aim_at_rare_classes(
        self, owners: NDArray[np.intp], centres: NDArray[Any], masks: Arrays, rng: np.random.Generator, batchnum: int
    ) -> None:
        """Draws a class, then a mask that has it, and then one of its pixels there."""
        if batchnum not in self._class_counts:
            counts = [np.bincount(mask.ravel(), minlength=IGNORED)[:IGNORED] for mask in masks]
            self._class_counts[batchnum] = np.array(counts)[:, : self.pixel_task.outputs]
        totals = self._class_counts[batchnum].sum(axis=0)
        rare = [number for number in np.flatnonzero(totals).tolist() if number != totals.argmax()]
        holders = {number: np.flatnonzero(self._class_counts[batchnum][:, number]) for number in rare}
        for patch in np.flatnonzero(rng.random(len(owners)) < RARE_SHARE * bool(rare)):
            number = rare[rng.integers(len(rare))]
            owners[patch] = rng.choice(holders[number])
            mask = masks[owners[patch]]
            pixel = divmod(rng.choice(np.flatnonzero(mask == number)), mask.shape[1])
            centres[patch] = pixel + rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * self.crop_size


def whole_patches(patches: Pixels, scale: Normalisation) -> PixelBatch:
    """Wraps (patches, height, width, channels), which must not change afterwards."""
    patches.flags.writeable = False
    mean = np.ascontiguousarray(scale.mean_image(*patches.shape[1:3]).transpose(1, 2, 0))
    return PixelBatch(patches, fixed_placements(len(patches), [(0, 0, 0)]), mean, scale=scale.scale)


def _ignore_repeats(masks: Pixels, cuts: list[tuple[int, PatchCut]]) -> None:
    """Where the patches of a grid overlap, each pixel counts once."""
    for place, (mask, (owner, cut)) in enumerate(zip(masks, cuts, strict=True)):
        earlier_owner, earlier = cuts[place - 1]
        if not place or owner != earlier_owner:
            rows = 0
        elif cut.top != earlier.top:
            rows = earlier.top + earlier.height - cut.top
        else:
            mask[:, : earlier.left + earlier.width - cut.left] = IGNORED
        mask[:rows] = IGNORED


def _with_pasted_boxes(
    rng: np.random.Generator, patches: Pixels, targets: Pixels, alpha: float
) -> tuple[Pixels, Pixels]:
    """CutMix: each patch gets a box of another, with that one's targets."""
    count, height, width, _ = patches.shape
    sides = np.rint(np.sqrt(rng.beta(alpha, alpha, count))[:, None] * (height, width)).astype(int)
    boxes, partners = boxes_round_random_pixels(rng, sides, (height, width)), rng.permutation(count)
    mixed = patches.copy(), targets.copy()
    for place, (top, left, bottom, right) in enumerate(boxes.tolist()):
        for result, source in zip(mixed, (patches, targets), strict=True):
            result[place, top:bottom, left:right] = source[partners[place], top:bottom, left:right]
    return mixed
