"""A model in a forked process, and in one that is ending."""

import subprocess
import sys

import pytest

from tests.helpers.running import NEW_RUN, run, write_data, write_net

USED = """
import atexit, multiprocessing, os, signal, sys, threading

last_calls = []
atexit.register(lambda: [call() for call in last_calls])  # the first handler runs last

import numpy as np
import gpumodel

signal.alarm(100)
model = gpumodel.load("run", device="cpu", threads=2)
pictures = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
before = model.predict(pictures).values

def is_as_before(_=None):
    return bool((model.predict(pictures).values == before).all())
"""

IN_A_POOL = """
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(pool.map(is_as_before, range(4))) and is_as_before())
"""
A_CHILD_ENDS = """
if not os.fork():
    signal.alarm(50)
    sys.exit()
print(os.wait()[1] == 0 and is_as_before())
"""
IN_AN_EXIT_HANDLER = "last_calls.append(lambda: print(is_as_before()))"
IN_A_DAEMON_THREAD = """
def serve():
    while is_as_before():
        served.set()

served = threading.Event()
threading.Thread(target=serve, daemon=True).start()
print(served.wait())
"""


@pytest.mark.parametrize(
    "script",
    [IN_A_POOL, A_CHILD_ENDS, IN_AN_EXIT_HANDLER, IN_A_DAEMON_THREAD],
    ids=["pool", "child", "exit handler", "daemon thread"],
)
def test_a_used_model_goes_on_working(script):
    write_data()
    write_net()
    run(NEW_RUN)
    python = [sys.executable, "-W", "ignore::DeprecationWarning"]  # of a fork beside threads
    done = subprocess.run([*python, "-c", USED + script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
