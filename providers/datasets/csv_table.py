"""Reads the table in a CSV file of images: its separator, its header, the column of files, and its numbers."""

import csv
import io
import math
import os
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from providers.datasets.label_rules import CLASS_HEADINGS
from providers.errors import UserError

INDEX_HEADING = re.compile(r"|#|index|idx|row|level_\d+|unnamed: ?[\d.]+|\.\.\.\d+", re.IGNORECASE)  # by pandas or R

_FILE_HEADING = re.compile(
    r"(image|img|photo|picture|file)?[ _]?(file|path)?[ _]?(name|id|path)?s?|fname", re.IGNORECASE
)
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp")  # tried on a name that has none

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = r"[-+]?[1-9]\d{0,2}(MARK\d{3})+"


class Row(NamedTuple):
    line: int
    file: Path
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header: list[str]  # "column 1" and so on if the file has none
    path_column: int
    rows: list[Row]  # as wide as the header
    left_out: list[str]

    def column_named(self, name: str, option: str) -> int:
        """The column with this heading, or with this number counted from 1."""
        for column, heading in enumerate(self.header):
            if heading.casefold() == name.casefold():
                return column
        if name.isdecimal() and 1 <= int(name) <= len(self.header):
            return int(name) - 1
        raise UserError(f"{self.path}: has no column {name!r}, only {self.header}. Check {option}.")


def read_table(path: Path, image_dir: Path, encoding: str, path_column: str | None = None) -> Table:
    """Reads a CSV file. The separator is that under which the first rows name the most files that exist."""
    text = _read_text(path, encoding)
    files = {mark: _files_by_column(path, text, mark, image_dir) for mark in _DELIMITERS}
    found, delimiter, place = max((len(own), mark, -index) for mark in files for index, own in enumerate(files[mark]))
    if not found:
        raise UserError(
            f"{path}: no column names files that exist in {image_dir.absolute()}. It needs a column of paths and "
            "one of labels, with commas, semicolons or tabs between them. "
            "If the images are in another folder, name it with --image-dir."
        )
    records = _records(path, text, delimiter)
    sample = _table(path, delimiter, -place, records[:_SAMPLE_ROWS], image_dir)
    if path_column:
        column = sample.column_named(path_column, "--path-column")
    else:
        column = _choose_path_column(sample, [len(own) for own in files[delimiter]], image_dir)
    return _table(path, delimiter, column, records, image_dir)


def _choose_path_column(table: Table, file_counts: list[int], image_dir: Path) -> int:
    """Finds the column of files. Among files such as 7.jpg, an index or the labels seem to name some too."""
    counts = dict(zip(range(len(table.header)), file_counts, strict=False))
    indexes = {column for column in counts if INDEX_HEADING.fullmatch(table.header[column])}
    headed = {column for column in counts if _FILE_HEADING.fullmatch(table.header[column])} - indexes
    labels = {column for column in counts if table.header[column].casefold() in CLASS_HEADINGS}
    likely = {column for column in counts if 2 * counts[column] > max(counts.values())}
    whole_names = {
        column for column in likely if any(Path(row.cells[column]).suffix.lower() in _SUFFIXES for row in table.rows)
    }
    choices = (whole_names & headed, whole_names, (likely - indexes) & headed, headed if likely <= indexes else set())
    first, *others = sorted(next(filter(None, (*choices, likely - indexes - labels, likely, {table.path_column}))))
    for row in table.rows:
        for other in others:
            own, rival = (_find_file(row.cells[column], image_dir) for column in (first, other))
            if rival and own != rival:
                raise UserError(
                    f"{table.path}:{row.line}: {table.header[first]!r} and {table.header[other]!r} could both name "
                    "the image. Give --path-column."
                )
    return first


def _read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding} is unknown. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise UserError(
            f'{path}: not text in {encoding}. Save the table as "CSV UTF-8", or give --encoding (such as cp1252 '
            "or utf-16). For .npy and .npz files, use `make-data arrays`."
        )
    return text.removeprefix("\ufeff")


def _records(path: Path, text: str, delimiter: str, most: int | None = None) -> list[tuple[int, list[str]]]:
    """The first line and the cells of each row that isn't empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    records, line = [], 1
    try:
        for cells in islice(reader, most):
            records.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{line}: cannot be read as CSV ({error}). Look for an unclosed quote.") from error
    return [(line, cells) for line, cells in records if any(cells)]


def _files_by_column(path: Path, text: str, delimiter: str, image_dir: Path) -> list[set[Path]]:
    columns: list[set[Path]] = [set()]
    for _, cells in _records(path, text, delimiter, _SAMPLE_ROWS):
        columns += [set() for _ in cells[len(columns) :]]
        for files, cell in zip(columns, cells, strict=False):
            if len(cells) > 1 and (file := _find_file(cell, image_dir)):
                files.add(file)
    return columns


def _find_file(cell: str, image_dir: Path) -> Path | None:
    plain = re.sub(r"^(\d+)\.0+$", r"\1", cell).replace("\\", "/")  # pandas writes 7.0 if a column has a gap
    for name in dict.fromkeys([cell, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))]):
        for suffix in ("", *_SUFFIXES):
            if name and os.path.isfile(file := image_dir / f"{name}{suffix}"):  # noqa: PTH113 (takes any length)
                return file
    return None


def _looks_like_a_file(name: str, is_under_header: bool) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES or (is_under_header and any(map(str.isdigit, name)))


def _table(path: Path, delimiter: str, column: int, records: list[tuple[int, list[str]]], image_dir: Path) -> Table:
    above: list[list[str]] = []  # titles, then the header
    rows: list[Row] = []
    left_out: list[str] = []
    for line, cells in records:
        name = cells[column] if column < len(cells) else ""
        if file := _find_file(name, image_dir):
            rows.append(Row(line, file, cells))
        elif cells[0].startswith("#") and (rows or len(cells) == 1):
            continue
        elif rows or _looks_like_a_file(name, is_under_header=bool(above)):
            left_out.append(f"{path}:{line}: there is no file {str(image_dir / name)!r}.")
        elif sum(map(bool, cells)) > 1 and (not above or any(map(str.isalpha, name))):  # not a row of units
            above.append(cells)

    if not rows:
        raise UserError(
            f"{path}: column {column + 1} names no file in {image_dir.absolute()}. Check --image-dir and --path-column."
        )
    header = above[-1] if above else _numbered_header(rows)
    width = len(header)
    for row in rows:
        if any(row.cells[width:]) or any("\n" in cell and delimiter in cell for cell in row.cells[-1:]):
            raise UserError(
                f"{path}:{row.line}: the row doesn't fit the table's {width} columns. "
                f"Put a cell that holds {delimiter!r} in double quotes, and close every quote."
            )
    even_rows = [row._replace(cells=(row.cells + [""] * width)[:width]) for row in rows]
    return Table(path, delimiter, header, column, even_rows, left_out)


def _numbered_header(rows: list[Row]) -> list[str]:
    """Spreadsheets may save empty columns, which get no name."""
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    return [f"column {index + 1}" if index in used else "" for index in range(len(rows[0].cells))]


def number(cell: str, decimal: str = ".") -> float | None:
    """The other of "." and ",", a space or an apostrophe may stand between thousands."""
    whole, mark, fraction = cell.replace("\N{MINUS SIGN}", "-").partition(decimal)
    if re.fullmatch(_GROUPED.replace("MARK", r"[.,'\s]"), whole):
        whole = re.sub(r"[.,'\s]", "", whole)
    elif "." in whole:
        return None
    text = f"{whole}.{fraction}" if mark else whole
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def could_be_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def decimal_mark(cells: list[str], delimiter: str) -> str | None:
    """The cells' decimal mark, or None if it is open, as in "1,234" or, in a file with semicolons, "1.234"."""
    numbers = [cell for cell in cells if could_be_number(cell)]
    marks = [mark for mark in ".," if all(number(cell, mark) is not None for cell in numbers)]
    if len(marks) == 1:
        return marks[0]
    in_doubt = any("," in cell or ("." in cell and delimiter == ";") for cell in numbers)
    return None if in_doubt else "."
