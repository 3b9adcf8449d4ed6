"""Reads the random choices of a training pass back from its features."""

import math

import numpy as np

from gpumodel.plan import Purpose
from tests.helpers.backends import features, run


def ramps(image, cases=1):
    """Images whose first channel holds each pixel's row, and whose second holds its column."""
    planes = np.zeros((image.channels, image.height, image.width), np.float32)
    planes[:2] = np.indices(planes.shape[1:])
    return np.repeat(planes.reshape(-1, 1), cases, axis=1)


def patch_of(output, stored, target):
    """From what `rscale` made of `ramps`: the side that it resized to, its step, and the cut's top and left."""
    rows, columns = output.reshape(-1, target, target)[:2].astype(float)
    step = (rows[-2, 0] - rows[0, 0]) / (target - 2)  # the last sample may be clamped
    side = math.floor(stored / step + 1e-4)
    margin = (stored - side * step) / 2
    return side, step, round((rows[0, 0] - margin) / step), round((columns[0, 0] - margin) / step)


def choices(engine, net, matrices):
    """Masks, noise and patches, by layer. No random layer may read a 0."""
    masks, noise, patches = {}, {}, {}
    for name, layer in net.layers.items():
        if layer.type.startswith("drop") or layer.dropout:
            masks[name] = features(engine, matrices, name, training=True) != 0
        elif layer.type == "neuron" and layer.function.name == "nrelu":
            x, y = run(engine, matrices, Purpose(True, features=(layer.inputs[0], name))).features.values()
            noise[name] = np.where(y > 0, (y - x) * np.sqrt(1 + np.exp(-x)), -100)
        elif layer.type == "rscale":
            output = features(engine, [ramps(layer.image)], name, training=True)
            patches[name] = patch_of(output, layer.image.width, layer.shape.width)
    return masks, noise, patches
