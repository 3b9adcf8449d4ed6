"""Text for a terminal: users' names on one line, tables, and warnings beside a progress bar."""

import sys
from collections.abc import Sequence


def one_line(name: str, most: int = 60) -> str:
    """Makes a name safe to print: control characters become spaces, and a long name is cut short."""
    shown = "".join(letter if letter.isprintable() else " " for letter in name)
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1, name_last: bool = False) -> str:
    """Lines up the cells: the first `text_columns` to the left, and the numbers after them to the right.

    A user's name is best put last, where neither its length nor its script can push the numbers out of line.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if name_last:
        widths[-1] = 0

    def line(row: Sequence[str]) -> str:
        sized = enumerate(zip(row, widths, strict=True))
        return "  ".join(cell.ljust(width) if i < text_columns else cell.rjust(width) for i, (cell, width) in sized)

    return "\n".join(line(row).rstrip() for row in rows)


def warn(text: str) -> None:
    """Prints to standard error without breaking a progress bar."""
    from tqdm import tqdm

    tqdm.write(text, sys.stderr)
