"""The range test of Smith (2017): a few steps of training, each at a higher factor on every rate."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Checkpoint
from gpumodel.engine import TRAIN
from gpumodel.errors import UserError
from gpumodel.experiments.command import Command, Warnings
from gpumodel.inference.batches import Checked
from gpumodel.model import ConvNet
from gpumodel.net.schedules import Schedule
from gpumodel.options import OptionsParser
from gpumodel.show import output
from providers.outputs import OutputPath

Rates = dict[str, dict[str, tuple[Schedule, ...]]]  # by key and layer

SMOOTHING_STEPS = 4  # the mean is taken over this many steps on either side
# The sweep ends when the cost has risen above its start by this many times the start's size.
DIVERGED_RISE = 3
# Where the cost is lowest, the rate is about to do harm, and a whole run needs less.
SAFETY = 10
# On easy data the cost lies flat at any rate once the task is learnt, so no factor counts past this share of the fall.
MOST_OF_FALL = 0.9
# A fall of fewer standard errors than this is taken for noise.
SIGNIFICANT_FALL = 7


@dataclass(frozen=True)
class RateSweep:
    factors: list[float]
    costs: list[float]  # the objective for each case, on the minibatch that was then trained at that factor
    diverged: bool

    @cached_property
    def smooth(self) -> NDArray[np.float64]:
        starts = (max(0, step - SMOOTHING_STEPS) for step in range(len(self.costs)))
        return np.array([np.mean(self.costs[start : step + SMOOTHING_STEPS + 1]) for step, start in enumerate(starts)])

    @property
    def best(self) -> float:
        """The factor at which the cost was lowest."""
        return self.factors[int(np.argmin(self.smooth))]

    @property
    def suggestion(self) -> float | None:
        """The factor to train with, or None if the cost never fell."""
        window = 2 * SMOOTHING_STEPS + 1
        if len(self.costs) <= window:
            return None
        noise = np.median(np.abs(np.diff(self.costs))) / math.sqrt(window)
        start = np.mean(self.costs[:window])
        fall = start - self.smooth.min()
        if fall <= SIGNIFICANT_FALL * noise:
            return None
        learnt = self.factors[int(np.argmax(self.smooth <= start - MOST_OF_FALL * fall))]
        return float(f"{min(self.best / SAFETY, learnt):.2g}")

    @property
    def was_still_falling(self) -> bool:
        return not self.diverged and self.best in self.factors[-SMOOTHING_STEPS - 1 :]


@dataclass(frozen=True)
class _Scaled(Schedule):
    """Reads the factor where a schedule reads the run's progress."""

    def at(self, progress: float) -> float:
        return self.base * progress


class RateFinder:
    """Trains a model that is never run, and so makes no folder."""

    def __init__(self, op: OptionsParser, checkpoint: Checkpoint | None) -> None:
        self.rates: Rates = {"epsW": {}, "epsB": {}}  # as given
        self.model = ConvNet(op, checkpoint, observers=lambda model: [Warnings(model)], prepare=self._scale_rates)

    def _scale_rates(self, model: ConvNet) -> None:
        """Replaces each schedule by its rate where the run stands, or after its warm-up, times the factor."""
        progress = model.get_progress()
        for name, layer in model.net.trainable.items():
            if layer.frozen:
                continue
            self.rates["epsW"][name] = layer.weight_rates
            layer.weight_rates = tuple(_Scaled(rate.warmed_up(progress)) for rate in layer.weight_rates)
            if layer.use_bias:
                self.rates["epsB"][name] = (layer.bias_rate,)
                layer.bias_rate = _Scaled(layer.bias_rate.warmed_up(progress))
        if not any(layer.learns for layer in model.net.trainable.values()):
            raise UserError("Every rate of the net is 0, so a factor changes nothing. Give epsW a value above 0.")

    def sweep(self, factors: Sequence[float]) -> RateSweep:
        engine, net, costs = self.model.session.engine, self.model.net, list[float]()
        for factor, minibatch in zip(factors, self._minibatches(), strict=False):
            engine.start_batch(minibatch, TRAIN, progress=factor)
            result = engine.finish_batch()
            terms = (cost.coeff * result.costs[name][0] for name, cost in net.costs.items() if cost.coeff)
            objective = sum(terms) / result.cases
            if not math.isfinite(objective):
                break
            costs.append(objective)
            if np.median(costs[-SMOOTHING_STEPS:]) > costs[0] + DIVERGED_RISE * abs(costs[0]):
                break
        if not costs:
            raise UserError("The cost is NaN or infinite before any training. Check the data, and lower initW.")
        return RateSweep(list(factors[: len(costs)]), costs, diverged=len(costs) < len(factors))

    def _minibatches(self) -> Iterator[Checked]:
        """Serves whole minibatches for ever. A batch's last few cases are left out, since their cost is noisier."""
        model, size = self.model, self.model.settings.minibatch_size
        while True:
            model.epoch, model.batchnum, batch = model.load_batch(train=True)
            order = model.get_case_order(batch.cases)
            for first in range(0, max(1, batch.cases - size + 1), size):
                yield batch.select(order[first : first + size])


def find_rates(command: Command, factors: Sequence[float], path: Path, force: bool) -> RateSweep:
    """Sweeps the factors, prints what was found, and plots it in `path`."""
    output.check_suffix(path)
    finder = RateFinder(*command.options())
    out = OutputPath(path, "gpumodel find-lr", force=force, inputs=finder.model.get_output_rules().inputs)
    print(f"Running on {finder.model.describe_device()}")
    print(f"Trying factors from {factors[0]:g} to {factors[-1]:g} in {len(factors)} minibatches", flush=True)
    sweep = finder.sweep(factors)
    print(*_findings(sweep, finder.rates), sep="\n")
    _plot(sweep, out)
    print(f"Wrote {path}")
    return sweep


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


def _plot(sweep: RateSweep, out: OutputPath) -> None:
    figure = output.file_figure()
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.plot(sweep.factors, sweep.costs, color="tab:blue", alpha=0.3, linewidth=1, label="each minibatch")
    axes.plot(sweep.factors, sweep.smooth, color="tab:blue", linewidth=2, label="running mean")
    if sweep.factors[0] <= 1 <= sweep.factors[-1]:
        axes.axvline(1, color="grey", linestyle=":", label="the rates as given")
    if sweep.suggestion:
        axes.axvline(sweep.suggestion, color="tab:red", linestyle="--", label=f"suggested: {sweep.suggestion:g}")
    axes.set(xscale="log", xlabel="Factor on all learning rates", ylabel="Training loss")
    axes.set_title("Loss against learning rate")
    # Divergence may leave the picture, or it would flatten the part that matters.
    low, start = min(sweep.costs), max(sweep.costs[0], float(np.median(sweep.costs)))
    if (fall := start - low) > 0:
        axes.set_ylim(low - 0.05 * fall, start + 0.5 * fall)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    output.save_figure(figure, out)
