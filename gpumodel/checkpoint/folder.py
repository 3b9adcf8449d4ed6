"""A run folder: it writes checkpoints atomically, and deletes only those that its run wrote."""

import errno
import filecmp
import os
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

from gpumodel.checkpoint.contents import Checkpoint, CheckpointError
from gpumodel.checkpoint.loading import BEST_LINK, checkpoint_files, name_order
from gpumodel.checkpoint.lock import FolderLock
from gpumodel.checkpoint.snapshot import Snapshot
from providers.atomic import replacing, sync

UNFINISHED_FILE = ".unfinished"
ALWAYS_KEPT = 2  # so that there is one to fall back on


class RunFolder:
    def __init__(self, path: Path, must_be_new: bool = False) -> None:
        """Makes and locks the folder. With `must_be_new`, a name that is taken gets a number added."""
        self._own: dict[str, int] = {}  # name to modification time, oldest first; a file changed since is not ours
        try:
            self._made = must_be_new or not path.exists()
            path.parent.mkdir(parents=True, exist_ok=True)
            self.path = _make_new_folder(path) if must_be_new else path
            self.path.mkdir(exist_ok=True)
            self._location = self.path.resolve()  # the working directory may change
            sync(self._location.parent)
            if not os.access(self.path, os.R_OK | os.W_OK | os.X_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            self._lock = FolderLock(self.path)
            self._try_writing()
        except OSError as error:
            raise CheckpointError(
                f"Checkpoints cannot be saved in {path}: {error.strerror}. "
                "Name a folder that you can write to with --save-file, or its parent with --save-path."
            ) from error

    def _try_writing(self) -> None:
        """Writes one byte, since a full disk or a spent quota still lets empty files be made."""
        self._clear_unfinished()
        try:
            try:
                (self._location / UNFINISHED_FILE).write_bytes(b"\0")
            finally:
                self._clear_unfinished()
        except OSError:
            self.close()
            raise

    def adopt(self, checkpoint: Checkpoint, keep: bool = False) -> None:
        """Takes over the run's earlier checkpoints, if they are still where it wrote them. `keep` spares this one."""
        if checkpoint.folder != str(self._location) or checkpoint.is_renamed:
            return
        self._own = {name: time for name, time in checkpoint.earlier.items() if name_order(name)}
        if checkpoint.from_folder and not keep:  # a file that the user picked out by name stays for good
            self._own[checkpoint.name] = self._modified(checkpoint.name)

    def write(self, snapshot: Snapshot, max_bytes: int, keep_last: int | None = None) -> Path:
        """Returns once the checkpoint would survive a power cut."""
        try:
            self._own = {name: time for name, time in self._own.items() if self._modified(name) == time}
            name = self._free_name(snapshot.name)
            earlier = {other: time for other, time in self._own.items() if other != name}
            with replacing(self._location / name, UNFINISHED_FILE) as file:
                snapshot.write(file, str(self._location), earlier, name)
            self._own = earlier | {name: self._modified(name)}
            self.prune(max_bytes, keep_last)
        except OSError as error:
            raise CheckpointError(
                f"Checkpoint {self.path / snapshot.name} could not be written: {error.strerror}. "
                "Earlier checkpoints are intact. Free some space, or resume with --save-file on another disk."
            ) from error
        return self.path / name

    def close(self) -> None:
        with suppress(OSError):
            self._lock.release()
            if self._made:
                self._location.rmdir()  # works only if the run left nothing

    def _clear_unfinished(self) -> None:
        with suppress(OSError):
            (self._location / UNFINISHED_FILE).unlink()

    def _modified(self, name: str) -> int:
        try:
            return (self._location / name).lstat().st_mtime_ns
        except FileNotFoundError:
            return -1

    def _free_name(self, wanted: str) -> str:
        names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
        return next(name for name in names if name in self._own or not os.path.lexists(self._location / name))

    def prune(self, max_bytes: int, keep_last: int | None) -> None:
        """Deletes the run's oldest checkpoints, but never its best. `keep_last` replaces the limit on size."""
        self._own = {name: time for name, time in self._own.items() if self._modified(name) == time}
        best = os.path.realpath(self._location / BEST_LINK)
        sizes = {name: (self._location / name).stat().st_size for name in self._own}
        total = sum(sizes.values())
        for name in list(self._own)[: -(keep_last or ALWAYS_KEPT)]:
            if total <= max_bytes and not keep_last:
                break
            if str(self._location / name) == best:
                continue
            (self._location / name).unlink(missing_ok=True)
            del self._own[name]
            total -= sizes[name]


class CheckpointWriter(threading.Thread):
    """Writes a checkpoint while training goes on. It is no daemon, so that a failing process still finishes it."""

    def __init__(self, folder: RunFolder, snapshot: Snapshot, max_bytes: int, keep_last: int | None = None) -> None:
        arguments = folder, snapshot, max_bytes, keep_last
        super().__init__(target=self._write, args=arguments, name="checkpoint writer", daemon=False)
        self._outcome: Path | Exception

    def _write(self, folder: RunFolder, snapshot: Snapshot, max_bytes: int, keep_last: int | None) -> None:
        try:
            self._outcome = folder.write(snapshot, max_bytes, keep_last)
        except Exception as error:
            self._outcome = error

    def result(self) -> Path:
        """Waits, then returns the file or raises what went wrong."""
        self.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


def mark_best(checkpoint: Path) -> None:
    """Points the folder's link at it, in one step. A file there stays, unless it only repeats a checkpoint."""
    link, unfinished = checkpoint.with_name(BEST_LINK), checkpoint.with_name(f".{BEST_LINK}{UNFINISHED_FILE}")
    if link.exists() and not link.is_symlink() and not _is_copy(link):
        raise FileExistsError(f"{link} is not this run's, so the best checkpoint is not kept. Rename it.")
    unfinished.unlink(missing_ok=True)
    unfinished.symlink_to(checkpoint.name)
    unfinished.replace(link)
    sync(link.parent)


def _is_copy(file: Path) -> bool:
    """Whether a file repeats a checkpoint, which is what scp and zip make of a link."""
    return any(filecmp.cmp(file, other, shallow=False) for other in checkpoint_files(file.parent))


def _make_new_folder(wanted: Path) -> Path:
    path, number = wanted, 1
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            number += 1
            path = wanted.with_name(f"{wanted.name}_{number}")
        else:
            return path
