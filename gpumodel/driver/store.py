"""Chooses a run's folder, and sees its checkpoints onto the disk one at a time."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpumodel.checkpoint import Checkpoint, CheckpointError, CheckpointWriter, RunFolder, Snapshot, has_newer_checkpoint
from gpumodel.observers.events import CheckpointSaved, Event, Notice
from gpumodel.runs import RunRecordError
from gpumodel.runs.foreign import make_room


class CheckpointStore:
    """Writes a run's checkpoints. It touches no file until it is opened, so a run that only tests needs no folder."""

    def __init__(self, new_path: Path, loaded: Checkpoint | None, notify: Callable[[Event], None]) -> None:
        """`new_path` is the folder for a run that has none yet."""
        self._new_path, self._notify = new_path, notify
        self._loaded = loaded
        self._folder: RunFolder | None = None
        self._writer: CheckpointWriter | None = None
        self._limits: tuple[int, int | None] = 0, None
        self.last_saved: Path | None = None
        self.keeps_loaded = False  # a launch trained to its end there, so a longer run must not delete it

    @property
    def latest(self) -> Path | None:
        return self.last_saved or (self._loaded.path if self._loaded else None)

    @property
    def saved_folder(self) -> Path | None:
        return self.last_saved.parent if self.last_saved else None

    def is_branch(self, folder: Path) -> bool:
        """Whether the latest checkpoint is another folder's."""
        return self.latest is not None and self.latest.parent.resolve() != folder.resolve()

    def open(self, path: Path, trains: bool, force: bool) -> Path:
        """Locks the folder, unless it is open already, and returns its path. A branch gets another than `path`."""
        if self._folder is None:
            folder = self._take_folder(path, trains)
            try:
                if trains:  # a test writes no records
                    make_room(folder.path, self.latest is not None and not self.is_branch(folder.path), force)
            except RunRecordError:
                folder.close()
                raise
            self._folder = folder
        return self._folder.path

    def _take_folder(self, path: Path, trains: bool) -> RunFolder:
        if self.last_saved:  # this model has run before
            return _locked(path, self.last_saved.name)
        loaded = self._loaded
        if not (loaded and loaded.path) or loaded.path.parent.resolve() != path.resolve():
            return RunFolder(path, must_be_new=True) if path == self._new_path else _locked(path, "")

        if not loaded.from_folder:
            if loaded.is_renamed:
                return self._branch(self._new_path, f"{loaded.path} is a renamed copy")
            if has_newer_checkpoint(path, loaded.name):
                beside = path.resolve().with_name(f"{path.resolve().name}_from_{loaded.name}")
                return self._branch(beside, f"{path} holds newer checkpoints than {loaded.name}")
        folder = _locked(path, loaded.name)
        folder.adopt(loaded, keep=self.keeps_loaded and trains)
        return folder

    def _branch(self, path: Path, reason: str) -> RunFolder:
        folder = RunFolder(path, must_be_new=True)
        self._notify(Notice(f"{reason}, so this run branches into {folder.path}."))
        return folder

    def write(self, snapshot: Snapshot, max_bytes: int, keep_last: int | None) -> CheckpointWriter:
        """Starts to write into the open folder. The limits say how many older checkpoints stay."""
        assert self._folder
        self.wait()
        self._limits = max_bytes, keep_last
        self._writer = CheckpointWriter(self._folder, snapshot, *self._limits)
        self._writer.start()
        return self._writer

    def poll(self) -> None:
        if self._writer and not self._writer.is_alive():
            self.wait()

    def wait(self) -> None:
        """Announces the checkpoint under way once it is on disk, or raises why it is not."""
        writer, self._writer = self._writer, None
        if writer:
            self.last_saved = writer.result()
            self._notify(CheckpointSaved(self.last_saved))
            if self._folder and not self._writer:
                with suppress(OSError):  # an observer may have made it the best, which frees the one that was
                    self._folder.prune(*self._limits)

    def close(self) -> None:
        try:
            self.wait()
        finally:
            folder, self._folder = self._folder, None
            if folder:
                folder.close()


def _locked(path: Path, newest_known: str) -> RunFolder:
    folder = RunFolder(path)
    if has_newer_checkpoint(path, newest_known):
        folder.close()
        raise CheckpointError(f"Another run has saved checkpoints in {path}. Resume from them, or use another folder.")
    return folder
