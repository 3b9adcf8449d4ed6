"""Joins neighbouring ops."""

from typing import Any

from gpumodel.plan.graph import Op, Tensor, readers, writers

ACTIVATIONS = {"silu", "gelu", "hardswish"}  # as in gm_activation


def _is_max_pool(op: Op) -> bool:
    return op.kind == "pool" and op.args["kind"] == "max"


def _can_rectify(op: Op) -> bool:
    return (op.kind in ("conv", "batch_norm") and "activation" not in op.args) or _is_max_pool(op)


def fuse(ops: list[Op]) -> list[Op]:
    """Folds each ReLU into a neighbour, which saves a pass over the tensor and often the tensor itself."""
    read_by, written_by = readers(ops), writers(ops)
    kept = []
    for op in ops:
        if op.kind != "neuron" or op.args["kind"] != "relu":
            kept.append(op)
            continue
        x, y = op.reads["x"], op.writes["y"]
        producer, consumers = written_by[x], read_by[y]
        if len(consumers) == 1 and _is_max_pool(consumers[0]):
            # A maximum commutes with ReLU, and the pool's winners then give the ReLU's gradient for nothing.
            consumers[0].reads["x"] = x
            consumers[0].args["relu"] = True
        elif len(read_by[x]) == 1 and _can_rectify(producer):
            producer.writes["y"] = y
            producer.args["relu"] = True
            written_by[y] = producer
        else:
            kept.append(op)
    return kept


def _is_plain_sum(op: Op) -> bool:
    return op.kind == "combine" and op.args["kind"] == "sum" and op.args["alpha"] == op.args.get("beta") == 1


def join_norms(ops: list[Op]) -> list[Op]:
    """A batch norm takes in the smooth neuron or the residual sum that follows it, and moves to that op's place."""
    read_by, places = readers(ops), {op: place for place, op in enumerate(ops)}
    norms = {y: op for op in ops if op.kind == "batch_norm" and len(read_by[y := op.writes["y"]]) == 1}
    for op in ops:
        activates = op.kind == "neuron" and op.args["kind"] in ACTIVATIONS
        if not (activates or _is_plain_sum(op)) or not (below := [norms[x] for x in op.reads.values() if x in norms]):
            continue
        norm = max(below, key=places.__getitem__)
        if activates:
            norm.args["activation"] = op.args["kind"]
        else:
            (norm.reads["addend"],) = (x for x in op.reads.values() if x is not norm.writes["y"])
        norm.writes["y"], places[norm] = op.writes["y"], places.pop(op)
    return sorted(places, key=places.__getitem__)


def _takes_a_fold(op: Op) -> bool:
    """The library's kernels and the depthwise one take none."""
    if op.kind != "conv" or op.args["method"] == "library" or op.args.get("relu"):
        return False
    filters, bias = op.args["filters"], op.reads.get("bias")
    depthwise = 1 < op.args["groups"] == op.args["channels"] == filters
    return not depthwise and (bias is None or bias.size == filters)


def _folded(product: Op, op: Op) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """The tensors and arguments with which the product does the op's work too."""
    if op.kind == "neuron" and op.args["kind"] in ACTIVATIONS:
        return {}, {"activation": op.args["kind"]}
    others = {role: x for role, x in op.reads.items() if x is not product.writes["y"]}
    if op.kind != "batch_norm" or not op.args["fixed"] or "x" in others:
        return None
    args = {name: value for name, value in op.args.items() if name in ("epsilon", "relu", "activation")}
    return (others, args) if op.reads["mean"].size == product.args["filters"] else None


def fold_into_products(ops: list[Op]) -> list[Op]:
    """A product takes in the fixed batch norm or the smooth neuron that alone reads it, and moves to that op's place.

    A backward pass would read it too, so this finds prediction, tests and frozen layers.
    """
    read_by, places = readers(ops), {op: place for place, op in enumerate(ops)}
    for product in filter(_takes_a_fold, ops):
        if len(followers := read_by[product.writes["y"]]) != 1 or not (folded := _folded(product, op := followers[0])):
            continue
        changed = {x.storage for passed in ops[places[product] : places[op]] for x in passed.writes.values()}
        if op.share == product.share and changed.isdisjoint(x.storage for x in product.reads.values()):
            product.reads, product.args = product.reads | folded[0], product.args | folded[1]
            product.writes, places[product] = op.writes, places.pop(op)
    return sorted(places, key=places.__getitem__)


def _spreads_over_the_image(op: Op) -> bool:
    if op.kind != "pool_grad" or op.args["kind"] not in ("sum", "avg") or op.args["images"] > 1:
        return False
    axes = op.args["rows"], op.args["columns"]
    return all(w["count"] == 1 and w["start"] <= 0 and w["start"] + w["size"] >= w["extent"] for w in axes)


def repeat_in_place(ops: list[Op]) -> None:
    """Sums and products read one value for each channel, as in squeeze-excite, rather than an image full of it."""
    read_by = readers(ops)
    for spread in filter(_spreads_over_the_image, ops):
        image, channels = spread.writes["x"], spread.reads["y"]
        share = channels.size / image.size if spread.args["kind"] == "avg" else 1
        for op in read_by[image]:
            if op.kind != "combine" or op.args["kind"] not in (("sum", "product") if share == 1 else ("sum",)):
                continue
            others = {role: x for role, x in op.reads.items() if x is not image and x.size == image.size}
            if len(others) == 1:
                ((role, other),) = others.items()
                op.reads = {"a": other, "b": channels}
                if op.args["kind"] == "sum":
                    alpha, beta = (op.args[name] for name in (("alpha", "beta") if role == "a" else ("beta", "alpha")))
                    op.args = op.args | {"alpha": alpha, "beta": beta * share}


def cost_from_scores(ops: list[Op]) -> None:
    """logreg reads the scores below its softmax. A probability can round to 0, and would give an infinite cost."""
    written_by = writers(ops)
    for op in ops:
        if op.kind == "cost" and op.args["kind"] == "logreg" and written_by[op.reads["x"]].kind == "softmax":
            op.reads["x"] = written_by[op.reads["x"]].reads["x"]
            op.args["through"] = True
