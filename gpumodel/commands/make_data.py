"""Turn your images, your arrays or a published data set into a batch folder, with a net to start from."""

import argparse
from functools import partial
from pathlib import Path

from gpumodel.commands.arguments import add_division, add_out, division, path, whole_number
from gpumodel.errors import UserError
from gpumodel.experiments.batch_folders import keep_out_of, with_mirroring, write_folder
from gpumodel.text import warn
from providers.datasets.class_folders import list_class_folders
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.csv_listing import list_table
from providers.datasets.csv_table import read_table
from providers.datasets.from_arrays import LAYOUTS, make_arrays
from providers.datasets.ilsvrc import JpegLayout, make_ilsvrc
from providers.datasets.images import LARGEST_PLAIN_SIZE, LARGEST_SIZE, Storage, make_images
from providers.datasets.listing import Listing
from providers.datasets.published import PUBLISHED, make_published
from providers.folder import Meta
from providers.tasks import CLASSES, TASKS

_TABLE_OPTIONS = ("image_dir", "path_column", "label_columns", "label_separator", "decimal", "encoding")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(compress=False)
    datasets = parser.add_subparsers(dest="dataset", required=True, metavar="DATASET")
    _add_images(datasets.add_parser("images", help="your image files: a folder for each class, or a CSV file"))
    _add_arrays(datasets.add_parser("arrays", help="your .npy or .npz files of images or vectors"))
    for name, dataset in PUBLISHED.items():
        _add_published(datasets.add_parser(name, help=dataset.description))
    _add_ilsvrc(datasets.add_parser("ilsvrc", help="ImageNet 2012 as JPEG batches, 1,000 classes"))


def run(args: argparse.Namespace) -> None:
    if args.src and not args.src.exists():
        raise UserError(f"{args.src}: no such file or folder. Check --src.")
    if args.dataset == "images":
        keep_out_of([args.src], args.out, "--out")
    write_folder(args.out, partial(args.make, args), args.compress)


def _add_images(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--src", type=path, required=True, metavar="PATH", help="a folder of classes' folders, or a CSV file")
    add_out(parser)
    add("--size", type=whole_number(2, LARGEST_SIZE), default=64, metavar="N", help="the side to store (default: 64)")
    add("--fit", choices=["crop", "pad", "squash"], default="crop", help="how to make images square (default: crop)")
    add("--channels", type=int, choices=[1, 3], help="grey or colour (default: grey if all files are)")
    add("--lossless", action="store_true", help=f"store pixels, not JPEGs, even above --size {LARGEST_PLAIN_SIZE}")
    levels = "in files of more than 8 bits, such as 0 4095 (default: by their values)"
    add("--levels", type=int, nargs=2, metavar=("BLACK", "WHITE"), help=levels)
    _add_own_data_options(parser)
    add = parser.add_argument_group("for a CSV file").add_argument
    add("--image-dir", type=path, metavar="DIR", help="where its paths start (default: its own folder)")
    add("--path-column", metavar="NAME", help="a heading or a number, if several columns could name the files")
    add("--label-columns", nargs="+", metavar="NAME", help="headings, or numbers counted from 1")
    add("--label-separator", metavar="TEXT", help="between the labels in a cell (default: ; or | or ,)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the numbers leave it open")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    parser.set_defaults(make=_make_images)


def _add_arrays(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--src", type=path, required=True, metavar="PATH", help="an .npz or .npy file, or a folder of .npy files")
    add("--labels", type=path, metavar="FILE", help="the .npy file of labels, if --src is one of inputs")
    add_out(parser)
    add("--label-separator", metavar="TEXT", help="between the labels in a text")
    add("--layout", choices=LAYOUTS, help="channels last or first, if the shape leaves it open")
    _add_own_data_options(parser)
    parser.set_defaults(make=_make_arrays)


def _add_own_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, help="one class, several labels or numbers (default: by the labels)")
    parser.add_argument("--mirror", action="store_true", help="a mirrored image keeps its label; helps with photos")
    add_division(parser)


def _add_published(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    parser.add_argument("--src", type=path, metavar="PATH", help="the publisher's files (default: download them)")
    parser.add_argument("--per-batch", type=whole_number(1), metavar="N", help="keep only N images for each batch")
    parser.add_argument("--compress", action="store_true", help="gzip the batches")
    parser.set_defaults(make=_make_published)


def _add_ilsvrc(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_out(parser, "--tgt-dir")
    add("--src", "--src-dir", type=path, required=True, metavar="DIR", help="has the three archives")
    add("--size", type=whole_number(1), default=JpegLayout.size, help="shorter side (default: %(default)s)")
    add("--keep-aspect", action="store_true", help="keep the whole image, not its central square")
    add("--per-batch", type=whole_number(1), default=JpegLayout.batch_size, metavar="N", help="images (default: 3072)")
    add("--seed", type=whole_number(0), default=0, help="orders the training images (default: 0)")
    parser.set_defaults(make=_make_ilsvrc)


def _make_images(args: argparse.Namespace, folder: Path) -> Meta:
    if args.levels and not -(2**31) <= args.levels[0] < args.levels[1] < 2**32:
        raise UserError("--levels takes the value of black and then the higher one of white, such as 0 4095.")
    storage = Storage(args.size, args.channels, args.fit, args.lossless, args.levels and tuple(args.levels))
    return with_mirroring(make_images(_listing(args), storage, division(args), folder, warn), args.mirror)


def _listing(args: argparse.Namespace) -> Listing:
    if not args.src.is_dir():
        table = read_table(args.src, args.image_dir or args.src.parent, args.encoding or "utf-8", args.path_column)
        return list_table(table, args.label_columns, LabelFormat(args.task, args.label_separator, args.decimal))
    if args.task not in (None, CLASSES) or any(getattr(args, option) for option in _TABLE_OPTIONS):
        raise UserError(
            f"{args.src}: a folder gives each image one class. For these options, give a CSV file as --src."
        )
    return list_class_folders(args.src, args.task)


def _make_arrays(args: argparse.Namespace, folder: Path) -> Meta:
    said = LabelFormat(args.task, args.label_separator)
    meta = make_arrays(args.src, args.labels, said, args.layout, division(args), folder, warn)
    return with_mirroring(meta, args.mirror)


def _make_published(args: argparse.Namespace, folder: Path) -> Meta:
    return make_published(PUBLISHED[args.dataset], args.src, folder, args.per_batch, args.compress)


def _make_ilsvrc(args: argparse.Namespace, folder: Path) -> Meta:
    return make_ilsvrc(args.src, folder, JpegLayout(args.size, args.keep_aspect, args.per_batch), args.seed)
