"""Score a checkpoint on labelled data, class by class, and save its predictions and a page of its worst mistakes."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpumodel.commands import pixelwise, predicting
from gpumodel.commands.arguments import add_table_options, add_target_folders, path, reading, whole_number
from gpumodel.inference import InputError
from gpumodel.inference.evaluation import Examination, LeftOut
from gpumodel.inference.mistakes import MOST_COUNT, USUAL_COUNT
from gpumodel.inference.scores import MOST_CLASS_COLUMNS, ClassScores, Columns
from gpumodel.inference.sources import TrainingCases, from_path, refuse_output_among_classes
from gpumodel.options import OptionException, RangeOptionParser
from gpumodel.show.confusion import draw_confusion
from gpumodel.show.evaluation_page import write_page
from gpumodel.show.output import file_figure, save_figure
from gpumodel.spreadsheet import table
from gpumodel.text import warn
from providers.outputs import OutputPath
from providers.tasks import CLASSES

PREDICTIONS, OUTPUTS, SCORES = "predictions.csv", "outputs.npy", "scores.csv"
CONFUSION_TABLE, CONFUSION_PICTURE, PAGE = "confusion.csv", "confusion.png", "report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predicting.add_checkpoint(parser)
    add = parser.add_argument
    kinds = "a folder of pictures, a CSV file or a batch folder (default: the run's test batches)"
    add("src", type=path, nargs="?", metavar="PATH", help=kinds)
    add("--out", type=path, default=Path("evaluation"), metavar="DIR", help="for the results (default: evaluation)")
    add("--test-range", type=_range, metavar="N[-N]", help="the batches (default: those set aside for testing)")
    add("--include-training", action="store_true", help="also score the cases that the run trained on")
    shown = f"how many of the worst cases {PAGE} shows (default: {USUAL_COUNT})"
    add("--worst", type=whole_number(0), default=USUAL_COUNT, metavar="N", help=shown)
    add_target_folders(parser)
    predicting.add_shared_options(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.worst > MOST_COUNT:
        raise InputError(f"--worst {args.worst} would make too large a page. Give at most {MOST_COUNT}.")
    model = predicting.open_model(args)
    if model.trained.preprocessing.pixelwise:
        pixelwise.evaluate(args, model)
        return
    refuse_output_among_classes(args.out, args.src, "Give --out a folder outside it.")
    with predicting.columns_of(model, args) as columns:
        names = [PREDICTIONS, OUTPUTS, SCORES, *([CONFUSION_TABLE, CONFUSION_PICTURE] if model.task == CLASSES else [])]
        read = args.src or model.trained.data_path
        outs = {name: predicting.output(args, args.out / name, "evaluate", read) for name in [*names, PAGE]}
        columns = replace(columns, with_each_label=len(model.class_names) <= MOST_CLASS_COLUMNS)
        left_out, trained = LeftOut(warn), TrainingCases(model)
        source = from_path(model, args.src, args.test_range, reading(args), trained, left_out)
        with predicting.progress_bar(source.count, source.cases) as cases:
            examination = Examination(
                model, columns, replace(source, cases=cases), left_out, args.include_training, args.worst
            )
            _write_predictions(args, columns, examination, outs)

    scores = examination.scores
    rows = scores.table()
    predicting.save_scores(outs[SCORES], rows, args.csv_style)
    if isinstance(scores, ClassScores):
        with table(outs[CONFUSION_TABLE], args.csv_style) as write:
            write(scores.confusion_table())
        draw_confusion(figure := file_figure(), scores.confusions, model.head.titles)
        save_figure(figure, outs[CONFUSION_PICTURE])
    write_page(outs[PAGE], examination, trained.warnings)

    for warning in trained.warnings:
        warn(f"Warning: {warning}")
    print(f"{model.checkpoint.title} on {examination.title}\n")
    predicting.print_scores(rows, SCORES)
    print("", *scores.summary(), f"Wrote {', '.join(outs)} in {args.out}", sep="\n")
    if not source.is_answered:
        print(f"To see the worst cases, open {args.out / PAGE} in a browser.")


def _write_predictions(
    args: argparse.Namespace, columns: Columns, examination: Examination, outs: Mapping[str, OutputPath]
) -> None:
    scores = examination.scores
    with (
        table(outs[PREDICTIONS], args.csv_style) as write,
        _growing_array(outs[OUTPUTS], len(columns.head.names)) as append,
    ):
        write([["file", *scores.truth_headings(), *columns.headings()]])
        for chunk, prediction in examination.run(args.views, "--include-training"):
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


def _range(given: str) -> list[int]:
    try:
        return list(RangeOptionParser.parse(given))
    except OptionException as error:
        raise argparse.ArgumentTypeError(str(error)) from None
