"""A batch of pixels, and an engine that only reads it."""

import numpy as np

from gpumodel.net import DataSpec
from providers.pixels import PixelBatch
from tests.helpers.net_files import around, net_from

CASES, MINI = 23, 10


def pixel_batch(shape, seed=0, **fields):
    random = np.random.default_rng(seed)
    pixels = random.integers(256, size=(5, shape.height + 2, shape.width + 3, shape.channels), dtype=np.uint8)
    placements = random.integers([5, 3, 4, 2], size=(CASES, 4), dtype=np.int32)
    mean = random.uniform(100, 150, (shape.height, shape.width, shape.channels)).astype(np.float32)
    return PixelBatch(pixels, placements, mean, **fields)


def reader(backend, shape, keys="", known=True):
    data = DataSpec({0: shape.size}, {0: shape} if known else {})
    return backend.engine(net_from(around(keys, last="data"), data=data), {}, MINI)
