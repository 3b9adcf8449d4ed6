"""Serves the run's TensorBoard on localhost for as long as the run lasts."""

import select
import subprocess
import sys
from pathlib import Path

from gpumodel.observers import events
from gpumodel.observers.base import ObservedModel, Observer

# It leaves when its input closes, and so also if the run is killed. With `notf`, it loads no TensorFlow.
SERVER = """
import os, sys, types
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
report = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
try:
    from tensorboard.program import TensorBoard
    board = TensorBoard()
    board.configure(["tensorboard", "--host=localhost", "--load_fast=false", *sys.argv[1:]])
    print(board.launch(), file=report, flush=True)
except Exception as error:
    print(" ".join(str(error).split()), file=report, flush=True)
else:
    sys.stdin.read()
os._exit(0)
"""


class BoardServer(Observer):
    """Runs TensorBoard in a process of its own. Training does not wait for it to start."""

    def __init__(self, model: ObservedModel) -> None:
        super().__init__(model)
        self._process: subprocess.Popen[str] | None = None
        self._has_reported = False

    def __exit__(self, *error: object) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()

    def notify(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder):
                self._start(folder)
            case events.RoundFinished() if not self._has_reported:
                self._report()

    def _start(self, folder: Path) -> None:
        port = self.model.watching.tensorboard_port
        arguments = [f"--logdir={folder}", f"--port={'default' if port is None else port}"]
        self._has_reported = False
        self._process = subprocess.Popen(
            [sys.executable, "-c", SERVER, *arguments],
            cwd=Path(sys.executable).parent,  # -c imports from here, so it must hold none of the user's files
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for the run
        )

    def _report(self) -> None:
        output = self._process.stdout if self._process else None
        if not output or not select.select([output], [], [], 0)[0]:
            return
        self._has_reported = True
        line = output.readline().strip()
        if line.startswith("http"):
            self.model.notify(events.Notice(f"TensorBoard is at {line}"))
        else:
            text = f"TensorBoard did not start, but training goes on: {line or 'it gave no reason'}"
            self.model.notify(events.Notice(text, warning=True))
