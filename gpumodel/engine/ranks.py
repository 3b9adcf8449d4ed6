"""An engine's side of MPI: introduces the ranks to the library, and brings their results together."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.library import ffi
from gpumodel.engine.structs import Struct
from gpumodel.plan.placement import Group, Placement, share_of
from gpumodel.plan.planner import Output
from gpumodel.plan.steps import Step

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Item = TypeVar("Item")


def own_places(steps: Sequence[Step], group: Group, rank: int) -> NDArray[np.intp]:
    """The places in a batch's order that the rank takes, as a member of the group."""
    shares = [(step.first, share_of(step.cases, group, rank)) for step in steps if rank in group]
    return np.concatenate([np.arange(0), *(first + np.arange(share.start, share.stop) for first, share in shares)])


class Ranks:
    """All ranks make theirs, and call its methods, together."""

    def __init__(self, comm: "Intracomm", placement: Placement) -> None:
        from mpi4py import MPI

        self._placement = placement
        self._comm = comm.Dup()
        # The library's own, so that its thread's calls and ours never meet.
        self._communicators = [comm.Split(0 if comm.rank in group else MPI.UNDEFINED) for group in placement.groups]

    def struct(self) -> Struct:
        from mpi4py import MPI

        struct = Struct()
        groups = [
            (struct.items("int32_t", group), len(group), communicator.handle)
            for group, communicator in zip(self._placement.groups, self._communicators, strict=True)
        ]
        types = {"byte": MPI.BYTE, "int32": MPI.INT32_T, "float32": MPI.FLOAT}
        struct.owners.append(library := ffi().new("char[]", os.fsencode(MPI.__file__)))
        fields: dict[str, Any] = {name: datatype.handle for name, datatype in types.items()}
        fields |= {
            "library": library,
            "sum": MPI.SUM.handle,
            "in_place": int(MPI.IN_PLACE) % 2**64,
            "rank": self._comm.rank,
        }
        fields |= {"groups": struct.items("gm_group", groups), "group_count": len(groups)}
        struct.pointer = ffi().new("gm_ranks *", fields)
        return struct

    def joined(self, items: list[Item]) -> list[Item]:
        """All ranks' lists, end to end."""
        return [item for theirs in self._comm.allgather(items) for item in theirs]

    def spread(self, layer: str, values: NDArray[np.float32]) -> None:
        """Fills in, at every rank, an array that only the layer's ranks have."""
        group = self._placement.of(layer)
        if group != self._placement.everyone:
            self._comm.Bcast(values.ravel("K"), root=group[0])

    def gather(self, output: Output, values: NDArray[np.float32], steps: Sequence[Step]) -> None:
        """Fills in the rows that other ranks have computed."""
        if not output.tensor.per_case:
            self.spread(output.layer, values)
            return
        places = own_places(steps, self._placement.of(output.layer), self._comm.rank)
        for theirs, rows in self._comm.allgather((places, values[places])):
            values[theirs] = rows
