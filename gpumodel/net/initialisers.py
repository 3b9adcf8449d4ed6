"""What is drawn when a run is created: the first weights, and the channels of sparse layers."""

from typing import Any

import numpy as np

from gpumodel.net.built_in_weights import Sample, built_in_weights
from gpumodel.net.graph import Net
from gpumodel.net.layers.convolution import Connections, FilterLayer
from gpumodel.net.layers.custom import CustomTrainable
from gpumodel.net.layers.trainable import MatrixShape, Trainable, WeightLayer
from gpumodel.net.state import Array, Arrays, State, arrange_state
from gpumodel.net.user_functions import CheckpointLoader, UserFunctions

WEIGHTS, BIASES, CHANNELS = range(3)


def initial_state(
    net: Net,
    seed: int,
    load_checkpoint: CheckpointLoader | None = None,
    sample: Sample | None = None,
    given: Arrays | None = None,
) -> State:
    """Draws `model_state['layers']` of a new run.

    The loader serves the stock `initw` functions, and the sample `whiten()`. Nothing is drawn for a layer in `given`,
    which has its weights, biases and statistics.
    """
    functions, arrays = UserFunctions(load_checkpoint), {}
    for name, layer in net.trainable.items():
        try:
            first = (given or {}).get(name) or _first_arrays(layer, seed, functions, sample)
            arrays[name] = {**first, **_momenta(layer)}
        except MemoryError:
            raise layer.error(f"its weights {layer.weight_shapes} do not fit in memory; make it smaller") from None
    return arrange_state(net, arrays)


def _generator(seed: int, layer: str, purpose: int, index: int = 0) -> "np.random.Generator":
    """A generator keyed by name, so that adding a layer leaves the others' weights as they were."""
    return np.random.default_rng([seed % 2**64, purpose, index, *layer.encode()])


def _momenta(layer: Trainable) -> dict[str, Any]:
    owned = [shape if layer.owns(index) else None for index, shape in enumerate(layer.weight_shapes)]
    return {
        "weightsInc": [shape and np.zeros(shape, np.float32, order=layer.order) for shape in owned],
        "biasesInc": np.zeros(layer.bias_shape, np.float32),
    }


def _first_arrays(layer: Trainable, seed: int, functions: UserFunctions, sample: Sample | None) -> dict[str, Any]:
    weights = [
        _first_weights(layer, index, seed, functions, sample) if layer.owns(index) else None
        for index in range(len(layer.weight_shapes))
    ]
    statistics = {key: np.full(layer.bias_shape, value, np.float32) for key, value in layer.statistics.items()}
    return {"weights": weights, "biases": _first_biases(layer, seed, functions), **statistics}


def _first_weights(layer: Trainable, index: int, seed: int, functions: UserFunctions, sample: Sample | None) -> Array:
    shape = layer.weight_shapes[index]
    generator = _generator(seed, layer.name, WEIGHTS, index)
    if isinstance(layer, CustomTrainable):
        declared = layer.program.weights[index]
        return generator.normal(declared.start, abs(declared.spread), shape).astype(np.float32)
    if not isinstance(layer, WeightLayer):
        return np.full(shape, layer.first_weight, np.float32)
    if call := layer.weight_function:
        if call.module:
            made = functions.call(layer, "weight_function", generator, index, shape)
        else:
            made = built_in_weights(layer, call, index, generator, sample)
        return _checked(layer, "weight_function", made, shape)
    weights = np.empty(shape, np.float32, order=layer.order)
    generator.standard_normal(dtype=np.float32, out=weights)
    weights *= layer.weight_spreads[index]
    return weights


def _first_biases(layer: Trainable, seed: int, functions: UserFunctions) -> Array:
    if not isinstance(layer, WeightLayer) or not layer.use_bias:
        return np.zeros(layer.bias_shape, np.float32)
    if layer.bias_function is None:
        return np.full(layer.bias_shape, layer.first_bias, np.float32)
    made = functions.call(layer, "bias_function", _generator(seed, layer.name, BIASES), layer.bias_shape)
    if made.shape in (layer.bias_shape[::-1], (max(layer.bias_shape),)):
        made = made.reshape(layer.bias_shape)
    return _checked(layer, "bias_function", made, layer.bias_shape)


def _checked(layer: Trainable, attribute: str, made: Any, shape: MatrixShape) -> Array:
    call = f"{layer.keys[attribute].name}={getattr(layer, attribute)}"
    if made.shape != shape or made.dtype.kind not in "fiub":
        raise layer.error(f"{call} gave {made.dtype} of shape {made.shape}; return numbers of shape {shape}", attribute)
    array = np.array(made, np.float32, order=layer.order)
    if not np.isfinite(array).all():
        raise layer.error(f"{call} gave NaN or infinite values; return finite ones", attribute)
    return array


def draw_connections(net: Net, seed: int) -> None:
    functions = UserFunctions()
    for layer in net.layers.values():
        if isinstance(layer, FilterLayer):
            for index in np.flatnonzero(layer.sparse).tolist():
                drawn = layer.connections[index] or _connections(layer, index, seed, functions)
                layer.check_connections(index, drawn)
                layer.connections = (*layer.connections[:index], drawn, *layer.connections[index + 1 :])


def _connections(layer: FilterLayer, index: int, seed: int, functions: UserFunctions) -> Connections:
    bank, generator = layer.banks[index], _generator(seed, layer.name, CHANNELS, index)
    channels = bank.image.channels
    if layer.connection_function is not None:
        made = functions.call(layer, "connection_function", generator, index, (bank.groups, channels, bank.depth))
        if made.dtype.kind not in "iu":
            raise layer.error(f"initCFunc gave {made.dtype}; return a list of channel numbers", "connection_function")
        return Connections(tuple(made.ravel().tolist()))
    owner, position = layer.owners[index]
    if isinstance(owner, FilterLayer) and (lent := owner.connections[position]):
        return lent
    rounds = [generator.permutation(channels) for _ in range(bank.groups * bank.depth // channels)]
    return Connections(tuple(np.concatenate(rounds).tolist()))
