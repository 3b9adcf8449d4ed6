"""A whole net: what the trainer asks of it, and its translation into primitives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpumodel.net.builder import Builder, Value
from gpumodel.net.data_spec import DataSpec, Labels
from gpumodel.net.description import describe
from gpumodel.net.errors import LayerParsingError, quoted, suggestion
from gpumodel.net.layer import HiddenLayer, Layer
from gpumodel.net.layers.batchnorm import BatchNorm
from gpumodel.net.layers.costs import Cost, LogReg
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.elementwise import drop_or_scale
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.neurons import NEURONS


@dataclass(eq=False, repr=False)
class Net:
    layers: dict[str, Layer]  # each after its inputs
    inline_neurons: dict[str, str]  # from a layer with `neuron=` to the layer that this added
    dialect: int
    data: DataSpec
    notes: list[str]  # warnings, for the caller to print
    imported: bool = False  # its run began in cuda-convnet, and so keeps that program's way with short minibatches

    @property
    def carries_state(self) -> bool:
        """Whether a case may continue the one at its place in the minibatch before."""
        return any(isinstance(layer, Lstm) and layer.carries for layer in self.layers.values())

    @property
    def measures_minibatches(self) -> bool:
        """Whether training takes statistics over the cases of a minibatch."""
        return any(isinstance(layer, BatchNorm) and not layer.is_fixed for layer in self.layers.values())

    @property
    def pieces(self) -> int:
        """The largest replica count. A minibatch is cut into that many pieces of `ceil(cases / pieces)`."""
        return max(layer.replicas for layer in self.layers.values())

    @property
    def passes(self) -> int:
        """How many consecutive parts of a minibatch go through the net, one after the other."""
        return self.pieces // min(layer.replicas for layer in self.layers.values() if layer.replicas)

    @property
    def placements(self) -> dict[str, tuple[int, ...]]:
        """Each layer's positions in the --gpu list. Data layers, which follow their consumers, have none."""
        places: dict[str, tuple[int, ...]] = {}
        for name, layer in self.layers.items():
            inherited = next((places[source] for source in layer.inputs if places[source]), (0,))
            places[name] = tuple(max(0, place) for place in layer.gpu or inherited) if layer.sources else ()
        return places

    @property
    def trainable(self) -> dict[str, Trainable]:
        return {name: layer for name, layer in self.layers.items() if isinstance(layer, Trainable)}

    @property
    def costs(self) -> dict[str, Cost]:
        return {name: layer for name, layer in self.layers.items() if isinstance(layer, Cost)}

    @property
    def matrices(self) -> dict[int, int]:
        """The values per case of each matrix that the net reads."""
        return {layer.matrix: layer.width for layer in self.layers.values() if isinstance(layer, Data)}

    @property
    def labels(self) -> list[Labels]:
        return [
            Labels(source.matrix, source.start, cost.sources[1].outputs, cost.name)
            for cost in self.layers.values()
            if isinstance(cost, LogReg) and isinstance(source := cost.sources[0], Data)
        ]

    @property
    def log_lines(self) -> list[str]:
        return [layer.log_line for layer in self.layers.values()]

    def emit(self, builder: Builder, earlier: Mapping[str, Value] | None = None) -> dict[str, Value]:
        """Gives the output of every layer but the costs. A later part of a net is given those of the `earlier` part."""
        values = dict(earlier or {})
        for name, layer in self.layers.items():
            builder.enter(name)
            value = layer.emit(builder, [values[source] for source in layer.inputs])
            if value is None:
                continue
            if layer.sources:
                value = drop_or_scale(builder, value, 1 - layer.dropout)
            values[name] = builder.view(value, layer.shape)
        return values

    def feature_layer(self, name: str) -> str:
        """The layer whose output `--write-features=name` means: often the neuron of the one that is named."""
        layer = self.layers.get(name)
        if layer is None or isinstance(layer, Cost):
            candidates = (name for name, layer in self.layers.items() if not isinstance(layer, Cost))
            raise LayerParsingError(f"The net has no layer {quoted(name)} with outputs; {suggestion(name, candidates)}")
        if not isinstance(layer, HiddenLayer) or layer.neuron is None:
            return name
        follows = layer.features_follow_neuron and NEURONS[layer.neuron.name].in_features
        return self.inline_neurons[name] if follows else name

    def stored_costs(self, sums: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
        """Converts the builder's values of each cost layer to the history's: children go into their parents."""
        costs, totals = self.costs, dict[str, list[float]]()
        for name, cost in costs.items():
            family = [sums[name], *(totals[child] for child in dict.fromkeys(cost.children or ()))]
            totals[name] = [float(sum(values)) for values in zip(*family, strict=True)]
        return {name: cost.reported(totals[name]) for name, cost in costs.items() if not cost.is_child}

    def describe(self) -> dict[str, Any]:
        """All that `restore_net` needs, as plain JSON values."""
        return describe(self.layers, self.inline_neurons, self.dialect, self.matrices, self.data)
