"""Runs commands in processes of their own, one at a time on each device."""

import math
import os
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from gpumodel.errors import RunStopped

KEEPER = Path(__file__).with_name("keeper.py")
GRACE_SECONDS = 30.0  # for a run to save its checkpoint
TICK_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    number: int
    command: Sequence[str]
    log: Path


@dataclass(frozen=True)
class Ending:
    job: Job
    status: int  # negative: the signal that killed it
    out_of_time: bool
    trouble: str = ""  # why it could not be started


class _KeptProcess:
    def __init__(self, job: Job, device: Sequence[str], limit: float, grace: float) -> None:
        self.job = job
        self.device = device
        self._deadline = time.monotonic() + limit
        self._out_of_time = False
        # In a session of its own, Ctrl-C does not reach it, and it gets exactly one request to stop.
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", KEEPER, job.log, str(grace), *job.command, *device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._keeper.stdin and self._keeper.stdout
        self._lifeline, self._answer = self._keeper.stdin, self._keeper.stdout

    def fileno(self) -> int:
        """For `select`: it becomes readable once the command has ended."""
        return self._answer.fileno()

    def ask_to_stop(self) -> None:
        self._lifeline.close()

    def stop_if_late(self) -> None:
        if time.monotonic() > self._deadline:
            self._out_of_time = True
            self.ask_to_stop()

    def kill(self) -> None:
        if self._keeper.returncode is None:  # until it is waited for, no other process can have its id
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()
        self._lifeline.close()
        self._answer.close()

    def wait(self) -> Ending:
        answer = self._answer.read().decode(errors="replace")
        self.kill()
        try:
            return Ending(self.job, int(answer or -signal.SIGKILL), self._out_of_time)
        except ValueError:
            return Ending(self.job, 1, self._out_of_time, answer)


def run_jobs(
    jobs: Sequence[Job],
    devices: Sequence[Sequence[str]],
    on_end: Callable[[Ending], None],
    on_tick: Callable[[list[Job]], None],
    *,
    limit: float = math.inf,
    grace: float = GRACE_SECONDS,
) -> None:
    """Runs each job on the next free device, which is the words that are added to its command.

    On an exception, the running jobs get time to save, and `on_end` is not called for them.
    """
    waiting, free = deque(jobs), deque(devices)
    running: list[_KeptProcess] = []
    try:
        while waiting or running:
            while waiting and free:
                running.append(_KeptProcess(waiting.popleft(), free.popleft(), limit, grace))
            on_tick([process.job for process in running])
            for process in select.select(running, [], [], TICK_SECONDS)[0]:
                running.remove(process)
                free.append(process.device)
                on_end(process.wait())
            for process in running:
                process.stop_if_late()
    finally:
        _stop(running)


def _stop(running: Sequence[_KeptProcess]) -> None:
    try:
        for process in running:
            process.ask_to_stop()
        for process in running:
            select.select([process], [], [])
    finally:  # a second Ctrl-C cuts the wait short
        for process in running:
            process.kill()


@contextmanager
def signals_raise() -> Iterator[None]:
    """Turns the signals that end a process into RunStopped, so jobs can save. Under nohup, SIGHUP stays ignored."""

    def stop(number: int, _frame: FrameType | None) -> None:
        raise RunStopped(signal.Signals(number))

    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    earlier = {number: signal.signal(number, stop) for number in [signal.SIGINT, signal.SIGTERM, *hang_up]}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
