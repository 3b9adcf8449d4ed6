"""Costs. Each lowering gives its values per case, and value 0 carries the gradient."""

import tensorflow as tf

from gpumodel.net.layers.costs import BinaryCost, ClassCost, Cost, LogReg
from gpumodel.net.layers.distances import Distance, Huber
from gpumodel.net.layers.elementwise import NeuronLayer
from gpumodel.net.layers.pixel_costs import Dice, PixelCost, PixelLogReg
from tests.oracle.trace import Tensor, Trace, like, lowers, with_gradient_of


def _safe_log(y: Tensor) -> Tensor:
    return tf.where(y > 0, tf.math.log(tf.where(y > 0, y, tf.ones_like(y))), like(y, -50))


def _logits(layer: Cost, trace: Trace, squash: str) -> Tensor | None:
    """The input of the softmax or logistic that the cost reads. Through it, the gradient survives saturation."""
    source = layer.sources[1]
    kind = source.function.name if isinstance(source, NeuronLayer) else source.type
    return trace.outputs[source.inputs[0]] if kind == squash and not source.dropout else None


def _log_probabilities(layer: Cost, trace: Trace, y: Tensor) -> Tensor:
    logits = _logits(layer, trace, "softmax")
    return _safe_log(y) if logits is None else with_gradient_of(_safe_log(y), tf.nn.log_softmax(logits))


def _entropy(layer: ClassCost, trace: Trace, targets: Tensor, y: Tensor) -> Tensor:
    share = layer.smoothing if trace.training else 0
    weights = tf.constant(layer.weights(trace.training) or 1.0, y.dtype)
    weighted = weights * tf.stop_gradient(targets)
    spread = tf.reduce_sum(weighted, axis=1, keepdims=True) if layer.is_balanced else weights
    smoothed = (1 - share) * weighted + share * spread / y.shape[1]
    if layer.gamma:
        smoothed *= (1 - y) ** layer.gamma
    return -tf.reduce_sum(smoothed * _log_probabilities(layer, trace, y), axis=1)


def _count(condition: Tensor, y: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(condition, y.dtype), axis=1)


def _largest(y: Tensor) -> Tensor:
    return y == tf.reduce_max(y, axis=1, keepdims=True)


@lowers("cost.logreg", "cost.focal")
def logreg(layer: LogReg, trace: Trace, labels: Tensor, y: Tensor) -> Tensor:
    classes = tf.cast(labels, tf.int32)
    own = tf.gather(y, classes, batch_dims=1)
    log_own = with_gradient_of(tf.math.log(own), tf.gather(_log_probabilities(layer, trace, y), classes, batch_dims=1))
    above, equal = _count(y > own, y), _count(y == own, y)
    errors = [1 - tf.clip_by_value((k - above) / equal, 0, 1) for k in (1, layer.topk or 1)]
    if layer.gamma or layer.weights(trace.training) or (layer.smoothing and trace.training):
        targets = tf.one_hot(classes[:, 0], y.shape[1], dtype=y.dtype)
        return tf.stack([_entropy(layer, trace, targets, y), *errors], axis=1)
    return tf.stack([-log_own[:, 0], *errors], axis=1)


@lowers("cost.crossent")
def cross_entropy(layer: ClassCost, trace: Trace, targets: Tensor, y: Tensor) -> Tensor:
    entropy = _entropy(layer, trace, targets, y)
    hit = tf.cast(tf.reduce_any(_largest(y) & (targets > 0), axis=1), y.dtype)
    return tf.stack([entropy, 1 - hit / _count(_largest(y), y)], axis=1)


def _binary_values(layer: BinaryCost, trace: Trace, targets: Tensor, y: Tensor) -> list[Tensor]:
    log_yes, log_no = _safe_log(y), _safe_log(1 - y)
    if (logits := _logits(layer, trace, "logistic")) is not None:
        log_yes = with_gradient_of(log_yes, tf.math.log_sigmoid(logits))
        log_no = with_gradient_of(log_no, tf.math.log_sigmoid(-logits))
    if layer.gamma:
        log_yes, log_no = (1 - y) ** layer.gamma * log_yes, y**layer.gamma * log_no
    t = tf.stop_gradient(targets)
    weights = layer.positive_weight * tf.constant(layer.weights(trace.training) or 1.0, y.dtype)
    entropy = -tf.reduce_sum(weights * t * log_yes + (1 - t) * log_no, axis=1)
    return [entropy, _count(tf.cast(y > 0.5, y.dtype) != t, y) / y.shape[1]]


@lowers("cost.bce")
def binary_cross_entropy(layer: BinaryCost, trace: Trace, targets: Tensor, y: Tensor) -> Tensor:
    hits = tf.reduce_sum(targets * tf.cast(_largest(y), y.dtype), axis=1)
    return tf.stack([*_binary_values(layer, trace, targets, y), 1 - hits / _count(_largest(y), y)], axis=1)


@lowers("cost.dce")
def detection_cross_entropy(layer: BinaryCost, trace: Trace, targets: Tensor, y: Tensor) -> Tensor:
    declared = tf.cast(y > 0.5, y.dtype)
    counts = tf.stack([declared, targets, targets * tf.cast(declared == targets, y.dtype)], axis=2)
    values = tf.stack(_binary_values(layer, trace, targets, y), axis=1)
    return tf.concat([values, tf.reshape(counts, [-1, 3 * y.shape[1]])], axis=1)


@lowers("cost.sum2")
def sum_of_squares(layer: Distance, trace: Trace, *inputs: Tensor) -> Tensor:
    return _distance(layer, tf.square, *inputs)


def _distance(layer: Distance, term, x: Tensor, y: Tensor = 0) -> Tensor:
    return (tf.reduce_mean if layer.mean else tf.reduce_sum)(term(x - y), axis=1, keepdims=True)


@lowers("cost.l1")
def absolute_error(layer: Distance, trace: Trace, *inputs: Tensor) -> Tensor:
    return _distance(layer, tf.abs, *inputs)


@lowers("cost.huber")
def huber(layer: Huber, trace: Trace, *inputs: Tensor) -> Tensor:
    delta = layer.delta
    return _distance(layer, lambda d: tf.where(abs(d) < delta, d * d / 2, delta * (abs(d) - delta / 2)), *inputs)


def _pixel_marks(layer: PixelCost, labels: Tensor) -> Tensor:
    """(cases, classes, pixels)."""
    classes = tf.cast(labels, tf.int32)
    counted = classes if layer.ignored is None else tf.where(classes == layer.ignored, -1, classes)
    return tf.one_hot(counted, layer.classes, axis=1, dtype=labels.dtype)


@lowers("cost.pixels")
def pixels(layer: PixelLogReg, trace: Trace, labels: Tensor, y: Tensor) -> Tensor:
    marks = _pixel_marks(layer, labels)
    p, weights = tf.reshape(y, marks.shape), like(y, layer.class_weights or [1])[:, None]
    counted = tf.reduce_sum(marks, [1, 2])
    cost = -tf.reduce_sum(marks * weights * (1 - p) ** layer.gamma * tf.math.log(p), [1, 2]) / counted
    right = tf.reduce_sum(marks * tf.one_hot(tf.argmax(p, 1), layer.classes, axis=1, dtype=y.dtype), [1, 2])
    return tf.stack([cost, (counted - right) / p.shape[2], counted / p.shape[2]], axis=1)


@lowers("cost.dice")
def dice(layer: Dice, trace: Trace, labels: Tensor, y: Tensor) -> Tensor:
    marks = _pixel_marks(layer, labels)
    p = tf.reshape(y, marks.shape) * tf.reduce_sum(marks, 1, keepdims=True)
    overlaps = (2 * tf.reduce_sum(p * marks, 2) + layer.smooth) / (tf.reduce_sum(p + marks, 2) + layer.smooth)
    weights = tf.reduce_max(marks, 2) * like(y, layer.class_weights or 1)
    return tf.reduce_sum(weights * (1 - overlaps), 1, keepdims=True) / tf.reduce_sum(weights, 1, keepdims=True)
