"""What every rank but the first does: it makes the calls that rank 0 sends."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

from gpumodel.ranks.world import CALL, FAILURE, world


@dataclass(frozen=True)
class Handle:
    """Stands for the result of an earlier call, which stays on each follower. As an argument it becomes a Future."""

    number: int


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Handle
    in_background: bool  # beside the other calls. An error waits in its result.
    forget: list[int]  # the results that rank 0 has let go of


class Follower:
    def __init__(self) -> None:
        self._results: dict[int, Future[Any]] = {}
        self._foreground = ThreadPoolExecutor(1, "engine")
        self._background = ThreadPoolExecutor(1, "loader")

    def serve(self) -> None:
        """Until rank 0 ends. Signals are left to it: a scheduler sends them to all, and saving takes every rank."""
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

    def _start(self, call: Call) -> None:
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
    """Rank 0 prints the first report that it gets, and ends all ranks."""
    world().comm.send(world().describe(error), 0, FAILURE)
    while True:
        threading.Event().wait()
