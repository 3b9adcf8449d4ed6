"""The CUDA library's side of ranks, on the emulator, with MPI in NCCL's place."""

import pytest

from tests.cuda.emulation import build_library
from tests.helpers.rank_checks import run_checks


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_compute_what_one_does(ranks, tmp_path):
    run_checks(ranks, tmp_path, build_library())
