"""Runs the checks of tests/engine/among_ranks.py under mpirun."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpumodel.ranks.launcher import MPI_DEFAULTS, find_mpirun
from tests.engine.placed_nets import NETS


def run_checks(ranks, folder, *arguments):
    report = folder / "passed.json"
    mpirun = [find_mpirun(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    command = [*mpirun, sys.executable, "-m", "tests.engine.among_ranks", report, *arguments]
    environment = MPI_DEFAULTS | dict(os.environ) | {"OMP_WAIT_POLICY": "passive"}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert set(json.loads(report.read_text())) > set(NETS)
