"""The values under each window of an image."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tests.oracle.trace import Tensor, like


def window_count(length: int, size: int, stride: int, rounding: str | None = None) -> int:
    rounded = math.floor if rounding == "floor" else math.ceil
    return max(1, 1 + rounded((length - size) / stride))


def same_margins(length: int, reach: int, stride: int) -> tuple[int, int]:
    """Before and after, as TensorFlow's manual gives them for SAME."""
    total = max(0, reach - (length % stride or stride))
    return total // 2, total - total // 2


def along(x: Tensor, axis: int, starts: Any, size: int, dilation: int = 1) -> tuple[Tensor, Any]:
    """Replaces the axis by (windows, size), and tells which of those places lie inside."""
    places = np.asarray(starts)[:, None] + dilation * np.arange(size)
    length = x.shape[axis]
    return tf.gather(x, places.clip(0, length - 1), axis=axis), (places >= 0) & (places < length)


def squares(image: Tensor, tops: Any, lefts: Any, size: int, height: int = 0, dilations=(1, 1)) -> tuple[Tensor, Any]:
    """(cases, channels, rows, columns, places) with 0 outside the image, and the mask of what lies inside."""
    x, rows_inside = along(image, 2, tops, height or size, dilations[0])
    x, columns_inside = along(x, 4, lefts, size, dilations[1])
    shape = [len(tops), len(lefts), (height or size) * size]
    inside = (rows_inside[:, None, :, None] & columns_inside[None, :, None, :]).reshape(shape)
    x = tf.reshape(tf.transpose(x, [0, 1, 2, 4, 3, 5]), [-1, image.shape[1], *shape])
    return tf.where(inside, x, like(x, 0)), inside


def channel_runs(image: Tensor, starts: Any, size: int) -> tuple[Tensor, Any]:
    """(cases, windows, height, width, size) with 0 outside the channels, and the mask of what lies inside."""
    x, inside = along(image, 1, starts, size)
    inside = inside[:, None, None, :]
    return tf.where(inside, tf.transpose(x, [0, 1, 3, 4, 2]), like(x, 0)), inside
