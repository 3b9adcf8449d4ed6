"""Refuses a net that cannot fit. Linux grants the memory regardless, and kills the run once it is touched."""

import math

from gpumodel.engine import TRAIN, Engine, EngineError
from gpumodel.net import Net
from providers.cores import usable_memory

BYTES_PER_WEIGHT = 8  # with its momentum


def require_memory(net: Net, on_cpu: bool = False, engine: Engine | None = None) -> None:
    """Counts only what is certain: a checkpoint's copy of the weights and, on the CPU, the engine's memory."""
    weights = {
        name: sum(math.prod(shape) for index, shape in enumerate(layer.weight_shapes) if layer.owns(index))
        for name, layer in net.trainable.items()
    }
    for_weights, usable = sum(weights.values()) * BYTES_PER_WEIGHT * (1 + on_cpu), usable_memory()
    work_bytes = engine.plan(TRAIN).spaces.work_bytes if engine and on_cpu else 0
    if for_weights + work_bytes <= usable:
        return
    if engine and for_weights <= usable:
        cure = engine.minibatch_advice(TRAIN, lambda plan: for_weights + plan.spaces.work_bytes <= usable)
    else:
        largest = max(weights, key=weights.__getitem__)
        cure = f"Make it smaller: layer '{largest}' has {weights[largest]:,} weights."
    raise EngineError(
        f"The net needs at least {(for_weights + work_bytes) >> 20:,} MiB of memory, "
        f"and this process may use {usable >> 20:,} MiB. {cure}"
    )
