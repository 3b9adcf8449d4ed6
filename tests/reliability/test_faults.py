"""Faults in real runs of ConvNet. After each, the run goes on to the weights of an unbroken one."""

import os
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.runs import read_run
from providers import CIFARDataProvider
from tests.helpers.running import (
    COST,
    HEAD,
    INPUTS,
    NEW_RUN,
    assert_same_run,
    edit_batch,
    make,
    refusal,
    run,
    saved,
    write_net,
)
from tests.helpers.tiny_runs import files
from tests.reliability.running import RANDOM_RUN, complete, launch, measured, write_random_net
from tests.reliability.soak import soak

LONG_RUN = f"{RANDOM_RUN} --train-range 1-3 --test-range 4 --mini 2"
LONG_BATCH = 20_000
SIGNALLING = """
import os, time
from providers import CIFARDataProvider

class Signalling(CIFARDataProvider):
    def get_next_device_batch(self):
        if self.curr_batchnum == 3 and self.dp_params["signal"]:  # batch 2 has just been started
            time.sleep(0.01)
            os.kill(os.getpid(), self.dp_params["signal"])
        return super().get_next_device_batch()
"""


def test_kill_at_random_moments():
    soak(3)


def signalled_in_a_long_batch(number, log):
    """The exit status and all that was printed."""
    write_random_net()
    repeats = LONG_BATCH // 50
    edit_batch(2, data=lambda data: np.tile(data, repeats), labels=lambda labels: np.tile(labels, repeats))
    Path("signalling.py").write_text(SIGNALLING)

    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        if log == "none":
            os.close(1)

    line = f"{LONG_RUN} --data-provider signalling.py:Signalling --dp-param signal={number:d} --keep-last 9"
    with launch(line, preexec_fn=prepare) as process:
        if log == "closed pipe":
            process.stdout.close()
        run(f"{LONG_RUN} --save-file unbroken")
        return process.wait(50), ("" if process.stdout.closed else process.stdout.read()) + process.stderr.read()


def assert_same_weights_and_steps():
    np.testing.assert_equal(saved()["layers"], saved("unbroken")["layers"])
    assert [row[:2] for row in measured("run")] == [row[:2] for row in measured("unbroken")]


@pytest.mark.parametrize(
    ("number", "log"),
    [(signal.SIGINT, "open"), (signal.SIGINT, "closed pipe"), (signal.SIGHUP, "closed pipe"), (signal.SIGTERM, "none")],
)
def test_a_signal_saves_inside_a_batch_file(number, log):
    status, printed = signalled_in_a_long_batch(number, log)
    assert (status, "--load-file run" in printed, "Traceback" in printed) == (128 + number, True, False)
    assert (len(saved()["train_outputs"]), read_run("run").status) == (1, "interrupted")
    run("--load-file run --data-provider cifar")
    assert_same_weights_and_steps()


def test_sigusr1_saves_inside_a_batch_file_and_goes_on():
    status, printed = signalled_in_a_long_batch(signal.SIGUSR1, "open")
    assert status == 0
    assert printed.count("Saved checkpoint") in (3, 4)  # three only if the batch had not begun
    assert_same_weights_and_steps()


def test_a_write_that_the_system_refuses():
    write_random_net()
    run(RANDOM_RUN)
    before = files()
    status, errors = complete("--load-file run --epochs 3", FSIZE=Path("run/1.2").stat().st_size // 2)
    assert (status, files()) == (1, before)
    assert "Error: Checkpoint run/2.1 could not be written: File too large" in errors
    run("--load-file run --epochs 3")
    run(f"{RANDOM_RUN} --epochs 3 --save-file unbroken")
    assert_same_run("run", "unbroken")
    assert measured("run") == measured("unbroken")


def test_a_disk_that_is_full_from_the_start_costs_no_batch():
    status, errors = complete(NEW_RUN, FSIZE=0)
    assert (status, "Checkpoints cannot be saved in run" in errors, Path("run").exists()) == (1, True, False)


def test_running_out_of_memory_saves_and_says_so(monkeypatch, capsys):
    serve = CIFARDataProvider.get_next_device_batch
    monkeypatch.setattr(
        CIFARDataProvider, "get_next_device_batch", lambda self: np.empty(1 << 56) if self.batch_idx else serve(self)
    )
    assert "Out of memory" in refusal(NEW_RUN, capsys)
    assert saved()["batchnum"] == 1


def test_checkpoints_on_a_slow_disk_do_not_pile_up_in_memory(monkeypatch):
    write_net(f"{INPUTS} [wide] type=fc inputs=data outputs=10000 initW=0.0001 {HEAD.format('wide')} {COST}")
    monkeypatch.setattr(os, "fsync", lambda descriptor: time.sleep(0.03))
    model = make(f"{NEW_RUN} --mini 50 --test-freq 1 --epochs 3 --set wide.epsW=1e-9")
    tracemalloc.start()
    try:
        model.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.9 < peak / ConvNet.load_checkpoint("run")["path"].stat().st_size < 1.7
