"""What an entry point does first. It needs only the standard library, so any Python 3 gets this far."""

import os
import shlex
import signal
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

OLDEST_PYTHON = (3, 10)
NEEDED_MODULES = ("numpy", "cffi", "safetensors", "tqdm")


def prepare_script(script: str) -> None:
    """If this Python cannot run the script, the one that `make` put beside it takes over."""
    survive_sigusr1()
    missing = [name for name in NEEDED_MODULES if find_spec(name) is None]
    if not missing and sys.version_info >= OLDEST_PYTHON:
        return
    folder = Path(script).resolve().parent
    python = folder / ".venv" / "bin" / "python"
    if python.exists() and Path(sys.prefix).resolve() != (folder / ".venv").resolve():
        os.execv(python, [str(python), *sys.argv])
    problem = f"lacks {', '.join(missing)}" if missing else "is older than Python {}.{}".format(*OLDEST_PYTHON)
    sys.exit(f"Error: {sys.executable} {problem}. To set the project up, run: make -C {shlex.quote(str(folder))}")


def survive_sigusr1() -> None:
    """The signal asks for a checkpoint. Before and after a run there is nothing to save, but by default it kills."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, lambda number, frame: None)
