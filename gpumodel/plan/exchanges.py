"""From the ops of all ranks to one rank's: tensors are moved to where they are read, and the rest is left out.

An exchange begins as soon as its tensor exists, and is awaited just before its result is needed.
"""

from collections import defaultdict
from dataclasses import replace

from gpumodel.plan.graph import Op, Tensor, writers
from gpumodel.plan.placement import Group, Placement

EXCHANGES = ("reduce", "move", "await")  # the kinds of op that ranks take part in together


def own_ops(ops: list[Op], placement: Placement) -> list[Op]:
    for op in ops:
        group = placement.of(op.layer)
        for tensor in op.writes.values():
            tensor.shares = len(group)
        if op.kind == "reduce":
            op.args = _between(group, group, placement)
    ops = _with_awaits(_with_moves(ops, placement))
    return [own for op in ops if (own := _own_part(op, placement))]


def _between(senders: Group, receivers: Group, placement: Placement) -> dict[str, int]:
    numbers = {"senders": placement.groups.index(senders), "receivers": placement.groups.index(receivers)}
    return numbers | {"x_shares": len(senders), "y_shares": len(receivers)}


def _with_moves(ops: list[Op], placement: Placement) -> list[Op]:
    written_by = writers(ops)
    copies: dict[tuple[Tensor, Group], Tensor] = {}
    before: dict[Op, list[Op]] = defaultdict(list)
    after: dict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        group = placement.of(op.layer)
        for role, x in op.reads.items():
            maker = written_by.get(x)
            if not maker or x.space != "work" or (home := placement.of(maker.layer)) == group:
                continue
            if (x, group) not in copies:
                y = copies[x, group] = replace(x, shares=len(group))
                if maker.kind == "load":
                    before[op].append(replace(maker, layer=op.layer, writes={"x": y}))
                else:
                    after[maker].append(Op("move", op.layer, {"x": x}, {"y": y}, _between(home, group, placement)))
            op.reads[role] = copies[x, group]
    return [each for op in ops for each in (*before[op], op, *after[op])]


def _with_awaits(ops: list[Op]) -> list[Op]:
    result: list[Op] = []
    awaits: dict[Tensor, Op] = {}  # by the tensor that is on its way
    tickets = 0
    for op in ops:
        result += [awaits.pop(x.storage) for x in op.tensors.values() if x.storage in awaits]
        result.append(op)
        if op.kind in ("reduce", "move"):
            op.args["ticket"], tickets = tickets, tickets + 1
            (arriving,) = op.writes.values()
            awaits[arriving] = Op("await", op.layer, op.tensors, {}, op.args)
    return result + list(awaits.values())


def _own_part(op: Op, placement: Placement) -> Op | None:
    if "ticket" in op.args:
        ends = {"x": op.args["senders"], "y": op.args["receivers"]}
        held = {role for role, group in ends.items() if placement.rank in placement.groups[group]}
        reads, writes = ({role: x for role, x in side.items() if role in held} for side in (op.reads, op.writes))
        return replace(op, reads=reads, writes=writes) if held else None
    group = placement.of(op.layer)
    if placement.rank not in group:
        return None
    return replace(op, share=(group.index(placement.rank), len(group))) if op.has_cases else op
