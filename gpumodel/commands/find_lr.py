"""Train for a few steps at a rising factor on all learning rates, plot the cost, and suggest a factor."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpumodel.commands.arguments import positive, split_words, whole_number
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command
from gpumodel.experiments.rate_finder import Rates, RateSweep, RateSweeper, draw_sweep
from gpumodel.show import output
from providers.outputs import OutputPath
from providers.paths import expand_home

FEWEST_STEPS, MOST_STEPS = 20, 100_000
USAGE = "find-lr [--out FILE]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("find-lr.png"), metavar="FILE", help="the plot (default: %(default)s)")
    add("--force", action="store_true", help="replace a file that this command did not write")
    add("--steps", type=whole_number(FEWEST_STEPS, MOST_STEPS), default=120, metavar="N", help="default: %(default)s")
    add("--min-factor", type=positive, default=1e-3, metavar="X", help="of the first step (default: %(default)g)")
    add("--max-factor", type=positive, default=1e3, metavar="X", help="of the last step (default: %(default)g)")


def main(argv: Sequence[str]) -> int:
    args, words = split_words(argv, USAGE, __doc__, add_arguments)
    command = Command("find-lr", argv, words)
    if args.min_factor >= args.max_factor:
        raise UserError(f"--min-factor is {args.min_factor:g}, and must be below --max-factor, {args.max_factor:g}.")
    path = expand_home(args.out)
    output.check_suffix(path)

    model = RateSweeper(*command.options())
    out = OutputPath(path, "gpumodel find-lr", force=args.force, inputs=model.get_output_rules().inputs)
    print(f"Running on {model.describe_device()}")
    print(f"Trying factors from {args.min_factor:g} to {args.max_factor:g} in {args.steps} minibatches", flush=True)
    sweep = model.sweep(np.geomspace(args.min_factor, args.max_factor, args.steps).tolist())
    print(*_findings(sweep, model.rates), sep="\n")
    draw_sweep(figure := output.file_figure(), sweep)
    output.save_figure(figure, out)
    print(f"Wrote {path}")
    return 0 if sweep.suggestion else 1


def _findings(sweep: RateSweep, rates: Rates) -> Iterator[str]:
    if sweep.diverged:
        yield f"Training diverged near factor {sweep.factors[-1]:.2g}, which ended the sweep."
    if not sweep.suggestion:
        cure = "a lower --min-factor" if sweep.diverged else "a higher --max-factor"
        yield f"The cost did not fall, so there is no suggestion. Try {cure} or more --steps, or check the net."
        return
    yield f"The cost fell from {sweep.smooth[0]:.4g} to {sweep.smooth.min():.4g}, at factor {sweep.best:.2g}."
    if sweep.was_still_falling:
        yield "It was still falling at the end, so a higher --max-factor may find a better one."
    yield f"Suggested factor: {sweep.suggestion:g}"
    yield "To apply it, multiply every epsW and epsB of the parameter file by it, or add to the training command:"
    yield "  " + shlex.join(word for setting in _settings(rates, sweep.suggestion) for word in ("--set", setting))


def _settings(rates: Rates, factor: float) -> Iterator[str]:
    for key, of_layers in rates.items():
        texts = {
            layer: ",".join(str(replace(rate, base=float(f"{rate.base * factor:.3g}"))) for rate in schedules)
            for layer, schedules in of_layers.items()
        }
        if len(alike := set(texts.values())) == 1 and "," not in (text := alike.pop()):
            texts = {"*": text}
        yield from (f"{layer}.{key}={text}" for layer, text in texts.items())
