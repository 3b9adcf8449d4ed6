"""Turn your images, your arrays or a published data set into a batch folder, with a net to start from."""

import argparse
from functools import partial
from pathlib import Path

from gpumodel.commands.arguments import (
    add_division,
    add_image_options,
    add_out,
    add_task,
    division,
    image_levels,
    path,
    reading,
    whole_number,
)
from gpumodel.errors import UserError
from gpumodel.experiments.batch_folders import keep_out_of, with_mirroring, write_folder
from gpumodel.text import warn
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.from_arrays import make_arrays
from providers.datasets.ilsvrc import JpegLayout, make_ilsvrc
from providers.datasets.images import LARGEST_PLAIN_SIZE, Storage, make_images
from providers.datasets.layouts import LAYOUTS
from providers.datasets.published import PUBLISHED, make_published
from providers.datasets.sources import list_images
from providers.folder import Meta


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(compress=False)
    datasets = parser.add_subparsers(dest="dataset", required=True, metavar="DATASET")
    _add_images(datasets.add_parser("images", help="your image files: a folder for each class, or a CSV file"))
    _add_arrays(datasets.add_parser("arrays", help="your .npy or .npz files of images, signals or vectors"))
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
    add_image_options(parser, size=64, fit="crop")
    add("--channels", type=int, choices=[1, 3], help="grey or colour (default: grey if all files are)")
    add("--lossless", action="store_true", help=f"store pixels, not JPEGs, even above --size {LARGEST_PLAIN_SIZE}")
    _add_own_data_options(parser)
    parser.set_defaults(make=_make_images)


def _add_arrays(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--src", type=path, required=True, metavar="PATH", help="an .npz or .npy file, or a folder of .npy files")
    add("--labels", type=path, metavar="FILE", help="the .npy file of labels, if --src is one of inputs")
    add_out(parser)
    add("--label-separator", metavar="TEXT", help="between the labels in a text")
    add("--layout", choices=LAYOUTS, help="the axes: cases, height, width or length, channels (default: by the shape)")
    add_task(parser)
    _add_own_data_options(parser)
    parser.set_defaults(make=_make_arrays)


def _add_own_data_options(parser: argparse.ArgumentParser) -> None:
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
    storage = Storage(args.size, args.channels, args.fit, args.lossless, image_levels(args))
    listing = list_images(args.src, reading(args))
    return with_mirroring(make_images(listing, storage, division(args), folder, warn), args.mirror)


def _make_arrays(args: argparse.Namespace, folder: Path) -> Meta:
    said = LabelFormat(args.task, args.label_separator)
    meta = make_arrays(args.src, args.labels, said, args.layout, division(args), folder, warn)
    return with_mirroring(meta, args.mirror)


def _make_published(args: argparse.Namespace, folder: Path) -> Meta:
    return make_published(PUBLISHED[args.dataset], args.src, folder, args.per_batch, args.compress)


def _make_ilsvrc(args: argparse.Namespace, folder: Path) -> Meta:
    return make_ilsvrc(args.src, folder, JpegLayout(args.size, args.keep_aspect, args.per_batch), args.seed)
