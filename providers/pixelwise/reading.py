"""What the values of a set's masks mean. A run records it, so that other masks are read alike."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.decoding import UnreadableImage
from providers.pixelwise.marks import COLOUR, GREY, PALETTE, TRANSPARENT, WHITE, Marks, Values, channels_of

Classes = NDArray[np.uint8]  # (height, width): each pixel's place among the classes, or IGNORED

IGNORED = 255
EXACT, SOFT, NONZERO, ALPHA = RULES = ("exact", "soft", "nonzero", "alpha")
MOST_NAMED = 12
SMALL_NUMBERS = 32  # values below this cannot be told apart by eye, so they are class numbers

_UNKNOWN = -1
_LARGEST_TABLE = 1 << 16
_NEAR = 1 / 4  # of the way from a class's value to the next one's


@dataclass(frozen=True)
class MaskReading:
    form: str  # in whose terms the values are: GREY, PALETTE or COLOUR
    rule: str  # one of RULES
    values: tuple[int, ...]  # of each class
    ignored: tuple[int, ...] = ()
    keeps_numbers: bool = False  # the values are class numbers, so predictions have them too
    palette: tuple[int, ...] = ()  # for that form: the colours of `values`, and then of `ignored`

    def describe(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_description(cls, stored: Mapping[str, Any]) -> "MaskReading":
        values, ignored, palette = (tuple(map(int, stored[key])) for key in ("values", "ignored", "palette"))
        if (
            stored["form"] not in (GREY, PALETTE, COLOUR)
            or stored["rule"] not in RULES
            or not 1 < len(values) <= IGNORED
        ):
            raise ValueError(stored)
        return cls(stored["form"], stored["rule"], values, ignored, bool(stored["keeps_numbers"]), palette)

    # For people

    @property
    def numbers(self) -> NDArray[np.uint8]:
        """What a predicted mask holds for each class."""
        return np.array(self.values if self.keeps_numbers else range(len(self.values)), np.uint8)

    @property
    def own_colours(self) -> tuple[int, ...]:
        """Those of the classes, if the masks have colours."""
        if self.rule in (NONZERO, ALPHA) or self.form == GREY or self._repeats_a_colour:
            return ()
        return self.values if self.form == COLOUR else self.palette[: len(self.values)]

    @property
    def _repeats_a_colour(self) -> bool:
        return len(set(colours := self.palette[: len(self.values)])) < len(colours)

    @property
    def names(self) -> list[str]:
        if self.rule in (NONZERO, ALPHA):
            return ["background", "foreground"] if self.rule == NONZERO else ["transparent", "opaque"]
        if self.form == GREY and not self.keeps_numbers:
            shades = {0: "black", WHITE: "white", 2**16 - 1: "white"}
            return [shades.get(value, f"grey {value}") for value in self.values]
        return [value_text(value, self.form) for value in self.values]

    def explanation(self) -> str:
        """A sentence on how masks are read."""
        if self.rule in (NONZERO, ALPHA):
            text = "0 is class 0, and any other value" if self.rule == NONZERO else "transparent is class 0, and opaque"
            text += " is class 1"
        elif self.keeps_numbers:
            kind = "places in the palette" if self.form == PALETTE else "values"
            text = f"the {kind} {self._listed(self.values)} are class numbers"
        else:
            kind = "colours" if self.form == COLOUR else "values"
            text = f"the {kind} {self._listed(self.values)} are the classes 0 to {len(self.values) - 1}"
        if self.rule == SOFT:
            between = "goes to the nearer" if len(self.values + self.ignored) == 2 else "is ignored"
            text += f"; the edges are soft, and what lies between these {between}"
        if self.ignored:
            text += f"; pixels of {self._listed(self.ignored)} are ignored"
        return f"In the masks, {text}."

    def _listed(self, values: tuple[int, ...]) -> str:
        return listed_values(values, self.form)

    # For masks

    def classes_in(self, marks: Marks, name: str) -> Classes:
        """Raises `UnreadableImage` for a mask that was made in another way."""
        goes_by_colour = self.form == PALETTE and self.rule == EXACT and not self._has_same_palette(marks)
        if goes_by_colour and not self._repeats_a_colour:
            count = len(self.values)
            return MaskReading(COLOUR, EXACT, self.palette[:count], self.palette[count:]).classes_in(marks, name)
        values = marks.as_form(self.form)
        self._require_clear_background(marks, name)
        rule = {EXACT: self._same, SOFT: self._nearest}.get(self.rule, self._beside_background)
        places = _looked_up(values, rule)
        unknown = np.unique(values[places == _UNKNOWN])
        if self.rule == SOFT and _holds_small_numbers(marks):  # they would all pass for black
            unknown = np.setdiff1d(values, self.values + self.ignored)
        if unknown.size:
            raise UnreadableImage(
                f"{name}: holds {self._listed(tuple(unknown.tolist()))}, where the classes are "
                f"{self._listed(self.values)}. Save it as the other masks were."
            )
        classes = places.astype(np.uint8)
        return _without_specks(classes) if self.rule == SOFT and len(self.values + self.ignored) > 2 else classes

    def _require_clear_background(self, marks: Marks, name: str) -> None:
        """Two rules take every value but the background's for the foreground, so none would be unknown."""
        if self.rule == NONZERO and marks.is_lossy and np.ptp(marks.values):
            raise UnreadableImage(
                f"{name}: its lossy format has put ripples into the background, which --mask-values nonzero would "
                "take for objects. Save masks as PNG, or train with --mask-values soft."
            )
        # One coat of paint over the whole picture is all foreground. Black could as well be an empty mask.
        if (
            self.rule == ALPHA
            and TRANSPARENT not in (colours := marks.colours)
            and (np.ptp(colours) or not colours.any())
        ):
            raise UnreadableImage(
                f"{name}: has no transparent pixel, and transparency marks the background. "
                "Save it as the other masks were."
            )

    def _has_same_palette(self, marks: Marks) -> bool:
        """A grey mask passes, as class numbers. Programs that optimise a file put its colours in another order."""
        if marks.palette is None:
            return marks.form == GREY
        known = dict(zip(self.values + self.ignored, self.palette, strict=True))
        return all(known.get(place) == marks.palette[place] for place in np.unique(marks.values).tolist())

    @property
    def _places(self) -> NDArray[np.int16]:
        return np.array([*range(len(self.values)), *[IGNORED] * len(self.ignored)], np.int16)

    def _same(self, values: Values) -> NDArray[np.int16]:
        known = np.array(self.values + self.ignored)
        order = known.argsort()
        found = order[np.searchsorted(known[order], values).clip(max=len(known) - 1)]
        return np.where(known[found] == values, self._places[found], _UNKNOWN).astype(np.int16)

    def _nearest(self, values: Values) -> NDArray[np.int16]:
        """With more than two classes, a blend of two can look like a third, so only clear pixels count."""
        known = np.array(self.values + self.ignored)
        apart = distances(values, known, self.form)
        nearest = apart.argmin(axis=1)
        gaps = np.sort(distances(known, known, self.form), axis=1)[:, 1]
        is_clear = (apart.min(axis=1) <= _NEAR * gaps[nearest]) | (len(known) == 2)
        return np.where(is_clear, self._places[nearest], IGNORED).astype(np.int16)

    def _beside_background(self, values: Values) -> NDArray[np.int16]:
        background = [TRANSPARENT] if self.rule == ALPHA else [0, TRANSPARENT]
        return np.where(np.isin(values, self.ignored), IGNORED, ~np.isin(values, background)).astype(np.int16)


def distances(values: Values, others: Values, form: str) -> NDArray[np.floating]:
    """From each value to each of the others, in shades. Transparency is as far from every colour as any can be."""
    if form != COLOUR:
        return np.abs(np.subtract.outer(values, others, dtype=np.float32))
    own = channels_of(values).astype(np.float32)
    apart = np.stack([np.linalg.norm(own - other.astype(np.float32), axis=1) for other in channels_of(others)], axis=1)
    return np.where(np.not_equal.outer(values == TRANSPARENT, others == TRANSPARENT), 2 * WHITE, apart)


def value_text(value: int, form: str) -> str:
    return "transparent" if value == TRANSPARENT else f"#{value:06x}" if form == COLOUR else str(value)


def listed_values(values: tuple[int, ...], form: str) -> str:
    if form != COLOUR and len(values) > 3 and values == tuple(range(values[0], values[0] + len(values))):
        return f"{values[0]} to {values[-1]}"
    *first, last = [value_text(value, form) for value in values[:MOST_NAMED]]
    if len(values) > MOST_NAMED:
        first, last = [*first, last], f"{len(values) - MOST_NAMED:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def _holds_small_numbers(marks: Marks) -> bool:
    return not marks.is_lossy and marks.looks_grey and 0 < int(marks.as_form(GREY).max()) < SMALL_NUMBERS


def _looked_up(values: Values, rule: Callable[[Values], NDArray[np.int16]]) -> NDArray[np.int16]:
    """Applies the rule once to each different value."""
    if values.min() >= 0 and (largest := int(values.max())) < _LARGEST_TABLE:
        return rule(np.arange(largest + 1))[values]
    kinds = np.unique(values)
    return rule(kinds)[np.searchsorted(kinds, values)]


def _without_specks(classes: Classes) -> Classes:
    """Ignores each pixel without a neighbour of its class along both axes, as on the edge between two other classes."""
    padded = np.pad(classes, 1, constant_values=IGNORED)
    down = (classes == padded[:-2, 1:-1]) | (classes == padded[2:, 1:-1])
    across = (classes == padded[1:-1, :-2]) | (classes == padded[1:-1, 2:])
    return np.where(down & across, classes, np.uint8(IGNORED))
