"""Users' names on one line, and tables for a terminal."""

from collections.abc import Sequence


def one_line(name: str, most: int = 60) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in name)
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """The first columns are text and align left; the others are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        sized = enumerate(zip(row, widths, strict=True))
        return "  ".join(cell.ljust(width) if i < text_columns else cell.rjust(width) for i, (cell, width) in sized)

    return "\n".join(line(row).rstrip() for row in rows)
