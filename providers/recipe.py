"""From an image file to the pixels that a batch stores. Making data and predicting both go through here."""

import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from providers import jpeg
from providers.decoding import ImageSource, decode_image
from providers.errors import DataProviderException
from providers.levels import WHOLE_RANGE, Levels

if TYPE_CHECKING:
    from PIL.Image import Image

RECIPE_VERSION = 1
JPEG_QUALITY = 95
FITS = ("crop", "pad", "squash", "cover")
_FILTERS = ("bicubic", "area", "bilinear")
_DRAFT_MARGIN = 2  # a JPEG is decoded at this multiple of the final size or more, which leaves the filter its work
_LONGEST_RESIZED_WHOLE = 32  # times the shorter side. Resizing only a part can round a pixel the other way

StoredImage = NDArray[np.uint8] | bytes  # pixels, or a JPEG


@dataclass(frozen=True)
class Recipe:
    height: int
    width: int
    channels: int  # 1 or 3
    fit: str = "crop"  # "cover" is "crop" without the cut, so one side may be longer than given
    filter: str = "bicubic"  # "area" is only for shrinking, and enlarges bicubically
    jpeg_quality: int = 0  # above 0, the image is stored as a JPEG
    shorter_side: int = 0  # above 0, in place of `fit`: the whole image is resized to it, and its centre is cut
    levels: Levels | None = None  # black and white in files of more than 8 bits; None leaves them to each such file

    @property
    def least_decoded_side(self) -> int | None:
        """The shortest side to which a large JPEG may shrink while it is decoded. None asks for the whole."""
        if self.shorter_side:  # a draft would not give the pixels that such a net was trained on
            return None
        return _DRAFT_MARGIN * max(self.height, self.width)

    def describe(self) -> dict[str, Any]:
        """Plain values, for a meta or a checkpoint."""
        description = {"version": RECIPE_VERSION, **asdict(self)}
        if not self.shorter_side:  # so that releases without it read the recipe
            del description["shorter_side"]
        if self.levels == WHOLE_RANGE:  # which is what a description without them means
            del description["levels"]
        elif self.levels:
            description["levels"] = list(self.levels)
        return description

    def agrees_with(self, other: "Recipe") -> bool:
        """Whether both store the same files alike. Levels count only if both have had a file to apply them to."""
        is_open = None in (self.levels, other.levels)
        return self == (replace(other, levels=self.levels) if is_open else other)

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Recipe":
        fields = dict(description)
        if (version := fields.pop("version", None)) != RECIPE_VERSION:
            raise DataProviderException(
                f"The image recipe has format {version}, and we read {RECIPE_VERSION}. Upgrade gpumodel."
            )
        try:
            levels = fields.pop("levels", WHOLE_RANGE)
            recipe = cls(**fields, levels=None if levels is None else (int(levels[0]), int(levels[1])))
            is_ordered = recipe.levels is None or recipe.levels[0] < recipe.levels[1]
            sized = min(recipe.height, recipe.width) >= 1 and recipe.channels in (1, 3)
            is_covered = not recipe.shorter_side or recipe.shorter_side >= max(recipe.height, recipe.width)
            if sized and is_ordered and is_covered and recipe.fit in FITS and recipe.filter in _FILTERS:
                return recipe
        except (TypeError, ValueError, LookupError):
            pass
        raise DataProviderException(f"The image recipe {description} is damaged. Make the data again.")


def load_image(source: ImageSource, recipe: Recipe) -> NDArray[np.uint8]:
    """The (height, width, channels) pixels that a provider finds in a batch made from this file.

    Raises `UnreadableImage`. Threads may call it side by side.
    """
    return stored_pixels(store_image(source, recipe))


def store_image(source: ImageSource, recipe: Recipe, name: str = "") -> StoredImage:
    """What goes into the batch. `name` stands for the source in errors."""
    name = name or ("The image" if isinstance(source, bytes) else str(source))
    least_side = recipe.least_decoded_side or jpeg.MAX_IMAGE_PIXELS
    image = decode_image(source, recipe.channels, least_side, name, recipe.levels)
    image = _resized_and_cut(image, recipe) if recipe.shorter_side else _fitted(image, recipe)
    if not recipe.jpeg_quality:
        return np.atleast_3d(np.array(image))
    encoded = io.BytesIO()
    image.info.clear()  # or the source's comments would be copied
    image.save(encoded, "JPEG", quality=recipe.jpeg_quality)
    return encoded.getvalue()


def case_data(stored: StoredImage) -> StoredImage:
    """What a batch holds of an image, and what its digest is of: the JPEG, or the pixels plane by plane."""
    return stored if isinstance(stored, bytes) else stored.transpose(2, 0, 1).ravel()


def stored_pixels(stored: StoredImage) -> NDArray[np.uint8]:
    return jpeg.decode(stored, "A stored image") if isinstance(stored, bytes) else stored


def _fitted(image: "Image", recipe: Recipe) -> "Image":
    from PIL.Image import new

    size = recipe.width, recipe.height
    factors = recipe.width / image.width, recipe.height / image.height
    factor = min(factors) if recipe.fit == "pad" else max(factors)
    resampling = _resampling(recipe, factor)
    if recipe.fit == "squash":
        return image.resize(size, resampling)

    width, height = (max(1, round(factor * side)) for side in image.size)
    if recipe.fit == "cover":
        return image.resize((width, height), resampling)
    if recipe.fit == "pad":
        canvas = new(image.mode, size)
        corner = (recipe.width - width) // 2, (recipe.height - height) // 2
        canvas.paste(image.resize((width, height), resampling), corner)
        return canvas

    corner = (width - recipe.width) // 2, (height - recipe.height) // 2
    return _part_of_resized(image, (width, height), corner, recipe, resampling)


def _resized_and_cut(image: "Image", recipe: Recipe) -> "Image":
    """Rounds as torchvision's `Resize` and `CenterCrop` do."""
    resampling = _resampling(recipe, recipe.shorter_side / min(image.size))
    width, height = (recipe.shorter_side * side // min(image.size) for side in image.size)
    left, top = round((width - recipe.width) / 2), round((height - recipe.height) / 2)
    if max(width, height) > _LONGEST_RESIZED_WHOLE * recipe.shorter_side:
        return _part_of_resized(image, (width, height), (left, top), recipe, resampling)
    return image.resize((width, height), resampling).crop((left, top, left + recipe.width, top + recipe.height))


def _resampling(recipe: Recipe, factor: float) -> int:
    from PIL.Image import Resampling

    if recipe.filter == "bilinear":
        return Resampling.BILINEAR
    return Resampling.BOX if recipe.filter == "area" and factor < 1 else Resampling.BICUBIC


def _part_of_resized(
    image: "Image", resized: tuple[int, int], corner: tuple[int, int], recipe: Recipe, resampling: int
) -> "Image":
    """Resizes only the part that is kept: a thin strip, enlarged whole, could fill the memory."""
    (width, height), (left, top) = resized, corner
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + recipe.width) * image.width / width,
        (top + recipe.height) * image.height / height,
    )
    return image.resize((recipe.width, recipe.height), resampling, box)
