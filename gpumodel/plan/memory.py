"""Gives every tensor its place. Tensors whose lives do not overlap share memory."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
from numpy.typing import NDArray

from gpumodel.plan.graph import Op, Tensor, aligned
from gpumodel.plan.joins import joins_of
from gpumodel.plan.stages import Stage
from gpumodel.plan.streams import NO_OP, Stream, streams_of

# These read value i of each input only to write value i of the output.
ELEMENTWISE = {
    *("batch_norm", "batch_norm_sums", "batch_norm_grad"),
    *("combine", "dropout", "neuron", "neuron_grad", "noise"),
}


@dataclass(frozen=True)
class Spaces:
    constants: bytes
    work_bytes: int
    tile_bytes: int


class Arena:
    """A best-fit allocator that grows at its end."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, end))
            if start + size < end:
                bisect.insort(self._gaps, (start + size, end))
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end, i = start + size, bisect.bisect(self._gaps, (start, start))
        if i < len(self._gaps) and self._gaps[i][0] == end:
            end = self._gaps.pop(i)[1]
        if i > 0 and self._gaps[i - 1][1] == start:
            i -= 1
            start = self._gaps.pop(i)[0]
        self._gaps.insert(i, (start, end))


def place_tensors(stages: Sequence[Stage], cases: int, reuse: bool) -> Spaces:
    _mark_tile_tensors(stages)
    tile_bytes = 0
    for stage in stages:
        tile_bytes = max(
            tile_bytes, _place([[op] for op in stage.ops], "tile", methodcaller("bytes", stage.tile), reuse)
        )
    # Threads go through a tiled stage at their own pace, so for shared memory all its ops happen at once.
    # So do those of a join.
    moments = [ops for stage in stages for ops in ([stage.ops] if stage.tile else joins_of(stage.ops))]
    constants = _place_constants(op for stage in stages for op in stage.ops)
    return Spaces(constants, _place(moments, "work", methodcaller("held_bytes", cases), reuse), tile_bytes)


def _mark_tile_tensors(stages: Sequence[Stage]) -> None:
    stages_of = defaultdict(set)
    for index, stage in enumerate(stages):
        for op in stage.ops:
            for tensor in op.tensors.values():
                stages_of[tensor].add(index)
    for tensor, (index, *others) in stages_of.items():
        if tensor.per_case and not others and stages[index].tile:
            tensor.space = "tile"


def _place(moments: Sequence[Sequence[Op]], space: str, size: Callable[[Tensor], int], reuse: bool) -> int:
    last_use = {tensor.storage: op for ops in moments for op in ops for tensor in op.tensors.values()}
    arena = Arena()
    held: set[Tensor] = set()
    for ops in moments:
        for op in ops:
            for tensor in (x.storage for x in op.writes.values()):
                if tensor.space != space or tensor in held:
                    continue
                donor = _overwritable(op, tensor, last_use) if reuse and not ops[-1].joined else None
                if donor:
                    held.remove(donor)
                tensor.offset = donor.offset if donor else arena.take(aligned(size(tensor)))
                held.add(tensor)
        for op in ops if reuse else ():
            for tensor in (x.storage for x in op.tensors.values()):
                if tensor in held and last_use[tensor] is op:
                    held.remove(tensor)
                    arena.give_back(tensor.offset, aligned(size(tensor)))
    _place_parts((op for ops in moments for op in ops), space)
    return arena.size


def _place_parts(ops: Iterable[Op], space: str) -> None:
    """A part lies where its whole does, after those before it."""
    for part in {x for op in ops for x in op.writes.values() if x.alias_of and x.space == space}:
        part.offset = part.storage.offset + part.start


def place_for_streams(ops: list[Op], cases: int) -> Spaces:
    """Gives memory again only to an op that follows all its earlier users anyway, so that no stream waits for it.

    Each stream has an arena of its own. Progress is counted as the last op of each stream that has surely finished.
    """
    last_use = {tensor.storage: op for op in ops for tensor in op.tensors.values()}
    arenas, reached = [Arena() for _ in Stream], np.full((len(Stream), len(Stream)), NO_OP)
    nothing = np.full(len(Stream), NO_OP)
    written: dict[Tensor, NDArray[np.int_]] = defaultdict(lambda: nothing)
    used: dict[Tensor, NDArray[np.int_]] = defaultdict(lambda: nothing)
    homes: dict[Tensor, Stream] = {}
    held: set[Tensor] = set()
    dead: list[list[Tensor]] = [[] for _ in Stream]
    busy: list[list[Tensor]] = [[] for _ in Stream]  # dead, but another stream may not have got so far
    places = iter(enumerate(streams_of(ops)))
    for join in joins_of(ops):
        for op, (index, stream) in zip(join, places, strict=False):
            reads, writes = ([x.storage for x in side.values() if op.kind != "await"] for side in (op.reads, op.writes))
            now = np.max([reached[stream], *(written[x] for x in reads), *(used[x] for x in writes)], axis=0)
            if (now > reached[stream]).any():
                dead[stream], busy[stream] = dead[stream] + busy[stream], []
            while dead[stream]:
                if (used[tensor := dead[stream].pop()] <= now).all():
                    arenas[stream].give_back(tensor.offset, aligned(tensor.held_bytes(cases)))
                else:
                    busy[stream].append(tensor)
            for tensor in (x for x in writes if x.space == "work" and x not in homes):
                donor = _overwritable(op, tensor, last_use) if len(join) == 1 else None
                if donor and (used[donor] <= now).all():
                    held.remove(donor)
                    homes[tensor], tensor.offset = homes[donor], donor.offset
                else:
                    homes[tensor], tensor.offset = stream, arenas[stream].take(aligned(tensor.held_bytes(cases)))
                held.add(tensor)
            now[stream] = index
            reached[stream] = now
            written |= dict.fromkeys(writes, now)
            used |= {x: np.maximum(used[x], now) for x in reads + writes}
        for tensor in (x.storage for op in join for x in op.tensors.values() if last_use[x.storage] is op):
            if tensor in held:
                held.remove(tensor)
                dead[homes[tensor]].append(tensor)
    starts = np.cumsum([0, *(arena.size for arena in arenas)]).tolist()
    for tensor, stream in homes.items():
        tensor.offset += starts[stream]
    _place_parts(ops, "work")
    return Spaces(_place_constants(ops), starts[-1], 0)


def _overwritable(op: Op, output: Tensor, last_use: dict[Tensor, Op]) -> Tensor | None:
    if op.kind not in ELEMENTWISE or not output.per_case:
        return None
    form = output.space, output.type, output.size, True
    dying = (x for x in op.reads.values() if last_use[x.storage] is op)
    return next((x for x in dying if (x.space, x.type, x.size, x.per_case) == form), None)


def _place_constants(ops: Iterable[Op]) -> bytes:
    constants = bytearray()
    for op in ops:
        for tensor in op.reads.values():
            if tensor.space == "constants":
                tensor.offset = len(constants)
                constants += np.asarray(tensor.table).tobytes().ljust(aligned(tensor.bytes()), b"\0")
    return bytes(constants)
