"""The layer that holds a net's answer for each pixel, and what its values mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference.head import Prediction, predicting_layers
from gpumodel.inference.preprocessor import InputError, served_shape
from gpumodel.net import Net
from providers.geometry import Size
from providers.normalisation import WHITE
from providers.pixelwise.task import Pixels, PixelTask
from providers.preprocessing import Preprocessing

Planes = NDArray[np.float32]  # (outputs, height, width), or with patches before those


@dataclass(frozen=True, eq=False)
class PixelPrediction(Prediction):
    """Its `values` are (cases, height, width, outputs): each class's probability, or a picture's channels."""

    numbers: NDArray[np.uint8] | None = None  # of the classes, in a mask
    white: int = WHITE  # a picture's largest value

    @property
    def classes(self) -> NDArray[np.intp]:
        """(cases, height, width): the number of each pixel's likeliest class."""
        if self.numbers is None:
            raise InputError("The net predicts pictures, which have no classes. Read `pictures` or `values`.")
        return np.asarray(self.numbers[self.values.argmax(axis=-1)], np.intp)

    @property
    def pictures(self) -> NDArray[np.uint8]:
        """(cases, height, width, channels) of 8-bit pixels."""
        if self.numbers is not None:
            raise InputError("The net predicts masks. Read `classes` or `values`.")
        return _rounded(self.values * (WHITE / self.white))

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise InputError("The net has an answer for each pixel. Read `classes`, `pictures` or `values`.")

    class_names = property(_refuse)
    top = labels = _refuse


@dataclass(frozen=True)
class Answers:
    task: PixelTask
    record: Preprocessing
    layer: str
    targets: str | None  # the data layer that it is held against
    patch: Size

    @classmethod
    def of(cls, net: Net, record: Preprocessing, layer: str | None = None) -> "Answers | None":
        """None unless a cost judges a layer with the task's values for each pixel. The main one comes last."""
        if not (task := record.pixelwise):
            return None
        patch = served_shape(net, 0)
        for cost in reversed(net.costs.values()):
            for judged in predicting_layers(net, cost):
                is_meant = layer is None or judged.name in (layer, net.inline_neurons.get(layer))
                if is_meant and judged.outputs == task.outputs * patch.pixels:
                    targets = cost.targets.name if cost.targets else None
                    return cls(task, record, judged.name, targets, (patch.height, patch.width))
        return None

    def planes(self, features: NDArray[np.float32]) -> Planes:
        """From the layer's (patches, values). Pictures come back to the scale of 0 to 255."""
        planes = features.reshape(len(features), -1, *self.patch)
        if self.task.reading or not self.record.normalisation:
            return planes
        scale = self.task.target_scale(self.record.normalisation)
        mean, std = np.array([scale.mean, scale.std], np.float32)[:, :, None, None]
        restored: Planes = planes * std + mean
        return restored

    def decided(self, planes: Planes) -> Pixels:
        """Gives 8-bit pixels with the channels last. A mask has one, of places among the classes."""
        if self.task.reading:
            return np.asarray(planes.argmax(axis=-3)[..., None], np.uint8)
        return _rounded(np.moveaxis(planes, -3, -1))

    def truths(self, features: NDArray[np.float32]) -> Pixels:
        """From the targets' (patches, values), in the form that `decided` gives."""
        return _rounded(np.moveaxis(self.planes(features), 1, -1))


def _rounded(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(values).clip(0, WHITE), np.uint8)
