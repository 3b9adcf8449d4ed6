"""Lets all runs of a search read each cfg file as it was when the first of them read it."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpumodel.net import limits
from gpumodel.net.errors import LayerParsingError
from providers.atomic import writing

COPIES_FOLDER = "cfg-copies"
ORIGIN_FILE = ".origin.json"
VERSION = 1
SEARCH_VARIABLE = "GPUMODEL_SEARCH"  # the search's folder. It is in the environment, since trials are processes.


def pinned(path: Path) -> Path:
    """The file to read in place of `path`: within a search its copy, which is made now if there is none."""
    if (place := _place(path)) and not place.copy.exists() and (content := _content(path)) is not None:
        with writing(place.copy.with_name(ORIGIN_FILE)) as file:
            file.write(json.dumps({"version": VERSION, "path": place.origin}).encode())
        with writing(place.copy) as file:
            file.write(content)
    return as_pinned(path)


def as_pinned(path: Path) -> Path:
    """The search's copy if it has one, or else the file itself."""
    place = _place(path)
    return place.copy if place and place.copy.exists() else path


class _Place(NamedTuple):
    origin: str  # from the search's folder, so that it still holds when the whole project has moved
    copy: Path


def _place(path: Path) -> _Place | None:
    if not (search := os.environ.get(SEARCH_VARIABLE)):
        return None
    origin = os.path.relpath(path.parent.resolve() / path.name, search)
    return _Place(origin, Path(search, COPIES_FOLDER, hashlib.sha256(os.fsencode(origin)).hexdigest()[:8], path.name))


@contextmanager
def pinning(search: Path, is_trained_with: Callable[[Path], bool]) -> Iterator[None]:
    """Has `pinned` keep its copies in the search's folder, while it is entered.

    A copy counts only once `is_trained_with` it. From then on, a search whose file was edited is refused.
    """
    search = search.resolve()
    _drop_unused(search, is_trained_with)
    for original, copy in _copies(search):
        if _content(original) not in (None, _content(copy)):
            raise LayerParsingError(
                f"{original} has changed since the search in {search} began, so its runs would not be comparable. "
                f"Restore it from {copy}, or use another --out."
            )
    os.environ[SEARCH_VARIABLE] = str(search)
    try:
        yield
    finally:
        del os.environ[SEARCH_VARIABLE]
        _drop_unused(search, is_trained_with)


def _drop_unused(search: Path, is_trained_with: Callable[[Path], bool]) -> None:
    for _, copy in _copies(search):
        if not (copy.exists() and is_trained_with(copy)):
            shutil.rmtree(copy.parent, ignore_errors=True)
    with suppress(OSError):
        (search / COPIES_FOLDER).rmdir()


def _copies(search: Path) -> Iterator[tuple[Path, Path]]:
    """Each original, and its copy."""
    for record in sorted((search / COPIES_FOLDER).glob(f"*/{ORIGIN_FILE}")):
        try:
            stored = json.loads(record.read_bytes())
            if stored["version"] != VERSION:
                raise LayerParsingError(f"{record} is of a later gpumodel. Upgrade this one.")
            original = Path(os.path.normpath(search / stored["path"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LayerParsingError(
                f"{record} cannot be read ({error!r}). Restore it, or use another --out."
            ) from error
        yield original, record.with_name(original.name)


def _content(path: Path) -> bytes | None:
    """A file's content, or None for what is gone, cannot be read, or is too long for a cfg file."""
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= 4 * limits.FILE_CHARACTERS else None
    except OSError:
        return None
