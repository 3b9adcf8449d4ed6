"""Prepares a run folder with the data, the backbone and the two layer files, and fills in the run's options."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from gpumodel.errors import UserError
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, Starter, starter_for
from gpumodel.experiments.batch_folders import keep_out_of
from gpumodel.experiments.command import defining_options, has_checkpoint, reading_record
from gpumodel.experiments.transfer import DEFAULT_MODEL, SCRATCH
from gpumodel.experiments.transfer.photos import Photos, Preparation
from gpumodel.experiments.transfer.pretrained import open_backbone, weights_digest
from gpumodel.experiments.transfer.recipe import Budget, fine_tuning_for
from gpumodel.model.options import DATA_OPTIONS, Settings, default_ranges
from gpumodel.options import OptionException, OptionsParser
from gpumodel.options.parser import spellings
from providers import BATCH_META_FILE
from providers.atomic import replacing
from providers.datasets.assembling import COUNTS_KEY
from providers.datasets.layouts import SIGNAL_KEY
from providers.datasets.splitting import HELD_OUT, TEST, TRAIN
from providers.datasets.stored import StoredFolder
from providers.folder import Meta, read_meta, recorded_parts
from providers.outputs import OutputPath
from providers.paths import expand_home

RECORD_FILE, DATA_FOLDER, BACKBONE_FOLDER = "transfer.json", "data", "backbone"
RECORD_HEADER: dict[str, Any] = {"format": "gpumodel-transfer", "version": 1}
CHECKPOINT_SECONDS = 120


@dataclass(frozen=True)
class Request:
    source: Path  # a folder of classes' folders, a CSV file or a batch folder
    model: str | None = None
    preparation: Preparation = field(default_factory=Preparation)
    model_digest: str | None = None  # stands for `model` in the record, if that is a temporary file


def excuse_options(op: OptionsParser) -> None:
    """Lets a parser do without the options that `prepared_run` fills in."""
    for name in (*DATA_OPTIONS, "layer_def", "layer_params"):
        op.options[name].optional = True


@contextmanager
def prepared_run(
    request: Request, op: OptionsParser, say: Callable[[str], object], warn: Callable[[str], None]
) -> Iterator[None]:
    """Completes parsed options, for a new run or for the one that the same request began.

    The block makes the model. If that fails, the folders that were made for it go again.
    """
    source = request.source
    has_signals = (source / BATCH_META_FILE).exists() and read_meta(source).get(SIGNAL_KEY)
    model = first_weights(request.model, source, op, SCRATCH if has_signals else DEFAULT_MODEL)
    photos = None if (source / BATCH_META_FILE).exists() else Photos(source, request.preparation)
    if not photos and request.preparation.given():
        raise UserError(f"{source} is a batch folder, whose images are made already. Leave out the options for files.")
    digest = photos.digest if photos else hashlib.sha256((source / BATCH_META_FILE).read_bytes()).hexdigest()
    start = {"data": digest, "model": request.model_digest or model, **request.preparation.given()}

    with run_folder([source], start, None if request.model_digest else model, op) as folder:
        op.set_value("data_path", str(data := folder / DATA_FOLDER if photos else source))
        if is_to_begin(folder, str(source), op):
            settings, backbone = Settings(op), None
            budget = Budget.of(settings.device, settings.threads)
            if model != SCRATCH:
                backbone, weights = open_backbone(model, folder / BACKBONE_FOLDER, say)
                op.set_value("init_from", str(weights))
            if photos and not (data / BATCH_META_FILE).exists():
                photos.write(data, backbone, budget, warn)
            meta = _divide(data, op)
            given = bool(photos), bool(settings.normalization)
            apply_starter(
                fine_tuning_for(meta, backbone, budget, *given) if backbone else starter_for(meta), folder, op
            )
        yield


def is_to_begin(folder: Path, source: str, op: OptionsParser) -> bool:
    """Otherwise the folder's run goes on."""
    if has_checkpoint(folder):
        return False
    if op.get_value("test_only") or op.get_value("write_features"):
        raise OptionException(f"No run has trained on {source} in this way. Name one with --load-file instead.")
    return True


def first_weights(model: str | None, source: Path | None, op: OptionsParser, default: str) -> str:
    """The net to start from, which --init-from may name in place of --model."""
    if op.get_value("load_file"):
        raise OptionException(
            "--load-file goes on with a run and its own data. To start from its weights, give --model."
        )
    if (named := op.get_value("data_path")) and expand_home(named) != source:
        raise OptionException(f"{source or 'x'} and --data-path both name the data. Give one of them.")
    donor, op.options["init_from"].value_given = op.get_value("init_from"), False
    if model and donor:
        raise OptionException("--model and --init-from both name the first weights. Give one of them.")
    op.options["init_from"].set_default()
    return str(model or donor or default)


# The folder


@contextmanager
def run_folder(sources: Sequence[Path], start: dict[str, str], model: str | None, op: OptionsParser) -> Iterator[Path]:
    """Finds or makes the folder of the run that `start` and the options describe. Without sources it must be named.

    `model` is the net to start from, unless `start` has its digest.
    """
    weights = weights_digest(model) if model else None
    record = RECORD_HEADER | {"start": start, "weights": weights, "options": defining_options(op)}
    named = op.get_value("save_file_override")
    try:
        folder, is_new = _named(expand_home(named), sources, record) if named else _unnamed(sources[0], record, op)
        was_unused = not (folder / RECORD_FILE).exists()
        if not has_checkpoint(folder):
            with replacing(folder / RECORD_FILE) as file:
                file.write(json.dumps(record, indent=2).encode())
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}. Name another run folder with --save-file.") from error
    op.set_value("save_file_override", str(folder))
    try:
        yield folder
    except UserError:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        elif was_unused:
            for name in DATA_FOLDER, BACKBONE_FOLDER:
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / RECORD_FILE).unlink(missing_ok=True)
        raise


def _unnamed(source: Path, record: dict[str, Any], op: OptionsParser) -> tuple[Path, bool]:
    """The first folder under the source's name that is free, or has a run of the very same command and data."""
    source, runs = source.resolve(), expand_home(op.get_value("save_path") or "runs")
    if runs.resolve().is_relative_to(source):  # it would pass for a class
        runs = source.parent / runs.name
    name = source.name if source.is_dir() else source.stem
    for number in count(1):
        folder = runs / (name if number == 1 else f"{name}-{number}")
        if (is_new := _made(folder)) or _began_alike(_record_in(folder), record, "start", "options"):
            break
    return folder, is_new


def _named(folder: Path, sources: Sequence[Path], record: dict[str, Any]) -> tuple[Path, bool]:
    keep_out_of([source for source in sources if not (source / BATCH_META_FILE).exists()], folder, "--save-file")
    if _made(folder):
        return folder, True
    earlier, own_folders = _record_in(folder), [folder / DATA_FOLDER, folder / BACKBONE_FOLDER]
    if _began_alike(earlier, record, "start"):
        return folder, False
    if has_checkpoint(folder):
        raise UserError(
            f"{folder} holds a run that began with other pictures, another or a changed --model, or other options "
            f"for the files. Give another --save-file, or go on with that run by: --load-file {folder}"
        )
    for path in filter(os.path.lexists, own_folders):  # even beside a record, they may be the user's by now
        raise UserError(f"{path} is in this run's way. Move it, or give another --save-file.")
    return folder, False


def _began_alike(earlier: dict[str, Any] | None, record: dict[str, Any], *keys: str) -> bool:
    """A model that has changed in place is another. One that is gone since does not keep its run from resuming."""
    if not earlier or any(earlier[key] != record[key] for key in keys):
        return False
    return earlier["weights"] == record["weights"] or None in (earlier["weights"], record["weights"])


def _made(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _record_in(folder: Path) -> dict[str, Any] | None:
    if not (folder / RECORD_FILE).exists():
        return None
    with reading_record(folder / RECORD_FILE, RECORD_HEADER["version"], "--save-file") as stored:
        return {key: dict(stored[key]) for key in ("start", "options")} | {"weights": stored.get("weights")}


# The options


def set_ranges(data: Path, op: OptionsParser) -> None:
    """Sets those that the user left open."""
    parts = recorded_parts(read_meta(data))
    train, test, valid = (op.options[f"{name}_batch_range"] for name in ("train", "test", "valid"))
    if {TEST, HELD_OUT} <= parts.keys() and not any(option.value_given for option in (train, test, valid)):
        valid.give(parts[TEST])
        test.give(parts[HELD_OUT])
    default_ranges(op)
    if not (train.value and test.value):
        raise OptionException(f"{data} does not say which batches are for what. Give --train-range and --test-range.")


def _divide(data: Path, op: OptionsParser) -> Meta:
    """Sets the ranges, and gives the folder's meta with these as its parts."""
    stored, recorded = StoredFolder(data), read_meta(data)
    set_ranges(data, op)
    parts = recorded_parts(recorded)
    train, test, valid = (op.options[f"{name}_batch_range"] for name in ("train", "test", "valid"))
    if "dims" in stored.meta or not stored.meta["label_names"]:
        raise UserError(f"{data} holds no labelled images. Give a net for it with --layer-def and --layer-params.")
    cases = recorded.get("num_cases_per_batch") or sum(1 for _ in stored.cases(train.value[0]))
    ranges = {TRAIN: train.value, TEST: valid.value or test.value, HELD_OUT: test.value if valid.value else []}
    sizes = {part: dict.fromkeys(numbers, cases) for part, numbers in ranges.items()}
    if parts.get(TRAIN) == train.value and COUNTS_KEY in recorded:
        sizes |= {part: own for part, own in recorded["parts"].items() if list(own) == ranges.get(part)}
    return stored.meta | {"parts": sizes, COUNTS_KEY: recorded.get(COUNTS_KEY, {})}


def apply_starter(starter: Starter, folder: Path, op: OptionsParser) -> None:
    """Writes the layer files that the user has not named, and sets the options that they have not given."""
    options: dict[str, Any] = {"--log": "brief", "--checkpoint-every": CHECKPOINT_SECONDS}
    options |= starter.options
    known = spellings(op.options.values())
    if known["--layer-def"].value_given and not known["--layer-params"].value_given:
        raise OptionException("--layer-def needs its parameter file. Name that with --layer-params.")
    for flag, name, text in (
        ("--layer-def", LAYERS_FILE, starter.layers),
        ("--layer-params", PARAMS_FILE, starter.params),
    ):
        if not known[flag].value_given:
            output = OutputPath(folder / name, "gpumodel train", force=bool(op.get_value("force_replace")))
            with output.open() as file:
                file.write(text.encode("utf-8", "backslashreplace"))
            options[flag] = output.path.absolute() if op.get_value("layer_path") else output.path
    apply_options(options, op)


def apply_options(options: Mapping[str, Any], op: OptionsParser) -> None:
    """Sets those that the user has neither given nor superseded."""
    known = spellings(op.options.values())
    superseded = set(_superseded(known))
    for flag, value in options.items():
        if not (known[flag].value_given or flag in superseded):
            known[flag].give(value)


def _superseded(known: Mapping[str, Any]) -> Iterator[str]:
    """The recipe's options that another of the user's takes the place of."""
    rivals = {"--scheme": ["--epochs"], "--inner-size": ["--data-provider", "--crop-border"]}
    for flag, others in rivals.items():
        yield from others * known[flag].value_given
