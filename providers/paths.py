"""Finds a person's files: paths as they type them, and folders as their file manager shows them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from providers.errors import UserError
from providers.folder import alphanum_key
from providers.pickles import StrPath

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~data` stays as it is if there is no such user, where Path's method raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def find_files(paths: Iterable[StrPath]) -> list[Path]:
    """Each named file, and the files below each named folder that aren't hidden, in natural order.

    Names say nothing of content, so files that are no images are listed too, as are broken links.
    """
    found: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder. Check the path.")
        found += _files_below(path, frozenset()) if path.is_dir() else [path]
    return found


def visible_entries(folder: Path) -> list[Path]:
    """Files and folders, in natural order."""
    try:
        entries = [entry for entry in folder.iterdir() if not _is_hidden(entry.name)]
    except OSError as error:
        raise UserError(
            f"{folder}: cannot read the folder: {error.strerror}. Check the path and its rights."
        ) from error
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key under which "a2" comes before "A10", and no two names tie."""
    return alphanum_key(name.casefold()), name


def _files_below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back to a folder that we are in
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _files_below(entry, above | {real})
        elif entry.is_file() or not entry.exists():  # reading a pipe would wait for ever
            yield entry


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _SYSTEM_NAMES
