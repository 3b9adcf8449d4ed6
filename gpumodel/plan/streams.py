"""Spreads a step's ops over a GPU's streams, so that it gives the same result as running them in order."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpumodel.plan.exchanges import EXCHANGES
from gpumodel.plan.graph import TYPE_BYTES, Op, Tensor, readers
from gpumodel.plan.joins import joins_of, last_readers

NO_OP = -1
LARGEST_INDEX = 2**31 - 1  # of the tuned kernels


class Stream(IntEnum):
    """The side streams hold what the rest of the pass need not wait for."""

    MAIN = 0
    WEIGHT_GRADIENTS = 1
    SUMS = 2
    UPDATES = 3
    EXCHANGES = 4  # one for all, so that every rank starts them in the same order


class Turn(NamedTuple):
    """The fields of gm_turn."""

    stream: Stream
    after: list[int]
    huge: bool
    joined: bool
    last_reader: int


def _own_stream(op: Op) -> Stream:
    if op.kind in EXCHANGES:
        return Stream.EXCHANGES
    if op.kind == "conv_grad_weights":
        return Stream.WEIGHT_GRADIENTS
    if op.kind in ("sum_rows", "cost", "store"):
        return Stream.SUMS
    return Stream.MAIN if op.has_cases or op.kind in ("post_moments", "merge_moments") else Stream.UPDATES


def streams_of(ops: list[Op]) -> list[Stream]:
    """All ops of a join have one."""
    read_by, own = readers(ops), {op: _own_stream(op) for op in ops}
    for op in ops:
        if op.kind == "load" and all(reader.kind.startswith("cost") for reader in read_by[op.writes["x"]]):
            own[op] = Stream.SUMS
    # The last weight gradient would queue behind the others, while the main stream has nothing left to do.
    if passes := [op for op in ops if own[op] in (Stream.MAIN, Stream.WEIGHT_GRADIENTS)]:
        own[passes[-1]] = Stream.MAIN
    return [stream for join in joins_of(ops) for stream in [min(own[op] for op in join)] * len(join)]


def schedule(ops: list[Op], cases: int) -> list[Turn]:
    """An op waits for those before it that write bytes which it uses, or read bytes which it writes.

    Bytes are compared, not tensors, since the plan gives one tensor's memory to another. A stream runs in order, so
    only the last such op of each other stream is waited for.
    """
    tensors = {tensor for op in ops for tensor in op.tensors.values()}
    ends = {
        tensor: ((tensor.space, tensor.offset), (tensor.space, tensor.offset + tensor.held_bytes(cases)))
        for tensor in tensors
    }
    piece_from = {bound: piece for piece, bound in enumerate(sorted({end for pair in ends.values() for end in pair}))}

    def pieces(used: Iterable[Tensor]) -> list[slice]:
        return [slice(*(piece_from[end] for end in ends[tensor])) for tensor in used]

    # By stream, the last op to write or to use each piece of memory, and the last of each stream that it has awaited.
    last_write, last_use = np.full((2, len(Stream), len(piece_from)), NO_OP)
    awaited = np.full((len(Stream), len(Stream)), NO_OP)
    turns = []
    for index, (op, stream, last_reader) in enumerate(zip(ops, streams_of(ops), last_readers(ops), strict=True)):
        # An await does nothing on a GPU: whatever needs the exchange's result waits for the exchange itself.
        reads, writes = ([], []) if op.kind == "await" else (pieces(op.reads.values()), pieces(op.writes.values()))
        after = awaited[stream].copy()
        for last, places in (last_write, reads), (last_use, writes):
            for place in places:
                np.maximum(after, last[:, place].max(axis=1), out=after)
        after[stream] = NO_OP
        huge = any(x.held_bytes(cases) // TYPE_BYTES[x.type] > LARGEST_INDEX for x in op.tensors.values())
        waits = np.where(after > awaited[stream], after, NO_OP).tolist()
        turns.append(Turn(stream, waits, huge, op.joined, last_reader))
        awaited[stream] = after
        for place in writes:
            last_write[stream, place] = index
        for place in reads + writes:
            last_use[stream, place] = index
    return turns
