"""Runs the images of a test batch through the net, for the pictures of predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.batches import as_floats
from gpumodel.model import ConvNet
from gpumodel.model.provider_params import averaging_for
from gpumodel.net import Layer, Net
from gpumodel.net.errors import quoted
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.plan import Purpose
from gpumodel.show.errors import ShowNetError, pick_layer
from gpumodel.show.predictions import CASES_SHOWN, Predictions
from gpumodel.text import one_line

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


def probability_layer(net: Net, name: str) -> Layer:
    """A softmax, or any layer that a cost holds against targets."""
    guesses = {guess for cost in net.costs.values() for guess in cost.inputs[1:]}
    layers = {key: layer for key, layer in net.layers.items() if isinstance(layer, Softmax) or key in guesses}
    return pick_layer(name, layers, "layer that gives probabilities")


class BatchPredictor:
    """`batch_data` is what `model.load_batch(train=False)` gave. No batch may be under way."""

    def __init__(self, model: ConvNet, name: str, batch_data: Any) -> None:
        self._model = model
        self._layer = probability_layer(model.net, name)
        provider: Any = model.test_data_provider
        if not hasattr(provider, "get_plottable_data"):
            raise ShowNetError(
                f"The provider {provider.dp_type} cannot turn its data into pictures. Name one that has "
                "get_plottable_data with --data-provider, or write the probabilities with --write-features."
            )
        self._provider = provider
        self.batchnum: int = batch_data[1]
        self._batch = model.check_matrices(batch_data[2], f"Test batch {self.batchnum}")
        self._averaging = averaging_for(model.settings, provider)
        self.cases = self._batch.cases // self._averaging.views
        self.classes = max(self._layer.outputs, 2)  # a single output is the probability of class 1

    def sample(self, rng: np.random.Generator, only_errors: bool = False) -> Predictions:
        """As many random cases, or mistakes, as one picture holds."""
        pool = np.arange(self.cases)
        subject = f"{self.cases:,} cases"
        if only_errors:
            pool = np.flatnonzero(self.known_targets()[pool, self.probs(pool).argmax(axis=1)] <= 0)
            subject = f"{len(pool):,} mistake{'s' * (len(pool) != 1)} in {subject}"
        chosen = np.sort(rng.choice(pool, min(len(pool), CASES_SHOWN), replace=False))
        title = f"Layer {one_line(self._layer.name, 30)}, test batch {self.batchnum}: "
        title += f"{len(chosen)} of {subject}" if len(chosen) < len(pool) else subject
        if not len(chosen):
            nothing = np.empty((0, self.classes), np.float32)
            return Predictions(title, nothing, nothing, nothing, self._class_names())
        return Predictions(title, self.images(chosen), self.probs(chosen), self._targets()[chosen], self._class_names())

    def probs(self, cases: Indices) -> Floats:
        """(cases, classes), averaged over the views."""
        name = self._layer.name
        columns = (np.arange(self._averaging.views)[:, None] * self.cases + cases).ravel()
        result = self._model.session.run(self._batch.select(columns), Purpose(training=False, features=(name,)))
        views = result.features[name].reshape(self._averaging.views, len(cases), -1)
        probs = self._averaging.combine(views, isinstance(self._layer, Softmax)).astype(np.float32)
        return np.hstack([1 - probs, probs]) if self._layer.outputs == 1 else probs

    def images(self, cases: Indices) -> Floats:
        """The first view of each."""
        images = np.asarray(self._provider.get_plottable_data(as_floats(self._batch.select(cases)[0])), np.float32)
        if images.ndim < 3 or len(images) != len(cases) or images.shape[3:] not in ((), (1,), (3,)):
            raise ShowNetError(
                f"{type(self._provider).__name__}.get_plottable_data gave the shape {images.shape} for {len(cases)} "
                "cases. It must give (cases, height, width, 3), or (cases, height, width) for grey."
            )
        return np.clip(images[..., 0] if images.shape[3:] == (1,) else images, 0, 1)

    def known_targets(self) -> Floats:
        targets = self._targets()
        if not targets.any():
            raise ShowNetError(
                f"Test batch {self.batchnum} has no labels for layer {quoted(self._layer.name)}, so its mistakes "
                "are unknown. Leave out --only-errors and --save-preds."
            )
        return targets

    def _targets(self) -> Floats:
        """(cases, classes), and all 0 without labels."""
        rows = self._label_rows()[:, : self.cases]
        if len(rows) == 1:
            return np.equal(np.rint(rows.T), np.arange(self.classes)).astype(np.float32)
        return rows.T if len(rows) == self.classes else np.zeros((self.cases, self.classes), np.float32)

    def _label_rows(self) -> Floats:
        """Those that a cost holds the layer against, or else matrix 1."""
        for cost in self._model.net.costs.values():
            if cost.inputs[1:] == (self._layer.name,) and isinstance(labels := cost.sources[0], Data):
                return as_floats(self._batch[labels.matrix])[labels.start : labels.start + labels.outputs]
        return as_floats(self._batch[1]) if len(self._batch) > 1 else np.empty((0, self.cases), np.float32)

    def _class_names(self) -> Sequence[str]:
        names = getattr(self._provider, "batch_meta", {}).get("label_names", [])
        return [str(name) for name in (names if len(names) == self.classes else range(self.classes))]
