"""Measures what a device can do at best, for the profile to hold each op against."""

import math
from dataclasses import replace

import numpy as np

from gpumodel.engine.device import Device
from gpumodel.engine.library import DeviceMemoryError
from gpumodel.engine.marshal import batch_struct
from gpumodel.plan import Plan, Position, Target
from gpumodel.plan.graph import Op, Tensor, copy_op
from gpumodel.plan.linear import ONE_PLACE
from gpumodel.plan.listing import Limits
from gpumodel.plan.memory import Spaces
from gpumodel.plan.methods import choose_method
from gpumodel.plan.stages import Stage
from gpumodel.plan.steps import Timetable

# Of the square matrices: enough to fill a GPU, or one CPU thread.
GPU_SIDE, THREAD_SIDE = 4096, 768
COPIED_BYTES = 128 << 20  # more than a cache holds
ROUNDS = 5


def measure_limits(like: Device, target: Target) -> Limits | None:
    """The best rates of a large matrix product and of a large copy; None if there is no memory for them."""
    side = GPU_SIDE if like.kind == "cuda" else THREAD_SIDE * math.ceil(math.sqrt(like.threads))
    room = max(COPIED_BYTES, 4 * side**2)
    source, copy = (Tensor(room // 4, per_case=False, offset=place * room) for place in (0, 1))
    reads = {"x": Tensor(side, target.precision), "w": replace(copy, size=side**2, type=target.precision)}
    shape = {"rows": ONE_PLACE, "columns": ONE_PLACE, "channels": side, "filters": side, "groups": 1, "local": False}
    product = Op("conv", "", reads, {"y": Tensor(side, target.precision, offset=2 * room)}, shape)
    choose_method(product, target, side)
    # Untouched memory would be read from the cache, so the source is written too.
    ops = [copy_op("", copy, source), copy_op("", source, copy), product]
    try:
        device = Device(like.kind, replace(like.settings, gpu=like.gpu, profile=True))
        _, copying, multiplying = _least_seconds(device, Plan([Stage(ops)], Spaces(b"", 3 * room, 0), side))
    except DeviceMemoryError:
        return None
    return Limits(2 * side**3 / multiplying, 2 * room / copying)


def _least_seconds(device: Device, plan: Plan) -> list[float]:
    program, totals = device.add_program(plan), [[0.0] * len(plan.ops)]
    one_step = Timetable([(0, plan.max_cases, 0, 0)], [[]], [Position()] * 2)
    for _ in range(ROUNDS):
        device.start(program, batch_struct({}, [], np.arange(plan.max_cases), one_step, seed=0))
        device.finish()
        totals.append([device.timing(program, op)[1] for op in range(len(plan.ops))])
    return list(np.diff(totals, axis=0).min(axis=0))
