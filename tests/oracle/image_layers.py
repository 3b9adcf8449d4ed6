"""Layers without weights that read an image."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from gpumodel.net.layer import ImageLayer
from gpumodel.net.layers.colour import RgbToLab
from gpumodel.net.layers.geometry import Blur, Crop, Nailbed, RandomScale, Resize
from gpumodel.net.layers.norms import Norm
from gpumodel.net.layers.pooling import ChannelPool, Pool, PoolingLayer
from tests.oracle.trace import Tensor, Trace, as_image, chosen, like, lowers
from tests.oracle.windows import along, channel_runs, same_margins, squares, window_count


def _starts(layer: PoolingLayer, length: int, size: int, stride: int) -> Tensor:
    count = layer.count or window_count(length - layer.start, size, stride)
    return layer.start + stride * np.arange(count)


def _maximum(values: Tensor, inside: Tensor) -> Tensor:
    return chosen(values, tf.reduce_max(tf.where(inside, values, like(values, -np.inf)), -1), inside)


def _mean(values: Tensor, inside: Tensor) -> Tensor:
    return tf.reduce_sum(values, -1) / like(values, inside.sum(-1))


def _padded_starts(layer: Pool, axis: str) -> Tensor:
    size, stride, margin = (key.along(axis) for key in (layer.size, layer.stride, layer.margin))
    length = getattr(layer.image, axis)
    if margin == "same":
        return np.arange(0, length, stride) - same_margins(length, size, stride)[0]
    if not margin and layer.rounding is None:
        return _starts(layer, length, size, stride)
    starts = stride * np.arange(window_count(length + 2 * margin, size, stride, layer.rounding)) - margin
    return starts[starts < length]


def _pooled_values(layer: Pool, image: Tensor) -> tuple[Tensor, Any]:
    """The values under each window, and which of them count."""
    if layer.whole:
        return tf.reshape(image, [-1, layer.image.channels, 1, 1, layer.image.pixels]), np.ones(
            layer.image.pixels, bool
        )
    tops, lefts = (_padded_starts(layer, axis) for axis in ("height", "width"))
    above, beside = (
        layer.padding(axis) * (layer.method == "avg" and layer.counts_padding) for axis in ("height", "width")
    )
    padded = tf.pad(image, [[0, 0], [0, 0], [above, above], [beside, beside]])
    return squares(padded, tops + above, lefts + beside, layer.size.width, layer.size.height)


@lowers("pool")
def pool(layer: Pool, trace: Trace, x: Tensor) -> Tensor:
    values, inside = _pooled_values(layer, as_image(x, layer.image))
    if layer.method == "avg":
        return tf.reduce_sum(values, -1) if layer.undivided else _mean(values, inside)
    if layer.method == "max":
        return _maximum(values, inside)
    # Of equal magnitudes, the last wins.
    largest = tf.abs(values) == tf.reduce_max(tf.abs(values), -1, keepdims=True)
    ranks = tf.where(largest & inside, np.arange(values.shape[-1]), np.int64(-1))
    winner = tf.gather(values, tf.argmax(ranks, -1), batch_dims=4)
    return chosen(values, winner, inside)


@lowers("cmpool")
def channel_pool(layer: ChannelPool, trace: Trace, x: Tensor) -> Tensor:
    starts = _starts(layer, layer.image.channels, layer.size, layer.stride)
    return _maximum(*channel_runs(as_image(x, layer.image), starts, layer.size))


@lowers("rnorm", "cnorm")
def spatial_norm(layer: Norm, trace: Trace, x: Tensor) -> Tensor:
    image = deviation = as_image(x, layer.image)
    tops, lefts = (np.arange(length) - layer.size // 2 for length in image.shape[2:])
    if layer.type == "cnorm":
        deviation = image - tf.stop_gradient(_mean(*squares(image, tops, lefts, layer.size)))
    energies, _ = squares(tf.square(deviation), tops, lefts, layer.size)
    return _normalised(layer, image, energies)


@lowers("cmrnorm")
def cross_map_norm(layer: Norm, trace: Trace, x: Tensor) -> Tensor:
    image, channels = as_image(x, layer.image), np.arange(layer.image.channels)
    starts = channels // layer.size * layer.size if layer.blocked else channels - layer.size // 2
    energies, _ = channel_runs(tf.square(image), starts, layer.size)
    return _normalised(layer, image, energies)


def _normalised(layer: Norm, image: Tensor, energies: Tensor) -> Tensor:
    """The mean counts the places outside too: the scale is divided by the whole window's size."""
    return image * (layer.floor + layer.scale * tf.reduce_mean(energies, -1)) ** -layer.power


@lowers("blur")
def blur(layer: Blur, trace: Trace, x: Tensor) -> Tensor:
    image, radius = as_image(x, layer.image), layer.size // 2
    taps = np.array([math.exp(-(offset**2) / (2 * layer.deviation**2)) for offset in range(-radius, radius + 1)])
    for _ in ("along x", "along y"):
        values, inside = along(image, 3, np.arange(image.shape[3]) - radius, layer.size)
        image = tf.transpose(tf.reduce_sum(values * like(x, inside * taps / taps.sum()), -1), [0, 1, 3, 2])
    return image


@lowers("nailbed")
def nailbed(layer: Nailbed, trace: Trace, x: Tensor) -> Tensor:
    image, stride = as_image(x, layer.image), layer.stride
    top, left = ((length - stride * (math.ceil(length / stride) - 1)) // 2 for length in image.shape[2:])
    return image[:, :, top::stride, left::stride]


@lowers("href")
def mirror(layer: ImageLayer, trace: Trace, x: Tensor) -> Tensor:
    return tf.reverse(as_image(x, layer.image), [3])


@lowers("crop")
def crop(layer: Crop, trace: Trace, x: Tensor) -> Tensor:
    top = layer.left if layer.first_row is None else layer.first_row
    return as_image(x, layer.image)[:, :, top : top + layer.size.height, layer.left : layer.left + layer.size.width]


def _resized(image: Tensor, height: int, width: int, step: float) -> Tensor:
    for count in (width, height):
        length = image.shape[3]
        places = [max(0, min(j * step + (length - count * step) / 2, length - 1.01)) for j in range(count)]
        shares, wholes = np.modf(places)
        pairs, _ = along(image, 3, wholes.astype(int), 2)
        blend = pairs[..., 0] * like(image, 1 - shares) + pairs[..., 1] * like(image, shares)
        image = tf.transpose(blend, [0, 1, 3, 2])
    return image


@lowers("resize")
def resize(layer: Resize, trace: Trace, x: Tensor) -> Tensor:
    image = as_image(x, layer.image)
    height, width = (math.floor(length / layer.scale) for length in image.shape[2:])
    return _resized(image, height, width, layer.scale)


@lowers("rscale")
def random_scale(layer: RandomScale, trace: Trace, x: Tensor) -> Tensor:
    image, side = as_image(x, layer.image), layer.image.width
    target = layer.target or math.floor(side / layer.max_scale)
    if not trace.training:
        return _resized(image, target, target, layer.max_scale)
    patch = trace.draws.patch(layer.name, side, target, layer.max_scale)
    if patch.side != side:
        image = _resized(image, patch.side, patch.side, patch.step)
    return tf.stop_gradient(image[:, :, patch.top : patch.top + target, patch.left : patch.left + target])


@lowers("rgb2yuv")
def rgb_to_yuv(layer: ImageLayer, trace: Trace, x: Tensor) -> Tensor:
    r, g, b = tf.split(x, 3, axis=1)
    y = 0.2126 * r + 0.7152 * g + 0.0722 * b
    u = -0.09991 * r - 0.33609 * g + 0.436 * b
    v = 0.615 * r - 0.55861 * g - 0.05639 * b
    return tf.concat([y, u, v], axis=1)


def _lab_curve(t: Tensor) -> Tensor:
    bright = t > 0.0088564517
    # The inner `where` keeps the root's gradient finite on the branch that is not taken.
    return tf.where(bright, tf.where(bright, t, tf.ones_like(t)) ** 0.3333, 7.787037 * t + 0.13793103)


@lowers("rgb2lab")
def rgb_to_lab(layer: RgbToLab, trace: Trace, x: Tensor) -> Tensor:
    r, g, b = tf.split(x, 3, axis=1)
    fx = _lab_curve(0.49 * r + 0.31 * g + 0.2 * b)
    fy = _lab_curve(0.17697 * r + 0.8124 * g + 0.01063 * b)
    fz = _lab_curve(0.01 * g + 0.99 * b)
    return tf.concat([116 * fy - 16 - 50 * layer.center, 500 * (fx - fy), 200 * (fy - fz)], axis=1)
