"""Refuses to train a cost on values that are no probabilities: it would fall without the net's learning anything."""

from gpumodel.net import Net
from gpumodel.net.errors import quoted
from gpumodel.net.layer import Layer
from gpumodel.net.layers.costs import BinaryCost, ClassCost
from gpumodel.net.layers.elementwise import NeuronLayer, Softmax

BOUNDED_NEURONS = ("logistic", "brelu", "tanh")  # the last two can be scaled into 0..1


def require_probabilities(net: Net) -> None:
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
