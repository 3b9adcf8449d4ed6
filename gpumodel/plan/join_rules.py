"""Which ops a GPU has kernels to take together."""

from collections.abc import Iterator, Sequence

from gpumodel.plan.graph import Op
from gpumodel.plan.joins import Flow, Rule, join_ops

# An array with fewer values takes less time to update than a launch does.
LARGE_ARRAY = 1 << 17
ARRAY_OPS = "rescale", "accumulate", "count", "update", "average"


def _is_on_a_small_array(op: Op) -> bool:
    return op.kind in ARRAY_OPS and not op.has_cases and all(x.size < LARGE_ARRAY for x in op.writes.values())


def small_arrays(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    """One kernel takes them all at once, so no two may touch what either writes."""
    if _is_on_a_small_array(join[0]):
        written = {x.storage for op in join for x in op.writes.values()}
        for op in flow.by_kind[join[0].kind]:
            if not op.joined and _is_on_a_small_array(op) and written.isdisjoint(op.tensors.values()):
                yield op


RULES: list[Rule] = [
    small_arrays,
]


def joined_for_gpu(ops: list[Op]) -> list[Op]:
    """The counts of updates need nothing, and come first. In their own places they would hold the updates back."""
    return join_ops(sorted(ops, key=lambda op: op.kind != "count" or bool(op.reads)), RULES)
