"""The recurrent layer."""

import tensorflow as tf

from gpumodel.net.builder import Slot
from gpumodel.net.layers.recurrent import Lstm
from tests.oracle.trace import Tensor, Trace, like, lowers


@lowers("lstm")
def lstm(layer: Lstm, trace: Trace, sequence: Tensor, continues: Tensor | None = None) -> Tensor:
    of_inputs, of_hidden = tf.split(trace.arrays[Slot(layer.name, "weights", 0)], [-1, layer.units])
    biases = trace.arrays[Slot(layer.name, "biases")] if layer.use_bias else 0
    state = tf.zeros([sequence.shape[0], 2 * layer.units], sequence.dtype)
    if continues is not None and layer.name in trace.recalled:
        state = continues * like(sequence, trace.recalled[layer.name])
    h, c = tf.split(state, 2, axis=1)
    outputs = []
    if layer.reads_signal:
        sequence = tf.reshape(tf.transpose(tf.reshape(sequence, [len(h), -1, layer.steps]), [0, 2, 1]), [len(h), -1])
    for x in tf.split(sequence, layer.steps, axis=1):
        i, f, g, o = tf.split(x @ of_inputs + h @ of_hidden + biases, 4, axis=1)
        c = tf.sigmoid(f + like(f, layer.forget_bias)) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        outputs.append(h)
    if continues is not None:
        trace.remembered[layer.name] = tf.concat([h, c], axis=1)
    if layer.output == "signal":
        return tf.stack(outputs, axis=2)
    return tf.concat(outputs, axis=1) if layer.output == "all" else h
