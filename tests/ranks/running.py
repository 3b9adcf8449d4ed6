"""Real ranks on a small net, and the one-process run to hold them against."""

import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpumodel.ranks.launcher import MPI_DEFAULTS, find_mpirun
from providers import save_pickle
from tests.helpers.batch_folders import encode
from tests.helpers.processes import processes_naming, wait_until
from tests.helpers.running import CASES, CONV, COST, DEVICE, HEAD, INPUTS, NEW_RUN, RATES, run, saved, write_net
from tests.helpers.tiny_runs import ENVIRONMENT, ROOT

CONVNET = ROOT / "convnet.py"
SCRIPT = Path(__file__).with_name("script.py")

# Batches of 50 in minibatches of 8 end with 2 cases, which is fewer than 3 ranks.
RUN = f"{NEW_RUN} --inner-size 6 --test-freq 1"
ENDLESS = f"{RUN} --epochs 100000"


def write_dropout_net():
    layers = f"{INPUTS} [conv] {CONV} inputs=data neuron=relu [drop] type=dropout2 inputs=conv"
    write_net(f"{layers} {HEAD.format('drop')} {COST}", f"{RATES} [drop] keep=0.7")


def write_jpegs():
    """In place of the batches that are there."""
    rng = np.random.default_rng(1)
    for number in range(1, 5):
        images = rng.integers(256, size=(CASES, 8, 10, 3), dtype=np.uint8)
        labels = rng.integers(3, size=(CASES, 1)).tolist()
        save_pickle(f"data/data_batch_{number}", {"data": list(map(encode, images)), "labels": labels})
    meta = {"label_names": list("abc"), "num_vis": 192, "batch_size": CASES, "data_mean": np.full((192, 1), 128.0)}
    save_pickle("data/batches.meta", meta)


def mpirun(ranks):
    return [find_mpirun(), "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]


@contextmanager
def launch(line, script=CONVNET, starter=(), verb=None, **variables):
    """Every process is marked by its --name, and none may outlive the test."""
    mark = f"{Path.cwd().name}-{Path.cwd().parent.name}"
    program = ["-m", "gpumodel", verb] if verb else [str(script)]
    command = [*starter, sys.executable, *program, *shlex.split(f"{DEVICE} {line} --name {mark}")]
    leftovers = dict.fromkeys(("OMPI_MCA_btl_sm_backing_directory", "PRTE_MCA_prte_tmpdir_base"), str(Path.cwd()))
    environment = ENVIRONMENT | (MPI_DEFAULTS if starter else {}) | leftovers | variables
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
    wait_until(lambda: not processes_naming(mark))


def complete(line, **settings):
    """The exit status, the log and the errors."""
    with launch(line, **settings) as process:
        log, errors = process.communicate(timeout=100)
        return process.returncode, log, errors


def succeed(line, **settings):
    status, log, errors = complete(line, **settings)
    assert (status, errors) == (0, "")
    return log


def assert_as_one_process(line, folder="run", **settings):
    run(f"{line} --save-file alone", **settings)
    assert_close(saved(folder), saved("alone"))


def assert_close(found, expected):
    """To rounding, in every number that is stored."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            assert_close(found[key], value)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=0))
    else:
        assert found == expected
