"""Train, resume or test a net."""

import argparse
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from gpumodel.commands.arguments import add_image_options, add_pixel_options, image_levels, reading, test_share
from gpumodel.driver.startup import load_for
from gpumodel.errors import UserError, hide_tracebacks_of_user_errors, report_error
from gpumodel.experiments.pixelwise import DEFAULT_ENCODER
from gpumodel.experiments.transfer import DEFAULT_MODEL, SCRATCH
from gpumodel.model import ConvNet
from gpumodel.model.fine_tuning import load_donor
from gpumodel.options import OptionException, OptionsParser
from gpumodel.options.parser import launch_words
from gpumodel.ranks import parse_among_ranks
from gpumodel.text import warn
from providers.paths import expand_home
from providers.pixelwise.task import UNPAIRED
from providers.tasks import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    usual = f"default: {DEFAULT_MODEL}; for masks {DEFAULT_ENCODER}"
    add("--model", metavar="MODEL", help=f"a name of timm's, a folder, or {SCRATCH} ({usual})")
    add("--test-share", type=test_share, metavar="X", help="to set aside for validation, and as much for the test")
    add_image_options(parser, size=None, fit=None, tasks=TASKS + UNPAIRED)
    add_pixel_options(parser)


def main(argv: Sequence[str]) -> int:
    try:
        _make_model(list(argv)).run()
    except UserError as error:
        return report_error(error)
    return 0


def _make_model(argv: list[str]) -> ConvNet:
    op, parser = ConvNet.get_options_parser(), _photos_parser()
    op.program = launch_words(argv)
    op.epilog = parser.format_help()
    args, words = parser.parse_known_args(argv)
    sources, given, words = op.survey(words)
    if len(sources) > 1:
        raise OptionException(
            f"Unexpected word {sources[1]!r}. Name one folder or CSV file, write options as --name value, "
            "and quote values with spaces."
        )
    if not (sources or args != parser.parse_args([]) or _brings_its_net(given)):
        return ConvNet(*ConvNet.parse_options(op, words))

    # Only now, since they are slow to load.
    from gpumodel.experiments.pixelwise.run import kind_asked, prepared_pixel_run, request_for_files
    from gpumodel.experiments.transfer.photos import Preparation
    from gpumodel.experiments.transfer.run import Request, excuse_options, prepared_run
    from providers.pixelwise.making import Asked

    hide_tracebacks_of_user_errors()
    excuse_options(op)
    parse_among_ranks(op, words)
    op.arguments = argv
    preparation = Preparation(reading(args), args.size, args.fit, image_levels(args), args.test_share)
    source = expand_home(sources[0]) if sources else _data_named_by(op)
    asked = Asked(**{field.name: getattr(args, field.name) for field in fields(Asked)})
    asked = replace(asked, levels=preparation.levels)
    if kind := kind_asked(bool(args.masks), bool(args.targets), args.task, asked, preparation):
        pixels = request_for_files(kind, source, args.masks or args.targets, asked, args.model)
        prepared = prepared_pixel_run(pixels, op, print, warn)
    else:
        prepared = prepared_run(Request(source, args.model, preparation), op, print, warn)
    with prepared:
        return ConvNet(*load_for(op))


def _photos_parser() -> argparse.ArgumentParser:
    description = (
        "Given PHOTOS, a folder with a folder for each class or a CSV file, it prepares the data, fetches a pretrained "
        "net and fine-tunes it. With --masks it trains a U-Net, in patches of --size. No other option is required."
    )
    parser = argparse.ArgumentParser(
        "gpumodel train", "%(prog)s PHOTOS [options]", description, add_help=False, allow_abbrev=False
    )
    add_arguments(parser)
    return parser


def _brings_its_net(given: set[str]) -> bool:
    """Whether --init-from stands without layer files. With ranges and no data, it is for the built-in example."""
    has_data = "data_path" in given or "train_batch_range" not in given
    return "init_from" in given and has_data and not given & {"layer_def", "load_file"}


def _data_named_by(op: OptionsParser) -> Path:
    if folder := op.get_value("data_path"):
        return expand_home(folder)
    if (donor := op.get_value("init_from")) and (own := load_donor(donor).data_path):
        return own
    raise OptionException("No data is named. Give a folder of pictures or a CSV file, as in: gpumodel train photos")
