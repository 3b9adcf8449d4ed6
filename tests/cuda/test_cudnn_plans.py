"""The real cuDNN plans our nets' convolutions for cards that are only described, and the emulator answers alike."""

import functools
import os
import re
import struct
import subprocess
from collections import defaultdict, namedtuple
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from gpumodel.engine import TEST, TRAIN, target_for
from gpumodel.engine.library import ffi, load_library
from gpumodel.engine.marshal import program_struct
from gpumodel.net import DataSpec, Shape, read_net
from gpumodel.plan import Planner
from gpumodel.plan.methods import is_product
from tests.cuda.building import ROOT, make
from tests.cuda.described import CARDS, description
from tests.helpers.backends import Backend

BUILD = ROOT / "build" / "planning"
GREY, COLOUR, LARGE = Shape(1, 28, 28), Shape(3, 32, 32), Shape(3, 224, 224)
# By the start of their files' paths: the image and the minibatch.
NETS = {
    "gpumodel/example/": (GREY, 64),
    "examples/airbench/": (COLOUR, 2000),
    "examples/custom-layers/": (GREY, 128),
    "examples/fashion-mnist/": (GREY, 500),
    "examples/nets/28-": (GREY, 128),
    "examples/nets/32-": (COLOUR, 128),
    "examples/nets/64-": (Shape(3, 64, 64), 128),
    "examples/nets/224-": (LARGE, 128),
    "examples/nets/resnet18-": (LARGE, 128),
    "benchmarks/nets/alexnet-": (LARGE, 128),
    "benchmarks/nets/local-": (Shape(3, 24, 24), 128),
    "benchmarks/nets/quick-": (COLOUR, 128),
    "benchmarks/nets/resnet9-": (COLOUR, 128),
}
Question = namedtuple("Question", "precision net op record")
Answer = namedtuple("Answer", "kernel fusible")


@functools.cache
def net_at(start):
    layers, params = ROOT / f"{start}layers.cfg", ROOT / f"{start}params.cfg"
    image = NETS[start][0]
    data = DataSpec({0: image.size, 1: 1}, {0: image})
    return read_net(layers, params if params.exists() else layers.with_name("params.cfg"), data, 0)


@functools.cache
def questions(precision):
    """One for each distinct conv op of training and testing. Fully connected and local layers are among them."""
    target = replace(target_for(Backend().open(), precision), device="cuda", library=True)
    found = {}
    for start, (_, mini) in NETS.items():
        planner = Planner(net_at(start), target, mini)
        for plan in planner.plan(TRAIN), planner.plan(TEST):
            program = program_struct(plan, load_library("cpu"))
            for index, op in enumerate(plan.ops):
                if is_product(op):
                    record = struct.pack("i", plan.max_cases) + ffi().buffer(program.pointer.ops + index)[:]
                    types = {role: (tensor.type, tensor.size) for role, tensor in op.tensors.items()}
                    key = repr((op.kind, plan.max_cases, op.args, types))
                    found.setdefault(key, Question(precision, start, op, record))
    return list(found.values())


def cudnn_folder():
    return next(
        Path(file.locate()).parent for file in metadata.files("nvidia-cudnn-cu13") if file.name == "libcudnn.so.9"
    )


def ask(which, card, asked, folder=None, rank=0):
    """In a process of its own: cuDNN offers TF32 only if the first card that it was shown has it."""
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder or cudnn_folder())}
    records = b"".join(question.record for question in asked)
    words = BUILD / f"ask-{which}", description(card), str(rank)
    return subprocess.run(words, input=records, capture_output=True, env=environment, check=False)


def answers(which, card, asked, rank=0):
    done = ask(which, card, asked, rank=rank)
    assert done.returncode == 0, done.stderr
    lines = (line.split("\t") for line in done.stdout.decode().splitlines()[1:])
    return [Answer(kernel, fusible == "1") for kernel, fusible in lines]


@pytest.fixture(scope="module", autouse=True)
def _built():
    make(Path(__file__).parent / "planning" / "planning.mk", "cuda-planning", BUILD)


def test_every_net_with_a_convolution_is_planned():
    files = (
        path for folder in ("gpumodel/example", "examples", "benchmarks") for path in (ROOT / folder).rglob("*.cfg")
    )
    with_convolutions = {path for path in files if re.search(r"type\s*=\s*conv", path.read_text())}
    assert with_convolutions == {ROOT / f"{start}layers.cfg" for start in NETS}


def without_engine(kernel):
    return re.sub(r" eng\d+( on tensor cores)?", "", kernel)


@pytest.mark.parametrize("card", CARDS)
def test_cudnn_plans_every_convolution_as_the_emulator_does(card):
    precisions = ("fp32", "fp16") if card == "T4" else ("fp32", "tf32", "bf16", "fp16")
    asked = [question for precision in precisions for question in questions(precision)]
    planned = defaultdict(list)  # whether each is on tensor cores
    both = (answers(which, card, asked) for which in ("real", "emulated"))
    for (precision, net, op, _), real, emulated in zip(asked, *both, strict=True):
        context = f"{op.kind} of {op.layer} in {net}layers.cfg, in {precision}: {real} and, emulated, {emulated}"
        assert real.kernel != "refused", context
        assert real.fusible == emulated.fusible, context
        on_tensor_cores = "tensor cores" in real.kernel
        # A bias that could be fused is left to us only where that would cost the tensor cores.
        left = " + finish" if real.fusible and on_tensor_cores and real.kernel.endswith("finish") else ""
        assert without_engine(real.kernel) == without_engine(emulated.kernel) + left, context
        if real.kernel == "not for cuDNN":
            continue
        planned[precision, op.kind].append(on_tensor_cores)
        if op.kind == "conv_grad_weights":
            assert real.kernel.endswith("finish") == (precision in ("bf16", "fp16")), context
    assert len(planned) == 3 * len(precisions)
    for (precision, kind), found in planned.items():
        # cuDNN prefers other engines for some first layers and some small ones.
        assert not any(found) if precision == "fp32" else sum(found) > 0.75 * len(found), (precision, kind)


def test_cudnn_has_later_choices_to_time():
    asked = [question for question in questions("bf16") if question.net == "benchmarks/nets/quick-"]
    first, fifth, beyond = ([x.kernel for x in answers("real", "H100", asked, rank)] for rank in (0, 4, 9999))
    assert first != fifth and "refused" not in fifth
    assert set(beyond) == {"refused", "not for cuDNN"}


def test_a_t4_has_no_bf16():
    asked = [question for question in questions("bf16") if question.net == "gpumodel/example/"]
    real = answers("real", "T4", asked)
    assert {answer.kernel for answer in real} == {"refused", "not for cuDNN"}
    assert answers("emulated", "T4", asked) == real


def copy_without(part, folder):
    """Links to all of cuDNN's files but one, whose path it gives."""
    missing = folder / f"libcudnn_{part}.so.9"
    for file in cudnn_folder().iterdir():
        if file.name != missing.name:
            (folder / file.name).symlink_to(file)
    return missing


CURE = "Run `pip install --force-reinstall --no-deps 'nvidia-cudnn-cu13==9."


@pytest.mark.parametrize("part", ["graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"])
def test_a_missing_part_of_cudnn_is_named(part, tmp_path):
    missing = copy_without(part, tmp_path)
    done = ask("real", "A100", questions("fp32")[:1], tmp_path)
    assert (done.returncode, done.stdout) == (1, b"0\n")
    assert done.stderr.decode().startswith(f"cuDNN is broken: {missing}: cannot open")
    assert CURE in done.stderr.decode()


@pytest.mark.parametrize("part", ["heuristic", "engines_precompiled"])
def test_a_part_that_loads_but_does_nothing_is_noticed(part, tmp_path):
    hollow = copy_without(part, tmp_path)
    subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", hollow], check=True)
    done = ask("real", "A100", questions("fp32")[:1], tmp_path)
    assert done.returncode == 1
    assert CURE in done.stderr.decode()


@pytest.mark.parametrize(
    ("status", "cure"),
    [
        (1002, CURE),  # its parts are of different versions
        (2000, CURE),  # a bad parameter
        (3005, "Update the NVIDIA driver"),
        (3009, CURE),  # "not supported", for want of a part
        (4000, CURE),  # an internal error
        (4004, ""),  # out of memory, for which the engine gives the cure
    ],
)
def test_a_failure_is_not_taken_for_a_refusal(status, cure, monkeypatch):
    asked = questions("fp32")[:1]
    monkeypatch.setenv("EMULATED_CUDNN_STATUS", str(status))
    done = ask("emulated", "A100", asked)
    assert done.returncode == 1
    assert re.match(f"cuDNN failed while planning a convolution: .*{re.escape(cure)}", done.stderr.decode())
    monkeypatch.setenv("EMULATED_CUDNN_STATUS", "3002")  # a shape that is not supported
    assert answers("emulated", "A100", asked) == [Answer("refused", False)]
