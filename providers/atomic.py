"""Files that appear whole: a reader never sees half of one, and a failure leaves the old one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from providers.errors import UserError


@contextmanager
def replacing(path: Path, only_writer: bool = False) -> Iterator[BinaryIO]:
    """Raises OSError. A file's only writer keeps to one scratch name, so it clears what a crash has left."""
    writer = "" if only_writer else f".{os.getpid()}"
    unfinished = path.with_name(f".{path.name}{writer}.unfinished")
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, failure: type[UserError] = UserError) -> Iterator[BinaryIO]:
    """For a place that the user has named. Its folder is made if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise failure(f"{path} cannot be written: {error.strerror}. Name another place.") from error
