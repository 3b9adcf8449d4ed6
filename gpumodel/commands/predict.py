"""Write a checkpoint's predictions for image files as a CSV file. It needs no data folder and no layer file."""

import argparse

from gpumodel.commands import predicting
from gpumodel.commands.arguments import path
from gpumodel.inference import InputError
from gpumodel.spreadsheet import table
from providers.paths import find_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predicting.add_checkpoint(parser)
    parser.add_argument("paths", type=path, nargs="+", metavar="PATH", help="image files, or folders of them")
    parser.add_argument("--out", type=path, metavar="FILE", help="NAME.csv (default: standard output)")
    predicting.add_shared_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.out and args.out.suffix.lower() != ".csv":
        raise InputError(f"--out {args.out}: the name must end in .csv, so that no image is ever replaced.")
    named_files = [file for file in args.paths if file.is_file()]
    out = predicting.output(args, args.out, "predict", *named_files) if args.out else None
    with predicting.opened_model(args) as (model, columns):
        model.preprocessor.require_recipe()  # refuses a net that takes no files, before anything is written
        files = find_files(args.paths)
        if args.out and args.out.exists():  # that of an earlier call may lie among the images
            files = [file for file in files if file.name != args.out.name or file.resolve() != args.out.resolve()]
        left_out, done = predicting.LeftOut(), 0
        with table(out, args.csv_style) as write, predicting.progress_bar(len(files)) as bar:
            write([["file", *columns.headings()]])
            for chunk, prediction in model.predict_listed(files, args.views, left_out):
                write([str(file), *cells] for file, cells in zip(chunk, columns.rows(prediction), strict=True))
                done += len(chunk)
                bar.update(done + left_out.count - bar.n)
            left_out.conclude(done)
    if args.out:
        print(f"Wrote {done:,} prediction{'s' * (done != 1)} to {args.out}")
