"""The advice on --mini under `ulimit -v`. Run as a program, since the limit holds for a whole process."""

import gc
import re
import resource
import subprocess
import sys
from pathlib import Path

from gpumodel.engine import TRAIN, EngineError
from gpumodel.net import DataSpec, Shape
from gpumodel.plan import Planner
from tests.helpers.backends import Backend
from tests.helpers.cases import busy_state
from tests.helpers.net_files import RATES, net_from

IMAGE, MINI = Shape(8, 64, 64), 256
LAYERS = (
    "[data] type=data dataIdx=0 [a] type=conv inputs=data filters=64 filterSize=3 padding=1 initW=0.1 neuron=relu "
    "[n] type=batchnorm inputs=a [b] type=conv inputs=n filters=64 filterSize=3 initW=0.1 [c] type=cost.sum2 inputs=b"
)


def advice_with(spare_bytes):
    """Where the address space ends that far past the largest piece of the net's memory."""
    net = net_from(LAYERS, RATES, DataSpec({0: IMAGE.size}, {0: IMAGE}))
    engine = Backend().engine(net, busy_state(net), MINI)
    needed = Planner(net, engine._planner.target, MINI).plan(TRAIN).spaces.work_bytes
    gc.collect()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + needed + spare_bytes, resource.RLIM_INFINITY))
    try:
        engine.plan(TRAIN)
    except EngineError as error:
        return str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    return "fits"


def test_what_a_failed_try_has_taken_is_not_in_the_way_of_a_smaller_one():
    command = [sys.executable, "-m", "tests.engine.test_address_space"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    answers = done.stdout.splitlines()
    assert answers[0] != "fits" and answers[-1] == "fits"
    assert all(re.search(r"Use --mini (64|128), which fits|^fits$", answer) for answer in answers), answers


if __name__ == "__main__":
    for mebibytes in (*range(0, 40, 2), 200):
        print(advice_with(mebibytes << 20))
