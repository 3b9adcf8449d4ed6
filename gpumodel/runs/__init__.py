"""What a run folder says about itself. docs/reference/formats.md describes the files."""

from gpumodel.runs.metadata import Launch, Metadata, Parent, RunRecordError, Status
from gpumodel.runs.metrics import Histogram, Measurement
from gpumodel.runs.record import Best, RunRecord, find_runs, read_run

__all__ = [
    "Best",
    "Histogram",
    "Launch",
    "Measurement",
    "Metadata",
    "Parent",
    "RunRecord",
    "RunRecordError",
    "Status",
    "find_runs",
    "read_run",
]
