"""Score a checkpoint on labelled data, class by class, and save its predictions and a confusion matrix."""

import argparse
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpumodel import text
from gpumodel.commands import predicting
from gpumodel.commands.arguments import path
from gpumodel.inference import InferenceModel, InputError
from gpumodel.inference.model import in_chunks
from gpumodel.inference.scores import MOST_CLASS_COLUMNS, ClassScores, Columns, Scores, rounded, scores_for
from gpumodel.inference.sources import Labelled, LabelledSet, TrainingCases, from_batches, from_files
from gpumodel.options import OptionException, RangeOptionParser
from gpumodel.show.confusion import draw_confusion
from gpumodel.show.output import file_figure, save_figure
from gpumodel.spreadsheet import Cell, table
from gpumodel.text import one_line, warn
from providers import BATCH_META_FILE
from providers.datasets.class_folders import list_class_folders
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.csv_listing import list_table
from providers.datasets.csv_table import read_table
from providers.outputs import OutputPath
from providers.tasks import CLASSES

PREDICTIONS, OUTPUTS, SCORES = "predictions.csv", "outputs.npy", "scores.csv"
CONFUSION_TABLE, CONFUSION_PICTURE = "confusion.csv", "confusion.png"
MOST_ROWS_PRINTED = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predicting.add_checkpoint(parser)
    add = parser.add_argument
    kinds = "a folder of classes' folders, a CSV file or a batch folder (default: the run's test batches)"
    add("src", type=path, nargs="?", metavar="PATH", help=kinds)
    add("--out", type=path, default=Path("evaluation"), metavar="DIR", help="for the results (default: evaluation)")
    add("--test-range", type=_range, metavar="N[-N]", help="the batches (default: those set aside for testing)")
    add("--include-training", action="store_true", help="also score the cases that the run trained on")
    predicting.add_shared_options(parser)
    add = parser.add_argument_group("for a CSV file, as in make-data").add_argument
    add("--image-dir", type=path, metavar="DIR", help="where its paths start (default: its own folder)")
    add("--path-column", metavar="NAME", help="a heading or a number, if several columns could name the files")
    add("--label-columns", nargs="+", metavar="NAME", help="headings, or numbers counted from 1")
    add("--label-separator", metavar="TEXT", help="between the labels in a cell")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the numbers leave it open")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16")


def run(args: argparse.Namespace) -> None:
    with predicting.opened_model(args) as (model, columns):
        names = [PREDICTIONS, OUTPUTS, SCORES, *([CONFUSION_TABLE, CONFUSION_PICTURE] if model.task == CLASSES else [])]
        read = args.src or model.trained.data_path
        outs = {name: predicting.output(args, args.out / name, "evaluate", read) for name in names}
        columns = replace(columns, with_each_label=len(model.class_names) <= MOST_CLASS_COLUMNS)
        left_out, trained = predicting.LeftOut(), TrainingCases(model)
        source = _source(args, model, trained, left_out)
        cases = _Selection(source, args.include_training, left_out)
        scores = scores_for(columns, source.unannotated)
        _score(args, model, columns, cases, outs, scores)

    rows = scores.table()
    with table(outs[SCORES], args.csv_style) as write:
        write(map(_saved_cell, row) for row in rows)
    if isinstance(scores, ClassScores):
        with table(outs[CONFUSION_TABLE], args.csv_style) as write:
            write(scores.confusion_table())
        draw_confusion(figure := file_figure(), scores.confusions, model.head.titles)
        save_figure(figure, outs[CONFUSION_PICTURE])

    if trained.doubt:
        warn(f"Warning: The checkpoint does not record its training cases, so any among these count. {trained.doubt}")
    print(f"{model.checkpoint.title} on {cases.title}\n")
    _print_table(rows)
    print("", *scores.summary(), f"Wrote {', '.join(outs)} in {args.out}", sep="\n")


class _Selection:
    """The cases of a source that count. It raises at their end if none does, so that no file is written."""

    def __init__(self, source: LabelledSet, with_training: bool, left_out: predicting.LeftOut) -> None:
        self._source, self._with_training, self._left_out = source, with_training, left_out
        self._usable = self._trained_on = 0

    def __iter__(self) -> Iterator[Labelled]:
        with predicting.progress_bar(self._source.count) as bar:
            for case in self._source.cases:
                self._usable += 1
                self._trained_on += case.is_trained_on
                bar.update()
                if self._with_training or not case.is_trained_on:
                    yield case
        self._left_out.conclude(self._usable)
        if self._trained_on == self._usable and not self._with_training:
            raise InputError(
                f"The run trained on all {self._usable:,} cases of {self._source.title}, so they say nothing of new "
                "ones. Give other data, or score them anyway with --include-training."
            )

    @property
    def title(self) -> str:
        if not self._trained_on:
            return self._source.title
        which = f"the {self._trained_on:,} of {self._usable:,} cases that the run trained on"
        return f"{self._source.title}, {'INCLUDING' if self._with_training else 'without'} {which}"


def _source(
    args: argparse.Namespace, model: InferenceModel, trained: TrainingCases, left_out: predicting.LeftOut
) -> LabelledSet:
    src = args.src
    if src is None:
        folder = model.trained.data_path
        if not (folder and (folder / BATCH_META_FILE).is_file()):
            problem = f"The run's data, {folder}, is not there" if folder else "The run had no data folder"
            raise InputError(f"{problem}. After the checkpoint, name the images or batches to score it on.")
        return from_batches(
            model, folder, args.test_range or model.checkpoint.op.get_value("test_batch_range"), trained, left_out
        )
    if not src.exists():
        raise InputError(f"{src}: no such file or folder. Check the path.")
    if (src / BATCH_META_FILE).is_file():
        return from_batches(model, src, args.test_range, trained, left_out)
    if args.test_range:
        raise InputError(f"--test-range picks batches, but {src} has no {BATCH_META_FILE}. Leave it out.")
    if src.is_dir():
        if args.out.resolve().is_relative_to(src.resolve()):
            raise InputError(f"{args.out} would lie among the classes in {src}. Give --out a folder outside it.")
        return from_files(model, src, list_class_folders(src, CLASSES), trained, left_out)
    found = read_table(src, args.image_dir or src.parent, args.encoding, args.path_column)
    listing = list_table(found, args.label_columns, LabelFormat(model.task, args.label_separator, args.decimal))
    return from_files(model, src, listing, trained, left_out)


def _score(
    args: argparse.Namespace,
    model: InferenceModel,
    columns: Columns,
    cases: _Selection,
    outs: Mapping[str, OutputPath],
    scores: Scores,
) -> None:
    with (
        table(outs[PREDICTIONS], args.csv_style) as write,
        _growing_array(outs[OUTPUTS], len(model.class_names)) as append,
    ):
        write([["file", *scores.truth_headings(), *columns.headings()]])
        for chunk in in_chunks(cases, model.chunk_size):
            prediction = model.predict_stored([case.image for case in chunk], args.views)
            scores.add(prediction, [case.truth for case in chunk])
            append(prediction.values)
            rows = zip(chunk, columns.rows(prediction), strict=True)
            write([case.name, *scores.truth_cells(case.truth), *cells] for case, cells in rows)


@contextmanager
def _growing_array(out: OutputPath, columns: int) -> Iterator[Callable[[NDArray[np.floating]], object]]:
    """Writes a .npy file that grows, so that its rows need not fit in memory."""
    with out.open() as file:

        def write_header(rows: int) -> None:
            """Writes the header, which NumPy pads so that its length doesn't depend on the number of rows."""
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)}
            )

        write_header(0)
        start = file.tell()
        yield lambda rows: file.write(rows.astype("<f4").tobytes())
        write_header((file.tell() - start) // (4 * columns))


def _saved_cell(cell: Cell) -> Cell:
    if not isinstance(cell, float):
        return cell
    return "" if math.isnan(cell) else rounded(cell)


def _print_table(rows: list[list[Cell]]) -> None:
    printed = [[*map(_printed_cell, values), one_line(str(name))] for name, *values in rows[: MOST_ROWS_PRINTED + 1]]
    print(text.table(printed, text_columns=0, name_last=True))
    if len(rows) > MOST_ROWS_PRINTED + 1:
        print(f"... {SCORES} has all {len(rows) - 1:,}")


def _printed_cell(cell: Cell) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "-" if math.isnan(cell) else f"{cell:.4f}" if cell == 0 or 0.01 <= abs(cell) < 1e5 else f"{cell:.3g}"


def _range(given: str) -> list[int]:
    try:
        return list(RangeOptionParser.parse(given))
    except OptionException as error:
        raise argparse.ArgumentTypeError(str(error)) from None
