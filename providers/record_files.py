"""Finds which of a folder's TFRecord files are for training and which for tests. No file is for both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from providers.datasets.part_names import parts_named_in
from providers.datasets.splitting import TEST, TRAIN, VALIDATION
from providers.errors import DataProviderException
from providers.folder import alphanum_key

OTHER_FILES = (".json", ".txt", ".csv", ".idx", ".md", ".py", ".cfg")

_CURE = "name the files with --dp-param 'train=PATTERN' --dp-param 'test=PATTERN'"


def find_record_files(folder: Path, params: Mapping[str, Any]) -> dict[str, list[Path]]:
    """The files for TRAIN and for TEST: those that a pattern in `params` matches, or else by their names."""
    chosen = {part: _matching(folder, params[part], part) for part in (TRAIN, TEST) if params.get(part)}
    if len(chosen) < 2:
        taken = {path.resolve() for files in chosen.values() for path in files}
        found = [*_matching(folder, "*"), *_matching(folder, "[!.]*/*")]
        free = [path for path in found if path.suffix.lower() not in OTHER_FILES and path.resolve() not in taken]
        chosen = _by_names(folder, free, chosen.get(TRAIN)) | chosen
    trained = {path.resolve() for path in chosen[TRAIN]}
    for path in chosen[TEST]:
        if path.resolve() in trained:
            raise DataProviderException(f"{path}: would be both trained and tested on. Keep it to one, and {_CURE}.")
    return {part: sorted(files, key=lambda path: alphanum_key(str(path))) for part, files in chosen.items()}


def _matching(folder: Path, pattern: str, part: str = "") -> list[Path]:
    try:
        return [path for path in folder.glob(pattern) if path.is_file() and not path.name.startswith(".")]
    except (NotImplementedError, ValueError) as error:
        raise DataProviderException(f"--dp-param {part}={pattern}: give a pattern inside --data-path.") from error


def _by_names(folder: Path, files: list[Path], given_training: list[Path] | None) -> dict[str, list[Path]]:
    """Files named for both training and validation are trained on if no others are, and then only `test` is left."""
    parts = _parts_of(folder, files)

    def named(*wanted: str) -> list[Path]:
        return [path for path in files if parts[path] == set(wanted)]

    train = given_training or named(TRAIN) or named(TRAIN, VALIDATION)
    if any(VALIDATION in parts.get(path, parts_named_in(path.name)) for path in train):
        return {TRAIN: train, TEST: named(TEST)}
    return {TRAIN: train, TEST: named(VALIDATION) or named(VALIDATION, TEST) or named(TEST)}


def _parts_of(folder: Path, files: list[Path]) -> dict[Path, set[str]]:
    """What each file's name says, narrowed or replaced by what its folder's says."""
    own = {path: parts_named_in(path.name) for path in files}
    parts = {}
    for path in files:
        outer = parts_named_in(path.parent.name) if path.parent != folder else set()
        parts[path] = own[path] & outer or own[path] or outer
        is_contradicted = len(outer) == 1 and not outer & parts[path] and TRAIN in outer | parts[path]
        # "test_run/" says nothing if it holds both train.tfrecord and test.tfrecord.
        if is_contradicted and not any(other.parent == path.parent and own[other] & outer for other in files):
            raise DataProviderException(f"{path}: its name and its folder's give two parts. Rename one, or {_CURE}.")
        if {TRAIN, TEST} <= parts[path] and own[path]:
            raise DataProviderException(f"{path}: is named for both training and tests. Rename it, or {_CURE}.")
    return parts
