"""What happens in a run. Observers get each event in order, on the thread that runs the loop."""

from dataclasses import dataclass
from pathlib import Path

from gpumodel.checkpoint import Output
from gpumodel.runs import Measurement, Status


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
    """A training batch begins."""

    epoch: int
    batchnum: int


@dataclass(frozen=True)
class BatchFinished(Event):
    """A training batch is over. `waited` is the part of `seconds` in which nothing computed, for want of data."""

    epoch: int
    batchnum: int
    output: Output
    seconds: float
    waited: float = 0.0


@dataclass(frozen=True)
class TestStarted(Event):
    """A test begins, with its validation batches if it has any."""


@dataclass(frozen=True)
class TestBatchFinished(Event):
    """One batch of a test or of a validation is over."""

    batchnum: int
    output: Output
    seconds: float
    validation: bool = False  # it is of --valid-range


@dataclass(frozen=True)
class TestFinished(Event):
    """A test is over. It is not `scheduled` if only the end of the run called for it."""

    output: Output
    scheduled: bool = True
    whole_range: bool = True  # False under --test-one
    validation: Output | None = None  # of --valid-range


@dataclass(frozen=True)
class ValidationFinished(Event):
    """Follows a test, in a run with --valid-range."""

    output: Output


@dataclass(frozen=True)
class Judged(Event):
    """The metric of a test in training, sent ahead of its checkpoint."""

    title: str  # such as valid/logprob[1], or test/max:hits[0]
    basis: str  # values are comparable if this is equal
    value: float
    loss: float  # the same, signed so that lower is better
    scheduled: bool


@dataclass(frozen=True)
class TestSummed(Event):
    """A test has been recorded and judged."""

    output: Output
    validation: Output | None
    whole_range: bool
    verdict: str  # on `output`, in sentences
    is_best: bool
    of_fitted_head: bool = False  # of --fit-head, before any training


@dataclass(frozen=True)
class Measured(Event):
    """A line of the metrics. `model.measure` sends one."""

    measurement: Measurement


@dataclass(frozen=True)
class RoundFinished(Event):
    """A training batch is over, and so is the test that followed it, if one did."""

    seconds: float
    tested: bool


@dataclass(frozen=True)
class EndingEarly(Event):
    """After `end_training`: the last test is over, and what is still unsaved is about to be saved."""


@dataclass(frozen=True)
class CostNotFinite(Event):
    """The batch or test just reported ends the run."""


@dataclass(frozen=True)
class CheckpointSaved(Event):
    """The file is safely on disk. Training may have moved on since its snapshot."""

    path: Path


@dataclass(frozen=True)
class Notice(Event):
    """Something for the user to read."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Detail(Notice):
    """Only the full log shows the text. The brief one shows the gist, if there is one."""

    gist: str = ""

    @classmethod
    def of_changes(cls, lines: list[str]) -> "Detail":
        """A change to a default or to --epochs gives a line for each layer."""
        more = f"... and {len(lines) - 2} more changes, which the full log lists"
        return cls("\n".join(lines), gist="\n".join(lines if len(lines) <= 4 else [*lines[:2], more]))


class FirstWeights(Detail):
    """Says which layers --init-from has filled."""


@dataclass(frozen=True)
class NotHeldOut(Notice):
    """The net has trained on cases of the test or validation just reported."""

    validation: bool = False


@dataclass(frozen=True)
class TrainingEnded(Event):
    """Training is over, for any reason."""

    finished: bool  # all epochs are done
    resume_from: Path | None  # what to give --load-file, if there is anything new to go on from
    status: Status = "finished"
    error: str = ""


@dataclass(frozen=True)
class Concluded(Event):
    """Follows the end of a run that has a checkpoint, and speaks of the one that `predict` would take."""

    end: TrainingEnded
    checkpoint: Path  # or its run folder
    kept: str  # says which it is
    verdict: str  # empty if it was not tested
