"""Lets a max pool change places with the batch norm before it, so that a GPU reads the large image less often.

A channel's map keeps the order of its values, or reverses it if its scale is negative. So the pool can pick its values
before the moments are known, in the pass that finds them. The map and the gradient's sums then need only those values.
"""

from collections.abc import Mapping

from gpumodel.plan.graph import Op, Tensor, readers

WIDE = 8  # the kernels take so many channels at a time
MOST_PLACES = 16  # of a window, which one thread goes through


def _tiles_the_axis(w: Mapping[str, int]) -> bool:
    return w["stride"] == w["size"] and w["start"] <= 0 and w["start"] + w["count"] * w["size"] >= w["extent"]


def _can_change_places(norm: Op, pool: Op) -> bool:
    """Not in fp32, where all tied maxima get the gradient."""
    if pool.kind != "pool" or pool.args["kind"] != "max" or pool.args["images"] > 1:
        return False
    rows, columns, channels = (pool.args[name] for name in ("rows", "columns", "channels"))
    is_plain = not norm.args["fixed"] and "activation" not in norm.args and "addend" not in norm.reads
    fits = channels == norm.reads["mean"].size and channels % WIDE == 0
    tiles = _tiles_the_axis(rows) and _tiles_the_axis(columns) and rows["size"] * columns["size"] <= MOST_PLACES
    return is_plain and fits and tiles and norm.reads["x"].type == pool.writes["y"].type != "f32"


def pool_before_norms(ops: list[Op]) -> list[Op]:
    """`ops` hold both passes."""
    read_by, replaced = readers(ops), dict[Op, list[Op]]()
    moments = {op.writes["mean"]: op for op in ops if op.kind == "moments"}
    for norm in (op for op in ops if op.kind == "batch_norm"):
        pool, *others = read_by[norm.writes["y"]]
        if others or not _can_change_places(norm, pool) or "winners" not in pool.writes:
            continue
        (unpool,) = read_by[pool.writes["winners"]]
        below = read_by[unpool.writes["x"]]
        if [op.kind for op in below] != ["batch_norm_sums", "batch_norm_grad"][: len(below) or 1]:
            continue
        summing, *mapping = below
        image, dy = {"x": norm.reads["x"], "signs": norm.reads["scale"]}, unpool.reads["y"]
        windows = {axis: pool.args[axis] for axis in ("rows", "columns")}
        picked = Tensor(dy.size, image["x"].type)
        picking = Op("extremes", norm.layer, image, {"y": picked}, windows)
        spreading = Op("extremes_grad", norm.layer, image | {"dy": dy}, {"y": unpool.writes["x"]}, dict(windows))
        norm.reads, norm.writes = norm.reads | {"x": picked}, {"y": pool.writes["y"]}
        summing.reads = summing.reads | {"x": picked, "dy": dy}
        for op in norm, *below:
            op.args["relu"] = bool(op.args.get("relu") or pool.args.get("relu"))
        finding = moments[norm.reads["mean"]]
        replaced |= {finding: [picking, finding], pool: [], unpool: []} | {op: [spreading, op] for op in mapping}
    return [new for op in ops for new in replaced.get(op, [op])]
