"""A small net with one layer of each common kind, and 8-bit images for it."""

import numpy as np

from gpumodel.net import DataSpec, Shape
from providers.pixels import PixelBatch
from tests.helpers.net_files import net_from

CROP, CLASSES = Shape(3, 7, 6), 10
NET = net_from(
    """
    [data] type=data dataIdx=0 [labels] type=data dataIdx=1
    [conv1] type=conv inputs=data filters=8 filterSize=3 padding=1 initW=0.2 neuron=relu
    [pool] type=pool inputs=conv1 pool=max sizeX=3 stride=2
    [norm] type=batchnorm inputs=pool
    [conv2] type=conv inputs=norm filters=8 filterSize=2 stride=2 initW=0.2 neuron=relu
    [local] type=local inputs=conv2 filters=8 filterSize=2 padding=1 initW=0.2
    [drop] type=dropout2 inputs=local
    [scores] type=fc inputs=drop outputs=10 initW=0.1
    [p] type=softmax inputs=scores [cost] type=cost.logreg inputs=labels,p
    """,
    "[DEFAULT] epsW=0.01 epsB=0.02 momW=0.9 momB=0.8 coeff=1",
    DataSpec({0: CROP.size, 1: 1}, {0: CROP}),
)


def pixel_batch(cases, resident=False, side=9):
    """Crops of `side` by `side` images, and labels."""
    random = np.random.default_rng(cases)
    pixels = random.integers(256, size=(cases, side, side, CROP.channels), dtype=np.uint8)
    bounds = cases, side - CROP.height + 1, side - CROP.width + 1, 2
    placements = random.integers(bounds, size=(cases, 4), dtype=np.int32)
    mean = random.uniform(100, 150, (CROP.height, CROP.width, CROP.channels)).astype(np.float32)
    tint = random.normal(0, 5, (cases, CROP.channels)).astype(np.float32)
    labels = random.integers(CLASSES, size=(1, cases)).astype(np.float32)
    return [PixelBatch(pixels, placements, mean, tint, 1 / 64, resident), labels]
