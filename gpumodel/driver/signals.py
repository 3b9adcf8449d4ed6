"""Turns signals into requests that the loop meets at its next safe point."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1, Signals
from types import FrameType


class StopRequested(BaseException):
    """Unwinds a run that a signal stops. It is no Exception, so a provider's `except Exception` lets it pass."""

    def __init__(self, signal: Signals) -> None:
        self.signal = signal


class SignalRequests:
    def __init__(self, interrupt_batch: Callable[[], None]) -> None:
        self._interrupt_batch = interrupt_batch
        self._stop: Signals | None = None
        self._save = False
        self._batch_running = False
        self._batch_trains = False
        self._may_raise = False
        self._process = os.getpid()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Installs the handlers, which only the main thread can have. Under nohup, SIGHUP stays ignored."""
        self._stop, self._save, self._process = None, False, os.getpid()
        numbers = [SIGINT, SIGTERM, SIGUSR1] + ([] if signal.getsignal(SIGHUP) is signal.SIG_IGN else [SIGHUP])
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        earlier = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a provider's forked loader, which must stay stoppable
            if number != SIGUSR1:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            return
        if number == SIGUSR1:
            self._save = True
        else:
            self._stop = self._stop or Signals(number)
        if number == SIGINT:
            signal.signal(SIGINT, signal.SIG_DFL)  # so that a second Ctrl-C works even inside native code
        self.interrupt_if_requested()
        if self._stop and self._may_raise:
            self._may_raise = False
            self.raise_if_stopped()

    def interrupt_if_requested(self) -> None:
        if self._batch_running and (self._stop or (self._save and self._batch_trains)):
            self._interrupt_batch()

    def raise_if_stopped(self) -> None:
        if self._stop:
            raise StopRequested(self._stop)

    def take_save_request(self) -> bool:
        if not self._save:
            return False
        self._save = False
        return True

    @contextmanager
    def batch_running(self, train: bool) -> Iterator[None]:
        self._batch_trains, self._batch_running = train, True
        try:
            yield
        finally:
            self._batch_running = False

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Lets a stop raise inside work whose result a stopping run doesn't need, such as a slow load."""
        try:
            self._may_raise = True
            self.raise_if_stopped()
            yield
        finally:
            self._may_raise = False
