"""Makes sums over one rank's cases into sums over all: gradients, in buckets, and batch norm's statistics."""

from collections import defaultdict
from collections.abc import Sequence

from gpumodel.plan.graph import TYPE_BYTES, Op, Tensor, aligned, writers
from gpumodel.plan.placement import Group, Placement

# A bucket is sent once it has this much. Less would pay more for latency, and more would overlap less.
BUCKET_BYTES = 4 << 20


def _reduce(layer: str, x: Tensor) -> Op:
    return Op("reduce", layer, {}, {"x": x})


def _bucket(layer: str, parts: Sequence[Tensor]) -> Op:
    """The parts are computed straight into one tensor."""
    bucket = Tensor(0, per_case=False)
    for part in parts:
        part.alias_of, part.start = bucket, bucket.bytes()
        bucket.size += aligned(part.bytes()) // TYPE_BYTES[part.type]
    return _reduce(layer, bucket)


def _pooling(layer: str, own: dict[str, Tensor], pooled: dict[str, Tensor], placement: Placement) -> tuple[Op, Op]:
    """The ops before and after the sum that pools the ranks' moments."""
    group = placement.of(layer)
    table = {"table": Tensor(len(group) * 2 * own["mean"].size, per_case=False)}
    args = {"shares": len(group), "share": group.index(placement.rank) if placement.rank in group else 0}
    return Op("post_moments", layer, dict(own), table, args), Op("merge_moments", layer, dict(table), pooled, args)


def _twins(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {role: tensor.gradient() for role, tensor in tensors.items()}


def _with_shared_norms(op: Op, placement: Placement) -> list[Op]:
    if op.kind == "moments":
        pooled, op.writes = op.writes, _twins(op.writes)
        post, merge = _pooling(op.layer, op.writes, pooled, placement)
        return [op, post, _reduce(op.layer, post.writes["table"]), merge]
    if op.kind == "batch_norm_sums" and not op.args["fixed"]:
        return [op, _bucket(op.layer, [op.writes["dscale"], op.writes["dshift"]])]
    if op.kind == "batch_norm_grad":
        op.args["shared"] = True
    return [op]


def add_reductions(passes: list[Op], updates: list[Op], placement: Placement, share_norm: bool) -> list[Op]:
    """`passes` go forward and back; `updates` take their sums. The running statistics are pooled in any case."""
    ops: list[Op] = []
    tracking: list[Op] = []
    for op in passes:
        if len(placement.of(op.layer)) == 1:
            ops.append(op)
        elif op.kind == "remember":  # every rank gets the whole memory
            ops += [op, _reduce(op.layer, op.writes["memory"])]
        elif share_norm:
            ops += _with_shared_norms(op, placement)
        elif op.kind == "track_moments":
            own, op.reads = op.reads, _twins(op.reads)
            post, merge = _pooling(op.layer, own, dict(op.reads), placement)
            ops.append(post)
            tracking += [merge, op]
        else:
            ops.append(op)
    return _with_buckets(ops, tracking + updates, placement)


def _with_buckets(passes: list[Op], later: list[Op], placement: Placement) -> list[Op]:
    """A sum joins a bucket once the passes are done with it, since it is reduced where it lies."""
    written_by = writers(passes)
    last_use = {tensor: op for op in passes for tensor in op.tensors.values()}
    released: dict[Op, list[Tensor]] = defaultdict(list)
    for tensor in dict.fromkeys(x for op in later for x in op.reads.values()):
        if tensor in written_by and tensor.space == "work" and not tensor.alias_of:
            released[last_use[tensor]].append(tensor)

    ops: list[Op] = []
    filling: dict[Group, list[Tensor]] = defaultdict(list)
    for op in passes:
        ops.append(op)
        for tensor in released[op]:
            layer = written_by[tensor].layer
            if len(group := placement.of(layer)) > 1:
                filling[group].append(tensor)
                if sum(part.bytes() for part in filling[group]) >= BUCKET_BYTES:
                    ops.append(_bucket(layer, filling.pop(group)))
    return ops + [_bucket(written_by[parts[-1]].layer, parts) for parts in filling.values()] + later
