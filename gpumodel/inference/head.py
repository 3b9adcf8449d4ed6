"""The layer that holds a net's answer, and what its values mean."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.preprocessor import InputError
from gpumodel.net import Layer, Net
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.distances import Distance
from gpumodel.net.layers.elementwise import Softmax, is_logistic
from providers.preprocessing import Preprocessing
from providers.tasks import CLASSES, LABELS, REGRESSION

TASKS_OF_COSTS = {
    "logreg": CLASSES,
    "crossent": CLASSES,
    "bce": LABELS,
    "dce": LABELS,
    "sum2": REGRESSION,
    "given": REGRESSION,
}
THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Prediction:
    """A net's answers for some cases."""

    values: NDArray[np.floating]  # (cases, outputs): probabilities, or a regression's targets in their own units
    names: Sequence[str]  # of the outputs

    def __len__(self) -> int:
        return len(self.values)

    @property
    def classes(self) -> NDArray[np.intp]:
        """Each case's likeliest class."""
        classes: NDArray[np.intp] = self.values.argmax(axis=1)
        return classes

    @property
    def class_names(self) -> list[str]:
        """The name of each case's likeliest class."""
        return [self.names[number] for number in self.classes]

    def top(self, k: int) -> NDArray[np.intp]:
        """(cases, k): the likeliest classes, best first."""
        if k * k > self.values.shape[1]:
            return np.argsort(-self.values, axis=1, kind="stable")[:, :k]
        best, rest = np.empty((len(self), k), np.intp), self.values.copy()  # a few of many are not worth a sort
        for column in best.T:
            column[:] = rest.argmax(axis=1)
            rest[np.arange(len(self)), column] = -np.inf
        return best

    def labels(self, threshold: float = THRESHOLD) -> list[list[str]]:
        """For a multi-label net: the names whose probability is above the threshold."""
        return [[self.names[number] for number in np.flatnonzero(row > threshold).tolist()] for row in self.values]


class Head:
    """Turns the values of one layer into a `Prediction`. Without a name, that is the layer of the main cost."""

    def __init__(self, net: Net, layer: str | None, record: Preprocessing) -> None:
        names = record.class_names
        tasks = {
            judged.name: TASKS_OF_COSTS[cost.function]
            for cost in net.costs.values()
            for judged in predicting_layers(net, cost)
        }
        if not tasks:
            raise InputError("The net has no cost, so it predicts nothing. Read a layer's features instead.")
        if layer is None:  # auxiliary classifiers come before the main one, and a sum of squares may be a penalty
            layer = ([name for name, task in tasks.items() if task != REGRESSION] or list(tasks))[-1]
        self.layer = layer if layer in tasks else net.inline_neurons.get(layer, layer)
        if self.layer not in tasks:
            raise InputError(f"No cost judges a layer {quoted(layer)}; {suggestion(layer, tasks)}")
        self.task = tasks[self.layer]

        judged = net.layers[self.layer]
        self.is_per_step = bool(record.cutting and record.cutting.get("each_step"))
        outputs = judged.outputs // (record.cutting["steps"] if record.cutting and self.is_per_step else 1)
        if self.is_per_step and isinstance(judged, Softmax):
            self.task = CLASSES
        self._is_binary = self.task == LABELS and outputs == 1 and len(names) == 2
        if self._is_binary:
            self.task, outputs = CLASSES, 2
        self.named = len(names)  # how many of the outputs stand for the data's classes
        if self.task == CLASSES and 0 < len(names) < outputs:  # the layer has outputs to spare
            names = [*names, *(f"output {number}" for number in range(len(names), outputs))]
        self.has_names = len(names) == outputs
        self.names = list(names) if self.has_names else [str(number) for number in range(outputs)]
        counts = Counter(self.names)
        # For tables, where only its name tells a class from another. ILSVRC has two that are called crane.
        self.titles = [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(self.names)]
        is_scaled = self.task == REGRESSION and len(record.target_std or ()) == outputs
        self._scaling = (np.array(record.target_mean), np.array(record.target_std)) if is_scaled else None

    @property
    def spreads(self) -> NDArray[np.float64]:
        """What a regression's cost divides each target by."""
        return self._scaling[1] if self._scaling else np.ones(len(self.names))

    def factors(self, outputs: Sequence[int]) -> NDArray[np.float32]:
        """Gives (cases, the layer's values): factors that pick, for each case, what speaks for one of the outputs."""
        if self._is_binary:
            return np.array([[1 if output else -1] for output in outputs], np.float32)
        return np.equal.outer(outputs, np.arange(len(self.names))).astype(np.float32)

    def read(self, values: NDArray[np.float32]) -> Prediction:
        if self._is_binary:
            return Prediction(two_classes(values), self.names)
        if self._scaling:
            mean, std = self._scaling
            return Prediction(values * std + mean, self.names)
        return Prediction(values, self.names)


def two_classes(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Gives both classes' probabilities, from a single output, which is that of class 1."""
    return np.hstack([1 - values, values])


def judging_cost(net: Net) -> Cost | None:
    """The main cost of a net that has classes or labels. Auxiliary classifiers come before it."""
    return next((cost for cost in reversed(net.costs.values()) if TASKS_OF_COSTS[cost.function] != REGRESSION), None)


def predicting_layers(net: Net, cost: Cost) -> list[Layer]:
    """Finds what a cost judges. A regression's cost reads prediction minus target, but a user has no target."""
    read = cost.sources[-1]
    if not isinstance(cost, Distance):
        return [read]
    learnt = [source for source in cost.compared if needed_for(net, [source.name]).trainable]
    return learnt if 0 < len(learnt) < len(cost.compared) else [read]


def scores_before(layer: Layer, task: str) -> Layer | None:
    """The layer that this one turns into probabilities, if it is a softmax or a logistic. Amounts have no scores."""
    return layer.sources[0] if task != REGRESSION and (isinstance(layer, Softmax) or is_logistic(layer)) else None


def plainly_compared(net: Net, cost: Cost) -> Layer | None:
    """The layer that predicts, if the cost measures how far it lies from the targets, with no factor on either."""
    judged = predicting_layers(net, cost)[0]
    return judged if isinstance(cost, Distance) and cost.subtracts and judged in cost.compared else None


def needed_for(net: Net, layers: Iterable[str]) -> Net:
    """Cuts the net down to these layers and what they depend on."""
    needed = set(layers)
    for name, layer in reversed(net.layers.items()):
        if name in needed:
            needed.update(layer.inputs)
    return replace(net, layers={name: layer for name, layer in net.layers.items() if name in needed})
