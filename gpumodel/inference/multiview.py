"""The costs of a test in which each image is seen through several views."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpumodel.engine import TEST, BatchResult, Device, DeviceSettings, Engine, target_for
from gpumodel.errors import ModelStateException
from gpumodel.inference.batches import Checked
from gpumodel.inference.predictor import Floats, Predictor
from gpumodel.net import DataSpec, Net, initial_state
from gpumodel.net.description import Description, parameter_texts
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.layers.costs import LogReg
from gpumodel.net.reading import build_net
from gpumodel.plan import Purpose

SCORED_AT_A_TIME = 256


def _logreg_layers(net: Net) -> dict[str, LogReg]:
    return {name: cost for name, cost in net.costs.items() if isinstance(cost, LogReg)}


def named_logreg(net: Net, name: str) -> LogReg:
    """Finds the cost that --logreg-name names, or without a name the only one."""
    costs = _logreg_layers(net)
    if not name and len(costs) == 1:
        return next(iter(costs.values()))
    if name not in costs:
        problem = f"{quoted(name)} is no cost.logreg layer" if name else "must name a cost.logreg layer"
        raise ModelStateException(f"--logreg-name {problem}; {suggestion(name, costs)}")
    return costs[name]


class MultiviewTest:
    """Tests a batch that holds several views of each image.

    A cost.logreg reports on the probabilities averaged over the views, and any other cost on one view. The caller
    starts `opening` for `purpose`, is free meanwhile, and hands the result to `conclude`. `probs`, (images, classes),
    receives the averaged input of the named cost. The result has the `features` as the costs saw them.
    """

    def __init__(
        self, predictor: Predictor, batch: Checked, name: str, probs: Floats | None, features: Sequence[str] = ()
    ) -> None:
        self._predictor, self._batch, self._probs = predictor, batch, probs
        net = predictor.net
        self._named = named_logreg(net, name) if name or probs is not None else None
        self._costs = [self._named] if self._named and net.dialect == 1 else list(_logreg_layers(net).values())
        inputs = dict.fromkeys([*(layer for cost in self._costs for layer in cost.inputs), *features])
        self.purpose = Purpose(training=False, features=tuple(inputs))
        # The reported view runs apart, and last, since the engine adds up each cost over all that it is given.
        self._cases = predictor.view_cases(batch)
        others = np.delete(self._cases, predictor.averaging.reported_view, axis=0)
        self.opening = batch.select(others.ravel()) if others.size else batch

    def conclude(self, opening: BatchResult) -> BatchResult:
        results, reported = [opening], self._predictor.averaging.reported_view
        views, images = self._cases.shape
        if opening.complete and views > 1:
            results.append(self._predictor.forward(self._batch.select(self._cases[reported]), self.purpose))
        last = results[-1]
        if not last.complete:
            return last
        costs, features = dict(last.costs), dict(last.features)
        for cost in self._costs:
            labels, probs = cost.inputs
            shape = -1, images, cost.sources[1].outputs
            *outputs, apart = (view for result in results for view in result.features[probs].reshape(shape))
            outputs.insert(reported, apart)
            averaged = features[probs] = self._predictor.average(outputs, probs)
            costs[cost.name] = _score(cost, last.features[labels], averaged)
            if self._probs is not None and cost is self._named:
                self._probs[...] = averaged
        return replace(last, costs=costs, features=features)


def _score(cost: LogReg, labels: Floats, probs: Floats) -> list[float]:
    """Gives the cost's sums for these probabilities, from a net that has nothing but that layer."""
    definition = {
        "labels": {"type": "data", "dataIdx": "0"},
        "probs": {"type": "data", "dataIdx": "1"},
        "cost": {"type": cost.type, "inputs": "labels,probs"},
    }
    data = DataSpec({0: 1, 1: probs.shape[1]})
    net = build_net(Description(cost.dialect, data, definition, {"cost": parameter_texts(cost)}), cost.name)
    device = Device("cpu", DeviceSettings(threads=1))
    engine = Engine(device, net, initial_state(net, seed=0), target_for(device, "fp32"), SCORED_AT_A_TIME, seed=0)
    # The device takes a smaller probability for 0, whose cost is infinite.
    engine.start_batch([labels.T, np.maximum(probs, np.finfo(np.float32).tiny).T], TEST)
    return engine.finish_batch().costs["cost"]
