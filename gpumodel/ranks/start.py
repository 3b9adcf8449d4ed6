"""Decides, while the options are read, whether this process works alone, launches ranks or is one."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpumodel.options import OptionsParser
from gpumodel.ranks.launcher import MPI_CURE, RankError, launch

if TYPE_CHECKING:
    from gpumodel.ranks.team import Team

ALONE_VARIABLE = "GPUMODEL_ALONE"
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")

_team: "Team | None" = None


def current_team() -> "Team | None":
    """The other ranks, if this process is rank 0 of several."""
    return _team


def parse_among_ranks(op: OptionsParser, argv: Sequence[str] | None) -> None:
    """Parses the options. Only rank 0 returns; the others and their launcher raise SystemExit when it has ended."""
    _join_if_rank(op)
    op.parse(argv=argv)
    _launch_if_asked(op)


def _join_if_rank(op: OptionsParser) -> None:
    global _team
    size = next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), 1)
    if size > 1 and not os.environ.get(ALONE_VARIABLE) and op.builtin("ranks"):
        os.environ[ALONE_VARIABLE] = "1"  # the processes that a rank starts inherit MPI's variables, but are no ranks
        _team = _join(size)


def _join(size: int) -> "Team":
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        problem = str(error).splitlines()[0]
        raise RankError(f"This is one of {size} ranks, but MPI is missing ({problem}). {MPI_CURE}") from None
    if MPI.COMM_WORLD.size != size:
        raise RankError(
            f"{size} processes were started, but MPI does not connect them. Use srun --mpi=pmix, or the mpirun of "
            f"the MPI that mpi4py loads ({MPI.get_vendor()[0]}). For separate runs, set {ALONE_VARIABLE}=1."
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RankError(f"This MPI was built without support for threads, which Open MPI's wheel has. {MPI_CURE}")

    from gpumodel.ranks.team import Follower, Team  # these import MPI
    from gpumodel.ranks.world import world

    if world().rank == 0:
        return Team()
    Follower().serve()
    raise SystemExit(0)


def _launch_if_asked(op: OptionsParser) -> None:
    if not (option := op.builtin("ranks")):
        return
    ranks, device, gpus = option.value, _value(op, "device"), _value(op, "gpu") or []
    if _team:
        if ranks and ranks != _team.world.size:
            raise RankError(f"--ranks is {ranks}, but {_team.world.size} ranks were started. Leave out --ranks.")
        op.program = [*_team.starter, *op.program]
        return
    if not ranks and len(gpus) > 1 and device != "cpu" and _is_own_command(op):
        from gpumodel.ranks.gpus import has_usable_gpu  # it imports the engine, which not every model needs

        ranks = len(gpus) if has_usable_gpu() else 1
    if (ranks or 1) == 1:
        return
    if not _is_own_command(op):
        raise RankError(f"--ranks works only on a command line. Start this program with: mpirun -n {ranks} python ...")
    raise SystemExit(launch(ranks))


def _value(op: OptionsParser, name: str) -> Any:
    option = op.builtin(name)
    return option and option.value


def _is_own_command(op: OptionsParser) -> bool:
    """Whether the options came from this process's command line, and so would be there if it were started again."""
    typed = sys.argv[1:]
    return op.arguments == typed or any(word.startswith("--") and word in typed for word in op.arguments)
