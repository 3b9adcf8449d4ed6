"""A picture's size as users give it: a square's side, or height x width."""

import re

Sides = int | tuple[int, int]


def parse_sides(given: object, least: int = 1, most: int = 10**9) -> Sides:
    """Reads 64, "64", "64x128" or (64, 128). Raises a ValueError that says what is wanted."""
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX]\s*([0-9]{1,9})\s*)?", text)
    height, width = (int(match[1]), int(match[2] or match[1])) if match else (-1, -1)
    if not (least <= min(height, width) <= max(height, width) <= most and (height * width or height == width)):
        limits = f"from {least} to {most:,}" if most < 10**9 else f"of at least {least}"
        raise ValueError(f"{given!r} must be a whole number {limits}, or two as HEIGHTxWIDTH, such as 64x128")
    return height if height == width else (height, width)


def as_size(sides: Sides) -> tuple[int, int]:
    return sides if isinstance(sides, tuple) else (sides, sides)


def sides_text(sides: Sides) -> str:
    """As an option takes it."""
    height, width = as_size(sides)
    return str(height) if height == width else size_text(height, width)


def size_text(height: object, width: object) -> str:
    return f"{height}x{width}"


def picture_size_text(height: object, width: object) -> str:
    """Says which side is which, since viewers of pictures show the width first."""
    return size_text(height, width) + " (height x width)" * (height != width)
