"""The run's measurements, and the files that hold them and the log."""

from contextlib import suppress
from typing import Any, ClassVar, Protocol, TextIO

from numpy.typing import NDArray

from gpumodel.checkpoint import Output
from gpumodel.observers import events
from gpumodel.observers.base import Bystander, ObservedModel, Observer
from gpumodel.runs.metrics import METRICS_FILE, MetricsWriter

LOG_FILE = "gpumodel.log"
HINT_AFTER_SECONDS = 10
HINT_ABOVE_SHARE = 0.25


class MeasuredModel(ObservedModel, Protocol):
    def get_rates(self) -> dict[str, float]: ...
    def get_images(self) -> dict[str, NDArray[Any]]: ...


def cost_values(model: ObservedModel, output: Output) -> dict[str, float]:
    """The costs per case, under names such as `logprob[1]`."""
    costs = model.get_costs_per_case(output)
    return {f"{name}[{index}]": value for name, values in costs.items() for index, value in enumerate(values)}


class Measures(Observer):
    """Turns training batches into measurements, and warns if training mostly waits for data."""

    model: MeasuredModel

    def __init__(self, model: MeasuredModel) -> None:
        super().__init__(model)
        self._seconds = self._waited = 0.0
        self._has_hinted = False

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.BatchFinished(output=output, seconds=seconds, waited=waited):
                values = cost_values(model, output)
                if values:
                    values["images_per_second"] = round(output[1] / seconds, 1)
                values |= {"wait_seconds": round(waited, 6), "compute_seconds": round(seconds - waited, 6)}
                model.measure("train", values | {f"rate/{name}": rate for name, rate in model.get_rates().items()})
                self._watch_waiting(seconds, waited)

    def _watch_waiting(self, seconds: float, waited: float) -> None:
        self._seconds += seconds
        self._waited += waited
        share = self._waited / self._seconds
        if self._seconds >= HINT_AFTER_SECONDS and share > HINT_ABOVE_SHARE and not self._has_hinted:
            self._has_hinted = True
            text = (
                f"Data is the bottleneck: {share:.0%} of the training time went on waiting for it. "
                "Put it on a faster disk, store it ready to use, or let the provider do less."
            )
            self.model.notify(events.Notice(text, warning=True))


class LogFile(Bystander):
    """Writes all that the console prints to the run folder."""

    subject = f"The run's {LOG_FILE}"

    def __init__(self, model: ObservedModel) -> None:
        super().__init__(model)
        self._file: TextIO | None = None
        self._waiting: list[str] = []

    def __exit__(self, *error: object) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):  # it has been reported
                file.close()

    def write(self, text: str) -> None:
        self._waiting.append(text)

    def record(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder):
                self._file = (folder / LOG_FILE).open("a", encoding="utf-8", errors="backslashreplace")
            case events.TrainingEnded(error=error) if error:
                self.write(f"{error}\n")
        if self._file and isinstance(event, events.WorkBegan | events.RoundFinished | events.TrainingEnded):
            texts, self._waiting = self._waiting, []
            self._file.writelines(texts)
            self._file.flush()


class MetricsFile(Bystander):
    """Writes the measurements. Checkpoints hold the file's length, so a resume cuts off what it will measure again."""

    subject = f"The run's {METRICS_FILE}"
    state_types: ClassVar = {"bytes": int}

    def __init__(self, model: ObservedModel) -> None:
        super().__init__(model)
        self._writer: MetricsWriter | None = None

    def __exit__(self, *error: object) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def record(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder, branched):
                if branched:
                    self.state.clear()
                self._writer = MetricsWriter(folder, self.state.get("bytes", 0))
            case events.Measured(measurement) if self._writer:
                self._writer.write(measurement)
                self.state["bytes"] = self._writer.size
