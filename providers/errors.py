"""Errors that the user can cure. The base lives here because this package imports nothing of gpumodel."""

import shlex
import sys


class UserError(Exception):
    """An error that names the file, the place and the cure. Commands print it without a traceback."""


class DataProviderException(UserError):
    """The data, or the provider that reads it, cannot feed the net."""


def install_advice(*packages: str) -> str:
    """Names this Python: the `pip` on the PATH may be another's, as `convnet.py` moves to `.venv` by itself."""
    return f"Install it with: {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}"
