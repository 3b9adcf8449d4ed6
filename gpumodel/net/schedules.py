"""Learning rates that change over a run."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from gpumodel.net.errors import suggestion
from gpumodel.net.forms import Form, Misfit, number, positive


@dataclass(frozen=True)
class ScheduleKind:
    arguments: tuple[str, ...]  # after `base`
    formula: str
    share: Callable[..., float]  # of the base rate, from the progress and the arguments
    smooth: bool = False  # it changes at each step; cuda-convnet's change at each batch


def _stepped(progress: float, factor: float, steps: float) -> float:
    if steps == 1:
        return 1 / factor
    # The slack keeps a progress that lies on a boundary, up to rounding, in the earlier step.
    step = max(0, math.ceil(progress * steps - 1e-9) - 1)
    return math.pow(factor, -step / (steps - 1))


def _steps(text: str) -> int:
    value = number(1).parse(text)
    if not value.is_integer():
        raise ValueError
    return int(value)


ARGUMENTS = {"base": number(0), "tgtFactor": positive(), "numSteps": Form("a whole number, at least 1", _steps)}
SCHEDULES = {
    "const": ScheduleKind((), "base", lambda progress: 1.0),
    "linear": ScheduleKind(("tgtFactor",), "base * (1 - p + p / tgtFactor)", lambda p, factor: 1 - p + p / factor),
    "exp": ScheduleKind(("tgtFactor",), "base * tgtFactor^-p", lambda p, factor: factor**-p),
    "dexp": ScheduleKind(
        ("tgtFactor", "numSteps"),
        "numSteps stages of equal length, falling by equal ratios from base to base / tgtFactor",
        _stepped,
    ),
}


@dataclass(frozen=True)
class Schedule:
    base: float
    kind: str = "const"
    arguments: tuple[float, ...] = ()

    @property
    def smooth(self) -> bool:
        return SCHEDULES[self.kind].smooth

    def at(self, progress: float) -> float:
        return self.base * SCHEDULES[self.kind].share(progress, *self.arguments)

    def __str__(self) -> str:
        if self.kind == "const":
            return str(self.base)
        named = zip(SCHEDULES[self.kind].arguments, self.arguments, strict=True)
        return f"{self.kind}[base={self.base};{';'.join(f'{name}={value}' for name, value in named)}]"


def schedule_syntax(kind: str) -> str:
    return f"{kind}[{';'.join(f'{name}=..' for name in ('base', *SCHEDULES[kind].arguments))}]"


def parse_schedule(text: str) -> Schedule:
    match = re.fullmatch(r"(\w+)\s*\[([^\]]*)(\]?)", text)
    if not match:
        return Schedule(ARGUMENTS["base"].parse(text))
    kind = match[1].lower()
    if kind not in SCHEDULES:
        raise Misfit(f"no schedule has that name; {suggestion(kind, SCHEDULES)}")
    names = ("base", *SCHEDULES[kind].arguments)
    pairs = [part.partition("=") for part in match[2].split(";")]
    given = {name.strip().lower(): value for name, _, value in pairs}
    if not match[3] or len(pairs) != len(names) or set(given) != {name.lower() for name in names}:
        raise Misfit(f"write {schedule_syntax(kind)}, with no space before a ';'")
    base, *arguments = (_argument(name, given[name.lower()]) for name in names)
    return Schedule(base, kind, tuple(arguments))


def _argument(name: str, text: str) -> float:
    try:
        value: float = ARGUMENTS[name].parse(text)
    except ValueError:
        raise Misfit(f"{name} must be {ARGUMENTS[name].wanted}") from None
    return value


RATE = Form("a number, at least 0, or a schedule", parse_schedule)
