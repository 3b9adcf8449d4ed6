"""Layers without weights that know nothing of images."""

from collections.abc import Callable
from functools import reduce

import tensorflow as tf

from gpumodel.net.layer import Layer
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.elementwise import DropoutLayer, NeuronLayer
from gpumodel.net.layers.joins import ElementSum, Sum
from tests.oracle.trace import Tensor, Trace, as_image, chosen, like, lowers, with_gradient_of

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "ident": tf.identity,
    "logistic": tf.sigmoid,
    "relu": tf.nn.relu,
    "lrelu": lambda x, a: tf.where(x > 0, x, a * x),
    "gelu": lambda x: x * (1 + tf.math.erf(x * like(x, 0.5**0.5))) / 2,
    "silu": lambda x: x * tf.sigmoid(x),
    "gelutanh": lambda x: tf.nn.gelu(x, approximate=True),
    "hardsigmoid": lambda x: tf.nn.relu6(x + 3) / 6,
    "hardswish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "elu": lambda x, a: tf.where(x > 0, x, a * tf.nn.elu(x)),
    "softplus": tf.math.softplus,
    "mish": lambda x: x * tf.tanh(tf.math.softplus(x)),
    "brelu": lambda x, a: tf.where(x < a, tf.nn.relu(x), a),
    "abs": lambda x: tf.where(x > 0, x, -x),
    "square": tf.square,
    "sqrt": tf.sqrt,
    "tanh": lambda x, a, b: a * tf.tanh(b * x),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a: tf.math.log(a + x),
    "drelu": lambda x, a: x - a * tf.tanh(x / a),
}


@lowers("data")
def data(layer: Data, trace: Trace) -> Tensor:
    return tf.transpose(trace.matrices[layer.matrix][layer.start : layer.end])


@lowers("neuron")
def neuron(layer: NeuronLayer, trace: Trace, x: Tensor) -> Tensor:
    name = layer.function.name
    if name == "softrelu":
        y = tf.where(x > 4, x, tf.math.softplus(x))
        # Version 2 takes the slope as 1 wherever the output, not the input, is above 4.
        return tf.where(y > 4, with_gradient_of(y, x), y) if layer.dialect == 2 else y
    if name == "nrelu":
        if trace.training:
            x += tf.stop_gradient(tf.sqrt(tf.sigmoid(x)) * trace.draws.normal(layer.name, x))
        return tf.nn.relu(x)
    return FUNCTIONS[name](x, *(like(x, value) for value in layer.function.parameters))


@lowers("softmax")
def softmax(layer: Layer, trace: Trace, x: Tensor) -> Tensor:
    return tf.nn.softmax(as_image(x, layer.shape), axis=1) if layer.per_pixel else tf.nn.softmax(x)


@lowers("dropout")
def dropout(layer: DropoutLayer, trace: Trace, x: Tensor) -> Tensor:
    return x * trace.draws.mask(layer.name, x, layer.keep) / layer.keep if trace.training and layer.enable else x


@lowers("dropout2")
def dropout2(layer: DropoutLayer, trace: Trace, x: Tensor) -> Tensor:
    return x * (trace.draws.mask(layer.name, x, layer.keep) if trace.training and layer.enable else layer.keep)


@lowers("droppath")
def drop_path(layer: DropoutLayer, trace: Trace, x: Tensor) -> Tensor:
    if not (trace.training and layer.enable):
        return x
    return x * trace.draws.mask(layer.name, x, layer.keep)[:, :1] / layer.keep


@lowers("eltprod")
def element_product(layer: Layer, trace: Trace, *inputs: Tensor) -> Tensor:
    shapes = [layer.shape if source.outputs == layer.outputs else source.shape for source in layer.sources]
    return reduce(tf.multiply, map(as_image, inputs, shapes))


@lowers("eltsum")
def element_sum(layer: ElementSum, trace: Trace, *inputs: Tensor) -> Tensor:
    return tf.add_n([factor * x for factor, x in zip(layer.coefficients, inputs, strict=True)])


@lowers("eltmax")
def element_max(layer: Layer, trace: Trace, *inputs: Tensor) -> Tensor:
    candidates = tf.stack(inputs, axis=-1)
    return chosen(candidates, tf.reduce_max(candidates, -1))


@lowers("concat", "pass")
def concat(layer: Layer, trace: Trace, *inputs: Tensor) -> Tensor:
    return tf.concat(list(inputs), axis=1)


@lowers("sum")
def run_sum(layer: Sum, trace: Trace, x: Tensor) -> Tensor:
    return tf.reduce_sum(tf.reshape(x, [-1, x.shape[1] // layer.stride, layer.stride]), -1)
