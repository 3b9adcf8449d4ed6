"""Print each layer's shape, parameters, FLOPs and memory, from a checkpoint or from --layer-def and --layer-params."""

import argparse
import re
from collections.abc import Sequence

from gpumodel.commands.arguments import split_words
from gpumodel.engine.engine import PRECISIONS
from gpumodel.errors import UserError
from gpumodel.experiments.summary import Summary
from gpumodel.experiments.unbuilt_net import UnbuiltNet
from gpumodel.model.options import Settings
from gpumodel.model.stored import stored_net
from gpumodel.net import Shape
from gpumodel.plan import Target, list_ops
from providers.cores import usable_cores

SHAPE = re.compile(r"[1-9]\d{0,9}(x[1-9]\d{0,9}x[1-9]\d{0,9})?")
USAGE = "summary [CHECKPOINT] [--input-shape CxHxW] [--ops train|test]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input-shape", type=_shapes, default=[], metavar="CxHxW,...", help="of each matrix, in place of --data-path")
    add("--ops", choices=["train", "test"], nargs="?", const="train", help="also list the ops of one step")


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    op, checkpoint = UnbuiltNet.parse_options(UnbuiltNet.get_options_parser(), words)
    settings, precision = Settings(op), "fp32"
    if not checkpoint:
        model = UnbuiltNet(op, args.input_shape)
        net, layers = model.net, dict(model.layers)
    elif args.input_shape:
        raise UserError("A checkpoint has its own input shape. Leave out --input-shape.")
    else:
        net, layers = stored_net(checkpoint)
        precision = checkpoint["model_state"].get("engine_precision", precision)

    summary = Summary(net, layers, _target(settings, precision), settings.minibatch_size)
    print(summary)
    if args.ops:
        print(f"\n{list_ops(summary.training if args.ops == 'train' else summary.testing)}")
    return 0


def _target(settings: Settings, usual_precision: str) -> Target:
    name = usual_precision if settings.precision == "auto" else settings.precision
    return Target(
        device="cuda" if settings.device == "cuda" else "cpu",
        precision=PRECISIONS[name],
        threads=settings.threads or usable_cores(),
        library=True,
        bf16=name == "bf16",
    )


def _shapes(text: str) -> list[Shape]:
    parts = text.lower().replace(" ", "").split(",")
    if not all(map(SHAPE.fullmatch, parts)):
        raise argparse.ArgumentTypeError(f"{text} is no shape; write channels x height x width, as 3x32x32, or a count")
    return [Shape(*map(int, part.split("x"))) for part in parts]
