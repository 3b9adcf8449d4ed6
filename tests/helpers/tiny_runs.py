"""Runs the tiny model, in this process or in a real one."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

from gpumodel import IGPUModel
from tests.helpers.tiny import SCRIPT, Tiny

ROOT = SCRIPT.parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
ENVIRONMENT |= {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
RECORDS = {"run.json", "metrics.jsonl", "gpumodel.log", "sources"}
RANGES = "--train-range 1-3 --test-range 4-6"
NEW_RUN = f"{RANGES} --epochs 3 --test-freq 2 --test-one 1 --seed 7 --save-file run"


def make(line, model=Tiny):
    return model(*IGPUModel.parse_options(model.get_options_parser(), shlex.split(line)))


def train(line, model=Tiny):
    made = make(line, model)
    made.run()
    return made


def outcome(path):
    """All that must not depend on where a run was broken."""
    state = IGPUModel.load_checkpoint(path)["model_state"]
    return state["weights"].tolist(), state["train_outputs"], state["test_outputs"]


@cache
def unbroken(extra=""):
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        train(f"{NEW_RUN} {extra} --save-file {shlex.quote(folder)}")
        return outcome(folder)


def files(folder="run"):
    """All but the records that every run writes."""
    return sorted(path.name for path in Path(folder).iterdir() if path.name not in RECORDS)


@contextmanager
def launch(line, script=SCRIPT, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, str(script), *shlex.split(line)]
    with subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes | settings) as process:
        try:
            yield process
        finally:
            process.kill()


def complete(line, script=SCRIPT):
    """The exit status, the log and the errors."""
    with launch(line, script) as process:
        log, errors = process.communicate(timeout=50)
        return process.returncode, log, errors


def read_until(stream, text):
    for line in stream:
        if text in line:
            return line
    raise AssertionError(f"the run ended without {text!r}")
