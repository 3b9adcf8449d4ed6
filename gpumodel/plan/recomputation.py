"""Runs a cheap op again in a later tiled stage, in the cache, where that spares keeping its result in memory."""

from collections import defaultdict
from dataclasses import replace

from gpumodel.plan.graph import Op, Tensor
from gpumodel.plan.stages import Stage

CHEAP = {"load", "batch_norm", "pool_grad"}


def recompute_cheap_ops(stages: list[Stage]) -> list[Stage]:
    reading: dict[Tensor, set[int]] = defaultdict(set)  # the stages that read each tensor
    writing: dict[Tensor, set[int]] = defaultdict(set)
    for index, stage in enumerate(stages):
        for op in stage.ops:
            for uses, tensors in (reading, op.reads), (writing, op.writes):
                for tensor in tensors.values():
                    uses[tensor.storage].add(index)

    def pays(op: Op, result: Tensor, index: int, later: set[int]) -> bool:
        inputs, last = [tensor.storage for tensor in op.reads.values()], max(later)
        if not all(stages[k].tile for k in later) or any(index < k <= last for x in inputs for k in writing[x]):
            return False
        return sum(x.bytes() for x in inputs if x.per_case and max(reading[x]) < last) < result.bytes()

    # From the end, so that a recomputed op's own inputs may be recomputed too.
    for index, stage in reversed(list(enumerate(stages))):
        # Not a residual sum, which would bring all those before it along.
        for op in [op for op in reversed(stage.ops) if op.kind in CHEAP and "addend" not in op.reads]:
            (result,) = op.writes.values()
            later = reading[result] - {index}
            if later and pays(op, result, index, later):
                for k in later:
                    _recompute(op, stages[k])
                for tensor in op.reads.values():
                    reading[tensor.storage] |= later
                if index not in reading[result]:
                    stage.ops.remove(op)
    return [stage for stage in stages if stage.ops]


def _recompute(op: Op, stage: Stage) -> None:
    ((role, result),) = op.writes.items()
    copy = replace(result)
    for reader in stage.ops:
        reader.reads = {name: copy if tensor is result else tensor for name, tensor in reader.reads.items()}
    stage.ops.insert(0, replace(op, reads=dict(op.reads), writes={role: copy}))
