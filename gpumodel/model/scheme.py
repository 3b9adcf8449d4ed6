"""Takes a run through a scheme: a file with a section for each stage, which gives its epochs and what it changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumodel.model.tuning import TunedModel, Tuner, Tuning
from gpumodel.net import LayerParsingError, Override, restore_net
from gpumodel.net.errors import Place, quoted
from gpumodel.net.forms import Form, integer, positive
from gpumodel.net.ini import Section, read_ini
from gpumodel.net.overrides import our_spelling
from gpumodel.observers import events
from providers.paths import expand_home

NUMBERS = {"epochs": integer(1), "rate": positive()}


@dataclass(frozen=True)
class SchemeStage:
    """One section of a scheme file, with all that the sections before it have changed."""

    name: str
    last_epoch: int
    rate_factor: float
    overrides: tuple[Override, ...]

    def as_stored(self) -> tuple[Any, ...]:
        return self.name, self.last_epoch, self.rate_factor, [(item.target, item.text) for item in self.overrides]


class Scheme(Tuner):
    """Tunes the net as the epoch's stage asks. Like the parameter file, the scheme is read again on a resume."""

    def __init__(self, model: TunedModel) -> None:
        super().__init__(model)
        self._path = expand_home(model.settings.scheme_file)
        is_new = model.settings.is_newly_named("scheme_file", model.load_dic.stored_values if model.load_dic else {})
        self._is_gone = bool(self.state) and not self._path.exists() and not is_new
        self._stages = stored_stages(self.state["stages"]) if self._is_gone else read_stages(self._path)
        self._announced: SchemeStage | None = None
        self.state["stages"] = [stage.as_stored() for stage in self._stages]
        if not model.op.options["num_epochs"].value_given:
            model.op.options["num_epochs"].value = self._stages[-1].last_epoch

    def __enter__(self) -> None:
        """Tries every stage on the net, so that a mistake in the last shows before the first."""
        description = self.model.net.describe()
        for stage in self._stages:
            restore_net(description, overrides=stage.overrides)
        if self._is_gone:
            self.model.notify(events.Notice(f"{self._path} is gone, so the checkpoint's scheme is used."))

    @property
    def _stage(self) -> SchemeStage:
        return next((stage for stage in self._stages if self.model.epoch <= stage.last_epoch), self._stages[-1])

    def tuning(self) -> Tuning:
        return Tuning(self._stage.overrides, self._stage.rate_factor)

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.BatchStarted) and self._announced is not (stage := self._stage):
            self._announced = stage
            number = f"{self._stages.index(stage) + 1} of {len(self._stages)}"
            self.model.notify(events.Notice(f"Stage '{stage.name}' ({number}), through epoch {stage.last_epoch}"))
        super().notify(event)


def stored_stages(stored: list[tuple[Any, ...]]) -> list[SchemeStage]:
    place = Place("the checkpoint's scheme")
    return [
        SchemeStage(name, last_epoch, factor, tuple(Override(target, text, place) for target, text in changes))
        for name, last_epoch, factor, changes in stored
    ]


def read_stages(path: Path) -> list[SchemeStage]:
    file = read_ini(path)
    for repeat in file.notes:
        raise LayerParsingError(f"{repeat.rpartition(';')[0]}; give each stage its own name, and each key once")
    for entry in file.defaults.values():
        raise LayerParsingError(f"{entry.place}: a scheme has no [DEFAULT]; what a stage sets lasts into the next")
    if not file.sections:
        raise LayerParsingError(f"{path}: has no stages; each starts with a line [name] and sets epochs")
    stages = [SchemeStage("", 0, 1.0, ())]
    for section in file.sections.values():
        stages.append(_stage(section, stages[-1]))
    return stages[1:]


def _stage(section: Section, before: SchemeStage) -> SchemeStage:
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
    return SchemeStage(section.name, before.last_epoch + int(numbers["epochs"]), numbers["rate"], tuple(overrides))


def _number(key: str, text: str, form: Form, place: Place) -> float:
    try:
        return float(form.parse(text))
    except ValueError:
        cure = "write it without quotes" if text.startswith(("'", '"')) else f"give {form.wanted}"
        raise LayerParsingError(f"{place}: {key} is {quoted(text)}; {cure}") from None
