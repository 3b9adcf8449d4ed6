"""What nvcc has made of the kernels on tensor cores, for each card that `make cuda` was asked for."""

import functools
import os
import re
import subprocess
from collections import Counter
from importlib import metadata

import pytest

from tests.cuda.building import ROOT, lacking

OBJECTS = ROOT / "build" / "native" / "cuda" / "tensor_cores"
# Each kernel's file, and whether it reads plain, or transposed, matrices from shared memory.
KERNELS = {
    "ConvolveTilesILb0": ("images", {"M88"}),
    "ConvolveTilesILb1": ("images", {"M88", "MT88"}),
    "SumWeightTilesILb0": ("weights", {"MT88"}),
    "SumWeightTilesILb1": ("weights", {"MT88"}),
    "UpdateFromProduct": ("updating", {"MT88"}),
}
each_kernel = pytest.mark.parametrize("kernel", KERNELS)


def tool(name):
    found = (file for wheel in metadata.distributions(name=f"nvidia-cuda-{name}") for file in wheel.files)
    return next((file.locate() for file in found if file.name == name), None) or lacking(f"needs nvidia-cuda-{name}")


@functools.cache
def listing(file, what="-sass"):
    if not (path := OBJECTS / f"{file}.cu.o").exists():
        lacking("needs `make cuda`")
    environment = os.environ | {"NVDISASM_PATH": str(tool("nvdisasm").parent)}
    return subprocess.check_output([tool("cuobjdump"), what, path], text=True, env=environment)


def instructions(kernel):
    """How often each is there, by compute capability from 8.0 up."""
    found = {}
    for function in listing(KERNELS[kernel][0]).split("Function : ")[1:]:
        capability = int(re.search(r"EF_CUDA_SM(\d+)", function)[1])
        if kernel in function.partition("\n")[0] and capability >= 80:
            found[capability] = Counter(re.findall(r"/\*[0-9a-f]{4,}\*/ +(?:@\S+ )?([A-Z][\w.]*)", function))
    return found or lacking("needs a build for compute capability 8.0 or more")


def among(counts, pattern):
    return {name for name in counts if re.match(pattern, name)}


@each_kernel
def test_both_types_are_multiplied_on_tensor_cores_into_fp32(kernel):
    for capability, counts in instructions(kernel).items():
        assert among(counts, "HMMA") == {"HMMA.16816.F32", "HMMA.16816.F32.BF16"}, capability
        assert among(counts, "LDSM") == {f"LDSM.16.{form}.4" for form in KERNELS[kernel][1]}, capability


@each_kernel
def test_shared_memory_is_filled_16_bytes_at_a_time(kernel):
    for capability, counts in instructions(kernel).items():
        assert among(counts, "LDGSTS") == among(counts, r"LDGSTS\..*128") != set(), capability


@pytest.mark.parametrize("kernel", [name for name in KERNELS if "SumWeightTiles" not in name])
def test_results_are_written_16_bytes_at_a_time(kernel):
    for capability, counts in instructions(kernel).items():
        assert among(counts, r"STG?\.E\.128"), capability


@each_kernel
def test_all_shared_memory_is_dynamic(kernel):
    """A launch asks for all that the card has, which the driver refuses to a kernel that has some of its own."""
    functions = [x for x in listing(KERNELS[kernel][0], "-ptx").split(".entry ")[1:] if kernel in x.partition("\n")[0]]
    assert functions and not re.search(r"(?<!\.extern) \.shared \.align", "".join(functions).replace("\t", " "))


@each_kernel
def test_nothing_spills(kernel):
    for capability, counts in instructions(kernel).items():
        assert counts.total() > 200 and not among(counts, r"(LDL|STL)\b"), capability
