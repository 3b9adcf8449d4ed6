"""Print a script with which a shell completes gpumodel's verbs, options and values."""

import argparse
from typing import Any

import shtab

from gpumodel.commands import VERBS, verb_module
from gpumodel.model import ConvNet
from gpumodel.model.shownet import ShowConvNet
from gpumodel.options import BooleanOptionParser, OptionsParser, PathOptionParser, StringOptionParser
from gpumodel.options.parser import spellings

SHELLS = ("bash", "zsh", "fish")
MODELS: dict[str, type[ConvNet]] = {"train": ConvNet, "show": ShowConvNet}  # the verbs that don't use argparse
PATH_WORDS = {"CHECKPOINT", "DIR", "FILE", "MODEL", "PATH"}  # as they stand in the usage lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=SHELLS, help="the shell that is to read the script")


def run(args: argparse.Namespace) -> None:
    print(shtab.complete(whole_parser(), args.shell))


def whole_parser() -> argparse.ArgumentParser:
    """Every verb with its options. The command itself never builds this, as it imports only the verb that it runs."""
    root = argparse.ArgumentParser(prog="gpumodel")
    root.add_argument("--version", action="store_true", help="show the version")
    verbs = root.add_subparsers(dest="verb")
    for verb, summary in VERBS.items():
        _add_options(verb, verbs.add_parser(verb, help=summary, description=summary, conflict_handler="resolve"))
    _mark_paths(root)
    return root


def _add_options(verb: str, parser: argparse.ArgumentParser) -> None:
    if verb in MODELS:
        _mirror_options(MODELS[verb].get_options_parser(), parser)
    module = verb_module(verb)
    if verb == "train":
        parser.add_argument("photos", nargs="?", metavar="PATH")
    if hasattr(module, "split_words"):  # it hands the words that it doesn't know to the training command
        parser.add_argument("checkpoint", nargs="?", metavar="CHECKPOINT")
        _mirror_options(ConvNet.get_options_parser(), parser)
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)


def _mirror_options(op: OptionsParser, parser: argparse.ArgumentParser) -> None:
    for option in op.options.values():
        details: dict[str, Any] = {}
        if option.parser is BooleanOptionParser:
            details["action"] = "store_true"
        elif option.choices:
            details["choices"] = option.choices
        elif option.parser in (PathOptionParser, StringOptionParser):  # several paths are typed as strings
            details["metavar"] = "PATH"
        parser.add_argument(*spellings([option]), help=option.desc.replace("%", "%%"), **details)


def _mark_paths(parser: argparse.ArgumentParser) -> None:
    actions: list[Any] = parser._actions
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for branch in action.choices.values():
                _mark_paths(branch)
        elif action.metavar in PATH_WORDS:
            action.complete = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
