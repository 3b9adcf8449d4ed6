"""The forms that a key's value can take. `str` of a parsed value parses back to it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from gpumodel.net import limits
from providers.sides import size_text

LARGEST_INTEGER = 2**31 - 1
LARGEST_FLOAT32 = 3.4e38
TRUTH = dict.fromkeys(["1", "yes", "true", "on"], True) | dict.fromkeys(["0", "no", "false", "off"], False)
INITIALISERS = ("he", "identity", "whiten")

Padding = int | Literal["same"]
Side = TypeVar("Side")
ImageAxis = Literal["height", "width"]
IMAGE_AXES: tuple[ImageAxis, ImageAxis] = ("height", "width")


class ParseError(ValueError):
    """A value that a parser refuses with a cure of its own."""


@dataclass(frozen=True)
class Form:
    wanted: str  # completes "give ..."
    parse: Callable[[str], Any]  # raises ValueError


def _ranged(noun: str, low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        return f"{noun} from {low:g} to {high:g}"
    if low is not None:
        return f"{noun}, at least {low:g}"
    return noun if high is None else f"{noun}, at most {high:g}"


def _within(value: float, low: float | None, high: float | None) -> bool:
    return (low is None or value >= low) and (high is None or value <= high)


def integer(low: int | None = None, high: int | None = None) -> Form:
    def parse(text: str) -> int:
        value = int(text)
        if abs(value) > LARGEST_INTEGER:
            raise ParseError(f"the limit is {LARGEST_INTEGER:,}")
        if not _within(value, low, high):
            raise ValueError
        return value

    return Form(_ranged("a whole number", low, high), parse)


def padding(high: int) -> Form:
    places = integer(0, high)
    return Form(f"{places.wanted}, or same", lambda text: "same" if text.lower() == "same" else places.parse(text))


@dataclass(frozen=True)
class Sides(Generic[Side]):
    """`3`, or `1x15`: the height, and then the width."""

    height: Side
    width: Side

    def __str__(self) -> str:
        return str(self.height) if self.height == self.width else size_text(self.height, self.width)

    def along(self, axis: ImageAxis) -> Side:
        return self.height if axis == "height" else self.width


def both(side: Side) -> Sides[Side]:
    return Sides(side, side)


AS_SIDES = "HEIGHTxWIDTH"


def sides(side: Form) -> Form:
    def parse(text: str) -> Sides[Any]:
        height, cross, width = text.lower().partition("x")
        return Sides(side.parse(height.strip()), side.parse((width if cross else height).strip()))

    return Form(f"{side.wanted}; or {AS_SIDES}", parse)


def finite(text: str) -> float:
    value = float(text)
    if math.isnan(value) or abs(value) > LARGEST_FLOAT32:
        raise ValueError
    return value


def number(low: float | None = None, high: float | None = None) -> Form:
    def parse(text: str) -> float:
        if not _within(value := finite(text), low, high):
            raise ValueError
        return value

    return Form(_ranged("a number", low, high), parse)


def positive(high: float | None = None) -> Form:
    def parse(text: str) -> float:
        # The reciprocal must fit a float32 too.
        if not _within(value := finite(text), 1 / LARGEST_FLOAT32, high):
            raise ValueError
        return value

    return Form(_ranged("a number above 0", None, high), parse)


def choice(*words: str) -> Form:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError
        return text.lower()

    return Form(" or ".join(words), parse)


def _boolean(text: str) -> bool:
    if text.lower() not in TRUTH:
        raise ValueError
    return TRUTH[text.lower()]


def several(item: Form, wanted: str) -> Form:
    """A list of any length."""

    def parse(text: str) -> tuple[Any, ...]:
        return tuple(item.parse(part.strip()) for part in text.split(","))

    return Form(wanted, parse)


def _name(text: str) -> str:
    if not text:
        raise ParseError("a name is missing; remove the spare comma")
    return text


@dataclass(frozen=True)
class MatrixName:
    """`layer`, or `layer[index]`."""

    layer: str
    index: int | None = None

    def __str__(self) -> str:
        return self.layer if self.index is None else f"{self.layer}[{self.index}]"


def matrix_name(text: str) -> MatrixName:
    match = re.fullmatch(r"(.+)\[\s*(\d{1,9})\s*\]", text)
    return MatrixName(match[1].rstrip(), int(match[2])) if match else MatrixName(text)


@dataclass(frozen=True)
class Call:
    """`module.function`, or `module.function(a,b)`. A built-in initialiser has no module."""

    module: str
    function: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        brackets = f"({','.join(self.arguments)})"
        if not self.module:
            return self.function + brackets
        return f"{self.module}.{self.function}" + brackets * bool(self.arguments)


def _call(text: str) -> Call:
    match = re.fullmatch(r"(?:(\w+)\.)?(\w+)\s*(?:\((.*)\))?", text, re.DOTALL)
    if not match:
        raise ValueError
    module, function, inside = match.groups("")
    if module:
        return Call(module, function, tuple(inside.split(",")) if inside else ())
    if function.lower() not in INITIALISERS:
        raise ParseError(f"give {CALL.wanted}; for weights also {', '.join(f'{name}()' for name in INITIALISERS)}")
    return Call("", function.lower(), tuple(map(str.strip, inside.split(","))) if inside.strip() else ())


BOOLEAN = Form("true or false", _boolean)
NAMES = several(Form("a name", _name), "layer names, with commas between them")
MATRIX = Form("nothing, layer or layer[i]", lambda text: matrix_name(text) if text else None)
CALL = Form("module.function or module.function(a,b)", _call)
EXTENT = sides(integer(1, limits.WINDOW))
MARGIN = sides(padding(limits.WINDOW))
