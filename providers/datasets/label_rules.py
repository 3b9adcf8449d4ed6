"""The rules that tell a task from its labels, in tables and arrays alike. Where two readings make sense, they ask."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from providers.datasets.listing import Labelling, numbered
from providers.errors import UserError
from providers.tasks import CLASSES, LABELS, REGRESSION

CLASS_HEADINGS = {"label", "labels", "class", "classes", "category", "tags"}

_CLASS_WORDS = {"class", "category"}  # a "label" may be an amount too
_AMOUNT_WORDS = {"age", "count", "counts", "amount", "price", "score", "rating", "weight", "height", "length", "year"}
_AMOUNT_WORDS |= {"n", "num", "total", "days", "months", "years", "width", "depth", "distance"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>"}
_LIST_MARKS, _WORD_MARKS = ";|,", " /+&"  # the second kind also stands in many a class's name
_NAME_MARKS = "_-"  # these stand in so many that they join tags only if each tag also occurs alone
_QUOTED_ITEM = re.compile(r"""^(['"])(.*)\1$""")
_NUMBER_LIST = re.compile(r"[\[(][-+.\deE,\s]*\d[.\s]*[\])]")
_PRINTED_LIST = re.compile(r"\[.*\]|\{.*\}|\((.*,.*)?\)|set\(\)", re.DOTALL)  # or a set or tuple, by Python
_LARGEST_SMALL_NUMBER = 10
_LEAST_VALUES_FOR_A_SHAPE = 7  # with fewer, unequal classes often rise and fall like a measurement by chance


class Asker(NamedTuple):
    """Words a question for the place that the labels came from."""

    where: str
    task_option: str = "--task {}"
    separator_option: str = ' (with --label-separator "{}")'

    def choose(self, problem: str, *tasks: str, separator: str = "") -> UserError:
        options = " or ".join(self.task_option.format(task) for task in tasks)
        return UserError(
            f"{self.where}: {problem}. Give {options}{separator and self.separator_option.format(separator)}."
        )


def heading_words(heading: str) -> list[str]:
    """The words of a heading such as "cell_count" or "CellCount", in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", heading)]


# Numbers


def task_of_numbers(values: NDArray[Any], asker: Asker, heading: str = "", are_floats: bool = False) -> str:
    """Tells the task from numeric labels, or asks.

    `values` is (cases, columns), with NaN where one is missing. `heading` is that of a single column.

    `are_floats` says that the user stored them as floats, which speaks for amounts if there are many.
    """
    if values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        return CLASSES if (values.sum(axis=1) == 1).all() else LABELS
    columns = [column[~np.isnan(column)] for column in values.T.astype(np.float64)]
    whole = [column for column in columns if len(column) and not (column % 1).any()]
    if not whole:
        return REGRESSION
    if len(columns) == 1:
        _require_class_numbers(whole[0], asker, heading, are_floats)
        return CLASSES
    are_small = len(whole) == len(columns) and all(np.abs(column).max() <= _LARGEST_SMALL_NUMBER for column in whole)
    most_kinds = max(len(np.unique(column)) for column in columns)
    if are_small or any(_could_be_classes(column, most_kinds) for column in whole):
        raise UserError(
            f"{asker.where}: columns of small whole numbers could be amounts, or each a set of classes. For amounts, "
            f"give {asker.task_option.format(REGRESSION)}. For classes, keep one column, or choose a table's with "
            "--label-columns. For several labels, write only 0 and 1."
        )
    return REGRESSION


def _could_be_classes(column: NDArray[np.float64], most_kinds: int) -> bool:
    """Whether whole numbers recur and have no gaps, or are a handful beside a column of many values."""
    kinds = np.unique(column)
    if not 1 < len(kinds) < len(column):
        return False
    recur = 5 * len(kinds) <= len(column)
    is_handful = len(kinds) <= _LARGEST_SMALL_NUMBER and 5 * len(kinds) <= most_kinds
    return _counts_up(kinds) or is_handful or (recur and kinds[-1] - kinds[0] < len(kinds))


def _require_class_numbers(column: NDArray[np.float64], asker: Asker, heading: str, are_floats: bool) -> None:
    kinds, counts = np.unique(column, return_counts=True)
    words = set(heading_words(heading))
    if words & _CLASS_WORDS and not words & _AMOUNT_WORDS:
        return
    are_many_floats = are_floats and len(kinds) > _LARGEST_SMALL_NUMBER + 1
    is_measured = words & _AMOUNT_WORDS or are_many_floats or _are_spread_like_amounts(counts)
    are_numbered = _counts_up(kinds) or _skips_unused_classes(kinds, counts)
    if not are_numbered or (is_measured and not words & CLASS_HEADINGS):
        problem = f"the whole numbers from {kinds[0]:g} to {kinds[-1]:g} could be classes or amounts"
        raise asker.choose(problem, CLASSES, REGRESSION)


def _counts_up(kinds: NDArray[np.float64]) -> bool:
    """Whether these sorted numbers count from 0 or 1 without gaps, or are a pair such as -1 and 1."""
    if len(kinds) <= 2:
        return kinds[0] in (-1, 0, 1)
    return bool(kinds[0] in (0, 1) and kinds[-1] - kinds[0] < len(kinds))


def _skips_unused_classes(kinds: NDArray[np.float64], counts: NDArray[np.integer]) -> bool:
    """Whether a count from 0 or 1 skips a tenth at most, while the others recur too often for that to be chance."""
    return bool(kinds[0] in (0, 1) and kinds[-1] - kinds[0] + 1 <= 1.1 * len(kinds) and counts.min() >= 5)


def _are_spread_like_amounts(counts: NDArray[np.integer]) -> bool:
    """Whether most values occur once, or their counts rise to one peak and tail off, which classes have no cause to."""
    if len(counts) < _LEAST_VALUES_FOR_A_SHAPE:
        return False
    if len(counts) > _LARGEST_SMALL_NUMBER and np.median(counts) == 1:
        return True
    runs = np.array([run.mean() for run in np.array_split(counts, min(len(counts), 12))])  # to even out chance
    one_peak = 2 * runs.max() - runs[0] - runs[-1]
    return bool(np.abs(np.diff(runs)).sum() <= 1.2 * one_peak and 5 * min(runs[0], runs[-1]) < runs.max())


# Text


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def task_of_texts(cells: Sequence[str], locate: Callable[[str], tuple[Asker, str]], heading: str = "") -> str:
    """Whether the cells each name a class or list labels. `locate` gives a cell's place, and words for it."""
    if _are_rows_of_numbers(cells):
        asker, shown = locate(cells[0])
        raise UserError(
            f"{asker.where}: {shown} is a row of numbers. Give each number a column of its own. "
            f"Only if each names a label that the case has, give {asker.task_option.format(LABELS)}."
        )
    if has_lists(cells, ";") or has_lists(cells, "|") or (cells and all(map(_is_bracketed, cells))):
        return LABELS
    marks = ";|," if has_lists(cells, ",") else ";|"
    if mark := word_separator(cells):
        first, *others = {cell for cell in cells if mark in cell}
        marks += mark if others or set(_pieces(first, mark)) <= set(cells) else ""  # not for "dog" and "hot dog"
    elif heading.casefold() in ("tags", "labels") and has_lists(cells, " "):
        marks += " "
    for mark in marks:
        if cell := next((cell for cell in cells if mark in cell), None):
            asker, shown = locate(cell)
            raise asker.choose(f"{shown} could be one class or several", CLASSES, LABELS, separator=mark)
    return CLASSES


def _are_rows_of_numbers(cells: Sequence[str]) -> bool:
    """Whether all cells list equally many numbers, as boxes and one-hot rows do, and lists of labels do not."""
    lengths = {len(cell[1:-1].replace(",", " ").split()) for cell in cells}
    return len(lengths) == 1 and lengths != {1} and all(map(_NUMBER_LIST.fullmatch, cells))


def has_lists(cells: Collection[str], separator: str) -> bool:
    """Whether the separator joins labels. If it is part of a name ("tench, Tinca tinca"), no piece recurs."""
    pieces = [piece.strip() for cell in set(cells) for piece in cell.split(separator)]
    return len(set(pieces)) < len(pieces)


def word_separator(cells: Collection[str]) -> str:
    """A space or the like, if the cells look like tags that it joins in several ways; otherwise nothing.

    Names such as "red wine" and "white wine" share words too, but they bring more words than there are names, and
    few of them are another name with words added.
    """
    for mark in _WORD_MARKS:
        kinds = {frozenset(_pieces(cell, mark)) for cell in set(cells)} - {frozenset()}
        homes = defaultdict(set)
        for kind in kinds:
            for word in kind:
                homes[word].add(kind)
        if not (joined := sum(len(kind) > 1 for kind in kinds)):
            continue
        if len(homes) <= len(kinds):
            return mark
        extended = {other for kind in kinds for other in min((homes[word] for word in kind), key=len) if other > kind}
        if len(extended) > 1 and 2 * len(extended) >= joined:
            return mark
    names = set(cells)
    for mark in _NAME_MARKS:
        lists = [pieces for name in names if len(pieces := set(name.split(mark))) > 1]
        if len(lists) > 1 and all(pieces <= names for pieces in lists):
            return mark
    return ""


def label_lists(cells: Sequence[str], separator: str | None) -> Labelling:
    """Reads each cell as any number of labels. A list may be written as Python prints it."""
    known = [cell for cell in cells if not is_missing(cell)]
    if are_bracketed := all(map(_is_bracketed, known)):
        cells = [cell.removeprefix("set")[1:-1] if _is_bracketed(cell) else "" for cell in cells]
    used = (mark for mark in _LIST_MARKS if any(mark in cell for cell in known))
    separator = separator or next(used, "") or word_separator(cells) or _LIST_MARKS[0]
    own = [_pieces(cell, separator) for cell in cells]
    if are_bracketed:
        own = [[_QUOTED_ITEM.sub(r"\2", name) for name in names] for names in own]
    numbers = numbered(name for names in own for name in names)
    return Labelling(LABELS, list(numbers), [sorted({numbers[name] for name in names}) for names in own])


def check_spellings(names: Iterable[str], asker: Asker, task: str) -> None:
    """Refuses names that differ only in case, spaces, width or a stray mark. Single letters may be meant to."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().strip(".*").split()), name)
        if other != name and len(name) > 1:
            raise UserError(
                f"{asker.where}: has the classes {other!r} and {name!r}. "
                f"Spell them alike, or give {asker.task_option.format(task)} to keep them apart."
            )


def _pieces(cell: str, separator: str) -> list[str]:
    return [] if is_missing(cell) else [piece.strip() for piece in cell.split(separator) if not is_missing(piece)]


def _is_bracketed(cell: str) -> bool:
    return bool(_PRINTED_LIST.fullmatch(cell))
