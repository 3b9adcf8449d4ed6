"""The stages of the check, on a card and in a rehearsal."""

import os
import sys
from importlib.util import find_spec

from tests.gpu_check.stages import Stage

PYTHON = sys.executable
RUN_LINES = r"^Result: |^Running on CUDA|[Ss]elf-check|Slower kernels"
TEST_LINES = r"\d+ (passed|failed|errors?)\b|(ERROR|RACECHECK) SUMMARY"
BENCHMARK_LINES = r"^\w+: .*(images/s|failed)|^Running on|GPU self-check|Slower kernels"
MOST_WORKERS = 8  # each keeps some of the card's memory


def _own(module, *words):
    return PYTHON, "-m", f"tests.gpu_check.{module}", *words


def _pytest(*words):
    return PYTHON, "-m", "pytest", "-q", "-m", "gpu", "-rfE", "--tb=short", "--continue-on-collection-errors", *words


def _stages(demo_options, run_options, tests, benchmark_options):
    """Their limits come to 560 seconds, which leaves ten minutes enough for stopping each one."""
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    in_parallel = ("-p", "xdist", f"--numprocesses={workers}") if find_spec("xdist") else ()
    one_batch = _own("trainings", "once", "--train-range=1", "--epochs=1")
    return [
        Stage("machine", 10, _own("machine")),
        Stage("build", 200, _own("build"), "^Built "),
        Stage("demo", 50, _own("trainings", "demo", *run_options, *demo_options), RUN_LINES),
        Stage("tests", 110, _pytest(*in_parallel, *tests), TEST_LINES),
        Stage("resume", 20, _own("trainings", "resume", *run_options), RUN_LINES),
        Stage("racecheck", 30, _own("sanitizer", "racecheck", *one_batch), TEST_LINES),
        Stage("memcheck", 70, _own("sanitizer", "memcheck", *_pytest("tests/cuda")), TEST_LINES),
        Stage(
            "benchmark", 70, (PYTHON, "benchmarks/training.py", "--device=cuda", *benchmark_options), BENCHMARK_LINES
        ),
    ]


def on_a_card():
    nets = "quick", "local", "resnet9", "alexnet"
    return _stages((), ("--train-range=1-5",), ("tests/cuda", "tests/engine"), (*nets, "--seconds=3"))


def in_a_rehearsal():
    """The same with less work, for the emulator, which is built already and which compute-sanitizer cannot watch."""
    net = "--layer-def=tests/gpu_check/rehearsal-layers.cfg", "--layer-params=gpumodel/example/params.cfg"
    run_options = "--train-range=1", "--data-path=gpumodel/example/data", "--mini=100", *net
    benchmark_options = "quick", "--mini=1", "--steps=1", "--seconds=0"
    stages = _stages(("--epochs=1",), run_options, ("tests/cuda/test_masks.py",), benchmark_options)
    return [stage for stage in stages if stage.name not in ("build", "racecheck", "memcheck")]
