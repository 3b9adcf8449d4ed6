"""Where a run's code and data came from."""

import hashlib
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gpumodel.net.pinning import as_pinned
from gpumodel.version import VERSION
from providers.atomic import replacing
from providers.folder import BATCH_META_FILE, batch_path, numbered_parts

SOURCES_FOLDER = "sources"
SAMPLE_BYTES = 1 << 14
GIT_SECONDS = 3
NOT_THE_USERS = {"gpumodel", "providers", *sys.stdlib_module_names}


def versions() -> dict[str, str]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"gpumodel": VERSION, "python": platform.python_version(), "numpy": np.__version__, "system": system}


def code_folder(files: Iterable[Path]) -> Path:
    """That of the first file which is not the built-in example's, or else the working directory."""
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
    """From each file to its copy in the folder. One that is as it was at an earlier launch shares that copy."""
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
    """Of the name, the size and both ends of each file, so that it is quick on a large data set."""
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
