"""The verbs that train without being the training command."""

import shlex
from pathlib import Path

from gpumodel.commands import main
from tests.helpers.running import DEVICE, saved
from tests.ranks.running import RUN, assert_close, succeed


def test_a_lottery_finds_the_tickets_of_one_process():
    search = f"{RUN} --sparsity 0.5,0.75 --scope layer"
    log = succeed(f"{search} --ranks 2", verb="lottery")
    assert log.count("Round 2 of 2") == 1 and "Running on 2 ranks" in log

    Path("run").rename("together")
    assert main(["lottery", *shlex.split(f"{DEVICE} {search}")]) == 0
    assert_close(saved("together/round-2"), saved("run/round-2"))
