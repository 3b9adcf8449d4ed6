"""Tells the user of an export how to make its input from a photo, as `gpumodel predict` does."""

from typing import Any

from gpumodel.inference.pixelwise.tiling import OVERLAP
from gpumodel.net import Shape
from providers.pixelwise.task import PixelTask
from providers.recipe import RECIPE_VERSION, Recipe

TILES = "tiles"  # the `fit` of a net that predicts each pixel
_PILLOWS_FILTERS = {"bicubic": "BICUBIC", "bilinear": "BILINEAR", "area": "BOX"}


def describe_photo(recipe: Recipe, crop: Shape) -> dict[str, Any]:
    """Values for a program, in Pillow's terms, and the same as `steps` in words. The model itself cuts `crop`."""
    # "cover" has no cut of its own, so this one must leave the model's where that would have been.
    rounds_up = recipe.fit == "cover" and (recipe.height - crop.height) % 2 == 1
    fields = {
        "height": recipe.height,
        "width": recipe.width,
        "mode": "L" if recipe.channels == 1 else "RGB",
        "fit": "crop" if recipe.fit == "cover" or recipe.shorter_side else recipe.fit,
        "shorter_side": recipe.shorter_side or None,
        "filter": _PILLOWS_FILTERS[recipe.filter],
        "enlarging_filter": "BILINEAR" if recipe.filter == "bilinear" else "BICUBIC",
        "centre_rounding": "to even" if recipe.shorter_side else "up" if rounds_up else "down",
        "resize_box": recipe.fit == "crop" and not recipe.shorter_side,
        "levels": recipe.levels,
        "jpeg_draft": recipe.least_decoded_side,
        "jpeg_quality": recipe.jpeg_quality or None,
        "jpeg_before_cut": recipe.fit == "cover",
    }
    return fields | {"steps": [*_decoding_steps(fields), *_fitting_steps(fields)]}


def describe_tiles(task: PixelTask, tile: Shape) -> dict[str, Any]:
    """The same for a net that predicts each pixel, and sees a picture in tiles."""
    fields: dict[str, Any] = {
        "height": tile.height,
        "width": tile.width,
        "mode": "L" if task.pictures.channels == 1 else "RGB",
        "fit": TILES,
        "levels": task.pictures.levels,
        "jpeg_draft": None,
        "shrink": task.shrink,
        "overlap": [int(OVERLAP * side) for side in (tile.height, tile.width)],
        "class_numbers": task.reading and task.reading.numbers.tolist(),
    }
    steps = _decoding_steps(fields)
    if task.shrink > 1:
        steps.append(f"Divide its sides by {task.shrink}, with Pillow's antialiasing BILINEAR filter.")
    values = "classes' probabilities" if task.reading else "channels, from 0 to 255"
    steps += [
        f"Cover it with tiles {tile.height} high and {tile.width} wide, that overlap by {OVERLAP:.0%} or more. "
        "Reflect a picture that is smaller.",
        f"A tile's output is ({task.outputs}, {tile.height}, {tile.width}): planes of the {values}. "
        "Blend them where tiles overlap.",
    ]
    return fields | {"steps": steps}


def recipe_of_photo(photo: dict[str, Any]) -> Recipe:
    """Undoes `describe_photo`, for an export that is imported again."""
    filters = {theirs: ours for ours, theirs in _PILLOWS_FILTERS.items()}
    fields = {key: photo[key] for key in ("height", "width", "levels")} | {
        "version": RECIPE_VERSION,
        "channels": 1 if photo["mode"] == "L" else 3,
        "fit": "cover" if photo["jpeg_before_cut"] else photo["fit"],
        "filter": filters[photo["filter"]],
        "jpeg_quality": photo["jpeg_quality"] or 0,
        "shorter_side": photo["shorter_side"] or 0,
    }
    return Recipe.from_description(fields)


def _decoding_steps(photo: dict[str, Any]) -> list[str]:
    decode = "Decode the file."
    if side := photo["jpeg_draft"]:
        decode += f" Decode a JPEG at 1/8, 1/4 or 1/2 scale, the least that leaves both sides {side} or more."
    if levels := photo["levels"]:
        decode += f" If it has more than 8 bits a channel, scale {levels[0]}..{levels[1]} to 0..255."
    colours = "grey" if photo["mode"] == "L" else "RGB"
    return [decode, f"Put what is transparent on white, convert it to {colours}, and turn it upright by its EXIF tag."]


def _fitting_steps(photo: dict[str, Any]) -> list[str]:
    size = f"{photo['height']} high and {photo['width']} wide"
    how = f"with Pillow's antialiasing {photo['filter']} filter"
    if photo["enlarging_filter"] != photo["filter"]:
        how += f" ({photo['enlarging_filter']} to enlarge)"
    centre = f"with the offsets rounded {photo['centre_rounding']}"
    if photo["fit"] == "squash":
        steps = [f"Squash it to {size}, {how}."]
    elif photo["fit"] == "pad":
        steps = [
            f"Resize it in proportion until it just fits in {size}, {how}.",
            f"Pad it to that size with black round the centre, {centre}.",
        ]
    else:
        side = photo["shorter_side"]
        goal = f"its shorter side is {side} (the longer is rounded down)" if side else f"it just covers {size}"
        steps = [f"Resize it in proportion until {goal}, {how}.", f"Crop the centre, {size}, {centre}."]
        if photo["resize_box"]:
            steps[-1] += " For the very same pixels, resize only that part, with Pillow's `box`."
    if quality := photo["jpeg_quality"]:
        steps.insert(
            len(steps) - photo["jpeg_before_cut"], f"Encode it as a JPEG of quality {quality}, and decode that."
        )
    return steps
