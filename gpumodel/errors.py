"""The errors that the user can cure, and how errors and warnings reach the command line."""

import os
import signal
import sys
from functools import cache
from types import TracebackType
from typing import TextIO

from providers.errors import UserError, install_advice

__all__ = [
    "ModelStateException",
    "RunStopped",
    "UserError",
    "hide_tracebacks_of_user_errors",
    "install_advice",
    "report_error",
    "warn",
    "write_through",
]


class ModelStateException(UserError):
    """The model's state doesn't allow what was asked."""


class RunStopped(UserError):
    """A signal stopped the run."""

    def __init__(self, signal: signal.Signals) -> None:
        super().__init__(f"Stopped by {signal.name}.")
        self.signal = signal


def write_through(stream: TextIO | None, text: str) -> bool:
    """Writes and flushes, or returns False. A closed pipe or terminal must not end a run, nor upset its exit."""
    if stream is None:  # the process was started without it
        return False
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, stream.fileno())
        os.close(nowhere)
        return False
    return True


def warn(text: str) -> None:
    write_through(sys.stderr, f"Warning: {text}\n")


def report_error(error: UserError) -> int:
    """Prints the error and returns the exit status for it."""
    if isinstance(error, RunStopped):
        write_through(sys.stderr, f"{error}\n")
        return 128 + error.signal
    write_through(sys.stderr, f"Error: {error}\n")
    return 1


@cache
def hide_tracebacks_of_user_errors() -> None:
    """Has an uncaught UserError print only its message. Scripts written for cuda-convnet catch nothing."""
    earlier_hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            error = RunStopped(signal.SIGINT)
        if isinstance(error, UserError):
            report_error(error)
        else:
            earlier_hook(kind, error, traceback)

    sys.excepthook = report
