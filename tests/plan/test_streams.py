"""The order that a GPU's streams keep."""

import itertools

import pytest

from gpumodel.engine import TRAIN
from gpumodel.plan import Planner, Target
from gpumodel.plan.graph import Tensor, copy_op
from gpumodel.plan.streams import NO_OP, Stream, schedule
from tests.helpers.random_nets import random_net


def overlap(these, those, cases):
    return any(
        a.space == b.space and a.offset < b.offset + b.bytes(cases) and b.offset < a.offset + a.bytes(cases)
        for a, b in itertools.product(these.values(), those.values())
    )


@pytest.mark.parametrize("seed", range(12))
def test_ops_that_share_bytes_run_in_order_and_no_others_wait(seed):
    target = Target("cuda", ("f32", "bf16", "f16")[seed % 3], library=True, room=seed % 2 << 30)
    plan = Planner(random_net(seed, 8)[0], target, 8).plan(TRAIN)
    ops, turns = plan.ops, schedule(plan.ops, plan.max_cases)

    def conflict(a, b):
        return overlap(a.writes, b.tensors, plan.max_cases) or overlap(a.tensors, b.writes, plan.max_cases)

    follows, last_on = [], {}
    for index, (op, turn) in enumerate(zip(ops, turns, strict=True)):
        waits = [earlier for earlier in turn.after if earlier != NO_OP]
        assert all(conflict(ops[earlier], op) for earlier in waits)
        direct = waits + ([last_on[turn.stream]] if turn.stream in last_on else [])
        follows.append(set(direct).union(*(follows[earlier] for earlier in direct)))
        last_on[turn.stream] = index
        assert {earlier for earlier in range(index) if conflict(ops[earlier], op)} <= follows[index]
    assert {Stream.MAIN, Stream.SUMS, Stream.UPDATES} <= set(last_on)


def predecessors(plan):
    """For each op, all that have finished when it starts."""
    follows, last_on = [], {}
    for index, turn in enumerate(schedule(plan.ops, plan.max_cases)):
        direct = {*turn.after, last_on.get(turn.stream, NO_OP)} - {NO_OP}
        follows.append(direct.union(*(follows[earlier] for earlier in direct)))
        last_on[turn.stream] = index
    return follows


@pytest.mark.parametrize("seed", range(12))
def test_memory_is_shared_without_making_a_stream_wait_while_there_is_room(seed):
    def plan(**switches):
        return Planner(random_net(seed, 8)[0], Target("cuda", "bf16", library=True, **switches), 8).plan(TRAIN)

    unshared, roomy, cramped, tight = plan(reuse_memory=False), plan(room=1 << 30), plan(room=1), plan()
    assert predecessors(roomy) == predecessors(unshared)
    assert unshared.spaces.work_bytes > roomy.spaces.work_bytes > cramped.spaces.work_bytes == tight.spaces.work_bytes


def test_a_tensor_beyond_32_bit_indices_is_marked():
    op = copy_op("x", Tensor(1 << 21), Tensor(1 << 21, offset=1 << 34))
    assert [schedule([op], cases)[0].huge for cases in (1023, 1024)] == [False, True]
