"""Brings together the ops that one kernel of a GPU may compute.

The ops stay as they are, so each can still run alone. A join only allows a kernel: see csrc/cuda/join.h.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gpumodel.plan.exchanges import EXCHANGES
from gpumodel.plan.graph import Op, Tensor, readers, writers

NO_LAST_READER = 2**31 - 1


class Flow:
    """How the values of a step pass between its ops."""

    def __init__(self, ops: list[Op]) -> None:
        self.read_by, self.written_by = readers(ops), writers(ops)
        self.by_kind: dict[str, list[Op]] = defaultdict(list)
        for op in ops:
            self.by_kind[op.kind].append(op)

    def readers_as(self, maker: Op, kind: str, role: str) -> list[Op]:
        """The ops of that kind that read the maker's result in that role."""
        result = maker.result
        return [op for op in self.read_by[result] if op.kind == kind and op.reads.get(role) is result] if result else []


# Proposes ops to follow those of a join. The first that can be moved there is taken, and the rules are asked again.
Rule = Callable[[Sequence[Op], Flow], Iterable[Op]]


@dataclass(eq=False)
class _Join:
    ops: list[Op]
    reads: set[object] = field(default_factory=set)
    writes: set[object] = field(default_factory=set)

    @classmethod
    def of(cls, op: Op) -> "_Join":
        order = {EXCHANGES} if op.kind in EXCHANGES else set()  # all ranks must start theirs in one order
        return cls([op], {x.storage for x in op.reads.values()}, {x.storage for x in op.writes.values()} | order)

    def extend(self, other: "_Join") -> None:
        self.ops += other.ops
        self.reads |= other.reads
        self.writes |= other.writes

    def must_precede(self, later: "_Join") -> bool:
        pairs = (self.writes, later.reads), (self.writes, later.writes), (self.reads, later.writes)
        return not all(own.isdisjoint(theirs) for own, theirs in pairs)


def join_ops(ops: list[Op], rules: Sequence[Rule]) -> list[Op]:
    """Reorders the ops, without changing what they compute, and marks those that are `joined`."""
    flow, alone = Flow(ops), {op: _Join.of(op) for op in ops}
    order = list(alone.values())
    for first in ops:
        join = alone.pop(first, None)
        while join:
            proposed = (op for rule in rules for op in rule(join.ops, flow) if op in alone and op.share == first.share)
            if not (taken := next((op for op in proposed if _bring_together(order, join, alone[op])), None)):
                break
            join.extend(alone.pop(taken))
            taken.joined = True
    return [op for join in order for op in join.ops]


def _bring_together(order: list[_Join], join: _Join, later: _Join) -> bool:
    """The join takes the later op's place, and is followed by whatever it passes that needs it. Not if the op does."""
    start, end = order.index(join), order.index(later)
    if end < start:
        return False
    passed: list[_Join] = []
    dragged: list[_Join] = []
    waiting = _Join([])  # all that is dragged
    for other in order[start + 1 : end]:
        if not (join.must_precede(other) or waiting.must_precede(other)):
            passed.append(other)
        elif other.must_precede(later):
            return False
        else:
            dragged.append(other)
            waiting.extend(other)
    order[start : end + 1] = [*passed, join, *dragged]
    return True


def joins_of(ops: Iterable[Op]) -> list[list[Op]]:
    """An op that is in none makes one by itself."""
    joins: list[list[Op]] = []
    for op in ops:
        if op.joined:
            joins[-1].append(op)
        else:
            joins.append([op])
    return joins


@dataclass(frozen=True)
class KernelOps:
    """The ops that one kernel takes."""

    ops: Sequence[Op]
    unwritten: frozenset[Tensor] = frozenset()  # results that it need not write

    @property
    def kinds(self) -> str:
        return "+".join(dict.fromkeys(op.kind for op in self.ops))

    @property
    def made(self) -> list[Tensor]:
        return list(dict.fromkeys(x for op in self.ops for x in op.writes.values()))

    @property
    def results(self) -> list[Tensor]:
        return [x for x in self.made if x not in self.unwritten]

    @property
    def inputs(self) -> list[Tensor]:
        """What it reads from outside, and the state that it changes."""
        inner = {x for x in self.made if x.space != "state"}
        return list(dict.fromkeys(x for op in self.ops for x in op.tensors.values() if x not in inner))

    def moved_bytes(self, cases: int, steps: int = 1) -> int:
        """If each input is read once and each result written once. A 16-bit copy of an array is only written."""
        copies = {op.writes.get("copy") for op in self.ops}
        tensors = [*(x for x in self.inputs if x not in copies), *self.results]
        return sum(x.bytes() * (cases if x.per_case else steps) for x in tensors)


def kernel_ops(ops: Sequence[Op], taken: Sequence[int]) -> dict[int, KernelOps]:
    """By their first op's place, where the kernel of op i takes `taken[i]` ops."""
    last, found = last_readers(ops), {}
    for first, count in enumerate(taken):
        if places := range(first, first + count):
            unwritten = (x for i in places if last[i] in places and (x := ops[i].result))
            found[first] = KernelOps(ops[first : first + count], frozenset(unwritten))
    return found


def last_readers(ops: Sequence[Op]) -> list[int]:
    """For each op, the last that reads its first result. A kernel that takes both need not write that."""
    last = {x.storage: index for index, op in enumerate(ops) for x in op.reads.values()}
    # A cost counts errors, which the least change in a score can tip. So the self-check must see the very scores.
    last |= {x.storage: NO_LAST_READER for op in ops if op.kind == "cost" for x in op.reads.values()}
    results = (op.result for op in ops)
    return [last.get(x, NO_LAST_READER) if x and x.space == "work" else NO_LAST_READER for x in results]
