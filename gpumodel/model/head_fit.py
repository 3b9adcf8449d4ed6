"""--fit-head: fits a net's last layer on the features that the rest computes, in one pass over the training cases."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpumodel.inference.batches import Checked
from gpumodel.inference.head import TASKS_OF_COSTS, plainly_compared, scores_before
from gpumodel.inference.predictor import Forward
from gpumodel.model.linear_fit import Floats, Problem, fit_linear
from gpumodel.net import Layer, Net, State
from gpumodel.net.layers.costs import BinaryCost, Cost, LogReg, WeightedCost
from gpumodel.net.layers.custom import CustomCost
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.dense import FullyConnected
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.net.state import AVERAGES
from gpumodel.options import OptionException
from gpumodel.plan import Purpose
from providers.tasks import CLASSES, REGRESSION

MOST_VALUES = 1 << 26  # of features and scores. Cases beyond them are left to the training that follows


@dataclass(frozen=True)
class LinearHead:
    layer: FullyConnected
    cost: Cost
    targets: Data
    task: str

    @classmethod
    def of(cls, net: Net) -> "LinearHead | None":
        """The head, if the net has one cost, and that reads an `fc` layer in the usual way for its task."""
        if len(net.costs) != 1:
            return None
        [cost] = net.costs.values()
        if isinstance(cost, CustomCost):
            return None
        task = TASKS_OF_COSTS[cost.function]
        layer = _scoring_layer(net, cost, task)
        if not (isinstance(layer, FullyConnected) and layer.type == "fc" and len(layer.sources) == 1 and cost.targets):
            return None
        return cls(layer, cost, cost.targets, task) if layer.use_bias and layer.owns(0) and layer.learns else None

    def fit(self, batches: Iterable[Checked], forward: Forward, layers: State) -> None:
        """Corrects the layer's arrays in `layers`. The penalty is on the change, so a trained layer keeps its skill."""
        features, targets = self._gather(batches, forward)
        entry = layers[self.layer.name]
        scores = features @ entry["weights"][0] + entry["biases"]
        if isinstance(self.cost, LogReg):
            targets = (targets == np.arange(self.layer.outputs)).astype(np.float32)
        weights, biases = fit_linear(Problem(self.task, features, scores, targets, self._class_weights))
        entry |= {"weights": [entry["weights"][0] + weights], "biases": entry["biases"] + biases}
        for key in (array + suffix for array in ("weights", "biases") for suffix in AVERAGES):
            entry.pop(key, None)

    def _gather(self, batches: Iterable[Checked], forward: Forward) -> tuple[Floats, Floats]:
        [source] = self.layer.sources
        purpose = Purpose(training=False, features=(source.name, self.targets.name))
        features, targets, room = [], [], max(MOST_VALUES // (source.outputs + self.layer.outputs), 1)
        for batch in batches:
            computed = forward(batch.select(slice(room)), purpose).features
            features.append(computed[source.name])
            targets.append(computed[self.targets.name])
            if not (room := room - len(targets[-1])):
                break
        return np.concatenate(features), np.concatenate(targets)

    @property
    def _class_weights(self) -> Floats:
        given = self.cost.weights(training=True) if isinstance(self.cost, WeightedCost) else ()
        weights = np.array(given or [1] * self.layer.outputs, np.float32)
        return weights * np.float32(self.cost.positive_weight if isinstance(self.cost, BinaryCost) else 1)


def require_head(net: Net) -> LinearHead:
    if head := LinearHead.of(net):
        return head
    raise OptionException(
        "--fit-head needs a net with one cost, and a last layer of type fc that learns and has one input and biases. "
        "Between them may stand only a softmax, a logistic neuron, or the eltsum with coeffs=1,-1. Give --fit-head 0."
    )


def _scoring_layer(net: Net, cost: Cost, task: str) -> Layer | None:
    if task == REGRESSION:
        return plainly_compared(net, cost)
    judged = cost.sources[-1]
    return scores_before(judged, task) if isinstance(judged, Softmax) == (task == CLASSES) else None
