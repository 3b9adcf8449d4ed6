"""The one way to write a file: a reader never sees half of it, and after any crash it is as it was or complete."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from providers.errors import UserError


@contextmanager
def replacing(path: Path, scratch_name: str = "") -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is on the disk. Raises OSError.

    A file's only writer can keep to one `scratch_name`, and so clear what a crash has left.
    """
    unfinished = path.with_name(scratch_name or f".{path.name[:50]}.{os.urandom(4).hex()}.unfinished")
    try:
        with unfinished.open("wb") as file:
            _keep_permissions(path, unfinished)
            yield file
        sync(unfinished)  # by name, since a wrapper round the file may have closed it
        unfinished.replace(path)
        sync(path.parent)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a writer that takes a path: it makes a file or a folder at the one that is yielded."""
    with tempfile.TemporaryDirectory(prefix=".gpumodel-unfinished-", dir=path.parent) as scratch:
        finished = Path(scratch, "new")
        yield finished
        _keep_permissions(path, finished)
        for entry in [*finished.rglob("*"), finished]:
            sync(entry)
        _move(finished, path)
        sync(path.parent)


@contextmanager
def writing(path: Path, failure: type[UserError] = UserError) -> Iterator[BinaryIO]:
    """`replacing` for a record in a folder of ours, which is made if need be. Results go through `OutputPath`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise failure(f"{path} cannot be written: {error.strerror}. Name another place.") from error


def sync(path: Path) -> None:
    """Returns once a file's bytes, or a folder's names, would survive a power cut."""
    with suppress(PermissionError):  # a folder that may be entered but not listed
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # which means that this file system syncs no folders
                raise
        finally:
            os.close(descriptor)


def _keep_permissions(old: Path, new: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # nothing is replaced, or the file system has no modes
        shutil.copymode(old, new)


def _move(finished: Path, target: Path) -> None:
    """A rename replaces a file or an empty folder in one step. A full folder has to go aside first."""
    if not target.is_dir() or not any(target.iterdir()):
        finished.replace(target)
        return
    earlier = target.rename(finished.with_name("replaced"))
    try:
        finished.rename(target)
    except BaseException:
        earlier.rename(target)
        raise
