"""Writes a batch folder with a starter net and the command that trains it, and describes a folder in the terminal."""

import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from textwrap import indent

import numpy as np

from gpumodel.errors import UserError
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE, starter_for
from gpumodel.inference.pixel_targets import are_words
from gpumodel.options.parser import launch_words
from gpumodel.text import table
from providers.datasets.assembling import COUNTS_KEY, holds_vectors, shape_of
from providers.datasets.layouts import SIGNAL_KEY
from providers.datasets.rearranging import Ranges
from providers.datasets.splitting import TEST, TRAIN
from providers.datasets.stored import StoredFolder
from providers.datasets.survey import Survey, draw_sheet, survey_folder
from providers.datasets.writer import new_batch_folder, save_meta
from providers.folder import Meta, as_ranges
from providers.outputs import OutputPath
from providers.sides import picture_size_text
from providers.tasks import CLASSES, LABELS, REGRESSION, task_of

_TASK_WORDS = {CLASSES: "Classes, one for each case", LABELS: "Labels, any number for each case", REGRESSION: "Targets"}
_NAMES_SHOWN = 12


def keep_out_of(sources: Collection[Path], target: Path, option: str) -> None:
    """Refuses a target that lies in one of the sources."""
    for source in sources:
        if target.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{target}: lies in {source}, which we leave as it is. Choose another {option}.")


def with_mirroring(meta: Meta, mirror: bool) -> Meta:
    """Records whether training may mirror the images. It may not if they have a target for each pixel."""
    names, (_, height, width) = meta["label_names"], shape_of(meta)
    per_pixel = task_of(meta) != CLASSES and min(height, width) > 1 and len(names) % (height * width) == 0
    if mirror and meta.get(SIGNAL_KEY):
        raise UserError("--mirror is for images, and would play these signals backwards. Leave it out.")
    if mirror and per_pixel and not are_words(names):
        raise UserError(
            f"The {len(names):,} targets are for the pixels of images of {picture_size_text(height, width)}, and would "
            "stay where they are while an image is mirrored. Leave out --mirror."
        )
    return meta | {"mirror": int(mirror)}


def write_folder(out: Path, fill: Callable[[Path], Meta], compress: bool = False) -> None:
    """Makes a new batch folder. `fill` writes the batches into the folder that it is given, and returns their meta."""
    with new_batch_folder(out) as folder:
        meta = fill(folder)
        is_trainable = "dims" not in meta and meta["label_names"] and {TRAIN, TEST} <= meta["parts"].keys()
        starter = starter_for(meta) if is_trainable else None
        if starter:
            starter.write(folder)
        save_meta(folder, meta, compress)
    print(f"Wrote {out}", *_describe(meta, meta["parts"]), sep="\n  ")
    if (counts := meta.get(COUNTS_KEY)) and meta["label_names"]:
        rows = zip(meta["label_names"], *counts.values(), strict=True)
        _print_table([[*counts, "class"], *([*(f"{count:,}" for count in own), name] for name, *own in rows)])
        print()
    if starter:
        print(f"To train the starter net in its {LAYERS_FILE} and {PARAMS_FILE}:")
        print(_training_command(out, starter.options))


def print_survey(folder: Path, ranges: Ranges, sheet_path: Path | None, force: bool) -> None:
    """Counts each class's cases, and draws a sheet of samples if they are images."""
    source = StoredFolder(folder)
    sheet = None if holds_vectors(source.meta) else _sample_sheet(folder, sheet_path, force)
    survey = survey_folder(source, source.parts(ranges.test, ranges.train))
    print(folder, *_describe(source.meta, survey.sizes), sep="\n  ")
    names = source.meta["label_names"]
    _print_table(_target_rows(survey, names) if survey.targets else _class_rows(survey, names))
    if sheet and survey.samples:
        with sheet.open() as file:
            draw_sheet(source, survey, file)
        print(f"Samples: {sheet.path}")


def _sample_sheet(folder: Path, path: Path | None, force: bool) -> OutputPath:
    """The file for the samples. With the data's own folder as the working directory, the default lies beside it."""
    resolved = folder.resolve()
    place = resolved.parent if Path.cwd().is_relative_to(resolved) else Path()
    path = path or place / f"{resolved.name}-samples.png"
    keep_out_of([folder], path, "--sheet")
    return OutputPath(path, "gpumodel data info", force=force, inputs=[folder])


def _class_rows(survey: Survey, names: list[str]) -> list[list[str]]:
    rows: dict[float | None, str] = dict(enumerate(names))
    seen = {label for counts in survey.counts.values() for label in counts}
    rows |= {label: f"({label}, which has no name)" for label in sorted(seen - rows.keys() - {None})}
    if None in seen:
        rows[None] = "(no class)"
    body = [[*(f"{counts[label]:,}" for counts in survey.counts.values()), name] for label, name in rows.items()]
    return [[*survey.counts, "class"], *body]


def _target_rows(survey: Survey, names: list[str]) -> list[list[str]]:
    rows = [["least", "mean", "greatest", "std", "target"]]
    for name, values in zip(names, np.transpose(survey.targets), strict=True):
        rows.append([*(f"{value:.6g}" for value in (values.min(), values.mean(), values.max(), values.std())), name])
    return rows


def _describe(meta: Meta, parts: dict[str, dict[int, int]]) -> list[str]:
    names = meta["label_names"]
    shown = ", ".join(map(_printable, names[:_NAMES_SHOWN])) + (", ..." if len(names) > _NAMES_SHOWN else "")
    lines = [_describe_cases(meta), f"{_TASK_WORDS[task_of(meta)]} ({len(names):,}): {shown}"]
    if isinstance(recipe := meta.get("recipe"), dict) and recipe.get("levels"):
        lines.insert(1, "In files of more than 8 bits, {} is black and {} is white".format(*recipe["levels"]))
    for name, sizes in parts.items():
        batches = "batches" if len(sizes) > 1 else "batch"
        lines.append(f"{name.capitalize()}: {sum(sizes.values()):,} cases in {batches} {as_ranges(list(sizes))}")
    return lines


def _print_table(rows: list[list[str]]) -> None:
    lines = table([[*numbers, _printable(name)] for *numbers, name in rows], text_columns=0, name_last=True)
    print("", indent(lines, "  "), sep="\n")


def _printable(name: str) -> str:
    """Escapes a name's control characters, and the letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return (name if name.isprintable() else repr(name)).encode(encoding, "backslashreplace").decode(encoding)


def _describe_cases(meta: Meta) -> str:
    if "dims" in meta:
        return f"Matrices of {', '.join(map(str, meta['dims']))} rows"
    channels, height, width = shape_of(meta)
    if meta.get(SIGNAL_KEY):
        return f"Signals of {width:,} steps, with {channels:,} channel{'s' * (channels != 1)}"
    if min(height, width) == 1:
        return f"Vectors of {meta['num_vis']:,} values"
    colours = {1: "grey", 3: "in colour"}.get(channels, f"with {channels} channels")
    mirrored = "may be mirrored" if meta.get("mirror", 1) else "never mirrored"
    images = "JPEG images" if meta["dp_type"] == "image" else "Images"
    return f"{images} of {picture_size_text(height, width)}, {colours}, {mirrored}"


def _training_command(out: Path, options: dict[str, str | int]) -> str:
    """It needs no ranges, since the folder records its parts."""
    out = out.absolute() if str(out).startswith("-") else out
    settings = {
        "--data-path": out,
        "--layer-def": out / LAYERS_FILE,
        "--layer-params": out / PARAMS_FILE,
        **options,
        "--save-file": out / "run",
    }
    return shlex.join([*_program(), "train", *(str(word) for setting in settings.items() for word in setting)])


def _program() -> list[str]:
    """The words that start gpumodel, as the user typed them, since `gpumodel` need not be on the PATH."""
    words = launch_words(sys.argv[1:]) if len(sys.argv) > 1 else [""]
    return words if Path(words[-1]).name == "gpumodel" else [sys.executable, "-m", "gpumodel"]
