"""JAX's training of a net of benchmarks/nets, with several whole steps compiled into one call. It is for GPUs."""

import sys
from typing import Any

import jax
from jax import lax
from jax import numpy as jnp

from workers.job import DECAY, MOMENTUM, RATE, Job, work
from workers.layers import WITH_WEIGHTS, Layer, read_layers

STEPS_IN_A_CALL = 16  # so that Python's dispatch is not what is timed


def first_weights(layer: Layer) -> tuple[Any, Any]:
    if layer.type == "batchnorm":
        return jnp.ones(layer.channels), jnp.zeros(layer.channels)
    return jax.random.normal(jax.random.key(0), layer.weight_shape) * layer.fan_in**-0.5, jnp.zeros(layer.bias_shape)


def apply_layer(layer: Layer, inputs: list[Any], weights: Any, key: Any) -> Any:
    x = inputs[0]
    if layer.type == "pool":
        window = (1, layer.size, layer.size, 1), (1, layer.stride, layer.stride, 1)
        padding = (0, 0), layer.padding, layer.padding, (0, 0)
        if layer.keys["pool"] == "max":
            return lax.reduce_window(x, -jnp.inf, lax.max, *window, padding)
        return lax.reduce_window(x, 0.0, lax.add, *window, padding) / layer.size**2
    if layer.type == "cmrnorm":
        k, a, p = layer.norm
        squares = jnp.pad(x * x, [(0, 0)] * 3 + [(layer.size // 2,) * 2])
        return x * (k + a * sum(squares[..., i : i + layer.channels] for i in range(layer.size))) ** -p
    if layer.type == "eltsum":
        return x + inputs[1]
    if layer.type == "dropout2":
        return x * jax.random.bernoulli(key, 0.5, x.shape)
    w, b = (part.astype(x.dtype) for part in weights)
    if layer.type == "batchnorm":
        wide = x.astype(jnp.float32)
        mean, square = wide.mean((0, 1, 2)), (wide * wide).mean((0, 1, 2))
        return ((wide - mean) * lax.rsqrt(square - mean * mean + 1e-5)).astype(x.dtype) * w + b
    if layer.type == "fc":
        return x.reshape(len(x), -1) @ w + b
    if layer.type == "local":
        size, side = layer.size, layer.side
        x = jnp.pad(x, [(0, 0), layer.padding, layer.padding, (0, 0)])
        patches = jnp.concatenate([x[:, i : i + side, j : j + side] for i in range(size) for j in range(size)], axis=3)
        return jnp.einsum("nhwk,hwkf->nhwf", patches, w) + b
    layouts = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x, w, (layer.stride,) * 2, [layer.padding] * 2, dimension_numbers=layouts)
    return y + b if layer.has_bias else y


class Trainer:
    def __init__(self, job: Job, dtype: Any) -> None:
        self._layers, key = read_layers(job.net, job.side), jax.random.key(1)
        images = jax.random.normal(key, (STEPS_IN_A_CALL, job.minibatch, job.side, job.side, 3), dtype)
        self._minibatches = images, jax.random.randint(key, (STEPS_IN_A_CALL, job.minibatch, 1), 0, job.classes)
        weights = {layer.name: first_weights(layer) for layer in self._layers if layer.type in WITH_WEIGHTS}
        self._state = weights, jax.tree.map(jnp.zeros_like, weights), jax.random.key(2)
        self._steps = jax.jit(lambda state, data: lax.scan(self._step, state, data, unroll=4)[0], donate_argnums=0)

    def _cost(self, weights: Any, key: Any, images: Any, labels: Any) -> Any:
        outputs = {"data": images}
        for number, layer in enumerate(self._layers):
            inputs = [outputs[name] for name in layer.inputs]
            y = apply_layer(layer, inputs, weights.get(layer.name), jax.random.fold_in(key, number))
            outputs[layer.name] = jax.nn.relu(y) if layer.relu else y
        return -jnp.take_along_axis(jax.nn.log_softmax(y.astype(jnp.float32)), labels, 1).mean()

    def _step(self, state: Any, minibatch: Any) -> tuple[Any, None]:
        weights, momenta, key = state
        gradients = jax.grad(self._cost)(weights, key, *minibatch)
        momenta = jax.tree.map(lambda m, g, w: MOMENTUM * m - RATE * (g + DECAY * w), momenta, gradients, weights)
        return (jax.tree.map(jnp.add, weights, momenta), momenta, jax.random.split(key)[0]), None

    def call(self) -> None:
        self._state = self._steps(self._state, self._minibatches)

    def finish(self) -> None:
        if not jnp.isfinite(self._state[0][self._layers[0].name][0].sum()):
            sys.exit("The weights are not finite.")


def main(job: Job) -> None:
    jax.config.update("jax_platforms", job.device)
    precision = job.precisions[0]
    trainer = Trainer(job, jnp.bfloat16 if precision == "bf16" else jnp.float32)
    work(jax.__version__, [(precision, trainer.call)], STEPS_IN_A_CALL * job.minibatch, trainer.finish)


if __name__ == "__main__":
    main(Job.given())
