"""One run in many processes, one for each device.

Only rank 0 has a model. The others make the calls that it sends them, so no script can put the ranks out of step.
Nothing here imports MPI until there are several ranks.
"""

from gpumodel.ranks.launcher import RankError
from gpumodel.ranks.start import current_team, parse_among_ranks

__all__ = ["RankError", "current_team", "parse_among_ranks"]
