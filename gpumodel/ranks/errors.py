"""How a run on several ranks fails."""

from gpumodel.errors import UserError

MPI_CURE = "Run `pip install '.[mpi]'` in the project's folder, which brings mpi4py and Open MPI."


class RankError(UserError):
    """The ranks cannot be started, or one of them has failed."""
