"""What happens in a run. Observers get each event in order, on the thread that runs the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gpumodel.checkpoint import Output
from gpumodel.errors import ModelStateException
from gpumodel.runs import Measurement, Status

if TYPE_CHECKING:
    from gpumodel.driver.model import IGPUModel


class Event:
    pass


@dataclass(frozen=True)
class TrainingStarted(Event):
    """The run folder exists and is locked."""

    folder: Path


@dataclass(frozen=True)
class WorkBegan(Event):
    """The first batch or test is at hand. Until now a mistake in the data would have left no folder behind."""

    folder: Path  # absolute
    branched: bool  # the run starts from another folder's checkpoint


@dataclass(frozen=True)
class BatchStarted(Event):
    epoch: int
    batchnum: int


@dataclass(frozen=True)
class BatchFinished(Event):
    epoch: int
    batchnum: int
    output: Output
    seconds: float
    waited: float = 0.0  # the part of `seconds` in which nothing computed, for want of the next batch


@dataclass(frozen=True)
class TestStarted(Event):
    pass


@dataclass(frozen=True)
class TestBatchFinished(Event):
    batchnum: int
    output: Output
    seconds: float


@dataclass(frozen=True)
class TestFinished(Event):
    output: Output
    scheduled: bool = True  # False if only the end of the run called for it
    whole_range: bool = True  # False under --test-one


@dataclass(frozen=True)
class ValidationFinished(Event):
    output: Output


@dataclass(frozen=True)
class Measured(Event):
    measurement: Measurement


@dataclass(frozen=True)
class RoundFinished(Event):
    """A training batch is over, and so is the test that followed it, if one did."""

    seconds: float
    tested: bool


@dataclass(frozen=True)
class CostNotFinite(Event):
    """The batch or test just reported ends the run."""


@dataclass(frozen=True)
class CheckpointSaved(Event):
    """The file is safely on disk. Training may have moved on since its snapshot."""

    path: Path


@dataclass(frozen=True)
class Notice(Event):
    text: str
    warning: bool = False


@dataclass(frozen=True)
class TrainingEnded(Event):
    finished: bool  # all epochs are done
    resume_from: Path | None  # what to give --load-file, if there is anything new to go on from
    status: Status = "finished"
    error: str = ""


class Observer:
    """Watches a run. It is entered, as a context manager, before the first event and left after the last."""

    state_types: ClassVar[Mapping[str, type]] = {}  # what a checkpoint must hold under these keys of `state`

    def __init__(self, model: "IGPUModel") -> None:
        self.model = model
        for key, kind in self.state_types.items():
            if key in self.state and not isinstance(self.state[key], kind):
                raise ModelStateException(f"The checkpoint's {type(self).__name__}.{key} is invalid. Use another.")

    @property
    def state(self) -> dict[str, Any]:
        """Each checkpoint stores it, and a resume brings it back."""
        return self.model._run.progress.observers.setdefault(type(self).__name__, {})

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def notify(self, event: Event) -> None:
        pass
