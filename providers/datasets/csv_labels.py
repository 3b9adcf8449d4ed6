"""Reads a table's label cells as classes, several labels or numeric targets, and asks where they could be either."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from providers.datasets import label_rules
from providers.datasets.csv_table import Row, Table, could_be_number, decimal_mark, number
from providers.datasets.label_rules import Asker, is_missing
from providers.datasets.listing import Labelling, by_class_name
from providers.errors import UserError
from providers.tasks import CLASSES, LABELS, REGRESSION

_TICKS = dict.fromkeys(["yes", "y", "true", "x"], True) | dict.fromkeys(["no", "n", "false", ""], False)
_THOUSAND = re.compile(r"1[.,]000")  # or one
_WHOLE_NUMBER_OR_WORD = re.compile(r"-?[0-9]{1,18}(\.0+)?|\D+")
_NUMBER_WITH_UNIT = re.compile(r"\W{0,2}\d[\d.,' ]*[.,]\d+\s*\D{1,4}|\W{1,2}\d+|\d+\s*\W")


@dataclass(frozen=True)
class LabelFormat:
    """What the user has said. None leaves it to the cells."""

    task: str | None = None
    separator: str | None = None
    decimal: str | None = None


class LabelReader:
    """Reads the labels of a table's rows. A row that gives no label gets None."""

    def __init__(self, table: Table, columns: list[int], said: LabelFormat) -> None:
        self._table, self._columns, self._said = table, columns, said
        self._names = [table.header[column] for column in columns]
        self._rows = [[unicodedata.normalize("NFC", row.cells[column]) for column in columns] for row in table.rows]
        self._cells = [cell for row in self._rows for cell in row if not is_missing(cell)]

    def read(self) -> Labelling:
        if not self._cells:
            raise UserError(f"{self._table.path}: the column {self._names[0]!r} is empty. Check --label-columns.")
        task = self._said.task or self._guess_task()
        if task == REGRESSION:
            return self._targets()
        if len(self._columns) > 1:
            return self._ticks(task)
        return self._classes() if task == CLASSES else self._label_lists()

    def _guess_task(self) -> str:
        if self._said.decimal:
            return REGRESSION
        if len(self._columns) > 1:
            return self._guess_from_columns()
        if self._said.separator:
            return LABELS
        amounts = [cell for cell in self._cells if could_be_number(cell) or _NUMBER_WITH_UNIT.fullmatch(cell)]
        others = set(self._cells) - set(amounts)
        are_lists = any(label_rules.has_lists(self._cells, mark) for mark in ";|") or (
            others and label_rules.word_separator(self._cells)
        )
        if 2 * len(amounts) > len(self._cells) and not are_lists:
            return self._guess_from_numbers()
        return label_rules.task_of_texts(self._cells, lambda cell: self._locate(cell.__eq__), self._names[0])

    def _guess_from_columns(self) -> str:
        if all(_tick(cell) is not None for cell in self._cells):
            return CLASSES if all(len(_ticked(row)) == 1 for row in self._rows) else LABELS
        if not all(any(map(could_be_number, cells)) for cells in zip(*self._rows, strict=True)):
            raise UserError(
                f"{self._table.path}: cannot tell which of {self._names} hold the labels, as they are neither all "
                "numbers nor all yes and no. Give --label-columns."
            )
        self._require_numbers()
        return label_rules.task_of_numbers(self._numbers(), Asker(f"{self._table.path}, {self._names}"))

    def _guess_from_numbers(self) -> str:
        if self._table.delimiter != ";" and any("," in cell for cell in self._cells):
            raise self._error_at(
                lambda cell: "," in cell,
                "could be a number or a list of classes. Give --task regression or --task labels",
            )
        if not all(_WHOLE_NUMBER_OR_WORD.fullmatch(cell) for cell in self._cells):
            return REGRESSION
        asker = Asker(f"{self._table.path}, {self._names[0]!r}")
        return label_rules.task_of_numbers(self._numbers(), asker, self._names[0])

    def _numbers(self) -> NDArray[np.float64]:
        """The cells' values, with NaN for any that is no number."""
        decimal = decimal_mark(self._cells, self._table.delimiter) or "."
        return np.array([[number(cell, decimal) for cell in row] for row in self._rows], np.float64)

    def _classes(self) -> Labelling:
        own = [None if is_missing(cell) else re.sub(r"^(-?\d+)\.0+$", r"\1", cell) for (cell,) in self._rows]
        labelling = by_class_name([name for name in own if name])
        self._check_spellings(labelling)
        labels = iter(labelling.labels)
        return Labelling(CLASSES, labelling.names, [next(labels) if name else None for name in own])

    def _label_lists(self) -> Labelling:
        cells, separator = [cell for (cell,) in self._rows], self._said.separator
        if len({row.file for row in self._table.rows}) < len(cells):  # a row for each label, whose name may have spaces
            separator = separator or next((mark for mark in ";|," if any(mark in cell for cell in cells)), ";")
        labelling = label_rules.label_lists(cells, separator)
        self._check_spellings(labelling)
        return labelling

    def _ticks(self, task: str) -> Labelling:
        self._require(lambda cell: _tick(cell) is not None, "is neither yes nor no. Write 1 or 0")
        ticked = [_ticked(row) for row in self._rows]
        if task == LABELS:
            return Labelling(LABELS, self._names, ticked)
        for row, own in zip(self._table.rows, ticked, strict=True):
            if len(own) > 1:
                raise UserError(f"{self._place(row)}: has {len(own)} classes. Keep one, or give --task labels.")
        return Labelling(CLASSES, self._names, [own[0] if own else None for own in ticked])

    def _require_numbers(self) -> None:
        cure = "Write plain numbers, or choose with --label-columns and --task"
        self._require(lambda cell: is_missing(cell) or could_be_number(cell), f"is not a number. {cure}")

    def _targets(self) -> Labelling:
        self._require_numbers()
        decimal = self._said.decimal or decimal_mark(self._cells, self._table.delimiter)
        if decimal is None:
            raise self._error_at(
                lambda cell: "," in cell or "." in cell, "leaves the decimal mark open. Give --decimal . or --decimal ,"
            )
        self._require(
            lambda cell: is_missing(cell) or number(cell, decimal) is not None,
            f"is not a number with the decimal mark {decimal!r}. Check --decimal",
        )
        targets = [[number(cell, decimal) for cell in row] for row in self._rows]
        return Labelling(REGRESSION, self._names, [None if None in own else own for own in targets])

    def _check_spellings(self, labelling: Labelling) -> None:
        if not self._said.task:
            label_rules.check_spellings(labelling.names, Asker(str(self._table.path)), labelling.task)

    def _require(self, is_right: Callable[[str], bool], problem: str) -> None:
        if not all(is_right(cell) for row in self._rows for cell in row):
            raise self._error_at(lambda cell: not is_right(cell), problem)

    def _error_at(self, is_wrong: Callable[[str], bool], problem: str) -> UserError:
        asker, cell = self._locate(is_wrong)
        return UserError(f"{asker.where}: {cell} {problem}.")

    def _locate(self, is_wrong: Callable[[str], bool]) -> tuple[Asker, str]:
        """The line of the first such cell, and words for the cell."""
        row, name, cell = next(
            (row, name, cell)
            for row, cells in zip(self._table.rows, self._rows, strict=True)
            for name, cell in zip(self._names, cells, strict=True)
            if is_wrong(cell)
        )
        return Asker(self._place(row)), f"{cell!r} in {name!r}"

    def _place(self, row: Row) -> str:
        return f"{self._table.path}:{row.line}"


def _tick(cell: str) -> bool | None:
    """Yes or no, in words or as 1 or 0 in any form. None for anything else."""
    value = number(cell.replace(",", "."))
    return value == 1 if value in (0, 1) and not _THOUSAND.fullmatch(cell) else _TICKS.get(cell.casefold())


def _ticked(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if _tick(cell)]
