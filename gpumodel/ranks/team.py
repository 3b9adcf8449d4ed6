"""Rank 0 sends calls and the other ranks make them. All ranks end when any one does."""

import atexit
import itertools
import os
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from gpumodel.errors import report_error
from gpumodel.ranks.launcher import Launcher, RankError
from gpumodel.ranks.world import ANSWER, CALL, FAILURE, world

WATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Handle:
    """Stands for the result of an earlier call, which stays on each follower. As an argument it becomes a Future."""

    number: int


@dataclass(frozen=True)
class RemoteCall:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Handle
    in_background: bool  # beside the other calls. An error waits in its result.
    forget: list[int]  # the results that rank 0 has let go of


class Team:
    """Rank 0's hold on the other ranks."""

    def __init__(self) -> None:
        self.world = world()
        self._followers = range(1, self.world.size)
        self._numbers = itertools.count()
        self._forgotten: deque[int] = deque()
        self._sending = threading.RLock()
        self._verdict = threading.Lock()  # taken for good by the one failure that is reported
        self._failure: BaseException | None = None
        self._process = os.getpid()
        self._ending = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="rank watcher", daemon=True)
        self._launcher = Launcher()
        self._watcher.start()
        atexit.register(self._end)

    @property
    def has_real_output(self) -> bool:
        """Whether the standard streams are the user's. mpirun gives a rank a terminal even in place of a file."""
        return self._launcher.is_ours

    @property
    def starter(self) -> list[str]:
        """What a command needs in front, to start as many ranks."""
        if self._launcher.is_ours:
            return []
        by_slurm = "SLURM_STEP_NUM_TASKS" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ
        return ["srun" if by_slurm else "mpirun", "-n", str(self.world.size)]

    def call(self, function: Callable[..., Any], *arguments: Any, in_background: bool = False) -> Handle:
        """Has each follower call the function, and does not wait. They keep the result while its handle lives."""
        handle = Handle(next(self._numbers))
        weakref.finalize(handle, self._forgotten.append, handle.number)
        with self._sending:
            forget = [self._forgotten.popleft() for _ in range(len(self._forgotten))]
            self._send(RemoteCall(function, arguments, handle, in_background, forget))
        return handle

    def _send(self, call: RemoteCall | None) -> None:
        for rank in self._followers:
            self.world.comm.send(call, rank, CALL)

    def answers(self) -> list[Any]:
        return [self.world.receive(rank, ANSWER) for rank in self._followers]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Encloses what the ranks do at the same time. An error in it ends them all, or they might wait for ever."""
        if self._failure:
            raise RankError("The ranks cannot go on after an error. Start the run again from its last checkpoint.")
        try:
            yield
        except BaseException as error:
            self._verdict.acquire()
            self._failure = error  # its traceback keeps the device, whose release might wait for the others
            atexit.register(self._abort)  # so that it comes before all else at the exit
            raise

    def _watch(self) -> None:
        """Ends all ranks if one fails. It has a thread, since the main one may be waiting for that very rank."""
        while not self._ending.wait(WATCH_SECONDS):
            if self._launcher.is_gone():
                self.world.comm.Abort(1)
            if self.world.comm.Iprobe(tag=FAILURE) and self._verdict.acquire(blocking=False):
                report_error(RankError(self.world.comm.recv(tag=FAILURE)))
                self._abort()

    def _abort(self) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        self._launcher.confirm_end()
        self.world.comm.Abort(1)

    def _end(self) -> None:
        if os.getpid() != self._process:  # a provider's forked loader
            return
        self._send(None)
        self.world.meet()
        self._ending.set()
        self._watcher.join()
        self._launcher.confirm_end()


class Follower:
    """What every rank but the first runs: it makes the calls that rank 0 sends."""

    def __init__(self) -> None:
        self._results: dict[int, Future[Any]] = {}
        self._foreground = ThreadPoolExecutor(1, "engine")
        self._background = ThreadPoolExecutor(1, "loader")

    def serve(self) -> None:
        """Makes calls until rank 0 ends. Signals are left to rank 0, since saving takes every rank."""
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1:
            signal.signal(number, signal.SIG_IGN)
        try:
            while call := world().receive(0, CALL):
                self._start(call)
        except Exception as error:
            _report(error)
        self._background.shutdown(cancel_futures=True)
        self._foreground.shutdown()
        self._results.clear()
        world().meet()

    def _start(self, call: RemoteCall) -> None:
        for number in call.forget:
            self._results.pop(number, None)
        arguments = [self._results[value.number] if isinstance(value, Handle) else value for value in call.arguments]
        if call.in_background:
            future = self._background.submit(call.function, *arguments)
        else:
            future = self._foreground.submit(_call_or_report, call.function, arguments)
        self._results[call.result.number] = future


def _call_or_report(function: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        return function(*arguments)
    except BaseException as error:
        _report(error)


def _report(error: BaseException) -> NoReturn:
    """Sends the error to rank 0, which prints the first that it gets and ends all ranks."""
    world().comm.send(world().describe(error), 0, FAILURE)
    while True:
        threading.Event().wait()
