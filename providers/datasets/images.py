"""Makes a batch folder from a person's image files."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from providers.datasets.assembling import shape_entries
from providers.datasets.cases import Case, Spool, new_spool
from providers.datasets.listing import Listing, Warn, write_labelled
from providers.datasets.parallel import map_items, with_progress
from providers.datasets.splitting import Division
from providers.decoding import UnreadableImage, inspect_image
from providers.errors import UserError
from providers.folder import Meta
from providers.levels import Levels, Span, levels_for
from providers.recipe import JPEG_QUALITY, Recipe, case_data, store_image
from providers.sides import Sides, as_size

LARGEST_SIZE = 2048
LARGEST_PLAIN_SIZE = 128  # larger colour images are stored as JPEGs
_MOST_FLATTENED_SHARE = 0.2  # fewer pass for dark shots


@dataclass(frozen=True)
class Storage:
    size: Sides
    channels: int | None = None  # None gives 3 if any file is in colour
    fit: str = "crop"
    lossless: bool = False
    levels: Levels | None = None  # None leaves them to the files


def make_images(listing: Listing, storage: Storage, division: Division, folder: Path, warn: Warn) -> Meta:
    with warnings.catch_warnings(), new_spool(folder) as spool:
        warnings.filterwarnings("ignore", module="PIL")  # of damaged tags, which do no harm
        recipe = _recipe(listing, storage)
        given = _decode_all(listing, recipe, spool, warn)
        meta = {
            "dp_type": "image" if recipe.jpeg_quality else "cifar",
            "task": listing.labelling.task,
            "label_names": listing.labelling.names,
            "recipe": recipe.describe(),
            **shape_entries(recipe.channels, recipe.height, recipe.width),
        }
        return write_labelled(spool, given, meta, division, folder, warn)


def _recipe(listing: Listing, storage: Storage) -> Recipe:
    inspections = with_progress(map_items(inspect_image, listing.files), "inspecting", len(listing.files), "files")
    readable = {file: found for file, found in zip(listing.files, inspections, strict=True) if found}
    channels = storage.channels or (3 if any(found.is_colour for found in readable.values()) else 1)
    height, width = as_size(storage.size)
    as_jpeg = channels == 3 and height * width > LARGEST_PLAIN_SIZE**2 and not storage.lossless
    spans = {file: found.span for file, found in readable.items() if found.span}
    levels = storage.levels or (common_levels(spans) if spans else None)
    quality = JPEG_QUALITY if as_jpeg else 0
    return Recipe(height, width, channels, storage.fit, jpeg_quality=quality, levels=levels)


def common_levels(spans: dict[Path, Span]) -> Levels:
    """Refuses files of several bit depths, since one scale would leave the shallower ones nearly black."""
    levels = levels_for(list(spans.values()))
    flattened = [file for file, span in spans.items() if span.is_flattened_by(levels)]
    if len(flattened) > _MOST_FLATTENED_SHARE * len(spans):
        dim, bright = flattened[0], max(spans, key=lambda file: spans[file].high)
        raise UserError(
            f"{dim} has values from {spans[dim].low} to {spans[dim].high}, but {bright} goes up to "
            f"{spans[bright].high}. On one scale of 8 bits, {len(flattened):,} of {len(spans):,} images would lose "
            "nearly all their shades. Convert them to one bit depth, or give black's and white's values with --levels."
        )
    return levels


def _decode_all(listing: Listing, recipe: Recipe, spool: Spool, warn: Warn) -> list[str]:
    """Returns the part of each usable image."""
    for reason in listing.left_out:
        warn(f"Left out {reason}")
    given = []
    results = with_progress(map_items(partial(_decode, recipe), listing.files), "reading", len(listing.files), "files")
    for data, file, label, part in zip(results, listing.files, listing.labelling.labels, listing.parts, strict=True):
        if isinstance(data, UnreadableImage):
            warn(f"Left out {data}")
        else:
            spool.append(Case(data, label, {"paths": str(file.absolute())}))
            given.append(part)
    listed = len(listing.files) + len(listing.left_out)
    if not given:
        raise UserError(f"Found no usable image among {listed:,} files. Check the path.")
    if len(given) < listed:
        warn(f"Left out {listed - len(given):,} of {listed:,}, as named above.")
    return given


def _decode(recipe: Recipe, file: Path) -> Any:
    try:
        return case_data(store_image(file, recipe))
    except UnreadableImage as error:
        return error
