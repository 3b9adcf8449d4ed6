"""Score a checkpoint on labelled data, class by class, and save its predictions and a confusion matrix."""

import argparse
import math
from pathlib import Path

from gpumodel.api import InputError, Model
from gpumodel.api.files import in_chunks
from gpumodel.api.scoring.columns import Columns, rounded
from gpumodel.api.scoring.outputs import growing_array
from gpumodel.api.scoring.scores import ClassScores, Scores, scores_for
from gpumodel.api.scoring.sources import Source, from_batches, from_files
from gpumodel.commands import predicting
from gpumodel.commands.values import path
from gpumodel.options import OptionException, RangeOptionParser
from gpumodel.show.confusion import draw_confusion
from gpumodel.show.output import file_figure, save_figure
from gpumodel.spreadsheet import Cell, table
from gpumodel.text import one_line
from providers import BATCH_META_FILE
from providers.datasets.class_folders import list_class_folders
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.csv_listing import list_table
from providers.datasets.csv_table import read_table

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
    predicting.add_shared_options(parser)
    add = parser.add_argument_group("for a CSV file, as in make-data").add_argument
    add("--image-dir", type=path, metavar="DIR", help="where its paths start (default: its own folder)")
    add("--label-columns", nargs="+", metavar="NAME", help="headings, or numbers counted from 1")
    add("--label-separator", metavar="TEXT", help="between the labels in a cell")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the numbers leave it open")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16")


def run(args: argparse.Namespace) -> None:
    for name in PREDICTIONS, SCORES, CONFUSION_TABLE:
        predicting.refuse_to_replace(args.out / name, args.src)
    with predicting.opened_model(args) as (model, columns):
        left_out = predicting.LeftOut()
        source = _source(args, model, left_out)
        scores = _score(args, model, columns, source, left_out)

    rows = scores.table()
    with table(args.out / SCORES, args.csv_style) as write:
        write(map(_saved_cell, row) for row in rows)
    written = [PREDICTIONS, OUTPUTS, SCORES]
    if isinstance(scores, ClassScores):
        with table(args.out / CONFUSION_TABLE, args.csv_style) as write:
            write(scores.confusion_table())
        draw_confusion(figure := file_figure(), scores.confusions, model.class_names)
        save_figure(figure, args.out / CONFUSION_PICTURE)
        written += [CONFUSION_TABLE, CONFUSION_PICTURE]

    print(f"{model.checkpoint['path']} on {source.title}\n")
    _print_table(rows)
    print("", *scores.summary(), f"Wrote {', '.join(written)} in {args.out}", sep="\n")


def _source(args: argparse.Namespace, model: Model, left_out: predicting.LeftOut) -> Source:
    src = args.src
    if src is None:
        folder = model.intake.data_path
        if not (folder and (folder / BATCH_META_FILE).is_file()):
            problem = f"The run's data, {folder}, is not there" if folder else "The run had no data folder"
            raise InputError(f"{problem}. After the checkpoint, name the images or batches to score it on.")
        return from_batches(
            model, folder, args.test_range or model.checkpoint["op"].get_value("test_batch_range"), left_out
        )
    if not src.exists():
        raise InputError(f"{src}: no such file or folder. Check the path.")
    if (src / BATCH_META_FILE).is_file():
        return from_batches(model, src, args.test_range, left_out)
    if args.test_range:
        raise InputError(f"--test-range picks batches, but {src} has no {BATCH_META_FILE}. Leave it out.")
    if src.is_dir():
        return from_files(model, src, list_class_folders(src), left_out)
    found = read_table(src, args.image_dir or src.parent, args.encoding)
    listing = list_table(found, args.label_columns, LabelFormat(model.task, args.label_separator, args.decimal))
    return from_files(model, src, listing, left_out)


def _score(
    args: argparse.Namespace, model: Model, columns: Columns, source: Source, left_out: predicting.LeftOut
) -> Scores:
    scores = scores_for(columns)
    with (
        table(args.out / PREDICTIONS, args.csv_style) as write,
        growing_array(args.out / OUTPUTS, len(model.class_names)) as append,
        predicting.progress_bar(source.count) as bar,
    ):
        write([["file", *scores.truth_headings(), *columns.headings()]])
        for chunk in in_chunks(source.cases, model.chunk_size):
            prediction = model.predict_stored([case.image for case in chunk], args.views)
            scores.add(prediction, [case.truth for case in chunk])
            append(prediction.values)
            rows = zip(chunk, columns.rows(prediction), strict=True)
            write([case.name, *scores.truth_cells(case.truth), *cells] for case, cells in rows)
            bar.update(len(chunk))
        left_out.conclude(scores.cases)
    return scores


def _saved_cell(cell: Cell) -> Cell:
    if not isinstance(cell, float):
        return cell
    return "" if math.isnan(cell) else rounded(cell)


def _print_table(rows: list[list[Cell]]) -> None:
    """The name comes last, so that its length and its script cannot push the figures out of line."""
    for name, *figures in rows[: MOST_ROWS_PRINTED + 1]:
        print(*(_printed_cell(figure).rjust(10) for figure in figures), "", one_line(str(name)))
    if len(rows) > MOST_ROWS_PRINTED + 1:
        print(f"... {SCORES} has all {len(rows) - 1:,}")


def _printed_cell(cell: Cell) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "-" if math.isnan(cell) else f"{cell:.4f}" if cell == 0 or 0.01 <= abs(cell) < 1e5 else f"{cell:.3g}"


def _range(text: str) -> list[int]:
    try:
        return list(RangeOptionParser.parse(text))
    except OptionException as error:
        raise argparse.ArgumentTypeError(str(error)) from None
