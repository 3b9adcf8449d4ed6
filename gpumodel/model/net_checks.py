"""Refuses a net that cannot be trained: it does not fit in memory, or it could learn nothing."""

import math

from gpumodel.engine import TRAIN, Engine, EngineError
from gpumodel.net import Net
from gpumodel.net.errors import quoted
from gpumodel.net.layer import Layer
from gpumodel.net.layers.batchnorm import BatchNorm
from gpumodel.net.layers.costs import LABELS_MATRIX, BinaryCost, ClassCost
from gpumodel.net.layers.distances import Distance
from gpumodel.net.layers.elementwise import NeuronLayer, Softmax
from gpumodel.options import OptionException
from gpumodel.plan.steps import Minibatches
from providers.cores import usable_memory
from providers.tasks import LABELS, REGRESSION

BYTES_PER_WEIGHT = 8  # with its momentum
BOUNDED_NEURONS = ("logistic", "brelu", "tanh")  # the last two can be scaled into 0..1
NEVER_NEGATIVE = ("logistic", "relu", "brelu", "softrelu", "nrelu", "abs", "square", "sqrt")
FEWEST_NORMALISED = 3  # values; one becomes 0, and two become -1 and 1, whatever they were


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
        if is_binary and isinstance(guesses, Softmax) and net.data.task == LABELS:
            cure = "put neuron=logistic in its place"
            raise cost.input_error(f"a case may have several labels, but {quoted(guesses.name)} adds up to 1; {cure}")


def require_reachable_targets(net: Net) -> None:
    """Refuses outputs that are never negative, for a regression whose targets are served with mean 0."""
    for cost in net.costs.values() if net.data.task == REGRESSION else ():
        if not (isinstance(cost, Distance) and cost.coeff and cost.targets and cost.targets.matrix == LABELS_MATRIX):
            continue
        guesses = [source for source in cost.compared if source is not cost.targets]
        if len(guesses) == 1 and _is_never_negative(guess := guesses[0]):
            problem = f"the targets are scaled to mean 0, but {quoted(guess.name)} is never negative"
            raise cost.input_error(f"{problem}; end the net in a layer with no neuron")


def require_statistics(net: Net, minibatch: int) -> None:
    """Refuses a minibatch that leaves a batch norm too few values: its outputs would say nothing of its inputs."""
    cases = Minibatches.of(net, minibatch).cases_per_pass(minibatch)
    for name, layer in net.layers.items():
        if isinstance(layer, BatchNorm) and not layer.is_fixed and cases * layer.shape.pixels < FEWEST_NORMALISED:
            raise OptionException(
                f"With --mini {minibatch}, layer {quoted(name)} has too few values to take a variance from, "
                "and the net would learn nothing. Give a --mini of 8 or more, or use layernorm in place of batchnorm."
            )


def _is_never_negative(layer: Layer) -> bool:
    return isinstance(layer, Softmax) or (isinstance(layer, NeuronLayer) and layer.function.name in NEVER_NEGATIVE)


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
