"""No change may make a GPU's step longer without saying so here and in csrc/cuda/README.md."""

import json
import subprocess
import sys

import pytest

from tests.cuda.building import ROOT, need_toolchain

# Launches, the longest chain, and megabytes.
CEILINGS = {"quick": (24, 15, 56), "local": (25, 17, 114), "resnet9": (71, 53, 1191), "alexnet": (48, 34, 2514)}


@pytest.mark.parametrize("net", CEILINGS)
def test_the_counts_of_a_step(net):
    need_toolchain()
    words = sys.executable, ROOT / "benchmarks" / "gpu_steps.py", net, "--json"
    counts = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    assert list(counts) == ["launches", "chain", "megabytes"]
    for count, ceiling in zip(counts.values(), CEILINGS[net], strict=True):
        assert 0.9 * ceiling <= count <= ceiling, counts  # far below it, either the count or the ceiling is wrong
