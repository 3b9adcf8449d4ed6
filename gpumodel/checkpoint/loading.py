"""Finds and reads a checkpoint, whichever program wrote it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpumodel.checkpoint.container import is_container
from gpumodel.checkpoint.errors import MALFORMED, CheckpointError, DamagedCheckpoint
from gpumodel.checkpoint.history import HISTORIES
from gpumodel.checkpoint.legacy import read_legacy_checkpoint
from gpumodel.checkpoint.names import BEST_LINK, checkpoint_files, name_for, name_order
from gpumodel.checkpoint.snapshot import name_at_birth, read_own_checkpoint
from providers.paths import expand_home

Checkpoint = dict[str, Any]


def load_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Reads a file, or the newest whole checkpoint of a folder. The result has:

    model_state, op  the state, and an `OptionsParser` with the stored values
    written_by       "gpumodel", "cuda-convnet1" or "cuda-convnet2"
    path             the file that was read
    from_folder      whether the caller named its folder
    skipped          a message for each newer file that could not be read
    progress         the driver's record of an unfinished batch or test
    name, folder     where it was written, which tells it from a copy
    earlier          the modification time of each older checkpoint that the run still kept
    """
    target = expand_home(path)
    try:
        if target.is_dir():
            return _newest(target) | {"from_folder": True}
        return _read(target) | {"from_folder": False}
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist. Name a checkpoint file or a run folder.") from None
    except MemoryError:
        raise CheckpointError(f"{path} does not fit in memory. Load it where there is more.") from None
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error}") from error


def load_for_use(path: str | os.PathLike[str]) -> Checkpoint:
    """Like `load_checkpoint`, but a run folder gives its best checkpoint if it has one. `is_best` says that it did."""
    best = expand_home(path) / BEST_LINK
    skipped = []
    if os.path.isfile(best):  # noqa: PTH113  A copy of the folder may hold a file in place of the link.
        try:
            checkpoint = load_checkpoint(best.parent / best.readlink() if best.is_symlink() else best)
        except DamagedCheckpoint as error:
            skipped = [str(error)]
        else:
            return checkpoint | {"from_folder": True, "is_best": True}
    elif os.path.islink(best):  # noqa: PTH114  Path's methods raise in a folder that may not be entered.
        skipped = [f"{best} leads to {best.readlink()}, which is gone."]
    checkpoint = load_checkpoint(path)
    return checkpoint | {"skipped": skipped + checkpoint["skipped"], "is_best": False}


def position_for_use(folder: Path) -> tuple[int, ...] | None:
    """The epoch and batch of the checkpoint that `load_for_use` takes from one of our runs, by headers alone."""
    for path in [folder / BEST_LINK, *checkpoint_files(folder)]:
        with suppress(OSError, DamagedCheckpoint, *MALFORMED):
            name = name_at_birth(path)
            if path.name in (name, BEST_LINK):
                return name_order(name)[:2]
    return None


def is_renamed(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint["path"].name != checkpoint["name"])


def has_newer_checkpoint(folder: Path, name: str) -> bool:
    """Copies and damaged files don't count."""
    for path in checkpoint_files(folder):
        if name_order(path.name) <= name_order(name):
            break
        try:
            if not is_renamed(_read(path)):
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
    """A renamed copy says nothing about how far the run came, so it serves only if nothing else does."""
    skipped: list[str] = []
    copies = []
    for path in files:
        try:
            checkpoint = _read(path)
        except DamagedCheckpoint as error:
            skipped.append(str(error))
            continue
        if not is_renamed(checkpoint):
            return checkpoint | {"skipped": skipped}
        copies.append((name_order(checkpoint["name"]), path))
    if copies:
        return _read(max(copies)[1]) | {"skipped": skipped}
    if skipped:
        raise DamagedCheckpoint("\n".join([*skipped, f"{folder} holds no whole checkpoint. Restore one from a copy."]))
    raise CheckpointError(f"{folder} holds no checkpoint. Name a run folder, whose files are like 3.5, or one file.")


def _read(path: Path) -> Checkpoint:
    try:
        checkpoint = read_own_checkpoint(path) if is_container(path) else read_legacy_checkpoint(path)
        _check_state(checkpoint["model_state"])
    except MALFORMED as error:
        raise DamagedCheckpoint(f"{path} does not have the structure of a checkpoint ({error!r}).") from error
    return checkpoint | {"path": path, "skipped": []}


def _check_state(state: dict[str, Any]) -> None:
    if not name_order(name_for(state)):
        raise ValueError("negative epoch or batch number")
    if not all(isinstance(state[key], list) for key in HISTORIES) or not all(isinstance(key, str) for key in state):
        raise TypeError("bad history or key")
