"""CSV files that a spreadsheet opens rightly, and in which names stay text."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from providers.outputs import OutputPath

Cell = str | int | float
WriteRows = Callable[[Iterable[Iterable[Cell]]], None]

STYLES = ("comma", "semicolon", "plain")

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20']|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"\s*[(.,$]?\d[\d\s.,:/%)+\-eE]*")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_DATE_OR_TIME_IN_WORDS = re.compile(
    rf"(?=.*\d)[\d\s.,:/\-]*({_MONTH})[\d\s.,:/\-]*|\s*\d[\d:]*\s+[ap]m?\s*", re.IGNORECASE
)
_SURVIVES_AS_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,10}")


def as_text(name: str) -> str:
    """An apostrophe in front keeps `=A1` from running, `007` from becoming 7, and `3-4` or `SEPT2` from being dates."""
    at_risk = _FORMULA.match(name) or _NUMBER_OR_DATE.fullmatch(name) or _DATE_OR_TIME_IN_WORDS.fullmatch(name)
    return f"'{name}" if at_risk and not _SURVIVES_AS_NUMBER.fullmatch(name) else name


@contextmanager
def table(out: OutputPath | None, style: str) -> Iterator[WriteRows]:
    """The file appears once it is whole. Without `out`, the rows go to standard output."""
    if out is None:
        yield _row_writer(sys.stdout, style, "\n")
        return
    encoding = "utf-8" if style == "plain" else "utf-8-sig"  # without the mark, Excel takes it for a code page
    with out.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
        yield _row_writer(text, style, "\r\n")


def _row_writer(file: TextIO, style: str, line_end: str) -> WriteRows:
    delimiter = ";" if style == "semicolon" else ","
    writer = csv.writer(file, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC)

    def shown(cell: Cell) -> Cell:
        if isinstance(cell, str):
            name = cell.encode(errors="backslashreplace").decode()  # a file's name need not be valid text
            return name if style == "plain" else as_text(name)
        return str(cell).replace(".", ",") if style == "semicolon" and isinstance(cell, float) else cell

    return lambda rows: writer.writerows(map(shown, row) for row in rows)
