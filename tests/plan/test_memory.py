"""Plays plans through, to see that every read finds what was written for it."""

import itertools

import pytest

from gpumodel.plan import Planner, Purpose, Target
from gpumodel.plan.joins import joins_of
from gpumodel.plan.memory import ELEMENTWISE
from tests.helpers.net_files import around, net_from
from tests.helpers.random_nets import random_net

MINI = 6
TRAIN = Purpose(training=True, backward="update")
TARGETS = (
    Target(threads=2),
    Target(tiles=False),
    Target(threads=3, precision="bf16"),
    Target("cuda"),
    Target("cuda", "bf16", room=1 << 30),
)


def extent(tensor, stage):
    return tensor.offset, tensor.offset + tensor.bytes(stage.tile if tensor.space == "tile" else MINI)


def overlap(a, b, stage):
    (a_start, a_end), (b_start, b_end) = extent(a, stage), extent(b, stage)
    return a.space == b.space and a_start < b_end and b_start < a_end


def coincide(a, b):
    """Each case, and each value of it, has the same bytes in both."""
    return a.per_case and (a.offset, a.size, a.type, a.per_case) == (b.offset, b.size, b.type, b.per_case)


def temporary(tensors):
    return [tensor for tensor in tensors.values() if tensor.space in ("work", "tile")]


def play(plan):
    intact = set()
    for stage in plan.stages:
        intact = {tensor for tensor in intact if tensor.space == "work"}
        sums = set()  # of a tiled stage, which are ready only at its end
        for op in stage.ops:
            reads, writes = temporary(op.reads), temporary(op.writes)
            assert intact.issuperset(reads) and sums.isdisjoint(reads), (op.layer, op.kind)
            for written in writes:
                assert extent(written, stage)[1] <= getattr(plan.spaces, f"{written.space}_bytes")
                for other in op.tensors.values():
                    if other is not written and overlap(written, other, stage):
                        assert op.kind in ELEMENTWISE and coincide(written, other), (op.layer, op.kind)
                intact = {tensor for tensor in intact if not overlap(tensor, written, stage)} | {written}
            sums.update(tensor for tensor in writes if stage.tile and not tensor.per_case)

        for join in (ops for ops in joins_of(stage.ops) if len(ops) > 1):
            own = {x for op in join for x in temporary(op.tensors)}
            assert not any(overlap(a, b, stage) for a, b in itertools.combinations(own, 2))

        # The threads of a tiled stage may be at any of its ops at once.
        shared = {x for op in stage.ops for x in op.tensors.values() if x.space == "work" and stage.tile}
        assert all(coincide(a, b) for a, b in itertools.combinations(shared, 2) if overlap(a, b, stage))


@pytest.mark.parametrize("seed", range(25))
def test_live_tensors_never_overlap(seed):
    net, _ = random_net(seed, 1)
    purposes = TRAIN, Purpose(training=False, backward="gradients", features=("data", "scores"))
    for target, purpose in itertools.product(TARGETS, purposes):
        play(Planner(net, target, MINI).plan(purpose))


def test_an_overlap_would_be_seen():
    plan = Planner(random_net(0, 1)[0], Target(tiles=False), MINI).plan(TRAIN)
    product = next(op for op in plan.ops if op.kind == "conv")
    product.writes["y"].offset = product.reads["x"].offset
    with pytest.raises(AssertionError):
        play(plan)


def test_a_test_pass_needs_no_more_memory_for_more_layers():
    def work_bytes(depth, reuse):
        layers = [f"[n{i + 1}] type=fc inputs={f'n{i}' if i else 'data'} outputs=64 neuron=abs" for i in range(depth)]
        net = net_from(around(" ".join(layers), last=f"n{depth}"))
        return Planner(net, Target(tiles=False, reuse_memory=reuse), MINI).plan(Purpose(False)).spaces.work_bytes

    assert work_bytes(30, reuse=True) == work_bytes(3, reuse=True) < work_bytes(30, reuse=False) / 10
