"""What in a case speaks for an output: Grad-CAM, or for a net without feature maps the gradient times the input."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpumodel.inference.grid import grid_of
from gpumodel.inference.hardware import DeviceOptions
from gpumodel.inference.head import Head, needed_for, scores_before
from gpumodel.inference.model import InferenceModel
from gpumodel.inference.predictor import Floats, ForwardEngine
from gpumodel.inference.preprocessor import InputError, StoredImages
from gpumodel.net import Layer, Net
from gpumodel.net.builder import Builder, Value
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.data import Data
from gpumodel.plan import Purpose
from gpumodel.plan.planner import gradient_name

CASES_AT_A_TIME = 8


class NoExplanation(InputError):
    """The net has a form that neither method suits."""


class Explainer:
    """Runs the net backwards from an output's score, which is its value before the softmax or the logistic.

    It has an engine of its own on the CPU, in fp32, so that a map does not depend on the device.
    """

    def __init__(self, model: InferenceModel) -> None:
        self._model = model
        net, scores = model.net, _scores_layer(model.net, model.head)
        if scores.shape.pixels > 1:
            raise NoExplanation("The net has an output for each pixel, so there is no single score to explain.")
        feature_map = _last_feature_map(net, scores) if model.preprocessor.takes_images else None
        self.is_grad_cam = feature_map is not None
        self.layer = feature_map or _whole_input(net, scores)
        layers = {name: layer for name, layer in net.layers.items() if name not in net.costs}
        scored = _ScoredNet(**vars(replace(net, layers=layers)), start=self.layer.name, scores=scores.name)
        options = DeviceOptions("cpu", precision="fp32", threads=model.device_options.threads)
        self._engine = ForwardEngine(model.trained, options, CASES_AT_A_TIME, warnings.warn, scored)
        self._factors_matrix = scored.factors_matrix

    def relevance(self, images: StoredImages, outputs: Sequence[int]) -> Floats:
        """Gives, for each image as a batch stores it, what speaks for its one of `outputs`.

        That is (cases, height, width) over `preprocessor.centres(images)`, or for vectors (cases, values).
        Grad-CAM is never negative; the gradient times the input is where a value speaks against the output.
        """
        preprocessor = self._model.preprocessor
        _, height, width, channels = preprocessor.centres(images[:1]).shape
        values, gradients = self._values_and_gradients(images, outputs)
        if not self.is_grad_cam:
            products = values * gradients
            return products.reshape(-1, channels, height, width).sum(axis=1) if preprocessor.takes_images else products
        shape = self.layer.shape
        weights = gradients.reshape(-1, shape.channels, shape.pixels).mean(axis=2)
        maps = np.einsum("nc,nchw->nhw", weights, values.reshape(-1, shape.channels, shape.height, shape.width))
        rows, columns = grid_of(self.layer, height, width)
        return np.asarray(rows.interpolation(height) @ maps.clip(0) @ columns.interpolation(width).T, np.float32)

    def _values_and_gradients(self, images: StoredImages, outputs: Sequence[int]) -> tuple[Floats, Floats]:
        model, name = self._model, self.layer.name
        (matrix,) = model.preprocessor.matrices(images, "off")
        batch = model.batch({0: matrix})
        batch.insert(self._factors_matrix, model.head.factors(outputs).T)
        features = self._engine(batch, Purpose(training=False, backward="features", features=(name,))).features
        return features[name], features[gradient_name(name)]


@dataclass(eq=False, repr=False, kw_only=True)
class _ScoredNet(Net):
    """A net whose objective has the gradient of its scores, each times a factor that one more matrix holds."""

    start: str  # the layer where the gradient is wanted
    scores: str

    @property
    def factors_matrix(self) -> int:
        return max(self.matrices) + 1

    def emit(self, builder: Builder, earlier: Mapping[str, Value] | None = None) -> dict[str, Value]:
        below = needed_for(self, [self.start]).layers
        values = Net.emit(replace(self, layers=below), builder, earlier)
        # As a tensor of its own it gathers the gradient of all its readers, and is fused with none of them.
        values[self.start] = builder.constant(values[self.start])
        above = {name: layer for name, layer in self.layers.items() if name not in below}
        values = Net.emit(replace(self, layers=above), builder, values)

        # Half the square of `scores - scores + factors`, with the second term held constant, has that gradient.
        scores = values[self.scores]
        factors = builder.data(self.factors_matrix, 0, scores.shape.size)
        builder.cost("sum2", None, builder.weighted_sum([scores, builder.constant(scores), factors], [1, -1, 1]), 0.5)
        return values


def _scores_layer(net: Net, head: Head) -> Layer:
    layer = net.layers[head.layer]
    return scores_before(layer, head.task) or layer


def _last_feature_map(net: Net, scores: Layer) -> Layer | None:
    """Finds the last layer before the scores that has rows and columns, and is or follows a convolution."""
    maps: dict[str, Layer] = {}
    for name, layer in needed_for(net, [scores.name]).layers.items():
        is_filtered = isinstance(layer, FilterLayer) or not maps.keys().isdisjoint(layer.inputs)
        if is_filtered and layer.shape.pixels > 1:
            maps[name] = layer
    return next(reversed(maps.values()), None)


def _whole_input(net: Net, scores: Layer) -> Layer:
    inputs = [layer for layer in needed_for(net, [scores.name]).layers.values() if isinstance(layer, Data)]
    if len(inputs) > 1 or inputs[0].matrix or inputs[0].outputs != inputs[0].width:
        raise NoExplanation("The net has no feature map and reads its input in parts, so it cannot be explained.")
    return inputs[0]
