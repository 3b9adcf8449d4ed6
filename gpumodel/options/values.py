"""Value parsers: each turns an option's text into its value, and back."""

import json
import math
import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from gpumodel.errors import UserError
from providers.sides import parse_sides, sides_text

MAX_RANGE_LENGTH = 1_000_000
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class OptionException(UserError):
    """An option is unknown, has a bad value or conflicts with the run being resumed."""


class OptionMissingException(OptionException):
    """A required option was left out."""


class OptionParser:
    """Reads and prints a value. Subclasses are passed to `add_option` as classes, so their methods are static."""

    @staticmethod
    def parse(value: str) -> Any:
        return str(value)

    @staticmethod
    def to_string(value: Any) -> str:
        return str(value)

    @staticmethod
    def get_type_str() -> str:
        return "value"

    @staticmethod
    def is_type(value: Any) -> bool:
        return True


ValueParser = type[OptionParser] | OptionParser


class IntegerOptionParser(OptionParser):
    @staticmethod
    def parse(value: str) -> int:
        try:
            return int(value)
        except ValueError:
            raise OptionException(f"{value!r} is not a whole number") from None

    @staticmethod
    def get_type_str() -> str:
        return "int"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, Integral)


class SidesOptionParser(OptionParser):
    """A square's side as a number, or else the text HEIGHTxWIDTH. 0 stands for none."""

    @staticmethod
    def parse(value: str) -> int | str:
        sides = parse_sides(value, least=0)
        return sides if isinstance(sides, int) else sides_text(sides)

    @staticmethod
    def get_type_str() -> str:
        return "int[xint]"

    @staticmethod
    def is_type(value: Any) -> bool:
        return (isinstance(value, Integral) and int(value) >= 0) or bool(re.fullmatch(r"[1-9]\d*x[1-9]\d*", str(value)))


class FloatOptionParser(OptionParser):
    @staticmethod
    def parse(value: str) -> float:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise OptionException(f"{value!r} is not a number")
        return number

    @staticmethod
    def to_string(value: Any) -> str:
        return f"{value:.6g}"

    @staticmethod
    def get_type_str() -> str:
        return "float"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, Real)


class DurationOptionParser(FloatOptionParser):
    """Seconds, from a number with an optional unit: 90, 90s, 15m, 1.5h or 2d. 0 stands for none."""

    @staticmethod
    def parse(value: str) -> float:
        match = re.fullmatch(r"\s*(\d{1,12}(?:\.\d*)?|\.\d+)\s*([smhd]?)\s*", str(value).lower())
        if not match:
            raise OptionException(f"{value!r} is not a time; write one like 90s, 15m, 1.5h or 2d")
        return float(match[1]) * UNIT_SECONDS[match[2] or "s"]

    @staticmethod
    def to_string(value: Any) -> str:
        return f"{value:.10g}s"

    @staticmethod
    def get_type_str() -> str:
        return "time"


class StringOptionParser(OptionParser):
    @staticmethod
    def get_type_str() -> str:
        return "string"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, str)


class PathOptionParser(StringOptionParser):
    """A string that is found again when the run is resumed from another working directory."""

    @staticmethod
    def get_type_str() -> str:
        return "path"


class BooleanOptionParser(OptionParser):
    @staticmethod
    def parse(value: str) -> int:
        if str(value) not in ("0", "1"):
            raise OptionException(f"{value!r} is neither 0 nor 1")
        return int(value)

    @staticmethod
    def get_type_str() -> str:
        return "0/1"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, Integral) and value in (0, 1)


class RangeOptionParser(OptionParser):
    @staticmethod
    def parse(value: str) -> list[int]:
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", str(value))
        if not match:
            raise OptionException(f"{value!r} is not a range; write one like 1-5, or a single number")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise OptionException(f"the range {value} is empty; did you mean {last}-{first}?")
        if last - first >= MAX_RANGE_LENGTH:
            raise OptionException(f"the range {value} is longer than the limit of {MAX_RANGE_LENGTH:,}")
        return list(range(first, last + 1))

    @staticmethod
    def to_string(value: Any) -> str:
        return f"{value[0]}-{value[-1]}"

    @staticmethod
    def get_type_str() -> str:
        return "int[-int]"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and all(isinstance(item, Integral) for item in value)


class KeyValueOptionParser(OptionParser):
    """`key=value`, repeatable; the value is a dict. Text that is valid JSON, such as a number, is converted."""

    @staticmethod
    def parse(value: str) -> dict[str, Any]:
        key, equals, text = value.partition("=")
        if not (key and equals):
            raise OptionException(f"{value!r} is not of the form key=value")
        try:
            return {key: json.loads(text)}
        except (ValueError, RecursionError):
            return {key: text}

    @staticmethod
    def joined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
        """Joins two values, in the order in which each key was last given."""
        return {key: item for key, item in earlier.items() if key not in later} | later

    @staticmethod
    def to_string(value: Any) -> str:
        return " ".join(f"{key}={item}" for key, item in value.items())

    @staticmethod
    def get_type_str() -> str:
        return "key=value"

    @staticmethod
    def is_type(value: Any) -> bool:
        return isinstance(value, dict)


class ListOptionParser(OptionParser):
    """Reads a list, and is passed as an instance. One parser takes any number of items; several take one each."""

    def __init__(self, parsers: ValueParser | Sequence[ValueParser], sepchar: str = ",") -> None:
        self.parsers = parsers
        self.sepchar = sepchar

    def _item_parsers(self, count: int) -> Sequence[ValueParser]:
        return self.parsers if isinstance(self.parsers, Sequence) else [self.parsers] * count

    def parse(self, value: str) -> list[Any]:  # type: ignore[override]
        items = [item.strip() for item in value.split(self.sepchar)] if value else []
        parsers = self._item_parsers(len(items))
        if len(parsers) != len(items):
            raise OptionException(f"{value!r} has {len(items)} items; expected {self.get_type_str()}")
        return [parser.parse(item) for parser, item in zip(parsers, items, strict=True)]

    def to_string(self, value: Any) -> str:  # type: ignore[override]
        parsers = self._item_parsers(len(value))
        return self.sepchar.join(parser.to_string(item) for parser, item in zip(parsers, value, strict=False))

    def get_type_str(self) -> str:  # type: ignore[override]
        if isinstance(self.parsers, Sequence):
            return self.sepchar.join(parser.get_type_str() for parser in self.parsers)
        return f"{self.parsers.get_type_str()}{self.sepchar}..."

    def is_type(self, value: Any) -> bool:  # type: ignore[override]
        if not isinstance(value, list):
            return False
        parsers = self._item_parsers(len(value))
        return len(parsers) == len(value) and all(p.is_type(item) for p, item in zip(parsers, value, strict=True))
