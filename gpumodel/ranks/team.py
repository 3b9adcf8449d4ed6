"""Rank 0's hold on the other ranks. It sends them calls, and sees that they all end when any one does."""

import atexit
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpumodel.errors import report_error
from gpumodel.ranks.errors import RankError
from gpumodel.ranks.follower import Call, Handle
from gpumodel.ranks.launcher import Launcher
from gpumodel.ranks.world import ANSWER, CALL, FAILURE, world

WATCH_SECONDS = 0.1


class Team:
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
        """mpirun gives a rank a terminal, even where its own output goes to a file."""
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
            self._send(Call(function, arguments, handle, in_background, forget))
        return handle

    def _send(self, call: Call | None) -> None:
        for rank in self._followers:
            self.world.comm.send(call, rank, CALL)

    def answers(self) -> list[Any]:
        return [self.world.receive(rank, ANSWER) for rank in self._followers]

    @contextmanager
    def together(self) -> Iterator[None]:
        """For what the ranks do at the same time. After an error in it, the others may wait for this one for ever."""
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
        """A thread, since the main one may be waiting for the very rank that has failed."""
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
