"""The layer that holds a net's answer, and what its values mean."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.api.errors import InputError
from gpumodel.interop.export.model import choose_outputs, needed_for
from gpumodel.net import Net
from gpumodel.net.errors import quoted, suggestion
from providers.tasks import CLASSES, LABELS, REGRESSION

TASKS_OF_COSTS = {"logreg": CLASSES, "crossent": CLASSES, "bce": LABELS, "dce": LABELS, "sum2": REGRESSION}
THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Prediction:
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
    def __init__(self, net: Net, layer: str | None, names: Sequence[str], record: Mapping[str, Any]) -> None:
        """`record` is the checkpoint's account of its preprocessing."""
        tasks = {
            judged: TASKS_OF_COSTS[cost.function]
            for name, cost in net.costs.items()
            for judged in choose_outputs(needed_for(net, [name]))
        }
        if not tasks:
            raise InputError("The net has no cost, so it predicts nothing. Read a layer's features instead.")
        if layer is None:  # auxiliary classifiers come before the main one, and a sum of squares may be a penalty
            layer = ([name for name, task in tasks.items() if task != REGRESSION] or list(tasks))[-1]
        self.layer = layer if layer in tasks else net.inline_neurons.get(layer, layer)
        if self.layer not in tasks:
            raise InputError(f"No cost judges a layer {quoted(layer)}; {suggestion(layer, tasks)}")
        self.task = tasks[self.layer]

        outputs = net.layers[self.layer].outputs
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
        is_scaled = self.task == REGRESSION and len(record.get("target_std", ())) == outputs
        self._scaling = (np.array(record["target_mean"]), np.array(record["target_std"])) if is_scaled else None

    def read(self, values: NDArray[np.float32]) -> Prediction:
        if self._is_binary:  # the one output is the probability of class 1
            return Prediction(np.hstack([1 - values, values]), self.names)
        if self._scaling:
            mean, std = self._scaling
            return Prediction(values * std + mean, self.names)
        return Prediction(values, self.names)
