"""Layers with weights."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from gpumodel.net.builder import Slot
from gpumodel.net.forms import ImageAxis
from gpumodel.net.layers.batchnorm import BatchNorm, GlobalResponseNorm, GroupNorm, LayerNorm, PerChannel
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.dense import FullyConnected
from tests.oracle.trace import Tensor, Trace, as_image, like, lowers
from tests.oracle.windows import same_margins, squares, window_count


@lowers("fc", "sfc")
def fully_connected(layer: FullyConnected, trace: Trace, *inputs: Tensor) -> Tensor:
    terms = []
    for index, x in enumerate(inputs):
        weights = trace.arrays[Slot(layer.name, "weights", index)]
        runs = zip(tf.split(x, layer.parts, axis=1), tf.split(weights, layer.parts, axis=0), strict=True)
        terms.append(tf.concat([run @ block for run, block in runs], axis=1))
    total = tf.add_n(terms)
    return total + trace.arrays[Slot(layer.name, "biases")] if layer.use_bias else total


@lowers("conv", "local")
def filter_layer(layer: FilterLayer, trace: Trace, *inputs: Tensor) -> Tensor:
    total = tf.add_n([_filtered(layer, trace, index, x) for index, x in enumerate(inputs)])
    if not layer.use_bias:
        return total
    places = [1, 1] if layer.shared_biases else list(total.shape[2:])
    return total + tf.reshape(trace.arrays[Slot(layer.name, "biases")], [-1, *places])


@dataclass(frozen=True)
class _Axis:
    size: int
    reach: int
    dilation: int
    starts: range


def _axis(layer: FilterLayer, index: int, length: int, axis: ImageAxis) -> _Axis:
    keys = layer.sizes, layer.strides, layer.dilations, layer.paddings
    size, stride, dilation, padding = (key[index].along(axis) for key in keys)
    reach = dilation * (size - 1) + 1
    before, after = same_margins(length, reach, stride) if padding == "same" else (padding, padding)
    rounding = "floor" if padding == "same" else layer.rounding
    count = layer.side or window_count(before + length + after, reach, stride, rounding)
    return _Axis(size, reach, dilation, range(-before, count * stride - before, stride))


def _filtered(layer: FilterLayer, trace: Trace, index: int, x: Tensor) -> Tensor:
    image = as_image(x, layer.banks[index].image)
    down, across = _axis(layer, index, image.shape[2], "height"), _axis(layer, index, image.shape[3], "width")
    if (connections := layer.connections[index]) is not None:
        image = tf.gather(image, connections.channels, axis=1)
    weights = trace.arrays[Slot(layer.name, "weights", index)]
    apply = _local if layer.local else _convolve
    count = image.shape[1] if layer.depthwise else layer.groups[index]
    groups = zip(tf.split(image, count, 1), tf.split(weights, count, 1), strict=True)
    return tf.concat([apply(*group, down, across) for group in groups], axis=1)


def _convolve(image: Tensor, weights: Tensor, down: _Axis, across: _Axis) -> Tensor:
    height, width = (axis.starts[-1] - axis.starts[0] + axis.reach for axis in (down, across))
    sides = zip((down, across), image.shape[2:], strict=True)
    margins = [[-axis.starts[0], max(0, axis.starts[-1] + axis.reach - have)] for axis, have in sides]
    padded = tf.pad(tf.transpose(image, [0, 2, 3, 1]), [[0, 0], *margins, [0, 0]])[:, :height, :width]
    filters = tf.reshape(weights, [image.shape[1], down.size, across.size, -1])
    # On a CPU, TensorFlow's own dilation has no gradient. Zeros between the taps do the same.
    spreads = (like(weights, np.eye(axis.reach)[:: axis.dilation]) for axis in (down, across))
    filters = tf.einsum("cyxf,yv,xu->vucf", filters, *spreads)
    return tf.transpose(tf.nn.conv2d(padded, filters, [down.starts.step, across.starts.step], "VALID"), [0, 3, 1, 2])


def _local(image: Tensor, weights: Tensor, down: _Axis, across: _Axis) -> Tensor:
    patches, _ = squares(image, down.starts, across.starts, across.size, down.size, (down.dilation, across.dilation))
    layout = [len(down.starts), len(across.starts), image.shape[1], down.size * across.size, -1]
    return tf.einsum("ncyxk,yxckf->nfyx", patches, tf.reshape(weights, layout))


@lowers("scale")
def scale(layer: PerChannel, trace: Trace, x: Tensor) -> Tensor:
    return _scaled(layer, trace, as_image(x, layer.image))


@lowers("grn")
def global_response_norm(layer: GlobalResponseNorm, trace: Trace, x: Tensor) -> Tensor:
    image = as_image(x, layer.image)
    # The root's slope at a channel of zeros would be infinite.
    norms = tf.sqrt(tf.reduce_sum(tf.square(image), [2, 3], keepdims=True) + 1e-30)
    return image + _scaled(layer, trace, image * norms / (tf.reduce_mean(norms, 1, keepdims=True) + layer.epsilon))


@lowers("batchnorm")
def batch_norm(layer: BatchNorm, trace: Trace, x: Tensor) -> Tensor:
    image = as_image(x, layer.image)
    slots = Slot(layer.name, "mean"), Slot(layer.name, "variance")
    mean, variance = (trace.arrays[slot] for slot in slots)
    if trace.training and not (layer.frozen or layer.frozen_statistics):
        mean = tf.reduce_mean(image, [0, 2, 3])[:, None]
        variance = tf.reduce_mean(tf.square(image - mean[..., None]), [0, 2, 3])[:, None]
        count = x.shape[0] * layer.image.pixels
        unbiased = variance * like(x, count / (count - 1)) if count > 1 else trace.arrays[slots[1]]
        for slot, seen in zip(slots, (mean, unbiased), strict=True):
            trace.statistics[slot] = layer.keep * trace.arrays[slot] + (1 - layer.keep) * seen
    return _scaled(layer, trace, (image - mean[..., None]) / tf.sqrt(variance + layer.epsilon)[..., None])


@lowers("groupnorm")
def group_norm(layer: GroupNorm, trace: Trace, x: Tensor) -> Tensor:
    runs = tf.split(as_image(x, layer.image), layer.groups, axis=1)
    return _scaled(layer, trace, tf.concat([_standardised(run, [1, 2, 3], layer.epsilon) for run in runs], axis=1))


@lowers("layernorm")
def layer_norm(layer: LayerNorm, trace: Trace, x: Tensor) -> Tensor:
    axes = [1] if layer.per_pixel else [1, 2, 3]
    return _scaled(layer, trace, _standardised(as_image(x, layer.image), axes, layer.epsilon))


def _standardised(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) / tf.sqrt(variance + epsilon)


def _scaled(layer: PerChannel, trace: Trace, image: Tensor) -> Tensor:
    scaled = image * trace.arrays[Slot(layer.name, "weights", 0)][..., None]
    return scaled + trace.arrays[Slot(layer.name, "biases")][..., None] if layer.use_bias else scaled
