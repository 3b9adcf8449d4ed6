"""Engines on real ranks: see among_ranks.py."""

import pytest

pytest.importorskip("mpi4py")

from tests.helpers.rank_checks import run_checks


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_ranks_compute_what_one_does(ranks, tmp_path):
    run_checks(ranks, tmp_path)
