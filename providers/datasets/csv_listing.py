"""Lists the images of a CSV file of paths and labels."""

import os
import re
from itertools import pairwise
from pathlib import Path

from providers.datasets.csv_labels import LabelFormat, LabelReader
from providers.datasets.csv_table import INDEX_HEADING, Row, Table
from providers.datasets.label_rules import CLASS_HEADINGS, heading_words
from providers.datasets.listing import Labelling, Listing
from providers.datasets.splitting import TEST, TRAIN, part_called, part_named_in
from providers.errors import UserError
from providers.tasks import LABELS, REGRESSION

_LABEL_HEADINGS = CLASS_HEADINGS | {"target"}
_PART_HEADINGS = {"split", "set", "subset", "part", "partition"}
_OTHER_HEADINGS = {"id", "note", "notes", "comment", "comments", "remark", "remarks"}
_IDENTIFIER_WORDS = {"id", "no", "nr"}
_PART_FLAG = re.compile(r"is[ _]?(.+)")  # as in "is_valid"
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_LEAST_RUNNING_NUMBERS = 8  # fewer may count up by chance


def list_table(table: Table, label_columns: list[str] | None, said: LabelFormat) -> Listing:
    """Lists each image with its label and part: once, so that it cannot be both trained and tested on."""
    columns = [table.column_named(name, "--label-columns") for name in label_columns or []]
    part_column, parts = _parts(table, columns)
    columns = columns or _label_columns(table, part_column)
    labelling = LabelReader(table, columns, said).read()
    if not label_columns and labelling.task == REGRESSION and len(columns) > 1:
        _refuse_identifiers(table, labelling.names)

    left_out, labels = list(table.left_out), list(labelling.labels)
    first: dict[Path, int] = {}
    for index, row in enumerate(table.rows):
        place = f"{table.path}:{row.line}"
        if labels[index] is None:
            left_out.append(f"{place}: {row.file.name} has no label.")
        elif (earlier := first.setdefault(row.file, index)) == index:
            continue
        elif labelling.task == LABELS:
            labels[earlier] = sorted({*labels[earlier], *labels[index]})
        elif labels[earlier] == labels[index]:
            left_out.append(f"{place}: repeats line {table.rows[earlier].line}.")
        else:
            raise UserError(
                f"{place}: {row.file.name} has another label in line {table.rows[earlier].line}. "
                "Remove one of the rows, or give --task labels if an image may have several."
            )
    kept = Labelling(labelling.task, labelling.names, [labels[index] for index in first.values()])
    return Listing(list(first), kept, [parts[index] for index in first.values()], left_out)


def _label_columns(table: Table, part_column: int | None) -> list[int]:
    """The one with a heading such as "label", or else all but indexes and notes."""
    others = [
        column
        for column, heading in enumerate(table.header)
        if column not in (table.path_column, part_column)
        and heading.casefold() not in _OTHER_HEADINGS
        and not INDEX_HEADING.fullmatch(heading)
    ]
    named = [column for column in others if table.header[column].casefold() in _LABEL_HEADINGS]
    if not others or len(named) > 1:
        raise UserError(f"{table.path}: cannot tell which of {table.header} holds the labels. Give --label-columns.")
    return named or [column for column in others if not _numbers_the_rows(table, column)] or others


def _refuse_identifiers(table: Table, targets: list[str]) -> None:
    """Raises for a column such as "patient_id" among the targets, since the net would be trained to predict it."""
    for heading in targets:
        words = heading_words(heading)
        if words and words[-1] in _IDENTIFIER_WORDS:
            raise UserError(
                f"{table.path}: {heading!r} seems to identify something, and to be no amount to predict. "
                f"Choose among {targets} with --label-columns."
            )


def _numbers_the_rows(table: Table, column: int) -> bool:
    cells = [row.cells[column] for row in table.rows]
    if len(cells) < _LEAST_RUNNING_NUMBERS or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    steps = [int(after) - int(before) for before, after in pairwise(sorted(cells, key=int))]
    return min(steps) > 0 and 2 * steps.count(1) > len(steps)  # rows may have been removed or shuffled


def _parts(table: Table, label_columns: list[int]) -> tuple[int | None, list[str]]:
    """The column that gives the parts, if one does, and each row's part."""
    headings = {
        column: heading.casefold()
        for column, heading in enumerate(table.header)
        if column not in (table.path_column, *label_columns) and heading.casefold() not in _LABEL_HEADINGS
    }
    for column, heading in headings.items():
        if heading in _PART_HEADINGS:
            return column, [_part_in(table, row, column) for row in table.rows]
    for column, heading in headings.items():
        cells = [row.cells[column] for row in table.rows]
        if parts := _flagged_parts(heading, cells) or _named_parts(cells):
            return column, parts
    if label_columns or any(heading.casefold() in _LABEL_HEADINGS for heading in table.header):
        for column in headings:  # which are about to be passed over
            _refuse_unclear_parts(table, column)
    return None, _parts_of_folders([row.file for row in table.rows]) or [TRAIN] * len(table.rows)


def _refuse_unclear_parts(table: Table, column: int) -> None:
    """Raises for a column that seems to divide the rows, since to ignore it would train on test cases."""
    heading, cells = table.header[column], [row.cells[column] for row in table.rows]
    if part_called(heading) and _are_flags(cells):
        raise UserError(
            f"{table.path}: the column {heading!r} may mark a part of the data. If it does, head it 'is_{heading}'. "
            "If not, give it another heading."
        )
    parts = {cell: part_called(cell) for cell in set(cells)}
    named = [parts[cell] for cell in cells if parts[cell]]
    if TRAIN in named and len(cells) < 2 * len(named) < 2 * len(cells):
        row = next(row for row in table.rows if not parts[row.cells[column]])
        raise UserError(
            f"{table.path}:{row.line}: {row.cells[column]!r} in {heading!r} is not train, val or test, as most cells "
            "there are. Correct it, or remove the column."
        )


def _part_in(table: Table, row: Row, column: int) -> str:
    if part := part_named_in(row.cells[column]):
        return part
    raise UserError(
        f"{table.path}:{row.line}: {row.cells[column]!r} in {table.header[column]!r} is not train, val or test. "
        "Correct it, or rename the column."
    )


def _named_parts(names: list[str]) -> list[str]:
    """The part that each name stands for, if all stand for one and they set something aside from training."""
    parts = {name: part for name in set(names) if (part := part_named_in(name))}
    is_division = len(parts) == len(set(names)) and {TRAIN} < set(parts.values())
    return [parts[name] for name in names] if is_division else []


def _flagged_parts(heading: str, cells: list[str]) -> list[str]:
    match = _PART_FLAG.fullmatch(heading)
    part = part_named_in(match[1]) if match else None
    if not part or not _are_flags(cells):
        return []
    return [part if _FLAGS[cell.casefold()] else TEST if part == TRAIN else TRAIN for cell in cells]


def _are_flags(cells: list[str]) -> bool:
    return {_FLAGS.get(cell.casefold()) for cell in cells} == {True, False}


def _parts_of_folders(files: list[Path]) -> list[str]:
    """The parts that the paths give, if they first differ in folders such as train/ and test/."""
    folders = [file.absolute().parent for file in files]
    depth = len(Path(os.path.commonpath(folders)).parts)
    return _named_parts(["".join(folder.parts[depth : depth + 1]) for folder in folders])
