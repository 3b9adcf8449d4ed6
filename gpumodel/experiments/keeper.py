"""Runs one command for a sweep, and sees that nothing of it outlives the sweep, even one killed by SIGKILL.

    python -I keeper.py LOG GRACE_SECONDS COMMAND...

It must lead a process group. When its standard input closes, the command is asked to stop, and killed after the grace
period. The command's exit status goes to standard output. It needs only the standard library, so it starts at once.
"""

import fcntl
import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.05


def keep(log_path: Path, grace: float, command: Sequence[str]) -> int:
    with log_path.open("ab") as log:
        with suppress(OSError):  # on a file system without locks, the run folder still keeps two runs apart
            fcntl.flock(log, fcntl.LOCK_EX)  # a killed sweep's trial may still be writing its last checkpoint
        log.truncate(0)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    while child.poll() is None:
        if select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(grace)
            child.kill()
    return child.returncode


if __name__ == "__main__":
    for number in signal.SIGTERM, signal.SIGUSR1:  # a scheduler signals every process of a job, and the run must save
        signal.signal(number, lambda *_: None)
    try:
        print(keep(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]), flush=True)
    except OSError as error:
        os.write(sys.stdout.fileno(), str(error).encode(errors="replace"))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # takes along whatever the command has forked
