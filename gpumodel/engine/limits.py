"""Measures what a device can do at best, for the profile to hold each op against."""

import math
from dataclasses import replace

import numpy as np

from gpumodel.engine.device import Device
from gpumodel.engine.library import DeviceMemoryError
from gpumodel.engine.marshal import batch_struct
from gpumodel.net.builder import Windows
from gpumodel.plan import Plan, Position, Target
from gpumodel.plan.graph import Op, Tensor, copy_op, sliding
from gpumodel.plan.listing import Limits
from gpumodel.plan.memory import Spaces
from gpumodel.plan.methods import choose_method, flops_per_case
from gpumodel.plan.stages import Stage
from gpumodel.plan.steps import Timetable

# Of the square matrices: enough to fill a GPU, or one CPU thread.
GPU_SIDE, THREAD_SIDE = 4096, 768
# A CPU is quickest where the weights stay packed and in the cache: channels, filters, and each image's side.
CHANNELS, FILTERS, IMAGE_SIDE = 1024, 256, 2
COPIED_BYTES = 128 << 20  # more than a cache holds
ROUNDS = 5


def measure_limits(like: Device, target: Target) -> Limits | None:
    """The best rates of a large matrix product and of a large copy; None if there is no memory for them."""
    side = GPU_SIDE if like.kind == "cuda" else THREAD_SIDE * math.ceil(math.sqrt(like.threads))
    shapes = [(side, side, 1)] + [(CHANNELS, FILTERS, IMAGE_SIDE)] * (like.kind == "cpu")
    room = max(COPIED_BYTES, *(4 * side * channels * image_side**2 for channels, _, image_side in shapes))
    source, copy = (Tensor(room // 4, per_case=False, offset=place * room) for place in (0, 1))
    products = [_product(*shape, target, side, room) for shape in shapes]
    # Untouched memory would be read from the cache, so the source is written too.
    ops = [copy_op("", copy, source), copy_op("", source, copy), *products]
    try:
        device = Device(like.kind, replace(like.settings, gpu=like.gpu, profile=True))
        _, copying, *multiplying = _least_seconds(device, Plan([Stage(ops)], Spaces(b"", 3 * room, 0), side))
    except DeviceMemoryError:
        return None
    rates = (side * flops_per_case(op) / seconds for op, seconds in zip(products, multiplying, strict=True))
    return Limits(max(rates), 2 * room / copying)


def _product(channels: int, filters: int, image_side: int, target: Target, cases: int, room: int) -> Op:
    """A 1x1 convolution, whose input, weights and output each have `room` bytes."""
    pixels, axis = image_side**2, sliding(Windows(size=1, stride=1, start=0, count=image_side), image_side)
    weights = Tensor(channels * filters, target.precision, per_case=False, offset=room)
    reads = {"x": Tensor(channels * pixels, target.precision), "w": weights}
    shape = {"rows": axis, "columns": axis, "channels": channels, "filters": filters, "groups": 1, "local": False}
    product = Op("conv", "", reads, {"y": Tensor(filters * pixels, target.precision, offset=2 * room)}, shape)
    choose_method(product, target, cases)
    return product


def _least_seconds(device: Device, plan: Plan) -> list[float]:
    program, totals = device.add_program(plan), [[0.0] * len(plan.ops)]
    one_step = Timetable([(0, plan.max_cases, 0, 0)], [[]], [Position()] * 2)
    for _ in range(ROUNDS):
        device.start(program, batch_struct({}, [], np.arange(plan.max_cases), one_step, seed=0))
        device.finish()
        totals.append([device.timing(program, op)[1] for op in range(len(plan.ops))])
    return list(np.diff(totals, axis=0).min(axis=0))
