"""The pictures of a net in training. Importing this is slow, so it waits until one is asked for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpumodel import show
from gpumodel.model import ConvNet
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.net.layers.trainable import WeightLayer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing = Callable[["Figure"], None]


def filter_layers(model: ConvNet) -> Iterator[str]:
    """Those that look at the image itself, whose filters therefore mean something to the eye."""
    above_weights: set[str] = set()
    for name, layer in model.net.layers.items():
        if above_weights.intersection(layer.inputs):
            above_weights.add(name)
        elif isinstance(layer, WeightLayer):
            above_weights.add(name)
            if isinstance(layer, FilterLayer) or layer.sources[0].shape.pixels > 1:
                yield name


def filter_images(model: ConvNet) -> dict[str, Any]:
    return {f"filters/{name}": show.filter_sheet(model.net, model.layers, name).pixels for name in filter_layers(model)}


class Pictures:
    def __init__(self, model: ConvNet) -> None:
        self._model = model
        self._batch: Any = None

    def drawings(self) -> Iterator[tuple[str, Drawing]]:
        """Each with the name of its file."""
        net = self._model.net
        for name in filter_layers(self._model):
            yield f"filters-{name}", partial(self._draw_filters, name)
        trained = self._model.train_outputs
        for name, values in self._model.get_costs_per_case(trained[-1]).items() if trained else ():
            for index in range(min(len(values), 2)):
                yield f"cost-{name}-{index}", partial(self._draw_cost, name, index)
        if hasattr(self._model.test_data_provider, "get_plottable_data"):
            judged = dict.fromkeys(cost.inputs[-1] for cost in net.costs.values())
            for name in (name for name in judged if isinstance(net.layers[name], Softmax)):
                yield f"predictions-{name}", partial(self._draw_predictions, name)

    def _draw_filters(self, name: str, figure: "Figure") -> None:
        show.draw_filters(figure, show.filter_sheet(self._model.net, self._model.layers, name))

    def _draw_cost(self, name: str, index: int, figure: "Figure") -> None:
        model = self._model
        curves = show.cost_curves(
            model.net,
            name,
            model.train_outputs,
            model.test_outputs,
            batches_per_epoch=len(model.train_batch_range),
            test_freq=model.testing_freq,
            index=index,
            tested_after=model.run_progress.tested_after,
        )
        show.draw_cost(figure, curves)

    def _draw_predictions(self, name: str, figure: "Figure") -> None:
        """The same cases each time, so that one can watch them being learnt."""
        model = self._model
        if self._batch is None:
            self._batch = model.load_aside(model.make_feed(model.test_batch_range[:1]))
        predictor = show.BatchPredictor(model, name, self._batch)
        show.draw_predictions(figure, predictor.sample(np.random.default_rng(model.run_seed)))
