"""Times processes in turns.

A contestant works without end, and tells of each piece of work that it has finished. Between its turns it is
suspended, so it compiles only once, and none of its threads takes a core from the others.
"""

import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from harness.results import Entry

ROOT = Path(__file__).resolve().parents[2]


class NotTimed(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class Contestant:
    name: str
    command: Sequence[str]
    # Fills in the entry from the output. Yields once when the process is warm, and then each piece's count of images.
    read: Callable[[Iterable[str], Entry], Iterator[int]]
    environment: Mapping[str, str] | None = None
    queues_work: bool = False  # on a GPU, which goes on with it while the process is suspended


class Runner:
    def __init__(self, contestant: Contestant) -> None:
        self.entry, self._contestant = Entry(), contestant
        self._process = subprocess.Popen(
            contestant.command, cwd=ROOT, env=contestant.environment, stdout=subprocess.PIPE, text=True
        )
        self._pieces = contestant.read(self._process.stdout or (), self.entry)

    def warm_up(self) -> None:
        self._attempt(self._next_piece)

    def take_turn(self, seconds: float) -> None:
        """A turn ends with a piece of work, and so the next begins with one."""
        self._attempt(lambda: self.entry.rates.append(self._rate(seconds)))

    def _attempt(self, work: Callable[[], object]) -> None:
        if self.entry.failure:
            return
        self._process.send_signal(signal.SIGCONT)
        try:
            work()
        except NotTimed as reason:
            self.entry.failure, self.entry.rates = str(reason), []
        self._process.send_signal(signal.SIGSTOP)

    def _rate(self, seconds: float) -> float:
        if self._contestant.queues_work:
            self._next_piece()
        start, images = time.perf_counter(), 0
        while not images or time.perf_counter() - start < seconds:
            images += self._next_piece()
        return images / (time.perf_counter() - start)

    def _next_piece(self) -> int:
        if (images := next(self._pieces, None)) is None:
            raise NotTimed(f"it ended with status {self._process.wait()}")
        return images

    def close(self) -> None:
        with self._process:
            self._process.kill()


def race(contestants: Sequence[Contestant], rounds: int, seconds: float) -> dict[str, Entry]:
    """Each round gives every contestant a turn of at least that long. One that fails stops no other."""
    with ExitStack() as stack:
        runners = []
        for contestant in contestants:
            runners.append(stack.enter_context(closing(Runner(contestant))))
            runners[-1].warm_up()
        for _ in range(rounds):
            for runner in runners:
                runner.take_turn(seconds)
    return {contestant.name: runner.entry for contestant, runner in zip(contestants, runners, strict=True)}
