"""Keeps `run.json` up to date: what the run is, and where its code and data came from."""

import hashlib
import json
import platform
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from gpumodel.net.pinning import as_pinned
from gpumodel.observers import events
from gpumodel.observers.base import Bystander, ObservedModel, Observer
from gpumodel.options import Option, RangeOptionParser
from gpumodel.runs import Launch, Metadata, Parent
from gpumodel.runs.metadata import METADATA_FILE, read_metadata, write_metadata
from gpumodel.version import VERSION
from providers import DataProvider
from providers.atomic import replacing
from providers.folder import BATCH_META_FILE, batch_path, numbered_parts
from providers.paths import expand_home

SOURCES_FOLDER = "sources"
SAMPLE_BYTES = 1 << 14
GIT_SECONDS = 3
NOT_THE_USERS = {"gpumodel", "providers", *sys.stdlib_module_names}


class RecordedModel(ObservedModel, Protocol):
    model_name: str
    run_seed: int
    observers: list[Observer]

    @property
    def train_data_provider(self) -> DataProvider: ...
    def describe_device(self) -> str: ...
    def get_hyperparameters(self) -> dict[str, str]: ...
    def get_source_files(self) -> list[Path]: ...


class RunRecorder(Bystander):
    model: RecordedModel
    subject = f"The run's {METADATA_FILE}"
    state_types: ClassVar = {"id": str}

    def __init__(self, model: RecordedModel) -> None:
        super().__init__(model)
        self._folder = Path()
        self._metadata: Metadata | None = None
        self._enquiry: threading.Thread | None = None

    def record(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder, branched):
                self._folder = folder
                self._begin(branched)
            case events.RoundFinished() if self._enquiry and not self._enquiry.is_alive():
                self._enquiry = None
                self._write()
            case events.TrainingEnded(status=status, error=error) if self._metadata:
                if self._enquiry:
                    self._enquiry.join()
                self._metadata.status, self._metadata.error = status, error
                self._metadata.launches[-1].ended = _now()
                self._write()
                self._metadata = self._enquiry = None

    def _write(self) -> None:
        if self._metadata:
            self._metadata.launches[-1].device = self.model.describe_device()  # a GPU may have given way to the CPU
            write_metadata(self._folder, self._metadata)

    def _begin(self, branched: bool) -> None:
        model, loaded_id = self.model, self.state.get("id")
        if (self._folder / METADATA_FILE).exists():
            metadata = read_metadata(self._folder)
        else:
            metadata = Metadata(loaded_id if loaded_id and not branched else secrets.token_hex(4))
        self.state["id"] = metadata.id
        if branched and model.load_dic and model.load_dic.path:
            state = model.load_dic.model_state
            metadata.parent = Parent(loaded_id, str(model.load_dic.path.resolve()), state["epoch"], state["batchnum"])

        metadata.name, metadata.model, metadata.seed = model.watching.run_name, model.model_name, model.run_seed
        metadata.status, metadata.error = "running", ""
        metadata.options = {option.letter: _plain_value(option) for option in model.op.options.values()}
        metadata.hyperparameters = model.get_hyperparameters()
        command = [*model.op.program, *model.op.arguments]
        launch = Launch(_now(), command, str(Path.cwd()), model.describe_device(), versions())
        earlier = {file: copy for before in metadata.launches for file, copy in before.sources.items()}
        metadata.launches.append(launch)
        self._metadata = metadata

        code = user_modules(model, model.train_data_provider, *model.observers)
        files = [*code, *model.get_source_files()]
        launch.sources = copy_sources(files, self._folder, len(metadata.launches), earlier)
        self._write()
        home = code_folder(files)
        self._enquiry = threading.Thread(target=self._enquire, args=(launch, home), name="provenance", daemon=True)
        self._enquiry.start()

    def _enquire(self, launch: Launch, home: Path) -> None:
        """Finds the commit and the data's fingerprint, which is slow, while the first batch computes."""
        model = self.model
        launch.git_commit, launch.git_dirty = git_state(home)
        if model.data_path:
            batches = [*model.train_batch_range, *model.test_batch_range, *(model.watching.valid_batch_range or ())]
            launch.data_fingerprint = data_fingerprint(expand_home(model.data_path), batches)


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def _plain_value(option: Option) -> Any:
    """The option's value as JSON holds it, or else as it is typed."""
    if option.recorded and option.parser is RangeOptionParser:
        return option.get_str_value()
    try:
        return json.loads(json.dumps(option.recorded, allow_nan=False))
    except (TypeError, ValueError):
        return option.get_str_value()


def versions() -> dict[str, str]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"gpumodel": VERSION, "python": platform.python_version(), "numpy": np.__version__, "system": system}


def code_folder(files: Iterable[Path]) -> Path:
    """The folder of the first file which is not the built-in example's, or else the working directory."""
    package = Path(__file__).resolve().parents[1]
    folders = (file.resolve().parent for file in files)
    return next((folder for folder in folders if not folder.is_relative_to(package)), Path.cwd())


def user_modules(*objects: object) -> Iterator[Path]:
    """The files that define their classes and base classes."""
    for module in dict.fromkeys(kind.__module__ for item in objects for kind in type(item).__mro__):
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and module.partition(".")[0] not in NOT_THE_USERS:
            yield Path(file)


def copy_sources(files: Iterable[Path], folder: Path, launch: int, earlier: dict[str, str]) -> dict[str, str]:
    """Copies the files into the run folder, and maps each to its copy. An unchanged file shares an earlier copy."""
    copies = {}
    for file, as_read in {file.resolve(): as_pinned(file) for file in files}.items():
        if not as_read.is_file():
            continue
        content, copy = as_read.read_bytes(), folder / earlier.get(str(file), "")
        if not (copy.is_file() and copy.read_bytes() == content):
            copy = folder / SOURCES_FOLDER / str(launch) / file.name
            while copy.exists():
                copy = copy.with_name(f"_{copy.name}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as written:
                written.write(content)
        copies[str(file)] = str(copy.relative_to(folder))
    return copies


def data_fingerprint(folder: Path, batches: Iterable[int]) -> str | None:
    """Hashes the name, the size and both ends of each file, so that it is quick on a large data set."""
    digest = hashlib.sha256()
    try:
        files = [file for file in (folder / BATCH_META_FILE, *_batch_files(folder, batches)) if file.is_file()]
        for file in files:
            size = file.stat().st_size
            with file.open("rb") as stream:
                digest.update(bytes(file.relative_to(folder)) + b" %d " % size + stream.read(SAMPLE_BYTES))
                stream.seek(max(size - SAMPLE_BYTES, 0))
                digest.update(stream.read())
    except OSError:
        return None
    return digest.hexdigest()[:16] if files else None


def _batch_files(folder: Path, batches: Iterable[int]) -> Iterator[Path]:
    for number in sorted(set(batches)):
        path = batch_path(folder, number)
        yield from sorted(path.iterdir()) if path.is_dir() else numbered_parts(path) or [path]


def git_state(folder: Path) -> tuple[str | None, bool]:
    """The commit, if the folder is in a repository, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None, False
    lines = done.stdout.decode(errors="replace").splitlines()
    commits = (line.split()[-1] for line in lines if line.startswith("# branch.oid") and "(initial)" not in line)
    return next(commits, None), any(not line.startswith("#") for line in lines)
