"""`Observer`, and what it may ask of the model that it watches."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from gpumodel.checkpoint import Checkpoint, Output
from gpumodel.errors import ModelStateException
from gpumodel.observers.events import Event, Notice
from gpumodel.observers.options import WatchSettings
from gpumodel.options import OptionsParser
from gpumodel.runs import Histogram, RunRecordError, Status
from gpumodel.runs.progress import RunProgress


class ObservedModel(Protocol):
    """What every observer can rely on. One that needs more says so in a protocol that extends this."""

    op: OptionsParser
    watching: WatchSettings
    load_dic: Checkpoint | None
    run_progress: RunProgress
    epoch: int
    batchnum: int
    test_only: int
    data_path: str
    train_batch_range: list[int]
    test_batch_range: list[int]

    def get_num_batches_done(self) -> int: ...
    def get_costs_per_case(self, output: Output) -> dict[str, list[float]]: ...
    def notify(self, event: Event) -> None: ...
    def end_training(self, status: Status, reason: str) -> None: ...
    def measure(
        self, kind: str, values: dict[str, float], histograms: dict[str, Histogram] | None = None, **marks: bool
    ) -> None: ...


class Observer:
    """Watches a run. It is entered, as a context manager, before the first event and left after the last."""

    state_types: ClassVar[Mapping[str, type]] = {}  # what a checkpoint must hold under these keys of `state`

    def __init__(self, model: ObservedModel) -> None:
        self.model = model
        for key, kind in self.state_types.items():
            if key in self.state and not isinstance(self.state[key], kind):
                raise ModelStateException(f"The checkpoint's {type(self).__name__}.{key} is invalid. Use another.")

    @property
    def state(self) -> dict[str, Any]:
        """A dict that each checkpoint stores, and a resume brings back."""
        return self.model.run_progress.observers.setdefault(type(self).__name__, {})

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def notify(self, event: Event) -> None:
        pass


class Bystander(Observer):
    """Writes a file that training can do without. A failure is reported once, and training goes on."""

    subject: str  # what it writes

    def __init__(self, model: ObservedModel) -> None:
        super().__init__(model)
        self._has_warned = False

    def notify(self, event: Event) -> None:
        try:
            self.record(event)
        except (OSError, RunRecordError) as error:
            if not self._has_warned:
                self._has_warned = True
                text = f"{self.subject} cannot be written, but training goes on: {error}"
                self.model.notify(Notice(text, warning=True))

    def record(self, event: Event) -> None:
        raise NotImplementedError
