"""Which ops a GPU has kernels to take together."""

from collections.abc import Iterator, Sequence

from gpumodel.plan.graph import Op
from gpumodel.plan.joins import Flow, Rule, join_ops
from gpumodel.plan.thin_layers import thin_layers, weight_gradients_beside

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


# By an op's kind, the ops that may follow it, each with the role in which it must read the op's result.
_BELOW_A_GRADIENT = ("neuron_grad", "dy"), ("batch_norm_sums", "dy"), ("sum_rows", "x")
FOLLOWERS: dict[str, tuple[tuple[str, str], ...]] = {
    "conv": (("softmax", "x"), ("pool", "x"), ("cross_norm", "x"), ("neuron", "x"), ("dropout", "x")),
    "cross_norm": (("pool", "x"),),
    "moments": (("track_moments", "mean"),),
    "batch_norm": (("pool", "x"), ("combine", "a"), ("combine", "b")),
    "combine": _BELOW_A_GRADIENT,
    "pool_grad": (("cross_norm_grad", "dy"), *_BELOW_A_GRADIENT),
    "cross_norm_grad": (("neuron_grad", "dy"), ("sum_rows", "x")),
    "extremes_grad": (("batch_norm_grad", "dy"),),
    "dropout": (("neuron_grad", "dy"), ("sum_rows", "x")),
    "neuron_grad": (("batch_norm_sums", "dy"), ("sum_rows", "x")),
}


def followers(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    last = join[-1]
    if last.kind == "combine" and (last.args["kind"] != "sum" or "b" not in last.reads):
        return
    for kind, role in FOLLOWERS.get(last.kind, ()):
        yield from (op for op in flow.readers_as(last, kind, role) if not weight_gradients_beside(op, flow))


def norm_below_pool(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    """If both of a batch norm's backward passes start from the pool's gradient, it need not be written."""
    if [op.kind for op in join[-2:]] == ["pool_grad", "batch_norm_sums"]:
        yield from flow.readers_as(join[-2], "batch_norm_grad", "dy")


def moments_beside_extremes(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    if join[-1].kind == "extremes":
        yield from (op for op in flow.read_by[join[-1].reads["x"]] if op.kind == "moments")


def head(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    """From a softmax to its cost, and back through the layer that gave it its scores."""
    last = join[-1]
    if last.kind in ("softmax", "cost") and (softmax := next((op for op in join if op.kind == "softmax"), None)):
        if last is softmax:
            yield from (op for op in flow.read_by[softmax.reads["x"]] if op.kind == "cost")
        yield from flow.readers_as(softmax, "cost_grad", "x")
    elif last.kind in ("cost_grad", "rescale", "combine") and any(op.kind == "softmax" for op in join):
        yield from flow.readers_as(last, "rescale", "x")
        yield from (op for op in flow.readers_as(last, "combine", "a") if "b" not in op.reads)
        yield from flow.readers_as(last, "conv_grad_input", "y")


def large_update(join: Sequence[Op], flow: Flow) -> Iterator[Op]:
    if join[-1].kind == "conv_grad_weights":
        yield from (op for op in flow.readers_as(join[-1], "update", "gradient") if not _is_on_a_small_array(op))


RULES: list[Rule] = [
    thin_layers,
    head,
    followers,
    norm_below_pool,
    moments_beside_extremes,
    large_update,
    small_arrays,
]


def joined_for_gpu(ops: list[Op]) -> list[Op]:
    """The counts of updates need nothing, and come first. In their own places they would hold the updates back."""
    return join_ops(sorted(ops, key=lambda op: op.kind != "count" or bool(op.reads)), RULES)
