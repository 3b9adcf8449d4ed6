"""Reads a scheme file: a section for each stage, with its epochs and what it changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumodel.net import LayerParsingError, Override
from gpumodel.net.errors import Place, quoted
from gpumodel.net.forms import Form, integer, positive
from gpumodel.net.ini import Section, read_ini
from gpumodel.net.overrides import our_spelling

NUMBERS = {"epochs": integer(1), "rate": positive()}


@dataclass(frozen=True)
class Stage:
    """With all that the stages before it have changed."""

    name: str
    last_epoch: int
    rate_factor: float
    overrides: tuple[Override, ...]

    def as_stored(self) -> tuple[Any, ...]:
        return self.name, self.last_epoch, self.rate_factor, [(item.target, item.text) for item in self.overrides]


def stored_stages(stored: list[tuple[Any, ...]]) -> list[Stage]:
    place = Place("the checkpoint's scheme")
    return [
        Stage(name, last_epoch, factor, tuple(Override(target, text, place) for target, text in changes))
        for name, last_epoch, factor, changes in stored
    ]


def read_stages(path: Path) -> list[Stage]:
    file = read_ini(path)
    for repeat in file.notes:
        raise LayerParsingError(f"{repeat.rpartition(';')[0]}; give each stage its own name, and each key once")
    for entry in file.defaults.values():
        raise LayerParsingError(f"{entry.place}: a scheme has no [DEFAULT]; what a stage sets lasts into the next")
    if not file.sections:
        raise LayerParsingError(f"{path}: has no stages; each starts with a line [name] and sets epochs")
    stages = [Stage("", 0, 1.0, ())]
    for section in file.sections.values():
        stages.append(_stage(section, stages[-1]))
    return stages[1:]


def _stage(section: Section, before: Stage) -> Stage:
    numbers, overrides = {"rate": before.rate_factor}, list(before.overrides)
    for key, entry in section.entries.items():
        if key in NUMBERS:
            numbers[key] = _number(key, section.text(entry), NUMBERS[key], entry.place)
        elif "." in key:
            overrides.append(Override(entry.key, section.text(entry), entry.place))
        else:
            cure = f"give epochs, rate, or a layer's key as in *.{our_spelling(entry.key)}"
            raise LayerParsingError(f"{entry.place}: a stage has no key {quoted(entry.key)}; {cure}")
    if "epochs" not in numbers:
        raise LayerParsingError(f"{section.place}: stage {quoted(section.name)} has no length; add epochs=N")
    return Stage(section.name, before.last_epoch + int(numbers["epochs"]), numbers["rate"], tuple(overrides))


def _number(key: str, text: str, form: Form, place: Place) -> float:
    try:
        return float(form.parse(text))
    except ValueError:
        cure = "write it without quotes" if text.startswith(("'", '"')) else f"give {form.wanted}"
        raise LayerParsingError(f"{place}: {key} is {quoted(text)}; {cure}") from None
