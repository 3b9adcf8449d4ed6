"""Runs a net's lowerings in order, and differentiates them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpumodel.net import Net
from gpumodel.net.builder import Slot
from gpumodel.net.layers.costs import Cost
from gpumodel.net.state import Arrays
from tests.oracle import costs, image_layers, recurrent, upsampling, vector_layers, weight_layers  # noqa: F401
from tests.oracle.trace import LOWERINGS, Draws, Trace


@dataclass(frozen=True)
class Evaluation:
    outputs: dict[str, NDArray[Any]]  # (cases, outputs) of every layer but the costs
    costs: dict[str, list[float]]  # all of each cost's values, summed over the cases
    gradients: dict[Slot, NDArray[Any]]  # of the objective, summed over the cases, for each use of an array
    statistics: dict[Slot, NDArray[Any]]  # the running means and variances after a training pass
    remembered: dict[str, NDArray[Any]]  # by layer, what the next minibatch's `recalled` should be


def lower(net: Net, trace: Trace) -> None:
    """Fills the trace with the net's ops."""
    for name, layer in net.layers.items():
        result = LOWERINGS[layer.type](layer, trace, *(trace.outputs[source] for source in layer.inputs))
        if isinstance(layer, Cost):
            trace.costs[name] = tf.reduce_sum(result, axis=0)
            if layer.coeff:
                trace.terms.append(layer.coeff * trace.costs[name][0])
            continue
        output = tf.reshape(result, [-1, int(np.prod(result.shape[1:]))])
        if layer.dropout and layer.sources:
            keep = 1 - layer.dropout
            output *= trace.draws.mask(name, output, keep) if trace.training else keep
        trace.outputs[name] = output


def evaluate(
    net: Net,
    state: Arrays,
    matrices: Sequence[ArrayLike] | Mapping[int, ArrayLike],
    *,
    training: bool = False,
    dtype: DTypeLike = np.float64,
    draws: Draws | None = None,
    recalled: Mapping[str, ArrayLike] | None = None,
) -> Evaluation:
    """One pass over `(dims, cases)` matrices, taken as one minibatch. The state is left as it is."""
    inputs = {index: tf.constant(np.asarray(matrices[index], dtype)) for index in net.matrices}
    arrays = {slot: tf.constant(np.asarray(array, dtype)) for slot, array in _arrays(net, state).items()}
    parameters = [slot for slot in arrays if slot.key in ("weights", "biases")]
    trace = Trace(inputs, arrays, training, draws or Draws(), recalled or {})
    with tf.GradientTape() as tape:
        tape.watch([arrays[slot] for slot in parameters])
        lower(net, trace)
        objective = sum(trace.terms, tf.zeros([], dtype))
    gradients = tape.gradient(objective, [arrays[slot] for slot in parameters], unconnected_gradients="zero")
    return Evaluation(
        {name: output.numpy() for name, output in trace.outputs.items()},
        {name: values.numpy().tolist() for name, values in trace.costs.items()},
        {slot: gradient.numpy() for slot, gradient in zip(parameters, gradients, strict=True)},
        {slot: array.numpy() for slot, array in trace.statistics.items()},
        {name: state.numpy() for name, state in trace.remembered.items()},
    )


def _arrays(net: Net, state: Arrays) -> dict[Slot, ArrayLike]:
    arrays = {}
    for name, layer in net.trainable.items():
        for index, (owner, position) in enumerate(layer.owners):
            arrays[Slot(name, "weights", index)] = state[owner.name]["weights"][position]
        for key in (*layer.statistics, *(["biases"] if layer.use_bias else [])):
            arrays[Slot(name, key)] = state[name][key]
    return arrays
