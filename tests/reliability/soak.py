"""Kills convnet.py at random moments and starts it again: python -m tests.reliability.soak [KILLS]"""

import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpumodel.checkpoint import checkpoint_files
from tests.helpers.running import assert_same_run, saved, write_data
from tests.helpers.tiny_runs import files, read_until
from tests.reliability.running import RANDOM_RUN, complete, launch, measured, write_random_net

SECONDS_OF_TRAINING = 0.08  # at most, before a kill


def soak(kills):
    """Works in the current directory. Returns the batches trained, and the kills that came during a write."""
    write_random_net()
    delays, mid_write, start_up = random.Random(kills), 0, 0
    for kill in range(kills):
        began = time.monotonic()
        with launch(f"{RANDOM_RUN} --epochs 1000000") as process:
            if kill % 5 == 2:  # between the launch and its first checkpoint
                time.sleep(delays.uniform(0, start_up))
            else:
                read_until(process.stdout, "Saved checkpoint")
                start_up = time.monotonic() - began
                time.sleep(delays.uniform(0, SECONDS_OF_TRAINING))
                process.kill()
                process.wait()
                mid_write += Path("run/.unfinished").exists()
            process.kill()
            assert (process.wait(), process.stderr.read()) == (-signal.SIGKILL, "")

    epochs = saved()["epoch"] + 2
    for folder in "run", "unbroken":
        assert complete(f"{RANDOM_RUN} --epochs {epochs} --save-file {folder}") == (0, "")
    assert_same_run("run", "unbroken")
    assert measured("run") == measured("unbroken")
    assert files() == sorted(path.name for path in checkpoint_files(Path("unbroken")))
    return len(saved()["train_outputs"]), mid_write


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_data()
        batches, mid_write = soak(count)
    print(f"{count} kills in {batches:,} batches, {mid_write} during a write; all matches an unbroken run")
