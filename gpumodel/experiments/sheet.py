"""Runs as rows of cells, with the settings in which they differ, for a terminal or a CSV file."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpumodel import spreadsheet
from gpumodel.experiments.metrics import RunMetrics
from gpumodel.runs import RunRecord
from gpumodel.text import one_line, table
from providers.outputs import OutputPath

# These say where files are or how a launch was made. What `--set` and the cfg files held is compared key by key.
PASSED_OVER = {
    *("name", "save-file", "save-path", "load-file", "force", "force-save", "max-filesize", "zip-save"),
    *("set", "layer-def", "layer-params", "layer-path"),
    *("device", "gpu", "num-gpus", "ranks", "threads", "profile", "conserve-mem", "tensorboard"),
}
SETTING = "="  # ends a setting's title, which parts the option `epochs` from the epochs that were trained

Cell = str | float | None
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+][0-9]{2})?")
NOTES = "notes"
NOTES_WIDTH = 60
Columns = dict[str, list[str]]  # by title, a text for each run


def _differing_settings(runs: Sequence[RunRecord]) -> Columns:
    options = _columns([_options(run) for run in runs])
    keys = _columns([run.hyperparameters for run in runs])
    chosen = {name + SETTING: texts for name, texts in (_differing(options) | _merge_layers(keys)).items()}
    return chosen | _differing(_columns([_origin(run) for run in runs]))


def _options(run: RunRecord) -> dict[str, Any]:
    return {name: value for name, value in run.options.items() if name not in PASSED_OVER}


def _origin(run: RunRecord) -> dict[str, Any]:
    origin: dict[str, Any] = {"model": run.model, "parent": run.parent and run.parent.checkpoint}
    for launch in run.launches[-1:]:
        commit = launch.git_commit and launch.git_commit[:12] + "+changes" * launch.git_dirty
        origin |= {"data": launch.data_fingerprint, "git": commit, "version": launch.versions.get("gpumodel")}
    return origin


def _columns(settings: Sequence[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for one in settings for name in one)
    return {name: [_text(one.get(name)) for one in settings] for name in names}


def _text(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _differing(columns: Columns) -> Columns:
    return {name: texts for name, texts in columns.items() if len(set(texts)) > 1}


def _merge_layers(columns: Columns) -> Columns:
    """Joins the columns of a key that differs alike in several layers: `a,b.key`, or `*.key` if no other has it."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for name, texts in _differing(columns).items():
        groups[name.rpartition(".")[2], tuple(texts)].append(name)
    merged = {}
    for (key, shared), names in groups.items():
        everywhere = len(names) == sum(name.endswith(f".{key}") for name in columns)
        layers = "*" if everywhere else ",".join(name.rpartition(".")[0] for name in names)
        merged[f"{layers}.{key}" if len(names) > 1 else names[0]] = list(shared)
    return merged


@dataclass(frozen=True)
class Sheet:
    titles: list[str]
    rows: list[list[Cell]]  # one for each run
    is_wide: bool = False  # it reads better with a column for each run

    def texts(self, notes_width: int = sys.maxsize) -> list[list[str]]:
        """The heading and the rows as people read them: numbers are rounded, and empty columns are left out."""
        columns = [
            [one_line(_rounded(cell), notes_width if column[0] == NOTES else sys.maxsize) or "-" for cell in column]
            for column in zip(self.titles, *self.rows, strict=True)
            if any(map(_rounded, column[1:]))
        ]
        return columns if self.is_wide else [list(row) for row in zip(*columns, strict=True)]

    def as_table(self) -> str:
        lines = self.texts(NOTES_WIDTH)
        return table(lines, text_columns=len(lines[0]))

    def write_csv(self, out: OutputPath | None, style: str) -> None:
        """Writes the unrounded cells to `out`, or else to standard output."""
        with spreadsheet.table(out, style) as write:
            write([[_spreadsheet_cell(title, False) for title in self.titles]])
            are_settings = [title.endswith(SETTING) for title in self.titles]
            write(map(_spreadsheet_cell, row, are_settings) for row in self.rows)


def _rounded(cell: Cell) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else f"{cell:.5g}"


def _spreadsheet_cell(cell: Cell, is_setting: bool) -> spreadsheet.Cell:
    if not isinstance(cell, str):
        return "" if cell is None else cell
    if is_setting and NUMBER.fullmatch(cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell)
    return one_line(cell, sys.maxsize)


def labels(results: Sequence[RunMetrics]) -> list[str]:
    """Labels each run with its name, or with its folder if that name is missing or taken."""
    names = [one.run.name for one in results]
    return [one.run.name if one.run.name and names.count(one.run.name) == 1 else str(one.run.folder) for one in results]


def result_cells(one: RunMetrics) -> dict[str, Cell]:
    return {"metric": one.title, "best": one.best, "at epoch": one.best_epoch, "test there": one.test_at_best}


def _progress_cells(one: RunMetrics) -> dict[str, Cell]:
    return {"status": one.run.status, "epochs": round(one.epochs, 2), "seconds": round(one.seconds, 1)}


def _notes(one: RunMetrics) -> str:
    return " / ".join(filter(None, one.run.notes.splitlines()))


def sheet_of(rows: Sequence[dict[str, Cell]], is_wide: bool = False) -> Sheet:
    return Sheet(list(rows[0]), [list(row.values()) for row in rows], is_wide)


def listing(results: Sequence[RunMetrics]) -> Sheet:
    rows = []
    for one in results:
        run = one.run
        started = run.launches[0].started[:16].replace("T", " ") if run.launches else ""
        identity: dict[str, Cell] = {"id": run.id, "name": run.name, "folder": str(run.folder), "started": started}
        rows.append(identity | _progress_cells(one) | {"metric": one.title, "best": one.best, NOTES: _notes(one)})
    return sheet_of(rows)


def comparison(results: Sequence[RunMetrics]) -> Sheet:
    settings = _differing_settings([one.run for one in results])
    rows = []
    for index, (label, one) in enumerate(zip(labels(results), results, strict=True)):
        own: dict[str, Cell] = {name: texts[index] for name, texts in settings.items()}
        rows.append({"run": label, **_progress_cells(one), **result_cells(one), **own, NOTES: _notes(one)})
    return sheet_of(rows, is_wide=len(settings) >= len(results))
