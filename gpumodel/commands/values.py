"""The kinds of value that several verbs take, as argparse types."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from providers.paths import expand_home


def path(text: str) -> Path:
    return expand_home(text)


def whole_number(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum or (maximum and int(text) > maximum):
            limits = f"from {minimum} to {maximum:,}" if maximum else f"at least {minimum}"
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, {limits}")
        return int(text)

    return parse


def share(text: str) -> float:
    """Such as 0.9 or 90%."""
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1; write 0.9 or 90% to prune nine in ten")
    return value


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no finite number above 0")
    return float(text)
