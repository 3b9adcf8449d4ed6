"""`run.json`: what a run is, and how it was launched each time."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpumodel.checkpoint.contents import MALFORMED
from gpumodel.errors import UserError
from providers.atomic import replacing

METADATA_FILE = "run.json"
HEADER = {"format": "gpumodel-run", "version": 1}

Status = Literal["running", "finished", "stopped early", "out of time", "interrupted", "failed", "killed"]


class RunRecordError(UserError):
    """A run's metadata, metrics or notes cannot be read or written."""


def check_header(path: Path, found: Any, wanted: dict[str, Any]) -> None:
    if found["format"] != wanted["format"]:
        raise ValueError(f"its format is not {wanted['format']}")
    if found["version"] != wanted["version"]:
        raise RunRecordError(
            f"{path} has format version {found['version']!r}, but this gpumodel reads version {wanted['version']}. "
            "Upgrade gpumodel."
        )


@dataclass
class Parent:
    id: str | None  # None if the checkpoint names no run, as one of cuda-convnet's
    checkpoint: str  # the file's absolute path
    epoch: int
    batchnum: int


@dataclass
class Launch:
    """One process's share of a run: its start, or a resume."""

    started: str  # ISO 8601, with the time zone
    command: list[str]
    directory: str
    device: str
    versions: dict[str, str]
    sources: dict[str, str] = field(default_factory=dict)  # from each of the user's files to its copy in the folder
    data_fingerprint: str | None = None
    git_commit: str | None = None
    git_dirty: bool = False
    ended: str | None = None


@dataclass
class Metadata:
    id: str
    name: str = ""
    model: str = ""
    status: Status = "running"
    error: str = ""
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # by spelling, without the dashes
    hyperparameters: dict[str, str] = field(default_factory=dict)  # by `layer.key`
    parent: Parent | None = None
    launches: list[Launch] = field(default_factory=list)


def write_metadata(folder: Path, metadata: Metadata) -> None:
    with replacing(folder / METADATA_FILE, f".{METADATA_FILE}.unfinished") as file:
        file.write(json.dumps(HEADER | asdict(metadata), indent=1).encode() + b"\n")


def read_metadata(folder: Path) -> Metadata:
    path = folder / METADATA_FILE
    try:
        stored = json.loads(path.read_bytes())
        check_header(path, stored, HEADER)
        return Metadata(
            id=str(stored["id"]),
            name=str(stored["name"]),
            model=str(stored["model"]),
            status=stored["status"],
            error=str(stored["error"]),
            seed=int(stored["seed"]),
            options=dict(stored["options"]),
            hyperparameters=dict(stored["hyperparameters"]),
            parent=Parent(**stored["parent"]) if stored["parent"] else None,
            launches=[Launch(**launch) for launch in stored["launches"]],
        )
    except OSError as error:
        raise RunRecordError(f"{path} cannot be read: {error.strerror}. Name a run folder.") from error
    except MALFORMED as error:
        raise RunRecordError(f"{path} does not describe a run ({error!r}). Move it away.") from error
