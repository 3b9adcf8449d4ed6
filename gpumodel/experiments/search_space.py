"""What a sweep varies, and the points of that space which Optuna picks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpumodel.errors import UserError, install_advice

if TYPE_CHECKING:
    import optuna

MAX_TRIALS = 2000
DRAWS_PER_TRIAL = 10  # a repeated point is drawn again, but a small space runs out of new ones
DIGITS = 4
NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
INTERVAL = re.compile(rf"({NUMBER})\.\.({NUMBER})(:log)?")
PROVIDER_PREFIX = "dp-param."

Point = dict[str, str]  # a value for each axis, by its name


@dataclass(frozen=True)
class Axis:
    name: str  # an option without its dashes, layer.key or dp-param.key; or several of them, joined by commas
    values: Sequence[str]

    @property
    def has_intervals(self) -> bool:
        return any(INTERVAL.search(value) for value in self.values)

    def pick(self, trial: "optuna.Trial") -> str:
        value = trial.suggest_categorical(self.name, self.values)
        return INTERVAL.sub(lambda match: _draw(trial, f"{self.name} {value} {match.start()}", match), value)


def _draw(trial: "optuna.Trial", name: str, interval: re.Match[str]) -> str:
    low, high, log = interval[1], interval[2], bool(interval[3])
    if low.lstrip("-").isdigit() and high.lstrip("-").isdigit():
        return str(trial.suggest_int(name, int(low), int(high), log=log))
    rounded = float(f"{trial.suggest_float(name, float(low), float(high), log=log):.{DIGITS}g}")
    return str(min(max(rounded, float(low)), float(high)))


def read_axes(lists: Sequence[Sequence[str]]) -> list[Axis]:
    """Makes an axis of the words after each --vary."""
    axes = [Axis(name, list(dict.fromkeys(values))) for name, *values in lists]
    for axis in axes:
        if not axis.values:
            raise UserError(f"--vary {axis.name} has no values. Put spaces between the words: --vary mini 64 128")
        for value in axis.values:
            for interval in INTERVAL.finditer(value):
                _check_interval(axis.name, interval)
    names = [name for axis in axes for name in axis.name.split(",")]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"--vary names {repeated[0]} twice. Give all its values after one --vary.")
    return axes


def _check_interval(name: str, interval: re.Match[str]) -> None:
    low, high = float(interval[1]), float(interval[2])
    if not (low < high and math.isfinite(high - low)):
        raise UserError(f"--vary {name}: {interval[0]} must rise from one finite number to another, as 0.1..0.9 does.")
    if interval[3] and low <= 0:
        raise UserError(f"--vary {name}: {interval[0]} is logarithmic, so it must start above 0.")


def point_words(point: Mapping[str, str]) -> list[str]:
    """The training command's options for a point."""
    return [_word(name, value) for names, value in point.items() for name in names.split(",")]


def _word(name: str, value: str) -> str:
    if name.startswith(PROVIDER_PREFIX):
        return f"--dp-param={name.removeprefix(PROVIDER_PREFIX)}={value}"
    return f"--set={name}={value}" if "." in name else f"--{name}={value}"


def choose_points(axes: Sequence[Axis], random_trials: int | None, seed: int) -> list[Point]:
    """The whole grid, or distinct random points. The first random points do not depend on how many are asked for."""
    try:
        import optuna
    except ImportError as error:
        raise UserError(f"gpumodel sweep needs Optuna. {install_advice('optuna>=4')}") from error

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler: optuna.samplers.BaseSampler
    if random_trials:
        wanted, sampler = random_trials, optuna.samplers.RandomSampler(seed % 2**32)
    else:
        wanted, sampler = _grid_size(axes), optuna.samplers.GridSampler({axis.name: axis.values for axis in axes})
    study = optuna.create_study(sampler=sampler)
    points: dict[tuple[str, ...], Point] = {}
    for _ in range(wanted * DRAWS_PER_TRIAL):
        trial = study.ask()
        point = {axis.name: axis.pick(trial) for axis in axes}
        points[tuple(point.values())] = point
        if len(points) == wanted:
            break
    if random_trials:
        return list(points.values())
    return sorted(points.values(), key=lambda point: [axis.values.index(point[axis.name]) for axis in axes])


def _grid_size(axes: Sequence[Axis]) -> int:
    for axis in axes:
        if axis.has_intervals:
            raise UserError(
                f"--vary {axis.name} has an interval, which no grid covers. Add --random N, or list values."
            )
    size = math.prod(len(axis.values) for axis in axes)
    if size > MAX_TRIALS:
        raise UserError(f"The grid has {size:,} points, and the limit is {MAX_TRIALS:,}. Sample it with --random N.")
    return size
