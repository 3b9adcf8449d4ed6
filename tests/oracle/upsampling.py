"""Upsampling and transposed convolution, by TensorFlow's own operations."""

import numpy as np
import tensorflow as tf

from gpumodel.net.builder import Slot
from gpumodel.net.layers.upsampling import TransposedConvolution, Upsample
from tests.oracle.trace import Tensor, Trace, as_image, like, lowers


@lowers("upsample")
def upsample(layer: Upsample, trace: Trace, x: Tensor, *model: Tensor) -> Tensor:
    """TensorFlow resizes in float32 only, so its shares of each pixel are rounded to the fractions that they are."""

    def shares(length: int, size: int) -> Tensor:
        found = tf.image.resize(np.eye(length)[..., None], (size, length), layer.method)[..., 0]
        return like(x, np.rint(found.numpy() * 2 * size).astype(float) / (2 * size))

    down, across = shares(layer.image.height, layer.shape.height), shares(layer.image.width, layer.shape.width)
    return tf.einsum("ncyx,iy,jx->ncij", as_image(x, layer.image), down, across)


@lowers("convtranspose")
def transposed(layer: TransposedConvolution, trace: Trace, x: Tensor) -> Tensor:
    size, stride, dilation, image = layer.size, layer.stride, layer.dilation, layer.image
    weights = tf.reshape(trace.arrays[Slot(layer.name, "weights", 0)], [layer.filters, size.height, size.width, -1])
    spread = (
        like(x, np.eye(step * (side - 1) + 1)[::step]) for side, step in zip(*map(_pair, (size, dilation)), strict=True)
    )
    kernel = tf.einsum("fyxc,yi,xj->ijfc", weights, *spread)
    same = layer.margin.height == "same"
    sides = np.multiply(_pair(image), _pair(stride)) + (0 if same else np.subtract(kernel.shape[:2], _pair(stride)))
    pixels = tf.transpose(as_image(x, image), [0, 2, 3, 1])
    parts = zip(tf.split(pixels, layer.groups, 3), tf.split(kernel, layer.groups, 3), strict=True)
    whole = [len(x), *sides.tolist(), layer.filters]
    y = tf.concat(
        [tf.nn.conv2d_transpose(*part, whole, _pair(stride), "SAME" if same else "VALID") for part in parts], 3
    )
    if not same:
        (top, left), (below, beside) = _pair(layer.margin), _pair(layer.extra)
        y = tf.pad(y, [(0, 0), (0, below), (0, beside), (0, 0)])
        y = y[:, top : y.shape[1] - top, left : y.shape[2] - left]
    if layer.use_bias:
        y += trace.arrays[Slot(layer.name, "biases")][:, 0]
    return tf.transpose(y, [0, 3, 1, 2])


def _pair(sides):
    return [sides.height, sides.width]
