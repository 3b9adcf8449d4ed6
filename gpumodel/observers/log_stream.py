"""Standard output during a run: whole lines, above a progress bar that a thread keeps moving."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from gpumodel.errors import write_through

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar:14}| {remaining} left{postfix}"  # short, so an echoed ^C does not wrap
TICK_SECONDS = 0.2


class TrainingBar:
    """Counts a run's training batches, and the share of the one under way."""

    def __init__(self, terminal: TextIO, total: int, done: int, share_done: Callable[[], float]) -> None:
        from tqdm import tqdm

        self._share_done, self._done = share_done, done
        self._is_training = self._has_moved = False
        self._bar = tqdm(
            total=total, initial=done, file=terminal, bar_format=BAR_FORMAT, dynamic_ncols=True, leave=False
        )
        self.pause("starting")

    def start_batch(self, title: str, batches_before: int) -> None:
        self._done, self._is_training = batches_before, True
        self._bar.set_description_str(title, refresh=False)

    def finish_batch(self, figures: str) -> None:
        self._bar.n = self._done = self._done + 1
        self._bar.set_postfix_str(figures, refresh=False)

    def pause(self, activity: str) -> None:
        """Shows a clock for work that is not training."""
        self._is_training, self._activity, self._paused_at = False, activity, time.monotonic()

    def draw(self) -> None:
        bar = self._bar
        if not self._is_training:
            clock = bar.format_interval(time.monotonic() - self._paused_at)
            bar.set_description_str(f"{self._activity} {clock}", refresh=False)
        elif share := self._share_done():
            bar.n = self._done + share
            if not self._has_moved:  # the time left goes by the pace from here on: a resume begins within a batch
                self._has_moved, bar.initial = True, bar.n
                bar.start_t = bar.last_print_t = time.time()
        bar.refresh()

    def clear(self) -> None:
        self._bar.clear()

    def close(self) -> None:
        self._bar.close()


class LogStream:
    """Stands in for `sys.stdout`: it flushes whole lines above the progress bar, and outlives a closed pipe."""

    def __init__(self, target: TextIO, copy: Callable[[str], None]) -> None:
        self.target = target
        self._copy = copy
        self._closed_early = False
        self._bar: TrainingBar | None = None
        self._bar_closed = threading.Event()
        self._unfinished = self._set_aside = ""
        self._is_within_line = False  # on the screen, where the bar would overwrite it
        self._is_muted = False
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
        """Writes at once, ahead of a line that is still being put together."""
        with self._lock:
            self._copy(text)
            if not self._is_muted:
                self.show(text)

    def show(self, text: str) -> None:
        """Like `send`, without the copy."""
        with self.bar_aside():
            if not write_through(self.target, text):
                self._closed_early = True
            self._is_within_line = not text.endswith("\n")

    def repeat_if_unread(self, text: str) -> None:
        if self._closed_early:  # as when Ctrl-C has also ended the `tee` that read the log
            write_through(sys.stderr, text)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Has what is printed go only to the copy. Other threads wait with their text."""
        with self._lock:
            earlier = self._is_muted
            if not earlier:  # each kind of text keeps its own unfinished line
                self._unfinished, self._set_aside = self._set_aside, self._unfinished
            self._is_muted = True
            try:
                yield
            finally:
                self._is_muted = earlier
                if not earlier:
                    self._unfinished, self._set_aside = self._set_aside, self._unfinished

    @contextmanager
    def bar_aside(self) -> Iterator[None]:
        with self._lock:
            if self._bar and not self._is_within_line:
                self._bar.clear()
            yield
            self._draw_bar()

    @contextmanager
    def held_bar(self) -> Iterator[TrainingBar | None]:
        """Gives the bar, if one is open, to be changed while its thread waits."""
        with self._lock:
            yield self._bar

    def open_bar(self, bar: TrainingBar) -> None:
        self._bar, self._bar_closed = bar, threading.Event()
        threading.Thread(target=self._tick, args=(self._bar_closed,), name="progress bar", daemon=True).start()

    def close_bar(self) -> None:
        with self._lock:
            bar, self._bar = self._bar, None
            self._bar_closed.set()
            if bar:
                bar.close()

    def _tick(self, closed: threading.Event) -> None:
        while not closed.wait(TICK_SECONDS):
            with self._lock:
                self._draw_bar()

    def _draw_bar(self) -> None:
        if self._bar and not self._is_within_line:
            self._bar.draw()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)
