"""Runs commands one after another, each within its time, whatever became of the one before."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass

# An interrupted pytest takes a moment to say which tests had failed.
GRACE_SECONDS = 3
SKIPPED_STATUS = 77  # Automake's, for a test that cannot run here


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    command: tuple
    worth_reporting: str = "."  # a pattern for lines of its output
    most_lines: int = 12  # of those


@dataclass(frozen=True)
class Result:
    stage: Stage
    verdict: str  # passed, skipped, FAILED or TIMED OUT
    seconds: float
    output: str

    @property
    def is_bad(self):
        return self.verdict not in ("passed", "skipped")


def run_stages(stages, logs, **options):
    """Yields each one's result. The time that a stage leaves goes to the next. `options` are those of Popen."""
    spare = 0
    for stage in stages:
        log, started = logs / f"{stage.name}.log", time.monotonic()
        with log.open("w") as output:
            verdict = _run(stage.command, stage.seconds + spare, output, options)
        seconds = time.monotonic() - started
        spare = max(0, spare + stage.seconds - seconds)
        yield Result(stage, verdict, seconds, log.read_text(errors="replace"))


def _run(command, seconds, output, options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    process = subprocess.Popen(command, start_new_session=True, **streams, **options)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        _signal_all(process, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "TIMED OUT"
    finally:
        _signal_all(process, signal.SIGKILL)  # and no waiting: one that is stuck in the driver may never end
    if status < 0:
        print(f"Killed by {signal.Signals(-status).name}", file=output)
    return {0: "passed", SKIPPED_STATUS: "skipped"}.get(status, "FAILED")


def _signal_all(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
