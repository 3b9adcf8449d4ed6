"""What `predict` and `evaluate` share: their options, the model that these name, and the count of files left out."""

import argparse
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from gpumodel import text
from gpumodel.checkpoint import load_for_use
from gpumodel.commands.arguments import path, whole_number
from gpumodel.inference import DeviceName, InferenceModel, InputError, PrecisionName, TrainedNet
from gpumodel.inference.head import THRESHOLD
from gpumodel.inference.model import ViewsName
from gpumodel.inference.scores import Columns, rounded
from gpumodel.show.evaluation_page import score_text
from gpumodel.spreadsheet import STYLES, Cell, table
from gpumodel.text import one_line, warn
from providers.outputs import OutputPath
from providers.tasks import CLASSES, LABELS

DEVICE_OPTIONS = ("device", "precision", "threads", "gpu", "self_check", "time_kernels")
MOST_ROWS_PRINTED = 100


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=path, metavar="CHECKPOINT", help="a checkpoint or a run folder")


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--force", action="store_true", help="replace what this command did not write")
    add("--top", "--top-k", type=whole_number(1), metavar="K", help="the K likeliest classes (default: 1)")
    add("--threshold", type=float, metavar="P", help=f"above which a label counts (default: {THRESHOLD})")
    add("--multiview", "--multiview-test", action="store_true", help="average over several crops")
    add("--tta", choices=get_args(ViewsName), help="average over mirrored and shifted views (default: as the run did)")
    add("--csv-style", choices=STYLES, default="comma", help="semicolon has decimal commas; plain is for programs")
    add("--output", metavar="LAYER", help="the layer to predict with, if several have a cost")
    add = parser.add_argument_group("for cuda-convnet's checkpoints, which hold no mean").add_argument
    add("--data-path", type=path, metavar="DIR", help="the run's data, if it has moved")
    add("--data-provider", metavar="NAME", help="a name or file.py:Class, in place of the run's own")
    add = parser.add_argument_group("device").add_argument
    add("--device", choices=get_args(DeviceName), help="default: auto")
    add("--precision", choices=get_args(PrecisionName), help="default: as the run was trained")
    add("--threads", type=whole_number(0), metavar="N", help="CPU threads (default: all cores)")
    add("--gpu", type=whole_number(0), metavar="N", help="default: the fastest")
    add("--self-check", type=int, choices=(0, 1), help="hold a GPU's results against the CPU's first (default: 1)")
    add("--time-kernels", type=int, choices=(0, 1), help="time a GPU's kernels, and take the fastest (default: 1)")


def open_model(args: argparse.Namespace) -> InferenceModel:
    if args.threshold is not None and not 0 < args.threshold < 1:
        raise InputError(f"--threshold {args.threshold:g} is no probability. Give a number between 0 and 1.")
    device_options = {name: getattr(args, name) for name in DEVICE_OPTIONS}
    trained = TrainedNet(load_for_use(args.checkpoint), args.data_path, args.data_provider)
    model = InferenceModel(trained, device_options, args.output, warn=_warn_of)
    if model.checkpoint.is_best:
        warn(f"Taking {model.checkpoint.title}.")
    for note in model.notes:
        _warn_of(note)
    return model


@contextmanager
def columns_of(model: InferenceModel, args: argparse.Namespace) -> Iterator[Columns]:
    """For a model with one answer for each case."""
    refuse_options(args, ["style", "masks", "targets"], "the net does not predict each pixel")
    for option, task in ("top", CLASSES), ("threshold", LABELS):
        if getattr(args, option) and model.task != task:
            raise InputError(f"--{option} is for the task {task}, and this net's is {model.task}. Leave it out.")
    args.views = model.preprocessor.choose_views(args.multiview, args.tta)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of damaged tags, which do no harm
        yield Columns(model.head, args.top or 1, args.threshold or THRESHOLD)


def refuse_options(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    for name in filter(vars(args).get, names):
        raise InputError(f"--{name.replace('_', '-')} does not apply, since {reason}. Leave it out.")


def _warn_of(note: str) -> None:
    warn(f"Warning: {note}")


def output(args: argparse.Namespace, target: Path, command: str, *sources: Path | None) -> OutputPath:
    """Makes an output path that replaces no input. `sources` are what the command reads besides the checkpoint."""
    inputs = filter(None, [args.checkpoint, args.data_path, *sources])
    return OutputPath(target, f"gpumodel {command}", force=args.force, inputs=inputs)


def save_scores(out: OutputPath, rows: Iterable[list[Cell]], style: str) -> None:
    with table(out, style) as write:
        write(map(_saved_cell, row) for row in rows)


def _saved_cell(cell: Cell) -> Cell:
    if not isinstance(cell, float):
        return cell
    return "" if math.isnan(cell) else rounded(cell)


def print_scores(rows: list[list[Cell]], file: str) -> None:
    printed = [[*map(score_text, values), one_line(str(name))] for name, *values in rows[: MOST_ROWS_PRINTED + 1]]
    print(text.table(printed, text_columns=0, name_last=True))
    if len(rows) > MOST_ROWS_PRINTED + 1:
        print(f"... {file} has all {len(rows) - 1:,}")


def progress_bar(total: int | None, items: Iterable[Any] | None = None) -> Any:
    """Makes a bar, which shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(items, total=total, unit=" cases", disable=None, leave=False)
