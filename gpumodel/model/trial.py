"""Tries a GPU where there is no run to try it on: it takes one checked step of the built-in example's net."""

from collections.abc import Callable

import numpy as np

from gpumodel import example
from gpumodel.engine import TRAIN, Device, Engine, Note, Supervisor, target_for
from gpumodel.net import DataSpec, Shape, initial_state, read_net
from providers.pixels import PixelBatch

IMAGE, CLASSES, CASES = Shape(1, 28, 28), 10, 16


class _Relay(Supervisor):
    def __init__(self, hear: Callable[[Note], object]) -> None:
        self._hear = hear

    def tell(self, note: Note) -> None:
        self._hear(note)


def try_example(device: Device, hear: Callable[[Note], object] = lambda note: None) -> None:
    """Takes over a newly opened GPU, in the precision that images get there. Raises `GpuFault`."""
    data = DataSpec({0: IMAGE.size, 1: 1}, {0: IMAGE}, CLASSES)
    net = read_net(example.DEFAULTS["layer_def"], example.DEFAULTS["layer_params"], data)
    random, shape = np.random.default_rng(0), (IMAGE.height, IMAGE.width, IMAGE.channels)
    placements = np.pad(np.arange(CASES, dtype=np.int32)[:, None], ((0, 0), (0, 3)))
    pixels = random.integers(256, size=(CASES, *shape), dtype=np.uint8)
    images = PixelBatch(pixels, placements, np.full(shape, 128, np.float32), scale=1 / 64)
    labels = random.integers(CLASSES, size=(1, CASES)).astype(np.float32)

    target = target_for(device, "bf16" if device.has_bf16 else "fp16")
    engine = Engine(device, net, initial_state(net, seed=0), target, CASES, seed=0)
    engine.supervisor = _Relay(hear)
    engine.start_batch([images, labels], TRAIN)
    engine.finish_batch()
