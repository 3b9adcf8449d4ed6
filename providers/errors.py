"""Errors that the user can cure. The base lives here because this package imports nothing of gpumodel."""

import shlex
import shutil
import sys
from importlib.util import find_spec


class UserError(Exception):
    """An error that names the file, the place and the cure. Commands print it without a traceback."""


class DataProviderException(UserError):
    """The data, or the provider that reads it, cannot feed the net."""


def pip_command(*words: str) -> str:
    """Names this Python: the `pip` on the PATH may be another's, as `convnet.py` moves to `.venv` by itself."""
    if find_spec("pip") is None and shutil.which("uv"):  # its environments have no pip
        return shlex.join(["uv", "pip", *words, "--python", sys.executable])
    return shlex.join([sys.executable, "-m", "pip", *words])


def install_advice(*packages: str) -> str:
    return f"Install it with: {pip_command('install', *packages)}"
