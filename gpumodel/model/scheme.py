"""Takes a run through the stages of its scheme."""

from typing import TYPE_CHECKING

from gpumodel.model.stages import Stage, read_stages, stored_stages
from gpumodel.model.tuning import Tuner, Tuning
from gpumodel.net import restore_net
from gpumodel.observers import events
from providers.paths import expand_home

if TYPE_CHECKING:
    from gpumodel.model import ConvNet


class Scheme(Tuner):
    """The stage follows from the epoch alone. Like the parameter file, the scheme is read again on a resume."""

    def __init__(self, model: "ConvNet") -> None:
        super().__init__(model)
        self._path = expand_home(model.settings.scheme_file)
        is_new = model.settings.is_newly_named("scheme_file", model.load_dic.stored_values if model.load_dic else {})
        self._is_gone = bool(self.state) and not self._path.exists() and not is_new
        self._stages = stored_stages(self.state["stages"]) if self._is_gone else read_stages(self._path)
        self._announced: Stage | None = None
        self.state["stages"] = [stage.as_stored() for stage in self._stages]
        if not model.options["num_epochs"].value_given:
            model.num_epochs = model.options["num_epochs"].value = self._stages[-1].last_epoch

    def __enter__(self) -> None:
        """A mistake in the last stage shows before the first."""
        description = self.model.net.describe()
        for stage in self._stages:
            restore_net(description, overrides=stage.overrides)
        if self._is_gone:
            self.model.notify(events.Notice(f"{self._path} is gone, so the checkpoint's scheme is used."))

    @property
    def _stage(self) -> Stage:
        return next((stage for stage in self._stages if self.model.epoch <= stage.last_epoch), self._stages[-1])

    def tuning(self) -> Tuning:
        return Tuning(self._stage.overrides, self._stage.rate_factor)

    def notify(self, event: events.Event) -> None:
        if isinstance(event, events.BatchStarted) and self._announced is not (stage := self._stage):
            self._announced = stage
            number = f"{self._stages.index(stage) + 1} of {len(self._stages)}"
            self.model.notify(events.Notice(f"Stage '{stage.name}' ({number}), through epoch {stage.last_epoch}"))
        super().notify(event)
