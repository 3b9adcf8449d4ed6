"""This rank's place among the others, and the messages between them."""

import os
import socket
import time
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from mpi4py import MPI
from mpi4py.util import pkl5

from gpumodel.errors import UserError
from providers.cores import usable_cores

CALL, ANSWER, FAILURE = range(3)  # tags

# MPI's own waits spin on a core that the engine needs. These sleep for a share of the time waited so far.
SLEEP_SHARE = 0.02
LONGEST_SLEEP = 0.02


class World:
    """The communicators, and the counts of ranks and cores. Every rank must make one at the same time."""

    def __init__(self) -> None:
        self.comm = MPI.COMM_WORLD.Dup()
        self.bulk = pkl5.Intracomm(self.comm.Dup())  # for arrays: it copies none, and has no limit of 2 GiB
        self.rank, self.size = self.comm.rank, self.comm.size

        machine = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        assert isinstance(machine, MPI.Intracomm)
        self.local_rank, self.local_size = machine.rank, machine.size
        cores = os.sched_getaffinity(0)
        rivals = sum(not cores.isdisjoint(others) for others in machine.allgather(cores))
        machine.Free()
        self.threads: int = self.comm.allreduce(max(usable_cores() // rivals, 1), MPI.MIN)
        self.machines: int = self.comm.allreduce(int(self.local_rank == 0))

    def receive(self, source: int, tag: int) -> Any:
        _wait_until(lambda: self.comm.Iprobe(source, tag))
        return self.comm.recv(source=source, tag=tag)

    def meet(self) -> None:
        _wait_until(self.comm.Ibarrier().Test)

    def describe(self, error: BaseException) -> str:
        name = f"Rank {self.rank}" + f" (on {socket.gethostname()})" * (self.machines > 1)
        if isinstance(error, UserError):
            return f"{name}: {error}"
        return f"{name} failed:\n{''.join(traceback.format_exception(error)).rstrip()}"


@cache
def world() -> World:
    return World()


def _wait_until(is_done: Callable[[], bool]) -> None:
    began = time.perf_counter()
    while not is_done():
        time.sleep(min((time.perf_counter() - began) * SLEEP_SHARE, LONGEST_SLEEP))
