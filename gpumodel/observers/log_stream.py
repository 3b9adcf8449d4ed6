"""Standard output during a run: whole lines, flushed one by one, above the progress bar."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from gpumodel.errors import write_through

if TYPE_CHECKING:
    from tqdm import tqdm


class LogStream:
    """Stands in for `sys.stdout`, so that what a subclass prints gets the same care. It outlives a closed pipe."""

    def __init__(self, target: TextIO, copy: Callable[[str], None]) -> None:
        self.target = target
        self._copy = copy
        self.closed_early = False
        self.bar: tqdm[NoReturn] | None = None
        self._unfinished = ""
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            if lines:
                self.send("".join(f"{line.rstrip(' ')}\n" for line in lines))
        return len(text)

    def flush(self) -> None:
        if unfinished := self.take_unfinished():
            self.send(unfinished)

    def take_unfinished(self) -> str:
        with self._lock:
            unfinished, self._unfinished = self._unfinished, ""
        return unfinished

    def end_line(self) -> None:
        if self._unfinished:
            self.write("\n")

    def send(self, text: str) -> None:
        """Goes ahead of a line that is still being put together."""
        with self._lock:
            if self.bar is not None:
                self.bar.clear()
            self._copy(text)
            if not write_through(self.target, text):
                self.closed_early = True
            if self.bar is not None and text.endswith("\n"):
                self.bar.refresh()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)
