"""`metrics.jsonl`: a header line, and then a line for each measurement."""

import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from gpumodel.checkpoint.contents import MALFORMED
from gpumodel.runs.metadata import RunRecordError, check_header

METRICS_FILE = "metrics.jsonl"
HEADER = {"format": "gpumodel-metrics", "version": 1}
BRIER_SKILL = "brier-skill"
# A test's values beside its costs, if it has any. Higher is better.
SCORES = ("accuracy", "balanced-accuracy", "f1", BRIER_SKILL)
PIXEL_SCORES = ("iou", "dice", "psnr")


@dataclass(frozen=True)
class Histogram:
    """Bins of equal width."""

    low: float
    high: float
    counts: list[int]


@dataclass(frozen=True)
class Measurement:
    """One line of `metrics.jsonl`."""

    kind: str  # train, test, valid, best or monitor
    step: int  # training batches so far
    epoch: int
    batchnum: int
    seconds: float  # of the run so far, over all its launches
    values: dict[str, float]
    histograms: dict[str, Histogram] = field(default_factory=dict)
    whole_range: bool | None = None  # of a test: whether it took every test batch. Release 0.1.0 did not say.
    trained_on: bool = False  # of a test or validation: the data's digests show training cases in it


def _line(entries: object) -> bytes:
    return json.dumps(entries, separators=(",", ":")).encode() + b"\n"


HEADER_LINE = _line(HEADER)


class MetricsWriter:
    def __init__(self, folder: Path, keep_bytes: int) -> None:
        """Drops all past `keep_bytes`, which is the `size` that an earlier writer had."""
        path = folder / METRICS_FILE
        with path.open("a+b") as file:
            file.seek(0)
            kept = file.read(min(keep_bytes, path.stat().st_size))  # after a power cut there may be less
            self.size = kept.rfind(b"\n") + 1
            file.truncate(self.size)
        self._file = path.open("r+b", buffering=0)
        if not self.size:
            self._append(HEADER_LINE)

    def close(self) -> None:
        self._file.close()

    def write(self, measurement: Measurement) -> None:
        entries = vars(measurement) | {
            "values": {name: value if math.isfinite(value) else None for name, value in measurement.values.items()},
            "histograms": {name: vars(histogram) for name, histogram in measurement.histograms.items()},
        }
        if not measurement.histograms:
            del entries["histograms"]
        if measurement.whole_range is None:
            del entries["whole_range"]
        if not measurement.trained_on:
            del entries["trained_on"]
        self._append(_line(entries))

    def _append(self, line: bytes) -> None:
        """Writes at `size`, so that it replaces what a failed write left."""
        written = 0
        while written < len(line):
            written += os.pwrite(self._file.fileno(), line[written:], self.size + written)
        self.size += len(line)


def read_metrics(folder: Path, kind: str | None = None) -> list[Measurement]:
    """Reads the measurements, of one kind or all. A last line that is still being written is left out."""
    path = folder / METRICS_FILE
    try:
        lines = path.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunRecordError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    mark = json.dumps(kind).encode() if kind else b"{"  # spares the parsing of most other lines
    measurements = []
    for number, line in enumerate(lines, start=1):
        try:
            if number == 1:
                check_header(path, json.loads(line.decode("utf-8-sig")), HEADER)
            elif mark in line:
                measurements.append(_parse(line))
        except MALFORMED as error:
            raise RunRecordError(f"{path}:{number}: is not a line of metrics ({error!r}). Remove it.") from error
    return [measurement for measurement in measurements if kind in (None, measurement.kind)]


def _parse(line: bytes) -> Measurement:
    stored = json.loads(line)
    return Measurement(
        str(stored["kind"]),
        int(stored["step"]),
        int(stored["epoch"]),
        int(stored["batchnum"]),
        float(stored["seconds"]),
        {name: math.nan if value is None else float(value) for name, value in stored["values"].items()},
        {name: Histogram(**entries) for name, entries in stored.get("histograms", {}).items()},
        stored.get("whole_range"),
        bool(stored.get("trained_on")),
    )
