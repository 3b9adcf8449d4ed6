"""Finds and reads a checkpoint, whichever program wrote it.

In a run folder it is named `<epoch>.<batch>`, with `-2`, `-3`, ... added if another file had that name first.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpumodel.checkpoint.container import is_container
from gpumodel.checkpoint.contents import HISTORIES, MALFORMED, Checkpoint, CheckpointError, DamagedCheckpoint, name_for
from gpumodel.checkpoint.legacy import read_legacy_checkpoint
from gpumodel.checkpoint.snapshot import name_at_birth, read_own_checkpoint
from gpumodel.options import OptionsParser, PathOptionParser
from providers.paths import expand_home

BEST_LINK = "best"

_NAME = re.compile(r"([0-9]+)\.([0-9]+)(?:-([0-9]+))?")


def name_order(name: str) -> tuple[int, ...]:
    """Sorts oldest first. It is empty for a name that no checkpoint has."""
    match = _NAME.fullmatch(name)
    return tuple(map(int, match.groups("1"))) if match else ()


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that are named like checkpoints, newest first."""
    files = [path for path in folder.iterdir() if name_order(path.name) and path.is_file()]
    return sorted(files, key=lambda path: name_order(path.name), reverse=True)


def load_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Reads a file, or the newest whole checkpoint of a folder."""
    target = expand_home(path)
    try:
        return replace(_newest(target), from_folder=True) if target.is_dir() else _read(target)
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist. Name a checkpoint file or a run folder.") from None
    except MemoryError:
        raise CheckpointError(f"{path} does not fit in memory. Load it where there is more.") from None
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error}") from error


def load_for_use(path: str | os.PathLike[str]) -> Checkpoint:
    """Like `load_checkpoint`, but a run folder gives its best checkpoint if it has one."""
    best = expand_home(path) / BEST_LINK
    skipped = []
    if os.path.isfile(best):  # noqa: PTH113  A copy of the folder may hold a file in place of the link.
        try:
            checkpoint = load_checkpoint(best.parent / best.readlink() if best.is_symlink() else best)
        except DamagedCheckpoint as error:
            skipped = [str(error)]
        else:
            return replace(checkpoint, from_folder=True, is_best=True)
    elif os.path.islink(best):  # noqa: PTH114  Path's methods raise in a folder that may not be entered.
        skipped = [f"{best} leads to {best.readlink()}, which is gone."]
    checkpoint = load_checkpoint(path)
    return replace(checkpoint, skipped=skipped + checkpoint.skipped)


def position_for_use(folder: Path) -> tuple[int, ...] | None:
    """The epoch and batch of the checkpoint that `load_for_use` takes from one of our runs, by headers alone."""
    for path in [folder / BEST_LINK, *checkpoint_files(folder)]:
        with suppress(OSError, DamagedCheckpoint, *MALFORMED):
            name = name_at_birth(path)
            if path.name in (name, BEST_LINK):
                return name_order(name)[:2]
    return None


def has_newer_checkpoint(folder: Path, name: str) -> bool:
    """Copies and damaged files don't count."""
    for path in checkpoint_files(folder):
        if name_order(path.name) <= name_order(name):
            break
        try:
            if not _read(path).is_renamed:
                return True
        except DamagedCheckpoint:
            continue
        except (CheckpointError, OSError):
            return True
    return False


def _newest(folder: Path) -> Checkpoint:
    while True:
        files = checkpoint_files(folder)
        try:
            return _first_whole(folder, files)
        except FileNotFoundError:
            if checkpoint_files(folder) == files:  # or else a live run has pruned it, and we look again
                raise


def _first_whole(folder: Path, files: list[Path]) -> Checkpoint:
    """Reads the newest undamaged file. A renamed copy says nothing of how far the run came, so it comes last."""
    skipped: list[str] = []
    copies = []
    for path in files:
        try:
            checkpoint = _read(path)
        except DamagedCheckpoint as error:
            skipped.append(str(error))
            continue
        if not checkpoint.is_renamed:
            return replace(checkpoint, skipped=skipped)
        copies.append((name_order(checkpoint.name), path))
    if copies:
        return replace(_read(max(copies)[1]), skipped=skipped)
    if skipped:
        raise DamagedCheckpoint("\n".join([*skipped, f"{folder} holds no whole checkpoint. Restore one from a copy."]))
    if runs := sorted(record.parent for record in folder.glob("*/run.json")):
        raise CheckpointError(f"{folder} holds no checkpoint, but it holds runs. Name one, such as {runs[-1]}.")
    raise CheckpointError(f"{folder} holds no checkpoint. Name a run folder, whose files are like 3.5, or one file.")


def _read(path: Path) -> Checkpoint:
    try:
        checkpoint = read_own_checkpoint(path) if is_container(path) else read_legacy_checkpoint(path)
        _check_state(checkpoint.model_state)
        checkpoint = replace(checkpoint, path=path)
        if path.name in (checkpoint.name, BEST_LINK) and (written_in := checkpoint.progress.get("folder")):
            _move_paths(checkpoint.op, Path(written_in), path.parent.absolute())
    except MALFORMED as error:
        raise DamagedCheckpoint(f"{path} does not have the structure of a checkpoint ({error!r}).") from error
    return checkpoint


def _move_paths(op: OptionsParser, old: Path, new: Path) -> None:
    """Lets files that lie in the run folder follow it when it is moved or copied. Another run may have its old name."""
    for option in op.options.values() if old != new else ():
        if option.parser is PathOptionParser and option.value:
            stored = Path(option.directory, option.value)
            if old in stored.parents and os.path.exists(moved := new / stored.relative_to(old)):  # noqa: PTH110
                option.value = str(moved)


def _check_state(state: dict[str, Any]) -> None:
    if not name_order(name_for(state)):
        raise ValueError("negative epoch or batch number")
    if not all(isinstance(state[key], list) for key in HISTORIES) or not all(isinstance(key, str) for key in state):
        raise TypeError("bad history or key")
