"""Makes a batch folder of pictures and their masks or targets, and chooses what the user has left open."""

import math
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from providers.datasets.cases import Case, Spool, new_spool
from providers.datasets.images import common_levels
from providers.datasets.parallel import map_items, with_progress
from providers.datasets.splitting import TRAIN, Division, Parts, divide, find_originals, without_copies
from providers.decoding import Inspection, UnreadableImage, inspect_image
from providers.digests import DIGESTS_KEY, case_digest
from providers.errors import UserError
from providers.folder import Meta, batch_path
from providers.geometry import Size
from providers.levels import Levels, Span
from providers.pickles import save_pickle
from providers.pixelwise.census import Census, choose_reading, is_inner
from providers.pixelwise.marks import Marks, Source, read_marks
from providers.pixelwise.pairing import Pair, Pairs
from providers.pixelwise.patches import patch_count, patches_worth, tile_count
from providers.pixelwise.provider import COUNTS_KEY, FILES_KEY, NAME, PATCH_KEY, PIXELS_KEY
from providers.pixelwise.reading import IGNORED, MaskReading
from providers.pixelwise.task import MASKS, PIXELWISE, Decoding, Pixels, PixelTask
from providers.sides import Sides, as_size, picture_size_text
from providers.tasks import LABELS

Result = TypeVar("Result")
Warn = Callable[[str], object]

_SIDE_STEP = 16  # a U-Net for masks halves its patch four times
_USUAL_SIDES = {True: 160, False: 64}  # by whether it is for masks, which need more context
_LEAST_SIDE = 8
_WHOLE_UP_TO = 1.6  # times the usual side; such pictures are one patch each
_TEST_SHARE, _ENOUGH_TO_TEST = 0.15, 200
_MASKS_MEASURED = 50
_PIXELS_PER_EDGE = 8  # a class keeps at least this ratio of area to outline when the pictures shrink
_LARGEST_PIECE = 1024  # larger pictures are stored in pieces, so that a batch's memory is bounded
_BATCH_PIXELS, _BATCH_VALUES, _BATCH_PATCHES = 1 << 23, 1 << 25, 1 << 12
_ONE_SIDED = 0.05  # a class's mean distance from the middle, as a share of the picture's side


@dataclass(frozen=True)
class Asked:
    """What the user says, by the options of these names. What is None follows from the data."""

    size: Sides | None = None
    shrink: int | None = None
    levels: Levels | None = None
    test_share: float | None = None
    mask_values: str | None = None
    ignore: str | None = None
    class_names: Sequence[str] | None = None
    noise: float | None = None


@dataclass(frozen=True, eq=False)
class _Stored:
    """A pair whose pieces are in the spool."""

    pair: Pair
    digest: int
    classes: list[int]  # before it shrinks, so that the parts are the same at every scale
    pieces: dict[int, tuple[int, int]]  # from the place in the spool to the height and width
    class_pixels: NDArray[np.int64]
    centres: NDArray[np.float64]  # (2, classes): how far each lies below and right of the middle; NaN if absent


def read_pair(task: PixelTask, pair: Pair) -> tuple[Pixels, Pixels]:
    """Gives the picture and its target at their own size. Raises `UnreadableImage`."""
    picture = task.pictures.read(pair.picture, pair.name)
    if pair.target is None:
        return picture, picture
    target = task.read_target(pair.target, pair.target_name)
    (height, width, _), (rows, columns, _) = picture.shape, target.shape
    if (height, width) != (rows, columns):
        cure = "Turn it as the picture is shown." if (height, width) == (columns, rows) else "Save both at one size."
        sizes = picture_size_text(rows, columns), picture_size_text(height, width)
        raise UnreadableImage(f"{pair.target_name}: is {sizes[0]}, but {pair.name} is {sizes[1]}. {cure}")
    return picture, target


def make_patch_folder(pairs: Pairs, kind: str, asked: Asked, channels: int | None, folder: Path, warn: Warn) -> Meta:
    """Writes the batches, and gives their meta. `channels` are the pictures', if the net has decided that."""
    for reason in pairs.left_out:
        warn(f"Left out {reason}")
    with warnings.catch_warnings(), new_spool(folder) as spool:
        warnings.filterwarnings("ignore", module="PIL")  # of damaged tags, which do no harm
        task, usable, patch = _survey(pairs.found, kind, asked, channels, warn)
        names = _class_names(task.reading, asked.class_names)
        results = each_usable(partial(_prepared, task), usable, "reading", _leaving_out(warn))
        stored = [_spooled(task, pair, *result, spool) for pair, result in results]
        if len(stored) < (listed := len(pairs.found) + len(pairs.left_out)):
            warn(f"Left out {listed - len(stored):,} of {listed:,}, as named above.")
        parts = _divided(stored, pairs.title, asked.test_share, warn)
        meta = {"dp_type": NAME, PIXELWISE: task.describe(), "label_names": names, PATCH_KEY: list(patch)}
        meta |= _write_batches(
            {part: [stored[i] for i in own] for part, own in parts.items()}, spool, task, patch, folder
        )
    training = [stored[place] for place in parts[TRAIN]]
    keeps_to_height, keeps_to_side = _one_sided(np.array([own.centres for own in training]))
    is_free = kind == MASKS and not keeps_to_side  # what a picture turns into may depend on its direction
    return meta | {
        "mirror": int(is_free),
        "turn": int(is_free and not keeps_to_height),
        PIXELS_KEY: np.sum([own.class_pixels for own in training], axis=0).tolist(),
        COUNTS_KEY: {part: len(own) for part, own in parts.items()},
        FILES_KEY: {part: _files(stored[i].pair for i in sorted(own)) for part, own in parts.items() if part != TRAIN},
    }


def each_usable(
    work: Callable[[Pair], Result],
    pairs: Sequence[Pair],
    title: str | None,
    on_unreadable: Callable[[UnreadableImage], object] | None,
) -> Iterator[tuple[Pair, Result]]:
    """Works on all cores, with a progress bar if it has a title. Only a file is ever left out, and not an array."""

    def attempt(pair: Pair) -> Result | UnreadableImage:
        try:
            return work(pair)
        except UnreadableImage as error:
            return error

    are_files = all(isinstance(pair.picture, Path) for pair in pairs)
    results = map_items(attempt, pairs, at_a_time=1) if are_files else map(attempt, pairs)
    for pair, result in zip(
        pairs, with_progress(results, title, len(pairs), "files") if title and are_files else results, strict=True
    ):
        if not isinstance(result, UnreadableImage):
            yield pair, result
        elif on_unreadable and are_files:
            on_unreadable(result)
        else:
            raise result


def each_picture(
    task: PixelTask,
    pairs: Sequence[Pair],
    title: str | None,
    on_unreadable: Callable[[UnreadableImage], object] | None,
) -> Iterator[tuple[Pair, Pixels]]:
    """Reads the pictures alone, as `each_usable` does."""
    return each_usable(lambda pair: task.pictures.read(pair.picture, pair.name), pairs, title, on_unreadable)


def _leaving_out(warn: Warn) -> Callable[[UnreadableImage], object]:
    return lambda reason: warn(f"Left out {reason}")


# What follows from the data


def _survey(
    pairs: Sequence[Pair], kind: str, asked: Asked, channels: int | None, warn: Warn
) -> tuple[PixelTask, Sequence[Pair], Size]:
    """Gives the task, the pairs that may be usable, and the size of a patch."""
    found = dict(zip((pair.name for pair in pairs), map_items(_inspect, [pair.picture for pair in pairs]), strict=True))
    pictures = _decoding(found, channels, asked.levels)
    sizes = [each.size for each in found.values() if each] or [(1, 1)]
    own_side = statistics.median(map(min, sizes))
    task, usual = PixelTask(kind, pictures, pictures, noise=asked.noise or 0.0), _USUAL_SIDES[kind == MASKS]
    if kind == MASKS:
        counted = dict(
            each_usable(lambda pair: Census.of(_marks(pair), pair.target_name), pairs, "inspecting", _leaving_out(warn))
        )
        if not counted:
            raise UserError("None of the masks can be read, for the reasons above.")
        pairs, reading = list(counted), choose_reading(list(counted.values()), asked.mask_values, asked.ignore)
        marked = [pair for pair, census in counted.items() if len(census.pixels) > 1]
        shrink = asked.shrink or _harmless_shrink(reading, marked, own_side / max(as_size(asked.size or usual)))
        task = replace(task, targets=reading, shrink=shrink)
    elif targets := {pair.target_name: pair.target for pair in pairs if pair.target is not None}:
        found = dict(zip(targets, map_items(_inspect, list(targets.values())), strict=True))
        task = replace(task, targets=_decoding(found, None, asked.levels))
    return task, pairs, as_size(asked.size) if asked.size else _patch_for(sizes, task, usual)


def _patch_for(sizes: Sequence[Size], task: PixelTask, usual: int) -> Size:
    """The usual side, or all of a picture along an axis where that is not much more."""
    step = _SIDE_STEP if task.kind == MASKS else 1
    seen = (statistics.median(sides) / task.shrink for sides in zip(*sizes, strict=True))
    height, width = (
        max(step * math.ceil(side / step), _LEAST_SIDE, 2 * step) if side <= _WHOLE_UP_TO * usual else usual
        for side in seen
    )
    return height, width


def _marks(pair: Pair) -> Marks:
    assert pair.target is not None
    return read_marks(pair.target, pair.target_name)


def _inspect(source: Source) -> Inspection | None:
    if isinstance(source, Path):
        return inspect_image(source)
    span = Span.of(source) if source.dtype.kind in "iu" and source.dtype != np.uint8 and source.size else None
    return Inspection(source.shape[2:] == (3,), span, (len(source), math.prod(source.shape[1:2])))


def _decoding(found: dict[str, Inspection | None], channels: int | None, levels: Levels | None) -> Decoding:
    spans = {Path(name): each.span for name, each in found.items() if each and each.span}
    is_colour = any(each.is_colour for each in found.values() if each)
    return Decoding(channels or (3 if is_colour else 1), levels or (common_levels(spans) if spans else None))


def _harmless_shrink(reading: MaskReading, pairs: Sequence[Pair], most: float) -> int:
    """The largest factor that even the finest class can bear. The net then sees more of a picture at once."""
    if most < 2:
        return 1
    areas, outlines = np.zeros((2, IGNORED + 1))
    for pair in pairs[:: max(len(pairs) // _MASKS_MEASURED, 1)]:
        try:
            classes = reading.classes_in(_marks(pair), pair.target_name)
        except UnreadableImage:  # it is named when it is read
            continue
        areas += np.bincount(classes.ravel(), minlength=len(areas))
        outlines += np.bincount(classes[~is_inner(classes)], minlength=len(areas))
    ratios = [area / outline for area, outline in zip(areas[:IGNORED], outlines, strict=False) if outline]
    return max(int(min(min(ratios, default=0) / _PIXELS_PER_EDGE, most)), 1)


def _class_names(reading: MaskReading | None, given: Sequence[str] | None) -> list[str]:
    if not reading or given is None:
        return reading.names if reading else []
    if not len(given) == len(set(given)) == len(reading.values):
        raise UserError(
            f"--class-names has {len(set(given))} different names, for {len(reading.values)} classes. "
            f"{reading.explanation()} Give one name for each, in that order."
        )
    return list(given)


def _one_sided(centres: NDArray[np.float64]) -> list[bool]:
    """Whether some class keeps to the top or the bottom, as the sky does, and whether one keeps to a side."""
    known = np.ma.masked_invalid(centres)
    distance, error = abs(known.mean(axis=0)), known.std(axis=0) / np.sqrt(known.count(axis=0).clip(1))
    is_clear = (distance > _ONE_SIDED) & (distance > 3 * error) & (known.count(axis=0) > 3)
    return [bool(axis.any()) for axis in np.ma.filled(is_clear, False)]


# Storing


def _prepared(task: PixelTask, pair: Pair) -> tuple[int, list[int], list[Pixels]]:
    """Gives the picture's digest, its classes, and the arrays to store."""
    picture, target = read_pair(task, pair)
    targets = [] if pair.target is None else [task.shrunk(target, task.kind == MASKS)]
    classes = np.flatnonzero(np.bincount(target.ravel())[: task.outputs]).tolist() if task.kind == MASKS else []
    return case_digest(picture), classes, [task.shrunk(picture), *targets]


def _spooled(
    task: PixelTask, pair: Pair, digest: int, classes: list[int], arrays: list[Pixels], spool: Spool
) -> _Stored:
    longest = min(_LARGEST_PIECE, math.isqrt(_BATCH_VALUES // task.outputs))
    edges = (np.linspace(0, side, math.ceil(side / longest) + 1).astype(int).tolist() for side in arrays[0].shape[:2])
    pieces = {}
    for (top, bottom), (left, right) in product(*map(pairwise, edges)):
        pieces[len(spool)] = bottom - top, right - left
        spool.append(Case([array[top:bottom, left:right] for array in arrays], None, {}))
    if task.kind != MASKS:
        return _Stored(pair, digest, classes, pieces, np.zeros(0, np.int64), np.zeros((2, 0)))
    mask, count = arrays[1][..., 0], task.outputs
    pixels, centres = np.zeros(count, np.int64), []
    for lines in mask, mask.T:
        counts = np.array([np.bincount(line, minlength=count)[:count] for line in lines])
        pixels, places = counts.sum(axis=0), (np.arange(len(lines)) + 0.5) / len(lines) - 0.5
        centres.append(np.where(pixels, places @ counts / pixels.clip(1), np.nan))
    return _Stored(pair, digest, classes, pieces, pixels, np.array(centres))


def _divided(stored: Sequence[_Stored], title: str, share: float | None, warn: Warn) -> Parts:
    """Each class is in the test, if two pictures have it. A copy of a picture goes where that does."""
    given, originals = [own.pair.part for own in stored], find_originals([own.digest for own in stored], False)
    if (count := len(set(originals))) < 2:
        cure = "Add more, or cut it into several." if count else "Mend the files that are named above."
        raise UserError(
            f"{title} has {count or 'no'} usable picture, and a run needs one to train and one to test on. {cure}"
        )
    labels = [own.classes for own in stored]
    if len(stored) < 2 * len(set(map(tuple, labels))):  # most strata would be too small to give a picture
        labels = [[]] * len(stored)
    division = Division(share or min(_TEST_SHARE, _ENOUGH_TO_TEST / len(stored)))
    parts = divide(labels, given, LABELS, division, originals)
    parts, reasons = without_copies(parts, originals, lambda place: stored[place].pair.name)
    for reason in reasons:
        warn(f"Left out {reason}")
    return parts


def _write_batches(parts: dict[str, list[_Stored]], spool: Spool, task: PixelTask, patch: Size, folder: Path) -> Meta:
    """Deals each part's pieces at random into batches of about one size."""
    most = min(min(_BATCH_PIXELS, _BATCH_VALUES / task.outputs) / math.prod(patch), _BATCH_PATCHES)
    sizes: dict[str, dict[int, int]] = {part: {} for part in parts}
    digests: dict[int, NDArray[np.int64]] = {}
    for part, own in parts.items():
        pieces = [(place, size, each.digest) for each in own for place, size in each.pieces.items()]
        pieces = [pieces[place] for place in np.random.default_rng(0).permutation(len(pieces))]
        patches = np.array([(patches_worth if part == TRAIN else tile_count)(*size, patch) for _, size, _ in pieces])
        batches = (patches.cumsum() - patches / 2) * math.ceil(patches.sum() / most) // patches.sum()
        for batch in np.unique(batches):
            number, chosen = len(digests) + 1, np.flatnonzero(batches == batch)
            columns = zip(*(spool[pieces[place][0]].data for place in chosen), strict=True)
            save_pickle(batch_path(folder, number), dict(zip(("data", "targets"), map(list, columns), strict=False)))
            sizes[part][number] = (patch_count if part == TRAIN else int)(patches[chosen].sum())
            digests[number] = np.unique([pieces[place][2] for place in chosen])
    return {"parts": sizes, DIGESTS_KEY: digests}


def _files(pairs: Iterable[Pair]) -> list[list[str]]:
    """Each pair's paths. Arrays have none."""
    sources = ((pair.picture, pair.target) for pair in pairs if isinstance(pair.picture, Path))
    return [[str(source.absolute()) for source in both if isinstance(source, Path)] for both in sources]
