"""TensorFlow's training of a net of benchmarks/nets on a CPU, with the whole step in one tf.function.

It is in fp32, since its bf16 is far slower there.
"""

import sys
from typing import Any

import tensorflow as tf

from workers.job import DECAY, MOMENTUM, RATE, Job, Step, work
from workers.layers import WITH_WEIGHTS, Layer, read_layers


def first_weights(layer: Layer) -> list[Any]:
    if layer.type == "batchnorm":
        return [tf.Variable(tf.ones(layer.channels)), tf.Variable(tf.zeros(layer.channels))]
    weights = tf.Variable(tf.random.normal(layer.weight_shape) * layer.fan_in**-0.5)
    return [weights, tf.Variable(tf.zeros(layer.bias_shape))] if layer.has_bias else [weights]


def apply_layer(layer: Layer, inputs: list[Any], weights: list[Any]) -> Any:
    x = inputs[0]
    if layer.type == "pool":
        pool = tf.nn.max_pool2d if layer.keys["pool"] == "max" else tf.nn.avg_pool2d
        return pool(x, layer.size, layer.stride, "SAME" if layer.padding[1] else "VALID")
    if layer.type == "cmrnorm":
        return tf.nn.lrn(x, layer.size // 2, *layer.norm)
    if layer.type == "eltsum":
        return x + inputs[1]
    if layer.type == "dropout2":
        return tf.nn.dropout(x, 0.5)
    if layer.type == "batchnorm":
        return tf.compat.v1.nn.fused_batch_norm(x, *weights)[0]
    w, *bias = weights
    if layer.type == "fc":
        return tf.nn.bias_add(tf.reshape(x, [x.shape[0], -1]) @ w, bias[0])
    padding = [[0, 0], list(layer.padding), list(layer.padding), [0, 0]]
    if layer.type == "local":
        size, side = layer.size, layer.side
        x = tf.pad(x, padding)
        patches = tf.concat([x[:, i : i + side, j : j + side] for i in range(size) for j in range(size)], axis=3)
        return tf.einsum("nhwk,hwkf->nhwf", patches, w) + bias[0]
    y = tf.nn.conv2d(x, w, layer.stride, padding)
    return tf.nn.bias_add(y, bias[0]) if bias else y


def new_step(job: Job) -> Step:
    layers = read_layers(job.net, job.side)
    images = tf.random.normal([job.minibatch, job.side, job.side, 3])
    labels = tf.random.uniform([job.minibatch], 0, job.classes, tf.int32)
    weights = {layer.name: first_weights(layer) for layer in layers if layer.type in WITH_WEIGHTS}
    arrays = tf.nest.flatten(weights)
    momenta = [tf.Variable(tf.zeros_like(w)) for w in arrays]

    def learn(images: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = {"data": images}
            for layer in layers:
                y = apply_layer(layer, [outputs[name] for name in layer.inputs], weights.get(layer.name, []))
                outputs[layer.name] = tf.nn.relu(y) if layer.relu else y
            cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, y))
        for w, momentum, gradient in zip(arrays, momenta, tape.gradient(cost, arrays), strict=True):
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=w.handle, accum=momentum.handle, lr=RATE, grad=gradient + DECAY * w, momentum=MOMENTUM
            )
        return cost

    traced = tf.function(learn)

    def step() -> None:
        if not tf.math.is_finite(cost := traced(images, labels)):
            sys.exit(f"The cost is {cost}.")

    return step


if __name__ == "__main__":
    job = Job.given()
    tf.config.threading.set_intra_op_parallelism_threads(job.threads)
    tf.random.set_seed(0)
    work(tf.__version__, [("fp32", new_step(job))], job.minibatch)
