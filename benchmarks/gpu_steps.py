"""Counts a GPU's training step without a GPU: its launches, their longest chain, and the megabytes that they move.

The step is in bf16, at minibatch 128, on a described H100. The library's own host code captures it on the tests'
emulator, where nothing is computed, and the real cuDNN chooses the engines. csrc/cuda/README.md says what counts.
"""

import argparse
import ctypes
import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from harness.workloads import OWN

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from gpumodel.engine import TRAIN, Device, DeviceSettings, target_for  # noqa: E402
from gpumodel.engine.library import ffi  # noqa: E402
from gpumodel.engine.marshal import batch_struct, output_arrays  # noqa: E402
from gpumodel.engine.wheels import LOADING_FLAGS  # noqa: E402
from gpumodel.net import DataSpec, Shape, read_net  # noqa: E402
from gpumodel.plan import Planner, Position, make_timetable  # noqa: E402
from gpumodel.plan.joins import KernelOps, kernel_ops  # noqa: E402
from gpumodel.plan.steps import Progress  # noqa: E402
from gpumodel.text import table  # noqa: E402
from providers.pixels import PixelBatch  # noqa: E402
from tests.cuda.building import make  # noqa: E402
from tests.cuda.described import GIB, description  # noqa: E402

BUILD = ROOT / "build" / "emulator"
CARD = {
    "EMULATED_CARDS": "H100 90 132",
    "EMULATED_MEMORY": str(79 * GIB),
    "EMULATED_DESCRIPTION": description("H100"),
    "EMULATED_FAULTS": "idle:kernel;idle:cuBLASLt;idle:memset",
}


@dataclass(frozen=True)
class Launch:
    name: str
    after: list[int]  # the launches that it waits for


@dataclass(frozen=True)
class Count:
    launches: list[Launch]
    kernels: list[tuple[KernelOps, str, int]]  # each with its name, and the bytes that it moves

    @property
    def chain(self) -> list[int]:
        """The longest."""
        chains: list[list[int]] = []
        for place, launch in enumerate(self.launches):
            chains.append([*max((chains[earlier] for earlier in launch.after), key=len, default=[]), place])
        return max(chains, key=len)

    @property
    def totals(self) -> dict[str, float]:
        megabytes = round(sum(moved for _, _, moved in self.kernels) / 1e6, 1)
        return {"launches": len(self.launches), "chain": len(self.chain), "megabytes": megabytes}


def count_step(name: str) -> Count:
    make(ROOT / "tests" / "cuda" / "counting" / "counting.mk", "cuda-counting", BUILD)
    os.environ.update(CARD)
    path = str(BUILD / "libcounting.so")
    with patch("gpumodel.engine.device.load_library", return_value=ffi().dlopen(path, LOADING_FLAGS)):
        device = Device("cuda", DeviceSettings())

    work = OWN[name]
    image, cases = Shape(3, work.side, work.side), work.minibatch
    files = (ROOT / "benchmarks" / "nets" / f"{name}-{part}.cfg" for part in ("layers", "params"))
    net = read_net(next(files), next(files), DataSpec({0: image.size, 1: 1}, {0: image}), 0)
    planner = Planner(net, target_for(device, "bf16"), cases)
    plan = planner.plan(TRAIN)
    device.allocate_state(planner.state.bytes)
    program = device.add_program(plan)
    kernels = device.choose_kernels(program, cases, [0] * len(plan.ops), in_order=False)

    # The second step is the first to go through a graph.
    order = np.arange(2 * cases)
    pixels = np.zeros((1, work.side, work.side, image.channels), np.uint8)
    images = PixelBatch(pixels, np.zeros((len(order), 4), np.int32), pixels[0].astype(np.float32))
    steps = list(planner.minibatches.steps(len(order)))
    timetable = make_timetable(steps, planner.minibatches, plan.rate_columns, Progress(), Position())
    labels, outputs = np.zeros((1, len(order)), np.float32), output_arrays(plan, len(order))
    device.start(program, batch_struct({0: images, 1: labels}, outputs, order, timetable, seed=0))
    device.finish()

    def moved(first: int, own: KernelOps) -> int:
        read = sum(
            cases * image.size + images.mean.nbytes for op in own.ops if op.kind == "load" and not op.args["port"]
        )
        return own.moved_bytes(cases) + kernels[first].staged_bytes + read

    taken = kernel_ops(plan.ops, [kernel.ops for kernel in kernels])
    return Count(_captured(path), [(own, kernels[first].name, moved(first, own)) for first, own in taken.items()])


def _captured(library: str) -> list[Launch]:
    last_graph = ctypes.CDLL(library).emulator_last_graph
    last_graph.restype = ctypes.c_char_p
    lines = (line.split("\t") for line in last_graph().decode().splitlines())
    return [
        Launch(re.sub(r"^kernel |(\w+|\(anonymous namespace\))::", "", name), list(map(int, after)))
        for name, *after in lines
    ]


def report(count: Count) -> str:
    kernels = [["layer", "ops", "kernel", "MB"]]
    kernels += [[own.ops[0].layer, own.kinds, name, f"{moved / 1e6:.1f}"] for own, name, moved in count.kernels]
    chain = count.chain
    launches = [["launch", "after", "number", "in the longest chain"]]
    for place, launch in enumerate(count.launches):
        link = str(chain.index(place) + 1) if place in chain else ""
        launches.append([launch.name[:60], " ".join(map(str, launch.after)), str(place), link])
    totals = "{launches} launches, {chain} in the longest chain, {megabytes:,} MB moved".format(**count.totals)
    return "\n\n".join([table(kernels, text_columns=3), table(launches, text_columns=2), totals])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=OWN)
    parser.add_argument("--json", action="store_true", help="print only the three counts")
    options = parser.parse_args()
    count = count_step(options.net)
    print(json.dumps(count.totals) if options.json else report(count))


if __name__ == "__main__":
    main()
