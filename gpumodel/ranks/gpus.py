"""The GPUs of this machine, and which of them a rank takes."""

from collections.abc import Sequence

from gpumodel.engine.device import count_gpus
from gpumodel.engine.library import has_library
from gpumodel.ranks.launcher import RankError


def has_usable_gpu() -> bool:
    return has_library("cuda") and count_gpus() > 0


def own_gpu(named: Sequence[int], visible: int, place: int, ranks: int) -> int:
    """The GPU of the rank at `place` among a machine's `ranks`. A scheduler may show each rank only its own GPU."""
    if not named and visible <= 1:
        return 0
    gpus = named or range(visible)
    if len(gpus) < ranks:
        there = f"--gpu names {len(gpus)}" if named else f"it has {len(gpus)}"
        raise RankError(f"The {ranks} ranks on a machine need a GPU each, but {there}. Start one rank for each GPU.")
    return gpus[place]
