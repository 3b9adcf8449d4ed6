"""The `gpumodel` command. Each verb is a module here, which is imported only when it is asked for."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from types import ModuleType

from gpumodel.launch import survive_sigusr1
from gpumodel.version import VERSION

__all__ = ["main"]

# A verb's module has `main(argv)`, which gives the exit status, or else argparse's `add_arguments` and `run`.
VERBS = {
    "train": "train, resume or test a net; the same as convnet.py",
    "make-data": "turn your images, your arrays or a published data set into a batch folder",
    "data": "look into, split, merge, shuffle or sort batch folders",
    "predict": "write a checkpoint's predictions as a CSV file, or as masks or pictures",
    "evaluate": "score a checkpoint on labelled data, class by class",
    "export": "write a checkpoint as a SavedModel, a LiteRT file or an ONNX file",
    "import": "turn an ONNX classifier or a pretrained model of timm's into layer files and a checkpoint",
    "show": "plot a checkpoint's costs, filters or predictions; the same as shownet.py",
    "summary": "print each layer's shape, parameters, FLOPs and memory",
    "find-lr": "sweep a factor on the learning rates, and suggest one",
    "prune": "prune a checkpoint's smallest weights, and train on",
    "lottery": "train, prune, rewind and repeat, for a table of sparsity against error",
    "sweep": "train with many settings, on a grid or at random, and rank the runs",
    "runs": "list, annotate and compare runs",
    "build-cuda": "compile the CUDA library now, and not at its first use",
    "doctor": "say which devices and libraries were found, and why not",
    "completion": "print a script with which bash, zsh or fish completes these commands",
}


def main(argv: Sequence[str] | None = None) -> int:
    survive_sigusr1()
    words = list(sys.argv[1:] if argv is None else argv)
    verb = _verb_parser().parse_args(words[:1] or ["--help"]).verb

    from gpumodel.errors import RunStopped, UserError, report_error

    try:
        status = _run_verb(verb, words[1:])
        print(end="", flush=True)  # a closed pipe shows here, and not while Python exits
        return status
    except BrokenPipeError:  # as in `| head`, which has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except UserError as error:
        return report_error(error)
    except KeyboardInterrupt:
        return report_error(RunStopped(signal.SIGINT))


def _verb_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpumodel",
        description="Trains convolutional nets from two INI files.",
        epilog="`gpumodel VERB --help` lists a verb's options.",
    )
    parser.add_argument("--version", action="version", version=f"gpumodel {VERSION}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for verb, summary in VERBS.items():
        verbs.add_parser(verb, help=summary)
    return parser


def verb_module(verb: str) -> ModuleType:
    return import_module(f"{__name__}.{verb.replace('-', '_')}{'_' * iskeyword(verb)}")


def _run_verb(verb: str, argv: Sequence[str]) -> int:
    module = verb_module(verb)
    if hasattr(module, "main"):
        return int(module.main(argv))
    parser = argparse.ArgumentParser(prog=f"gpumodel {verb}", description=module.__doc__)
    module.add_arguments(parser)
    module.run(parser.parse_args(argv))
    return 0
