"""Learning rates that change over a run."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpumodel.net.errors import suggestion
from gpumodel.net.forms import Form, ParseError, number, positive

Settings = Mapping[str, float]


@dataclass(frozen=True)
class ScheduleKind:
    required: tuple[str, ...]  # after `base`
    formula: str
    share: Callable[[float, Settings], float]  # of the base rate, from the progress of the decay
    optional: tuple[str, ...] = ()  # beside those of every schedule
    defaults: Settings = field(default_factory=dict)
    rise: Callable[[float], float] = lambda progress: progress


def _linear(progress: float, settings: Settings) -> float:
    if "tgtFactor" in settings:
        return 1 - progress + progress / settings["tgtFactor"]
    return 1 - progress + progress * settings["floor"]


def _stepped(progress: float, settings: Settings) -> float:
    factor, steps = settings["tgtFactor"], settings["numSteps"]
    if steps == 1:
        return 1 / factor
    # The slack keeps a progress that lies on a boundary, up to rounding, in the earlier step.
    step = max(0, math.ceil(progress * steps - 1e-9) - 1)
    return math.pow(factor, -step / (steps - 1))


def _half_wave(progress: float) -> float:
    return (1 - math.cos(math.pi * progress)) / 2


def _cosine(progress: float, settings: Settings) -> float:
    return _linear(_half_wave(progress), settings)


def _steps(text: str) -> int:
    value = number(1).parse(text)
    if not value.is_integer():
        raise ValueError
    return int(value)


SHARE_OF_BASE = Form("a share of base, from 0 to 1", number(0, 1).parse)
ARGUMENTS = {
    "base": number(0),
    "tgtFactor": positive(),
    "numSteps": Form("a whole number, at least 1", _steps),
    "floor": SHARE_OF_BASE,
    "warmup": Form("a share of the run, from 0 to 1", number(0, 1).parse),
    "start": SHARE_OF_BASE,
    "until": Form("a share of the run, above 0 and at most 1", positive(1).parse),
}
OF_EVERY_SCHEDULE = ("warmup", "start", "until")
DEFAULTS = {"floor": 0.0, "warmup": 0.0, "start": 0.0, "until": 1.0}
SCHEDULES = {
    "const": ScheduleKind((), "base", lambda progress, settings: 1.0),
    "linear": ScheduleKind(
        (),
        "base * (1 - p + p / tgtFactor); or, with `floor` or neither, base * (1 - p + p * floor)",
        _linear,
        optional=("tgtFactor", "floor"),
    ),
    "exp": ScheduleKind(("tgtFactor",), "base * tgtFactor^-p", lambda p, settings: settings["tgtFactor"] ** -p),
    "dexp": ScheduleKind(
        ("tgtFactor", "numSteps"),
        "numSteps stages of equal length, falling by equal ratios from base to base / tgtFactor",
        _stepped,
    ),
    "cosine": ScheduleKind((), "base * (floor + (1 - floor) * (1 + cos(pi * p)) / 2)", _cosine, optional=("floor",)),
    "onecycle": ScheduleKind(
        (),
        "`cosine`, after a warm-up along half a cosine; by default warmup=0.3, start=0.04 and floor=4e-6",
        _cosine,
        optional=("floor",),
        defaults={"warmup": 0.3, "start": 0.04, "floor": 4e-6},
        rise=_half_wave,
    ),
}


@dataclass(frozen=True)
class Schedule:
    base: float
    kind: str = "const"
    arguments: tuple[tuple[str, float], ...] = ()  # those that were given, in the order of ARGUMENTS

    @cached_property
    def settings(self) -> Settings:
        return {**DEFAULTS, **SCHEDULES[self.kind].defaults, **dict(self.arguments)}

    @cached_property
    def smooth(self) -> bool:
        """Whether it changes at each step. Those that cuda-convnet has change at each batch, as they did there."""
        given = dict(self.arguments)
        is_old = self.kind == "const" or "tgtFactor" in given
        return not is_old or any(name in given for name in OF_EVERY_SCHEDULE)

    def at(self, progress: float) -> float:
        kind, settings = SCHEDULES[self.kind], self.settings
        warmup, start, until = settings["warmup"], settings["start"], settings["until"]
        if progress < warmup:
            return self.base * (start + (1 - start) * kind.rise(progress / warmup))
        if until < 1 and progress >= until:
            return 0.0
        return self.base * kind.share((progress - warmup) / (until - warmup), settings)

    def warmed_up(self, progress: float) -> float:
        """The rate, if the warm-up were over by now."""
        return self.at(max(progress, self.settings["warmup"]))

    def __str__(self) -> str:
        if self.kind == "const" and not self.arguments:
            return str(self.base)
        return f"{self.kind}[{';'.join(f'{name}={value}' for name, value in [('base', self.base), *self.arguments])}]"


def schedule_syntax(kind: str) -> str:
    names = ("base", *SCHEDULES[kind].required, *SCHEDULES[kind].optional[:1])
    return f"{kind}[{';'.join(f'{name}=..' for name in names)}]"


def parse_schedule(text: str) -> Schedule:
    match = re.fullmatch(r"(\w+)\s*\[([^\]]*)(\]?)", text)
    if not match:
        return Schedule(ARGUMENTS["base"].parse(text))
    kind = match[1].lower()
    if kind not in SCHEDULES:
        raise ParseError(f"no schedule has that name; {suggestion(kind, SCHEDULES)}")
    required, optional = ("base", *SCHEDULES[kind].required), (*SCHEDULES[kind].optional, *OF_EVERY_SCHEDULE)
    pairs = [part.partition("=") for part in match[2].split(";")]
    texts = {name.strip().lower(): value for name, _, value in pairs}
    names = [name for name in ARGUMENTS if name in required + optional and name.lower() in texts]
    if not match[3] or len(names) != len(pairs) or not set(required) <= set(names):
        more = ", ".join(name for name in optional if name not in schedule_syntax(kind))
        raise ParseError(f"write {schedule_syntax(kind)}, with no space before a ';' (it also takes {more})")
    values = {name: _argument(name, texts[name.lower()]) for name in names}
    return _checked(Schedule(values.pop("base"), kind, tuple(values.items())))


def _argument(name: str, text: str) -> float:
    try:
        value: float = ARGUMENTS[name].parse(text)
    except ValueError:
        raise ParseError(f"{name} must be {ARGUMENTS[name].wanted}") from None
    return value


def _checked(schedule: Schedule) -> Schedule:
    given, settings = dict(schedule.arguments), schedule.settings
    if "tgtFactor" in given and "floor" in given:
        raise ParseError("tgtFactor and floor both give the last rate; remove one")
    if "start" in given and not settings["warmup"]:
        raise ParseError("start is where the warm-up begins; add warmup, or remove it")
    if settings["warmup"] >= settings["until"]:
        raise ParseError(f"the warm-up must end before the schedule does; keep warmup below {settings['until']:g}")
    return schedule


RATE = Form("a number, at least 0, or a schedule", parse_schedule)
