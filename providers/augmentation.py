"""Augmentation in training and in tests. The host only draws numbers; the device applies them to a `PixelBatch`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.errors import DataProviderException
from providers.geometry import Size, View, fixed_placements
from providers.pixels import Floats, Ints, MixedLabels, PixelBatch
from providers.sides import picture_size_text

FLIPS = ("auto", "on", "off", "alternate")
STREAM, FIRST_FLIP_STREAM = 0xA0, 0xA1  # set these random numbers apart from the providers' and the shuffle's

WIDEST_ASPECT = 4 / 3
ATTEMPTS = 10

MID_GREY = 128  # contrast turns about it, and not about the image's mean, which would take a pass over the pixels
TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])  # NTSC's

# Each view's shift and mirroring, and its weight; the plain view is first. The six are those of Keller Jordan's
# airbench (arXiv 2404.00498).
TEST_VIEWS: dict[str, dict[View, float]] = {
    "off": {(0, 0, 0): 1.0},
    "mirror": {(0, 0, 0): 1 / 2, (0, 0, 1): 1 / 2},
    "six": {(shift, shift, mirrored): 1 / 8 if shift else 1 / 4 for shift in (0, -1, 1) for mirrored in (0, 1)},
}


@dataclass(frozen=True)
class Augmentation:
    """What is done to a training batch, as the options of the same names say. The defaults do nothing."""

    flip: str = "auto"
    shift: int = 0
    shift_padding: str = "zeros"
    resized_crop: float = 0.0
    color_jitter: tuple[float, ...] = ()  # brightness, contrast, saturation, hue
    cutout: int = 0
    mixup: float = 0.0
    cutmix: float = 0.0

    def apply(
        self, images: PixelBatch, targets: Sequence[NDArray[Any]], seed: int, epoch: int, batchnum: int
    ) -> list[Any]:
        """The batch's matrices. No pixel is read, so they may be filled in afterwards."""
        self._check_fit(images)
        rng = _generator(seed, epoch, batchnum, STREAM)
        count, (height, width, channels) = images.shape[1], images.mean.shape
        placements = images.placements.copy()
        changes: dict[str, Any] = {"placements": placements}
        if self.flip != "auto":
            placements[:, 3] = self._flips(rng, count, _generator(seed, 0, batchnum, FIRST_FLIP_STREAM), epoch)
        if self.resized_crop:
            stored: Size = images.pixels.shape[1], images.pixels.shape[2]
            placements[:, 1:3], changes["sizes"] = boxes_to_resize(
                rng, count, self.resized_crop, stored, (height, width)
            )
        if self.shift:
            placements[:, 1:3] += rng.integers(-self.shift, self.shift + 1, (count, 2), np.int32)
            changes["border"] = self.shift_padding
        if any(self.color_jitter):
            changes["colours"] = jitter_maps(rng, count, channels, self.color_jitter)
        if self.cutout:
            changes["cutouts"] = boxes_round_random_pixels(rng, np.full((count, 2), self.cutout), (height, width))
        images = replace(images, **changes)
        if self.mixup or self.cutmix:
            return mixed(rng, images, targets, self.mixup, self.cutmix)
        return [images, *targets]

    def _flips(self, rng: np.random.Generator, count: int, fixed: np.random.Generator, epoch: int) -> Ints:
        """Draws which images are mirrored. `fixed` is the same in every epoch."""
        if self.flip == "alternate":
            return fixed.integers(2, size=count, dtype=np.int32) ^ (epoch % 2)
        return rng.integers(1 + (self.flip == "on"), size=count, dtype=np.int32)

    def _check_fit(self, images: PixelBatch) -> None:
        height, width, _ = images.mean.shape
        if height == 1 and (self.shift or self.resized_crop or self.cutout or self.cutmix or self.mirrors):
            raise DataProviderException(
                "The cases are vectors or signals, not images, so of the augmentations only --mixup applies. Leave out "
                "the rest. To shift signals along their length, crop them with --inner-size 1xN."
            )
        side = min(height, width)
        for name, value, most in ("shift", self.shift, side - 1), ("cutout", self.cutout, side):
            if value > most:
                raise DataProviderException(
                    f"--{name} {value} doesn't fit images of {picture_size_text(height, width)}. Use at most {most}."
                )
        if any(self.color_jitter) and images.pixels.dtype != np.uint8:
            raise DataProviderException(
                "--color-jitter needs 8-bit pixels, and these images are stored as other numbers. Store them as uint8."
            )

    @property
    def mirrors(self) -> bool:
        return self.flip in ("on", "alternate")

    @property
    def moving_options(self) -> list[str]:
        """The options in use that take pixels to other places, apart from --flip."""
        values = {"--shift": self.shift, "--resized-crop": self.resized_crop, "--cutmix": self.cutmix}
        return [option for option, value in values.items() if value]


def _generator(*key: int) -> np.random.Generator:
    return np.random.default_rng([int(part) % 2**64 for part in key])


def boxes_round_random_pixels(rng: np.random.Generator, sides: NDArray[np.integer], image: Size) -> Ints:
    """Draws a box (top, left, bottom, right) for each (height, width), less what sticks out of the image."""
    corners = rng.integers(image, size=sides.shape) - sides // 2
    boxes: Ints = np.clip(np.hstack([corners, corners + sides]), 0, (*image, *image)).astype(np.int32)
    return boxes


def boxes_to_resize(
    rng: np.random.Generator, count: int, least_area: float, image: Size, crop: Size
) -> tuple[Ints, Ints]:
    """Corners and sizes. Each is the first of some attempts that fits, or else the whole image."""
    areas = rng.uniform(least_area, 1, (count, ATTEMPTS)) * image[0] * image[1]
    aspects = WIDEST_ASPECT ** rng.uniform(-1, 1, (count, ATTEMPTS)) * crop[1] / crop[0]
    attempts = np.maximum(np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2))), 1)
    attempts = np.concatenate([attempts, np.broadcast_to(image, (count, 1, 2))], axis=1).astype(np.int32)
    sizes = attempts[np.arange(count), (attempts <= image).all(axis=2).argmax(axis=1)]
    return rng.integers(np.add(image, 1) - sizes).astype(np.int32), sizes


def jitter_maps(rng: np.random.Generator, count: int, channels: int, strengths: Sequence[float]) -> Floats:
    """Draws a colour map for each image. `strengths` are of brightness, contrast, saturation and hue."""
    brightness, contrast, saturation, hue = (rng.uniform(-1, 1, (count, 4)) * strengths).T
    return colour_maps(channels, 1 + brightness, 1 + contrast, 1 + saturation, hue)


def colour_maps(
    channels: int,
    brightness: NDArray[np.floating],
    contrast: NDArray[np.floating],
    saturation: NDArray[np.floating],
    hue: NDArray[np.floating],
) -> Floats:
    """Affine maps of colour. The hue is in turns from red towards yellow; it and the saturation need 3 channels."""
    maps = np.empty((len(hue), channels, channels + 1), np.float32)
    mixes = _chroma_maps(saturation, hue) if channels == 3 else np.eye(channels)
    maps[:, :, :-1] = mixes * (brightness * contrast)[:, None, None]
    maps[:, :, -1] = (MID_GREY * (1 - contrast))[:, None]
    return maps


def _chroma_maps(saturation: NDArray[np.floating], hue: NDArray[np.floating]) -> NDArray[np.floating]:
    """Matrices that scale and turn the plane of I and Q, and so keep the luma and every grey."""
    in_yiq = np.zeros((len(hue), 3, 3))
    in_yiq[:, 0, 0] = 1
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * np.cos(2 * np.pi * hue)
    in_yiq[:, 1, 2] = saturation * np.sin(2 * np.pi * hue)
    in_yiq[:, 2, 1] = -in_yiq[:, 1, 2]
    maps: NDArray[np.floating] = np.linalg.inv(TO_YIQ) @ in_yiq @ TO_YIQ
    return maps


def mixed(
    rng: np.random.Generator, images: PixelBatch, targets: Sequence[NDArray[Any]], mixup: float, cutmix: float
) -> list[Any]:
    """Blends each case with another, by mixup or cutmix. These two are the parameters of beta distributions."""
    cases, (height, width, _) = images.shape[1], images.mean.shape
    partners = rng.permutation(cases)
    is_cut = rng.random(cases) < (0.5 if mixup and cutmix else bool(cutmix))
    alphas = np.where(is_cut, cutmix, mixup)
    drawn = rng.beta(alphas, alphas)

    sides = np.rint(np.sqrt(drawn)[:, None] * (height, width)).astype(int)
    boxes = np.where(is_cut[:, None], boxes_round_random_pixels(rng, sides, (height, width)), (0, 0, height, width))
    lesser = np.minimum(drawn, 1 - drawn)  # so that each image leads once in an epoch
    opacities = np.where(is_cut, 1, lesser).astype(np.float32)
    shares = (opacities * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (height * width)).astype(np.float32)

    blends = np.column_stack([np.arange(cases), partners, boxes]).astype(np.int32)
    blended = replace(images, blends=blends, opacities=opacities)
    return [blended, *(_mixed_targets(matrix, partners, shares) for matrix in targets)]


def _mixed_targets(matrix: NDArray[Any], partners: NDArray[np.integer], shares: Floats) -> MixedLabels | Floats:
    """Blends the targets. A single row may hold class numbers, so both are kept, with the greater share first."""
    own, other = matrix.astype(np.float32), matrix[:, partners].astype(np.float32)
    if len(matrix) > 1:
        return own + shares * (other - own)
    return MixedLabels(np.where(shares <= 0.5, np.vstack([own, other, shares]), np.vstack([other, own, 1 - shares])))


def with_views(images: PixelBatch, views: Sequence[View]) -> PixelBatch:
    """Goes from the centre crop of each image to all its views, view by view. A shift reflects the crop's own edge."""
    height, width, _ = images.mean.shape
    if min(height, width) == 1:
        raise DataProviderException("--tta mirrors and shifts images, and these cases are vectors. Leave it out.")
    if images.pixels.shape[1:3] != (height, width):
        _, top, left, _ = images.placements[0]
        images = replace(images, pixels=images.pixels[:, top : top + height, left : left + width], resident=False)
    return replace(images, placements=fixed_placements(len(images.pixels), views), border="reflect")


@dataclass(frozen=True)
class Averaging:
    weights: tuple[float, ...]  # of the views
    of_scores: bool  # whether a softmax's inputs are averaged, in place of its probabilities
    reported_view: int  # for what is not averaged

    @classmethod
    def of_crops(cls, views: int) -> "Averaging":
        """The averaging of --multiview-test."""
        return cls((1.0,) * views, False, views - 1)

    @classmethod
    def of_tta(cls, name: str) -> "Averaging":
        weights = tuple(TEST_VIEWS[name].values())
        return cls(weights, len(weights) > 1, 0)

    @property
    def views(self) -> int:
        return len(self.weights)

    def combine(self, outputs: Iterable[NDArray[Any]], is_softmax: bool) -> NDArray[np.float64]:
        """Averages the views' (images, outputs). The logarithms of a softmax are its inputs, but for a constant."""
        in_logs = self.of_scores and is_softmax
        total: Any = 0.0
        for weight, view in zip(self.weights, outputs, strict=True):
            values = np.asarray(view, np.float64)
            total += weight * (np.log(np.maximum(values, np.finfo(np.float32).tiny)) if in_logs else values)
        mean: NDArray[np.float64] = total / sum(self.weights)
        if in_logs:
            mean = np.exp(mean)
            mean /= mean.sum(axis=1, keepdims=True)
        return mean
