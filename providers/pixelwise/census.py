"""Works out from all of a set's masks how they are to be read, and asks where that is in doubt."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from providers.errors import UserError
from providers.pixelwise.marks import COLOUR, GREY, PALETTE, TRANSPARENT, WHITE, Marks, Values, channels_of
from providers.pixelwise.reading import (
    ALPHA,
    EXACT,
    IGNORED,
    NONZERO,
    SMALL_NUMBERS,
    SOFT,
    MaskReading,
    distances,
    listed_values,
    value_text,
)

_MOST_VALUES = 1024  # of one mask, that are kept
_SOLID = 0.25  # a value that fills areas has this share of its pixels inside them
_SHADES_OF_A_PHOTO, _COMMONEST = 64, 16
_HIGH_BITS = 0xF8F8F8  # colours that share them are counted as one there
_RIPPLE = 32  # how far JPEG may take a class's value
_STRAY, _STRAY_SHARE = 3 * _RIPPLE, 0.01  # so many pixels, so far from any blend of two classes, are another class
_LOSSY_STEP = 8  # and how far from its neighbour's
_MANY_OBJECTS = 8
_MOSTLY_WHITE = 20  # times as many pixels as all classes but the first


@dataclass(frozen=True, eq=False)
class Census:
    """The values of one mask."""

    name: str
    marks: Marks  # each value once
    pixels: NDArray[np.int64]
    inner_pixels: NDArray[np.int64]  # those whose four neighbours have the same value

    @classmethod
    def of(cls, marks: Marks, name: str) -> "Census":
        kinds, pixels = _counted(marks.values)
        inner, counts = np.zeros_like(pixels), _counted(marks.values[_is_inner_in(marks)])
        inner[np.searchsorted(kinds, counts[0])] = counts[1]
        kept = np.sort(np.argsort(-pixels, kind="stable")[:_MOST_VALUES])
        return cls(name, replace(marks, values=kinds[kept]), pixels[kept], inner[kept])


def _is_inner_in(marks: Marks) -> NDArray[np.bool_]:
    if not marks.is_lossy:
        return is_inner(marks.values)
    planes = np.moveaxis(channels_of(marks.colours), 2, 0)
    inner: NDArray[np.bool_] = np.logical_and.reduce([is_inner(plane, _LOSSY_STEP) for plane in planes])
    return inner


def is_inner(values: Values, step: int = 0) -> NDArray[np.bool_]:
    """Which pixels have no neighbour that differs by more than a step. With a step, the values must have a sign."""
    down, across = (abs(np.diff(values, axis=axis)) <= step for axis in (0, 1))
    inner = np.ones(values.shape, bool)
    for part, alike in (inner[1:], down), (inner[:-1], down), (inner[:, 1:], across), (inner[:, :-1], across):
        part &= alike
    return inner


def _counted(values: Values) -> tuple[Values, NDArray[np.int64]]:
    if values.dtype != np.uint8:
        return np.unique(values, return_counts=True)
    counts = np.bincount(values.ravel())
    return np.flatnonzero(counts), counts[counts > 0]


def choose_reading(masks: Sequence[Census], rule: str | None, ignore: str | None) -> MaskReading:
    """`rule` and `ignore` are what the user gave for --mask-values and --ignore."""
    found = _Findings(masks)
    ignored = None if ignore is None else _parse_ignored(ignore, found.form)
    is_guess, rule = rule is None, rule or found.likely_rule()
    if rule == ALPHA and not (found.form == COLOUR and TRANSPARENT in found.pixels):
        raise UserError("--mask-values alpha: no mask has transparent pixels. Leave the option out.")
    if ignored is None:
        ignored = tuple(value for value in found.values if value < 0) + (
            found.white_to_ignore() if rule == EXACT else ()
        )
    if rule in (NONZERO, ALPHA):
        return MaskReading(found.form, rule, (0, 1), ignored)

    values = found.values if rule == EXACT else found.values_between_edges()
    values = tuple(sorted(set(values) - set(ignored), key=lambda value: (value != TRANSPARENT, value)))
    if len(values) < 2:
        held = listed_values(values, found.form) if values else "ignored pixels"
        raise UserError(
            f"The masks, such as {masks[0].name}, hold nothing but {held}. A net needs two classes or more."
        )
    if len(values) > IGNORED:
        raise UserError(
            f"The masks, such as {found.richest}, hold {len(values):,} values, and the most classes are {IGNORED}. "
            "If they number the objects of one class, give --mask-values nonzero."
        )
    if is_guess and found.lossy and found.form == COLOUR and len(values) > 2:  # JPEG smears colour over several pixels
        raise UserError(
            f"{found.lossy} has colours that its lossy format has blurred. If the classes are "
            f"{listed_values(values, COLOUR)}, give --mask-values soft. Otherwise save masks as PNG."
        )
    are_numbers = found.form == PALETTE or (found.form == GREY and _are_numbers(values))
    keeps_numbers = are_numbers and values[0] >= 0 and values[-1] < IGNORED
    palette = tuple(found.palette.get(value, -1) for value in values + ignored) if found.form == PALETTE else ()
    return MaskReading(found.form, rule, values, ignored, keeps_numbers, palette)


def _parse_ignored(text: str, form: str) -> tuple[int, ...]:
    values = []
    for word in [] if text.strip().lower() == "none" else text.lower().replace(",", " ").split():
        if form == COLOUR and (word == "transparent" or re.fullmatch(r"#?[0-9a-f]{6}", word)):
            values.append(TRANSPARENT if word == "transparent" else int(word.lstrip("#"), 16))
        elif form != COLOUR and re.fullmatch(r"-?[0-9]{1,7}", word):
            values.append(int(word))
        else:
            wanted = "colours, such as ffffff or transparent" if form == COLOUR else "numbers, such as 255"
            raise UserError(f"--ignore {text}: these masks hold {wanted}. Give those, or none.")
    return tuple(dict.fromkeys(values))


def _are_numbers(values: Sequence[int]) -> bool:
    return max(values) < max(SMALL_NUMBERS, 2 * len(values))


def _repeats_a_colour(marks: Marks) -> bool:
    """Then only the places in its palette tell the classes apart. A mask that is saved without one is all black."""
    return marks.palette is not None and len(np.unique(marks.colours)) < len(marks.values)


class _Findings:
    """The masks' values in one form."""

    def __init__(self, masks: Sequence[Census]) -> None:
        self.palette: dict[int, int] = {}
        self.form = self._common_form([mask.marks for mask in masks])
        self.pixels, self._inner = Counter[int](), Counter[int]()
        self._held: dict[str, set[int]] = {}
        for mask in masks:
            values = mask.marks.as_form(self.form).tolist()
            for value, pixels, inner in zip(values, mask.pixels.tolist(), mask.inner_pixels.tolist(), strict=True):
                self.pixels[value] += pixels
                self._inner[value] += inner
            self._held[mask.name] = set(values)
        self.values = tuple(sorted(self.pixels))
        self.richest = max(self._held, key=lambda name: len(self._held[name]))
        self.lossy = next((mask.name for mask in masks if mask.marks.is_lossy), None)

    def _common_form(self, masks: Sequence[Marks]) -> str:
        if all(marks.looks_grey and not _repeats_a_colour(marks) for marks in masks):
            return GREY
        for marks in masks:
            if marks.form == COLOUR:
                return COLOUR
            if marks.palette is not None:
                pairs = zip(marks.values.tolist(), marks.colours.tolist(), strict=True)
                if any(self.palette.setdefault(place, colour) != colour for place, colour in pairs):
                    return COLOUR
        shades = {value for marks in masks if marks.form == GREY for value in marks.values.tolist()} - {0}
        return PALETTE if shades <= self.palette.keys() or _are_numbers([0, *shades - {WHITE}]) else COLOUR

    def _solid(self, values: Iterable[int]) -> list[int]:
        """Those that fill areas."""
        return [value for value in values if self._inner[value] >= _SOLID * self.pixels[value]]

    def _look_like_photos(self, values: Sequence[int]) -> bool:
        """Whether there are many, of which neither a few nor the solid ones make up half of the pixels."""
        alike = Counter[int]()
        for value in values:
            alike[value & _HIGH_BITS if self.form == COLOUR else value] += self.pixels[value]
        counts = sorted(alike.values())
        in_areas = 0 if self.lossy else sum(self.pixels[value] for value in self._solid(values))
        return len(values) > _SHADES_OF_A_PHOTO and 2 * max(in_areas, sum(counts[-_COMMONEST:])) < sum(counts)

    def likely_rule(self) -> str:
        visible = [value for value in self.values if value != TRANSPARENT]
        if len(visible) < len(self.values) and (len(self._solid(visible)) < 2 or self._look_like_photos(visible)):
            return ALPHA
        if self._look_like_photos(self.values):
            raise UserError(
                f"The masks, such as {self.richest}, look like pictures. Give the pictures first, and their masks "
                "after --masks. To learn one picture from another, give --targets instead."
            )
        are_small = self.form != COLOUR and all(value < SMALL_NUMBERS or value == WHITE for value in self.values)
        if self.lossy and are_small and WHITE not in self.values:
            raise UserError(f"{self.lossy} holds class numbers, which its lossy format has blurred. Save masks as PNG.")
        solid = self._solid(self.values)
        thin = sorted(set(self.values) - set(solid))
        if (
            self.form != PALETTE
            and len(self.values) > 2
            and (self.lossy or (len(thin) > max(len(solid), 2) and not are_small))
        ):
            return SOFT
        self._require_clear_classes(thin)
        return EXACT

    def _require_clear_classes(self, thin: Sequence[int]) -> None:
        between = tuple(value for value in thin if not self._inner[value] and self.values[0] < value < self.values[-1])
        if self.form == GREY and between and not _are_numbers([value for value in self.values if value != WHITE]):
            raise UserError(
                f"In the masks, such as {self.richest}, {listed_values(between, GREY)} makes only thin lines. If those "
                "are soft edges, give --mask-values soft. If they are a class, give --mask-values exact."
            )
        counts = {len(held) for held in self._held.values()}
        count_up = all(max(held) < len(held) for held in self._held.values())
        if self.form != COLOUR and count_up and len(counts) > 2 and max(counts) > _MANY_OBJECTS:
            raise UserError(
                f"Each mask counts up from 0 without a gap, {self.richest} to {max(counts) - 1}. If they number the "
                "objects of one class, give --mask-values nonzero. If they are classes, give --mask-values exact."
            )

    def white_to_ignore(self) -> tuple[int, ...]:
        """The largest value of 8 or 16 bits, if it stands among class numbers."""
        *others, white = [value for value in self.values if value >= 0] or [0]
        if self.form == COLOUR or white not in (WHITE, 2**16 - 1) or len(others) < 2:
            return ()
        steps = np.diff([*others, white])
        if self.form == GREY and np.ptp(steps) <= 2:  # evenly spaced shades
            return ()
        with_white = [name for name, held in self._held.items() if white in held]
        if len(others) == 2 and not any(others[1] in self._held[name] for name in with_white):
            other = next(name for name, held in self._held.items() if others[1] in held)
            raise UserError(
                f"{other} marks with {others[1]}, and {with_white[0]} with {white}. If both mean the same class, give "
                f"--mask-values nonzero. If {white} marks pixels to ignore, give --ignore {white}; if it is a class of "
                "its own, --ignore none."
            )
        is_plausible = self.pixels[white] < _MOSTLY_WHITE * sum(self.pixels[value] for value in others[1:])
        if not (is_plausible and (self.form == PALETTE or _are_numbers(others))):
            raise UserError(
                f"The masks, such as {with_white[0]}, hold {white} beside {listed_values(tuple(others), GREY)}. If it "
                f"marks pixels to ignore, give --ignore {white}. If it is a class, give --ignore none."
            )
        return (white,)

    def values_between_edges(self) -> tuple[int, ...]:
        """The classes of soft masks. One that is too thin to fill an area is the value farthest from the background."""
        values = np.array(self.values)
        pixels, inner = (np.array([counts[value] for value in self.values]) for counts in (self.pixels, self._inner))
        classes: list[int] = []
        apart = np.full(len(values), np.inf)  # from each value to the nearest class
        for place in np.lexsort((-pixels, -inner))[:_MOST_VALUES]:
            if apart[place] > _RIPPLE and (inner[place] or not classes):
                own = distances(values, values[[place]], self.form)[:, 0]
                if not classes or inner[own <= _RIPPLE / 2].sum() >= _SOLID * pixels[own <= _RIPPLE / 2].sum():
                    classes.append(self.values[place])
                    apart = np.minimum(apart, own)
        if len(classes) == 1 and apart.max() > _RIPPLE:
            classes.append(self.values[int(apart.argmax())])
        self._require_blends(values[apart > _STRAY], pixels[apart > _STRAY], classes, pixels[apart > _RIPPLE].sum())
        return tuple(classes)

    def _require_blends(self, values: Values, pixels: Values, classes: Sequence[int], edge_pixels: int) -> None:
        """An edge blends the two classes that meet there. Any other value is a class that was too thin to find."""
        if len(classes) > IGNORED or TRANSPARENT in self.pixels:
            return
        commonest = np.argsort(-pixels, kind="stable")[:_MOST_VALUES]
        values, pixels = values[commonest], pixels[commonest]
        points, ends = (channels_of(v) if self.form == COLOUR else v[:, None] for v in (values, np.array(classes)))
        is_stray = _from_blends(points, ends) > _STRAY
        if pixels[is_stray].sum() > _STRAY_SHARE * edge_pixels:
            stray = value_text(int(values[is_stray][0]), self.form)
            raise UserError(
                f"The masks, such as {self.richest}, have blurred edges, and {stray} fills too little "
                "area to be told from them. Save masks as PNG, without smoothing."
            )


def _from_blends(points: NDArray[np.integer], ends: NDArray[np.integer]) -> NDArray[np.floating]:
    """The distance from each point to the nearest straight line between two of the ends."""
    least = np.full(len(points), np.inf)
    for start in ends.astype(np.float32):
        lines, offsets = ends - start, points - start
        along = (offsets @ lines.T / np.maximum((lines**2).sum(axis=1), 1)).clip(0, 1)
        least = np.minimum(least, np.linalg.norm(offsets[:, None] - along[..., None] * lines, axis=2).min(axis=1))
    return least
