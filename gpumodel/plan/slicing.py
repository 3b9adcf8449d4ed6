"""Updates a large fc matrix a slice of filters at a time, so that its whole gradient never exists."""

from dataclasses import replace

from gpumodel.plan.graph import ALIGNMENT, TYPE_BYTES, Op, Tensor, readers, writers
from gpumodel.plan.methods import modules

SLICE_VALUES = 1 << 22


def _is_large_matrix(op: Op) -> bool:
    if op.kind != "conv_grad_weights":
        return False
    return modules(op) == 1 and op.args["groups"] == 1 and op.writes["w"].size >= 2 * SLICE_VALUES


def slice_updates(ops: list[Op]) -> list[Op]:
    read_by, written_by = readers(ops), writers(ops)
    makers = {
        op: written_by[gradient]
        for op in ops
        if op.kind == "update" and (gradient := op.reads.get("gradient"))
        if _is_large_matrix(written_by[gradient]) and len(read_by[gradient]) == 1
    }
    replaced = set(makers.values())
    result = []
    for op in ops:
        if op in makers:
            result += _sliced(makers[op], op)
        elif op not in replaced:
            result.append(op)
    return result


def _part(tensor: Tensor, start: int, size: int) -> Tensor:
    return replace(tensor, size=size, offset=tensor.offset + start * TYPE_BYTES[tensor.type], alias_of=tensor)


def _sliced(maker: Op, update: Op) -> list[Op]:
    dy, filters = maker.reads["y"], maker.args["filters"]
    length = maker.writes["w"].size // filters
    unit = ALIGNMENT // min(TYPE_BYTES.values())  # filters that keep every slice aligned
    step = max(1, SLICE_VALUES // length // unit) * unit
    ops = []
    for first in range(0, filters, step):
        count = min(step, filters - first)
        columns, gradient = Tensor(count, dy.type), Tensor(count * length, per_case=False)
        parts = {role: _part(tensor, first * length, gradient.size) for role, tensor in update.writes.items()}
        mask = {"mask": _part(update.reads["mask"], first * length, gradient.size)} if "mask" in update.reads else {}
        ops += [
            Op("splice", maker.layer, {"a": dy}, {"y": columns}, {"rows": 1, "start": first}),
            replace(
                maker, reads=maker.reads | {"y": columns}, writes={"w": gradient}, args=maker.args | {"filters": count}
            ),
            replace(update, reads=update.reads | {"gradient": gradient} | mask, writes=parts),
        ]
    return ops
