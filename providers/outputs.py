"""The one rule for a result that goes where the user says.

A command replaces only what it wrote there itself and nobody has changed since. Anything else takes `--force`, and a
checkpoint or one of the command's inputs is never replaced. To know its own, it keeps a receipt for each output in
the user's state folder, so nothing is added to the output or beside it.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from providers.atomic import replacing, staging
from providers.errors import UserError
from providers.paths import expand_home
from providers.pickles import StrPath, opening_bytes

RECEIPT_HEADER = {"format": "gpumodel-receipt", "version": 1}
CHECKPOINT_START = b'{"__metadata__":{"format":"gpumodel-checkpoint"'  # after the header's length, of 8 bytes
PICKLE_STARTS = (b"\x80", b"(dp", b"}")


class OutputError(UserError):
    """The place that the user named for a result is taken, or cannot be written."""


class OutputPath:
    """A file or folder that a command is going to write. Make it before the slow work: it refuses at once.

    `command` names the writer as a message should, such as "gpumodel predict". `inputs` are the files and folders that
    it reads. `force_option` is how the user asks for `force`. `source` says what the content is made from, for
    `is_current`.
    """

    def __init__(
        self,
        path: StrPath,
        command: str,
        *,
        force: bool = False,
        inputs: Iterable[StrPath] = (),
        is_folder: bool = False,
        force_option: str = "--force",
        source: str = "",
    ) -> None:
        self.path = expand_home(path)
        self._target = _real(self.path)  # a link stays, and what it leads to is judged and written
        self._command, self._force, self._force_option = command, force, force_option
        self._inputs, self._is_folder, self._source = list(map(expand_home, inputs)), is_folder, source
        with self._explaining():
            self._check()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yields a file to fill. It appears whole, or not at all. Missing folders are made."""
        with self.stage() as unfinished, unfinished.open("wb") as file:
            yield file

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Like `open`, for a writer that takes a path: it makes the file or the folder at the one that is yielded."""
        with self._explaining():
            self._target.parent.mkdir(parents=True, exist_ok=True)
            with staging(self._target) as unfinished:
                yield unfinished
                self._check()  # time has passed
                if self._is_folder:
                    self._check_nothing_else_goes(unfinished)
                receipt = self._receipt_for(unfinished)
        with suppress(OSError):  # without a receipt, the next call asks for --force
            self._receipt_path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(self._receipt_path) as file:
                file.write(json.dumps(receipt | {"source": self._source}).encode())

    def _check(self) -> None:
        path, target = self.path, self._target
        try:
            target.stat()
        except FileNotFoundError:
            return
        if not (target.is_dir() if self._is_folder else target.is_file()):
            raise OutputError(
                f"{path} exists, and is no {'folder' if self._is_folder else 'file'}. Choose another name."
            )
        folders = [_real(given) for given in self._inputs if given.is_dir()]
        if any(self._is_or_holds(given) for given in self._inputs if given.exists()):
            raise self._never("an input of this command")
        if self._is_own() or not any(file.stat().st_size for file in _files(target)):
            return
        if any(map(is_checkpoint, _files(target))):
            raise self._never("a checkpoint")
        if any(target.is_relative_to(given) for given in folders):
            raise self._never("an input of this command")
        if not self._force:
            raise OutputError(
                f"{path} exists, and is not as {self._command} wrote it. "
                f"Choose another name, or replace it with {self._force_option}."
            )

    def _is_or_holds(self, path: Path) -> bool:
        return _real(path).is_relative_to(self._target) if self._is_folder else path.samefile(self._target)

    def _check_nothing_else_goes(self, new: Path) -> None:
        """Raises if forcing would do more than replace an output of the same kind, such as empty another folder."""
        if self._target.exists() and not self._is_own():
            for entry in sorted(self._target.iterdir()):
                if not (new / entry.name).exists():
                    raise OutputError(f"{self.path} holds other files, such as {entry.name}. Name a new folder.")

    def _never(self, what: str) -> OutputError:
        verb = "holds" if self._is_folder else "is"
        link = f" (a link to {self._target})" if self.path.is_symlink() else ""
        return OutputError(f"{self.path}{link} {verb} {what}, which is never replaced. Choose another name.")

    def is_current(self) -> bool:
        """Whether what is there now was written by the same command from the same source."""
        return self._is_own() and self._stored_receipt().get("source") == self._source

    def _is_own(self) -> bool:
        receipt = self._stored_receipt()
        return bool(receipt) and all(
            receipt.get(key) == value for key, value in self._receipt_for(self._target).items()
        )

    def _stored_receipt(self) -> dict[str, object]:
        try:
            return dict(json.loads(self._receipt_path.read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}

    def _receipt_for(self, content: Path) -> dict[str, object]:
        digests = {str(file.relative_to(content)): file_digest(file) for file in _files(content)}
        return RECEIPT_HEADER | {"path": str(self._target), "command": self._command, "sha256": digests}

    @property
    def _receipt_path(self) -> Path:
        state = expand_home(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        return state / "gpumodel" / "receipts" / f"{hashlib.sha256(bytes(self._target)).hexdigest()}.json"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # of standard output, which the command wrote to meanwhile
            raise
        except OSError as error:
            raise OutputError(
                f"{self.path} cannot be written: {error.strerror or error}. Name another place."
            ) from error


def is_checkpoint(path: Path) -> bool:
    """Whether the file starts like a checkpoint of ours or of cuda-convnet, under any name."""
    start = opening_bytes(path, 256)
    is_legacy = start.startswith(PICKLE_STARTS) and (b"model_state" in start or b"OptionsParser" in start)
    return is_legacy or start[8:].startswith(CHECKPOINT_START)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links


def _files(path: Path) -> Iterator[Path]:
    return (entry for entry in (path.rglob("*") if path.is_dir() else [path]) if entry.is_file())


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
