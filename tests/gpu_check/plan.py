"""The stages of the check, on a card and in a rehearsal."""

import os
import sys
from importlib.util import find_spec

from tests.gpu_check.stages import Stage

PYTHON = sys.executable
RUN_LINES = r"^Result: |^Running on CUDA|^The GPU timed|[Ss]elf-check|Slower kernels"
TEST_LINES = r"\d+ (passed|failed|errors?)\b|(ERROR|RACECHECK) SUMMARY"
BENCHMARK_LINES = r"^\w+: .*(images/s|failed)|^Running on|GPU self-check|Slower kernels"
CHOICE_LINES = r"^\w+: |^  \w|^The GPU timed|GPU self-check|Slower kernels"
MOST_WORKERS = 8  # each keeps some of the card's memory


def _own(module, *words):
    return PYTHON, "-m", f"tests.gpu_check.{module}", *words


def _pytest(*words):
    return PYTHON, "-m", "pytest", "-q", "-m", "gpu", "-rfE", "--tb=short", "--continue-on-collection-errors", *words


def _stages(demo_options, run_options, tests, nets, trial_size, timed_size, benchmark_options):
    """Their limits come to 552 seconds, which leaves ten minutes enough for stopping each one."""
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    in_parallel = ("-p", "xdist", f"--numprocesses={workers}") if find_spec("xdist") else ()
    one_batch = _own("trainings", "once", "--train-range=1", "--epochs=1")
    benchmark = PYTHON, "benchmarks/training.py", "--device=cuda", *nets, *benchmark_options
    return [
        Stage("machine", 10, _own("machine")),
        Stage("build", 170, _own("build"), "^Built "),
        Stage("demo", 50, _own("trainings", "demo", *run_options, *demo_options), RUN_LINES),
        Stage("tests", 90, _pytest(*in_parallel, *tests), TEST_LINES),
        Stage("resume", 20, _own("trainings", "resume", *run_options), RUN_LINES),
        Stage("candidates", 35, _own("kernels", "candidates", *trial_size, *nets)),
        Stage("choices", 60, _own("kernels", "choices", *timed_size, *nets), CHOICE_LINES, most_lines=100),
        Stage("restart", 12, _own("kernels", "restart", timed_size[0], "1", *nets), CHOICE_LINES),
        Stage("racecheck", 20, _own("sanitizer", "racecheck", *one_batch), TEST_LINES),
        Stage("memcheck", 30, _own("sanitizer", "memcheck", *_pytest("tests/cuda")), TEST_LINES),
        Stage("benchmark", 55, benchmark, BENCHMARK_LINES),
    ]


def on_a_card():
    nets = "quick", "local", "resnet9", "alexnet"
    sizes = ("32", "1"), ("128", "200")  # of a minibatch, and of a batch in steps
    return _stages((), ("--train-range=1-5",), ("tests/cuda", "tests/engine"), nets, *sizes, ("--seconds=3",))


def in_a_rehearsal():
    """The same with less work, for the emulator, which is built already and which compute-sanitizer cannot watch."""
    net = "--layer-def=tests/gpu_check/rehearsal-layers.cfg", "--layer-params=gpumodel/example/params.cfg"
    run_options = "--train-range=1", "--data-path=gpumodel/example/data", "--mini=100", *net
    one_case = ("quick",), ("1", "1"), ("1", "1"), ("--mini=1", "--steps=1", "--seconds=0")
    stages = _stages(("--epochs=1",), (*run_options, "--time-kernels=0"), ("tests/cuda/test_masks.py",), *one_case)
    return [stage for stage in stages if stage.name not in ("build", "racecheck", "memcheck")]
