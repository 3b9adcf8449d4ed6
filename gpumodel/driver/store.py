"""Chooses a run's folder, and sees its checkpoints onto the disk one at a time."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpumodel.checkpoint import CheckpointError, CheckpointWriter, RunFolder, Snapshot, has_newer_checkpoint
from gpumodel.driver.events import CheckpointSaved, Notice
from gpumodel.runs import RunRecordError
from gpumodel.runs.foreign import make_room
from providers.paths import expand_home

if TYPE_CHECKING:
    from gpumodel.driver.model import IGPUModel


class CheckpointStore:
    """Touches no file until it is opened, so a run that only tests needs no folder."""

    def __init__(self, model: "IGPUModel") -> None:
        self._model = model
        self._folder: RunFolder | None = None
        self._writer: CheckpointWriter | None = None
        self._loaded = model.load_dic if model.load_dic and "path" in model.load_dic else None
        self._new_path = expand_home(model.save_path or "runs") / self._new_folder_name()
        self.last_saved: Path | None = None
        self.loaded_is_result = False  # a launch trained to its end there, so a longer run must not delete it

    @property
    def latest(self) -> Path | None:
        return self.last_saved or (self._loaded["path"] if self._loaded else None)

    @property
    def _limits(self) -> tuple[int, int | None]:
        return self._model.max_filesize_mb << 20, self._model.watching.keep_last

    @property
    def is_branch(self) -> bool:
        """Whether the latest checkpoint is another folder's."""
        return self.latest is not None and self.latest.parent.resolve() != self.open().path.resolve()

    def _new_folder_name(self) -> str:
        options = self._model.options
        parts = "_".join(f"{label}_{options[name].get_str_value()}" for name, label in self._model.filename_options)
        return f"{self._model.model_name}_{parts}_{time.strftime('%Y-%m-%d_%H.%M.%S')}".replace("/", "_")

    def intended_path(self) -> Path:
        if self._model.save_file_override:
            return expand_home(self._model.save_file_override)
        return self._loaded["path"].parent if self._loaded else self._new_path

    def open(self) -> RunFolder:
        if self._folder is None:
            model = self._model
            folder = self._take_folder(Path(model.save_file))
            try:
                if not model.test_only:  # which writes no records
                    is_resumed = self.latest is not None and self.latest.parent.resolve() == folder.path.resolve()
                    make_room(folder.path, is_resumed, bool(model.watching.force_replace))
            except RunRecordError:
                folder.close()
                raise
            self._folder, model.save_file = folder, str(folder.path)
        return self._folder

    def _take_folder(self, path: Path) -> RunFolder:
        if self.last_saved:  # this model has run before
            return _locked(path, self.last_saved.name)
        loaded = self._loaded
        if not loaded or loaded["path"].parent.resolve() != path.resolve():
            return RunFolder(path, must_be_new=True) if path == self._new_path else _locked(path, "")

        if not loaded["from_folder"]:
            if loaded.is_renamed:
                return self._branch(self._new_path, f"{loaded['path']} is a renamed copy")
            if has_newer_checkpoint(path, loaded["name"]):
                beside = path.resolve().with_name(f"{path.resolve().name}_from_{loaded['name']}")
                return self._branch(beside, f"{path} holds newer checkpoints than {loaded['name']}")
        folder = _locked(path, loaded["name"])
        folder.adopt(loaded, keep=self.loaded_is_result and not self._model.test_only)
        return folder

    def _branch(self, path: Path, reason: str) -> RunFolder:
        folder = RunFolder(path, must_be_new=True)
        self._model.notify(Notice(f"{reason}, so this run branches into {folder.path}."))
        return folder

    def write(self, snapshot: Snapshot) -> CheckpointWriter:
        self.wait()
        self._writer = CheckpointWriter(self.open(), snapshot, *self._limits)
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
            self._model.notify(CheckpointSaved(self.last_saved))
            if not self._writer:
                with suppress(OSError):  # an observer may have made it the best, which frees the one that was
                    self.open().prune(*self._limits)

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
