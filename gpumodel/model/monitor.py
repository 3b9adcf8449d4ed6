"""Records what goes on inside chosen layers."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine import BatchResult
from gpumodel.model.options import Settings
from gpumodel.model.session import Floats, Session
from gpumodel.net.builder import Slot
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.layers.data import Data
from gpumodel.net.overrides import matching_layers
from gpumodel.observers import ObservedModel, Observer, events
from gpumodel.options import OptionException
from gpumodel.plan import Purpose
from gpumodel.runs import Histogram

BINS = 30
AVERAGE_MEMORY = 0.9  # the share of a running average that each new value leaves in place


class MonitoredModel(ObservedModel, Protocol):
    settings: Settings
    session: Session
    testing_freq: int

    def get_case_order(self, cases: int) -> NDArray[np.integer]: ...


class Monitor(Observer):
    """Runs one minibatch of the latest training batch again, without an update, so training is as it would be."""

    model: MonitoredModel

    def __enter__(self) -> None:
        net = self.model.session.net
        hidden = {*net.costs, *net.inline_neurons.values()}
        known = [name for name, layer in net.layers.items() if name not in hidden and not isinstance(layer, Data)]
        self._outputs: dict[str, str] = {}  # from each layer to the one that has its activations
        for pattern in self.model.settings.monitored_layers:
            if not (names := matching_layers(pattern, known)):
                raise OptionException(f"--monitor: no layer matches {quoted(pattern)}; {suggestion(pattern, known)}")
            self._outputs |= {name: net.inline_neurons.get(name, name) for name in names}

    def notify(self, event: events.Event) -> None:
        model = self.model
        if not isinstance(event, events.BatchFinished):
            return
        if model.get_num_batches_done() % (model.settings.monitor_freq or model.testing_freq) == 0:
            with np.errstate(all="ignore"):
                self._measure(self._probe())

    def _probe(self) -> BatchResult:
        session = self.model.session
        assert session.last_batch
        has_weights = any(name in session.net.trainable for name in self._outputs)
        purpose = Purpose(True, "gradients" if has_weights else "none", tuple(self._outputs.values()))
        cases = self.model.get_case_order(session.last_batch.cases)[: session.engine.plan(purpose).max_cases]
        return session.run(session.last_batch.select(cases), purpose)

    def _measure(self, probe: BatchResult) -> None:
        values: dict[str, float] = {}
        histograms = {}
        for name, output in self._outputs.items():
            activations = probe.features[output]
            for title, array in [("activations", activations), *self._parameters(name, probe)]:
                values[f"{name}/{title}/mean"] = float(array.mean(dtype=np.float64))
                values[f"{name}/{title}/rms"] = _rms(array)
                if histogram := _histogram(array):
                    histograms[f"{name}/{title}"] = histogram
            units = activations.reshape(probe.cases, self.model.session.net.layers[output].shape.channels, -1)
            values[f"{name}/dead_share"] = float(np.mean(~units.any(axis=(0, 2))))
            values |= dict(self._update_ratios(name))
        self.model.measure("monitor", values | self._running_averages(values), histograms)

    def _parameters(self, name: str, probe: BatchResult) -> Iterator[tuple[str, Floats]]:
        if not (layer := self.model.session.net.trainable.get(name)):
            return
        arrays = self.model.session.layers[name]
        for index, weights in enumerate(arrays["weights"]):
            yield f"weights[{index}]", weights
            if (gradient := probe.gradients.get(Slot(name, "weights", index))) is not None:
                yield f"gradients[{index}]", gradient / np.float32(probe.cases)
        if layer.use_bias:
            yield "biases", arrays["biases"]

    def _update_ratios(self, name: str) -> Iterator[tuple[str, float]]:
        if name in self.model.session.net.trainable:
            arrays = self.model.session.layers[name]
            for index, (weights, step) in enumerate(zip(arrays["weights"], arrays["weightsInc"], strict=True)):
                size = _rms(weights)
                yield f"{name}/update_ratio[{index}]", _rms(step) / size if size else math.nan

    def _running_averages(self, values: dict[str, float]) -> dict[str, float]:
        averages = self.state
        for name, value in values.items():
            if math.isfinite(value):
                averages[name] = AVERAGE_MEMORY * averages.get(name, value) + (1 - AVERAGE_MEMORY) * value
        return {f"{name}/average": averages[name] for name in values if name in averages}


def _rms(array: Floats) -> float:
    return float(np.linalg.norm(array.ravel(order="K"))) / math.sqrt(array.size)


def _histogram(array: Floats) -> Histogram | None:
    """Counts the values in bins. Gives None once the net has diverged."""
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(high - low):
        return None
    if low == high:
        return Histogram(low, high, [array.size])
    counts, _ = np.histogram(array, BINS, (np.float64(low), np.float64(high)))
    return Histogram(low, high, counts.tolist())
