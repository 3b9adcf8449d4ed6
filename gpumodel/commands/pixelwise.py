"""What `predict` and `evaluate` do with a net that gives masks or pictures."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from gpumodel import text
from gpumodel.commands import predicting
from gpumodel.inference import InferenceModel, InputError
from gpumodel.inference.evaluation import LeftOut
from gpumodel.inference.pixelwise.evaluation import PixelExamination, pairs_to_score
from gpumodel.inference.pixelwise.tiling import Tiler
from gpumodel.net.errors import listed
from gpumodel.observers.brief import wrapped
from gpumodel.show.masks import class_colours, panels, tinted, write_pixel_page
from gpumodel.show.overlay import side_by_side
from gpumodel.show.overlay_files import LONGEST_NAME, folder_of_all
from gpumodel.text import warn
from providers.outputs import OutputPath
from providers.paths import find_files
from providers.pixelwise.making import each_picture
from providers.pixelwise.pairing import ENDINGS, Pair
from providers.pixelwise.reading import MaskReading
from providers.pixelwise.task import Pixels

STYLES = NUMBERS, COLOURS, OVERLAY = ("numbers", "colours", "overlay")
SCORES, PICTURES, OVERLAYS, PAGE = "scores.csv", "pictures.csv", "overlays", "report.html"


def _tiler(args: argparse.Namespace, model: InferenceModel) -> Tiler:
    predicting.refuse_options(args, ["top", "threshold", "explain", "test_range"], "the net predicts each pixel")
    tiler = Tiler(model, args.tta, args.multiview)
    if not tiler.task.reading:
        predicting.refuse_options(args, ["style", "masks"], "the net predicts pictures")
    return tiler


def _require_outside(out: Path, folders: Sequence[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is no folder. Choose another name.")
    for folder in folders:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--out {out} would lie among the pictures in {folder}. Give a folder outside it.")


# predict


def predict(args: argparse.Namespace, model: InferenceModel) -> None:
    tiler = _tiler(args, model)
    reading, noun = tiler.task.reading, "mask" if tiler.task.reading else "picture"
    if not args.out or args.out.suffix.lower() in (".csv", ".png"):
        raise InputError(f"This net predicts a {noun} for each picture. Name a folder for them with --out.")
    _require_outside(args.out, args.paths)
    files = list(dict.fromkeys(find_files(args.paths)))
    places, inputs = _places(files, args.paths, args.out), set(map(os.path.realpath, files))

    def output_for(place: Path) -> OutputPath:
        return predicting.output(args, place, "predict", place if os.path.realpath(place) in inputs else None)

    outputs = {str(file): output_for(place) for file, place in places.items()}
    left_out, done = LeftOut(warn), 0
    pairs = [Pair(str(file), file) for file in files]
    pictures = each_picture(tiler.task, pairs, "predicting", left_out)
    for (pair, picture), result in tiler.decided((both, both[1]) for both in pictures):
        image = (
            _mask_image(result, picture, reading, args.style)
            if reading
            else Image.fromarray(result.squeeze(axis=2) if result.shape[2] == 1 else result)
        )
        with outputs[pair.name].open() as file:
            image.save(file, "PNG", compress_level=3)
        done += 1
    left_out.conclude(done)
    print(f"Wrote {done:,} {noun}{'s' * (done != 1)} in {args.out}")
    if reading and args.style in (None, NUMBERS):
        named = [
            f"{number} for {text.one_line(name)}"
            for number, name in zip(reading.numbers, model.class_names, strict=True)
            if name != str(number)
        ]
        print(
            f"They hold class numbers{': ' * bool(named)}{listed(named, 12)}. To look at them, give --style {OVERLAY}."
        )


def _places(files: Sequence[Path], given: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Each result has its picture's stem and sub-folder. Where two would share a name, both keep their endings."""
    top = folder_of_all(given)
    names = {file: Path(os.path.relpath(file, top)) for file in files}
    uses = Counter(str(name.with_suffix("")).casefold() for name in names.values() if name.suffix.lower() in ENDINGS)
    places = {}
    for file, name in names.items():
        is_own = name.suffix.lower() in ENDINGS and uses[str(name.with_suffix("")).casefold()] == 1
        places[file] = folder / name.with_name(f"{name.stem if is_own else name.name}.png")
    owners: dict[Path, Path] = {}
    for file, place in places.items():
        if owners.setdefault(place, file) != file:
            raise InputError(f"{owners[place]} and {file} would both be written to {place}. Rename one of them.")
    return places


def _mask_image(mask: Pixels, picture: Pixels, reading: MaskReading, style: str | None) -> Image.Image:
    if style == OVERLAY:
        return Image.fromarray(tinted(picture, mask, class_colours(reading)))
    image = Image.fromarray(reading.numbers[mask[..., 0]])
    if style == COLOURS:  # the numbers stay, as places in a palette
        palette = np.zeros((256, 3), np.uint8)
        palette[reading.numbers] = class_colours(reading)[: len(reading.numbers)]
        image.putpalette(palette.tobytes())
    return image


# evaluate


def evaluate(args: argparse.Namespace, model: InferenceModel) -> None:
    tiler = _tiler(args, model)
    if tiler.task.reading:
        predicting.refuse_options(args, ["targets"], "the net predicts masks, which --masks names")
    folders = list(filter(None, [args.src, args.masks or args.targets]))
    _require_outside(args.out, folders)
    outs = {name: predicting.output(args, args.out / name, "evaluate", *folders) for name in (SCORES, PICTURES, PAGE)}
    overlays = OutputPath(args.out / OVERLAYS, "gpumodel evaluate", force=args.force, inputs=folders, is_folder=True)
    pairs = pairs_to_score(tiler, args.src, args.masks or args.targets)
    examination = PixelExamination(tiler, pairs, LeftOut(warn), args.include_training, args.worst)
    examination.run("--include-training")

    for name, rows in (SCORES, examination.scores.table()), (PICTURES, examination.picture_table()):
        predicting.save_scores(outs[name], rows, args.csv_style)
    write_pixel_page(outs[PAGE], examination)
    with overlays.stage() as folder:
        folder.mkdir()
        for rank, shown in enumerate(examination.worst, start=1):
            stem = os.fsencode(Path(shown.name).stem)[:LONGEST_NAME].decode(errors="ignore")
            side_by_side(list(panels(shown, tiler.task).values())).save(
                folder / f"{rank:03}-{stem}.png", compress_level=3
            )

    print(f"{model.checkpoint.title} on {examination.title}")
    print(*([wrapped(tiler.task.reading.explanation())] if tiler.task.reading else []), "", sep="\n")
    predicting.print_scores(examination.scores.table(), SCORES)
    print("", *examination.summary(), f"Wrote {', '.join([*outs, OVERLAYS])} in {args.out}", sep="\n")
    print(f"To see the worst pictures, open {args.out / PAGE} in a browser.")
