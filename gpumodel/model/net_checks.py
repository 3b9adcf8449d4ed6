"""Refuses a net that cannot be trained: it does not fit in memory, or its cost makes no sense."""

import math

from gpumodel.engine import TRAIN, Engine, EngineError
from gpumodel.net import Net
from gpumodel.net.errors import quoted
from gpumodel.net.layer import Layer
from gpumodel.net.layers.costs import BinaryCost, ClassCost
from gpumodel.net.layers.elementwise import NeuronLayer, Softmax
from providers.cores import usable_memory

BYTES_PER_WEIGHT = 8  # with its momentum
BOUNDED_NEURONS = ("logistic", "brelu", "tanh")  # the last two can be scaled into 0..1


def require_memory(net: Net, on_cpu: bool = False, engine: Engine | None = None) -> None:
    """Refuses a net that cannot fit. Linux would grant the memory regardless, and kill the run once it is touched.

    Only what is certain counts: a checkpoint's copy of the weights and, on the CPU, the engine's memory.
    """
    weights = {
        name: sum(math.prod(shape) for index, shape in enumerate(layer.weight_shapes) if layer.owns(index))
        for name, layer in net.trainable.items()
    }
    for_weights, usable = sum(weights.values()) * BYTES_PER_WEIGHT * (1 + on_cpu), usable_memory()
    work_bytes = engine.plan(TRAIN).spaces.work_bytes if engine and on_cpu else 0
    if for_weights + work_bytes <= usable:
        return
    if engine and for_weights <= usable:
        cure = engine.minibatch_advice(TRAIN, lambda plan: for_weights + plan.spaces.work_bytes <= usable)
    else:
        largest = max(weights, key=weights.__getitem__)
        cure = f"Make it smaller: layer '{largest}' has {weights[largest]:,} weights."
    raise EngineError(
        f"The net needs at least {(for_weights + work_bytes) >> 20:,} MiB of memory, "
        f"and this process may use {usable >> 20:,} MiB. {cure}"
    )


def require_probabilities(net: Net) -> None:
    """Refuses a cost on values that are no probabilities: it would fall without the net's learning anything."""
    for cost in net.costs.values():
        if not (isinstance(cost, ClassCost | BinaryCost) and cost.coeff):
            continue
        is_binary, guesses = isinstance(cost, BinaryCost), cost.sources[1]
        if _is_unbounded(guesses, BOUNDED_NEURONS if is_binary else ()):
            cure = "end it with neuron=logistic" if is_binary else "put a softmax after it"
            raise cost.input_error(f"{quoted(guesses.name)} gives no probabilities; {cure}")


def _is_unbounded(layer: Layer, neurons: tuple[str, ...]) -> bool:
    """Whether a layer that learns reaches it without passing a softmax or one of these neurons."""
    waiting, seen = [layer], set[str]()
    while waiting:
        layer = waiting.pop()
        bounds = isinstance(layer, Softmax) or (isinstance(layer, NeuronLayer) and layer.function.name in neurons)
        if bounds or layer.name in seen:
            continue
        if layer.learns:
            return True
        seen.add(layer.name)
        waiting += layer.sources
    return False
