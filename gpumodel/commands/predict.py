"""Write a checkpoint's predictions as a CSV file, or as masks or pictures. It needs no data or layer file."""

import argparse
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from gpumodel.commands import pixelwise, predicting
from gpumodel.commands.arguments import path
from gpumodel.commands.array_predictions import array_rows, holds_arrays
from gpumodel.inference import InferenceModel, InputError
from gpumodel.inference.evaluation import LeftOut
from gpumodel.inference.scores import Columns
from gpumodel.show.overlay_files import OverlayWriter, overlay_paths
from gpumodel.spreadsheet import table
from gpumodel.text import warn
from providers.outputs import OutputPath
from providers.paths import find_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predicting.add_checkpoint(parser)
    parser.add_argument(
        "paths", type=path, nargs="+", metavar="PATH", help="image files, folders of them, or .npy and .npz files"
    )
    kinds = "NAME.csv (default: standard output), or for masks and pictures a folder"
    parser.add_argument("--out", type=path, metavar="PATH", help=kinds)
    parser.add_argument("--style", choices=pixelwise.STYLES, help=f"of masks (default: {pixelwise.NUMBERS})")
    parser.add_argument("--explain", type=path, metavar="DIR", help="for a Grad-CAM overlay on each image")
    predicting.add_shared_options(parser)


def run(args: argparse.Namespace) -> None:
    model = predicting.open_model(args)
    if model.trained.preprocessing.pixelwise:
        pixelwise.predict(args, model)
        return
    if args.out and args.out.suffix.lower() != ".csv":
        raise InputError(f"--out {args.out}: the name must end in .csv, so that no image is ever replaced.")
    named_files = [file for file in args.paths if file.is_file()]
    out = predicting.output(args, args.out, "predict", *named_files) if args.out else None
    with predicting.columns_of(model, args) as columns:
        if model.trained.cutting or any(map(holds_arrays, args.paths)):
            _write_for_arrays(args, model, columns, out)
            return
        model.preprocessor.require_recipe()  # refuses a net that takes no files, before anything is written
        files = find_files(args.paths)
        if args.out and args.out.exists():  # that of an earlier call may lie among the images
            files = [file for file in files if file.name != args.out.name or file.resolve() != args.out.resolve()]
        pictures = overlay_paths(files, args.paths, args.explain) if args.explain else {}
        overlays = OverlayWriter(model, columns, _checked_outputs(args, pictures)) if args.explain else None
        left_out, done = LeftOut(warn), 0
        with table(out, args.csv_style) as write, predicting.progress_bar(len(files)) as bar:
            write([["file", *columns.headings(), *(["overlay"] if overlays else [])]])
            for chunk, images in model.read_files(files, left_out):
                prediction = model.predict_stored(images, args.views)
                if overlays:
                    overlays.write(chunk, images, prediction)
                rows = zip(chunk, columns.rows(prediction), strict=True)
                write([str(file), *cells, *([str(pictures[file])] if overlays else [])] for file, cells in rows)
                done += len(chunk)
                bar.update(done + left_out.count - bar.n)
            left_out.conclude(done)
    if args.out:
        also = f", and the overlays in {args.explain}" if overlays else ""
        print(f"Wrote {done:,} prediction{'s' * (done != 1)} to {args.out}{also}")


def _write_for_arrays(
    args: argparse.Namespace, model: InferenceModel, columns: Columns, out: OutputPath | None
) -> None:
    if args.explain or args.multiview:
        raise InputError("--explain and --multiview are for image files. Leave them out.")
    with table(out, args.csv_style) as write:
        write(array_rows(model, columns, args.paths, args.tta))
    if out:
        print(f"Wrote the predictions to {args.out}")


def _checked_outputs(args: argparse.Namespace, pictures: Mapping[Path, Path]) -> Callable[[Path], OutputPath]:
    """Refuses now any place that a file's picture may not take, and gives a way to get each."""
    if args.explain.exists() and not args.explain.is_dir():
        raise InputError(f"--explain {args.explain} is no folder. Choose another name.")
    images = set(map(os.path.realpath, pictures))

    def output_for(file: Path) -> OutputPath:
        place = pictures[file]
        return predicting.output(args, place, "predict --explain", place if os.path.realpath(place) in images else None)

    for file in pictures:
        output_for(file)
    return output_for
