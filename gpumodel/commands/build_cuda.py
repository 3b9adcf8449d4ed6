"""Compile the CUDA library now, and not at its first use. Only an install from source has to, and it needs no GPU."""

import argparse

from gpumodel.engine.library import build_cuda_library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> None:
    print(f"The CUDA library is {build_cuda_library()}")
