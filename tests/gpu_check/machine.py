"""A stage: says what the machine has, and fails if no GPU can be used."""

import os
import platform
import subprocess
import sys
from importlib import metadata

from gpumodel import nvidia
from gpumodel.version import VERSION

PACKAGES = "numpy", "pytest", "cffi", "safetensors", "tqdm", "nvidia-cudnn-cu13", "nvidia-cublas"


def _answer(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.partition("\n")[0] or "unknown"


def main():
    print(f"gpumodel {VERSION}, commit {_answer('git rev-parse --short HEAD')}")
    cores, libc = len(os.sched_getaffinity(0)), " ".join(platform.libc_ver())
    print(f"Python {platform.python_version()}, {platform.machine()}, {cores} cores, {libc}")
    versions = {name: next((found.version for found in metadata.distributions(name=name)), None) for name in PACKAGES}
    print(", ".join(f"{name} {version}" for name, version in versions.items() if version))
    if version := nvidia.driver_version():
        release = _answer("nvidia-smi --query-gpu=driver_version --format=csv,noheader")
        print(f"Driver for CUDA {nvidia.version_text(version)}, release {release}")
    cards = nvidia.cards()
    for card in dict.fromkeys(cards):
        print(f"{cards.count(card)} x {card.name}, compute capability {card.capability / 10}")
    if problem := nvidia.gpu_problem():
        sys.exit(f"Error: {problem}")
    if missing := [name for name, version in versions.items() if not version]:
        sys.exit(f"Error: this Python lacks {', '.join(missing)}; see tests/gpu_check/README.md")


if __name__ == "__main__":
    main()
