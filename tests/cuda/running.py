"""Runs an engine or a command on a card, and keeps what it says."""

import shlex
import subprocess
import sys

from gpumodel.engine import Supervisor
from tests.cuda.nets import NET, pixel_batch
from tests.helpers.backends import arrays_of, run, state_of

T4, A100 = "T4 75 40", "A100 80 108"
MINI = 8


class Listener(Supervisor):
    def __init__(self):
        self.notes = []

    def tell(self, note):
        self.notes.append(note.text)


def notes_of(engine):
    """Since the last call."""
    notes, engine.supervisor.notes = engine.supervisor.notes, []
    return notes


def trained(engine, cases=3 * MINI):
    return run(engine, pixel_batch(cases)).costs | arrays_of(state_of(engine, NET))


def command(line):
    done = subprocess.run([sys.executable, "-m", "gpumodel", *shlex.split(line)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr
