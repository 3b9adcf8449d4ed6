"""Finds runs and reads them, without opening a checkpoint."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpumodel.checkpoint import BEST_LINK, is_in_use
from gpumodel.runs.metadata import METADATA_FILE, Metadata, RunRecordError, read_metadata
from gpumodel.runs.metrics import Measurement, read_metrics
from providers.paths import expand_home

NOTES_FILE = "notes.txt"


@dataclass(frozen=True)
class Best:
    """A run's best metric, and when it was measured."""

    metric: str  # such as logprob[1]
    value: float
    measured_on: str  # valid or test
    higher_is_better: bool
    step: int
    epoch: int
    batchnum: int


@dataclass(kw_only=True)
class RunRecord(Metadata):
    """What a run folder says about itself."""

    folder: Path

    @property
    def command(self) -> list[str]:
        """The command that started the run."""
        return self.launches[0].command if self.launches else []

    @property
    def notes(self) -> str:
        """The text of `notes.txt`."""
        path = self.folder / NOTES_FILE
        try:
            return path.read_text(encoding="utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise RunRecordError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error

    def annotate(self, note: str) -> None:
        """Adds a line to the notes. The run may be training meanwhile."""
        path = self.folder / NOTES_FILE
        try:
            with path.open("a+b") as file:
                file.seek(0)
                gap = "" if file.read()[-1:] in (b"", b"\n") else "\n"
                file.write(f"{gap}{note}\n".encode(errors="backslashreplace"))
        except OSError as error:
            raise RunRecordError(f"{path} cannot be written: {error.strerror}. Check the folder.") from error

    def metrics(self, kind: str | None = None) -> list[Measurement]:
        """The run's measurements, or those of one kind."""
        return read_metrics(self.folder, kind)

    @cached_property
    def best(self) -> Best | None:
        """The best metric so far, or None before the first test."""
        for found in self.metrics("best")[-1:]:
            for title, value in found.values.items():
                measured_on, _, metric = title.partition("/")
                name = metric.removeprefix("max:")
                return Best(name, value, measured_on, name != metric, found.step, found.epoch, found.batchnum)
        return None

    @property
    def best_checkpoint(self) -> Path | None:
        """The link to it, which only a run that keeps its best has."""
        link = self.folder / BEST_LINK
        return link if link.is_symlink() and link.exists() else None


def read_run(folder: str | os.PathLike[str]) -> RunRecord:
    """Reads one run folder, without loading any weights. A damaged record raises `RunRecordError`."""
    path = expand_home(folder)
    was_in_use = is_in_use(path)  # asked twice, since the run may start or end while it is read
    record = RunRecord(**vars(read_metadata(path)), folder=path)
    if record.status == "running" and not (was_in_use or is_in_use(path)):
        record.status = "killed"
    return record


def find_runs(
    folders: Iterable[str | os.PathLike[str]], on_error: Callable[[RunRecordError], None] | None = None
) -> list[RunRecord]:
    """The runs in and under the folders, oldest first. With `on_error`, one that cannot be read is passed over."""
    found = {path.resolve(): path for folder in folders for path in _run_folders(expand_home(folder))}
    records = []
    for path in sorted(found.values()):
        try:
            records.append(read_run(path))
        except RunRecordError as error:
            if on_error is None:
                raise
            on_error(error)
    return sorted(records, key=lambda record: record.launches[0].started if record.launches else "")


def _run_folders(top: Path) -> Iterator[Path]:
    if not top.is_dir():
        raise RunRecordError(f"{top} is not a folder. Name a run folder, or one that holds runs.")
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if METADATA_FILE in files:
            yield Path(folder)
