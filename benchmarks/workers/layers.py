"""A net of benchmarks/nets, in the form that every peer builds it from."""

import configparser
import math
from dataclasses import dataclass
from pathlib import Path

NETS = Path(__file__).resolve().parents[1] / "nets"
WITH_WEIGHTS = ("conv", "local", "fc", "batchnorm")


@dataclass(frozen=True)
class Layer:
    name: str
    keys: dict[str, str]  # of both files, in lower case
    inputs: list[str]
    in_channels: int
    in_side: int
    channels: int
    side: int

    @property
    def type(self) -> str:
        return self.keys["type"]

    @property
    def size(self) -> int:
        return int(self.keys.get("filtersize") or self.keys.get("sizex") or self.keys["size"])

    @property
    def stride(self) -> int:
        return int(self.keys.get("stride", 1))

    @property
    def padding(self) -> tuple[int, int]:
        """Before and after: the last window may hang over the edge."""
        before = int(self.keys.get("padding", 0))
        return before, (self.side - 1) * self.stride + self.size - self.in_side - before

    @property
    def fan_in(self) -> int:
        return self.in_channels * (self.in_side if self.type == "fc" else self.size) ** 2

    @property
    def has_bias(self) -> bool:
        return self.keys.get("usebias") != "0"

    @property
    def relu(self) -> bool:
        return self.keys.get("neuron") == "relu"

    @property
    def norm(self) -> tuple[float, float, float]:
        """(k, a, p) of x * (k + a * sum of squares) ** -p."""
        return float(self.keys.get("mindiv", 1)), float(self.keys["scale"]) / self.size, float(self.keys["pow"])

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """Of a conv, local or fc layer, with the filters last."""
        if self.type == "conv":
            return self.size, self.size, self.in_channels, self.channels
        return *self.bias_shape[:-1], self.fan_in, self.channels

    @property
    def bias_shape(self) -> tuple[int, ...]:
        return (self.side, self.side, self.channels) if self.type == "local" else (self.channels,)


def read_layers(net: str, image_side: int) -> list[Layer]:
    """The layers from the image to the class scores."""
    files = configparser.ConfigParser()
    files.read([NETS / f"{net}-layers.cfg", NETS / f"{net}-params.cfg"])
    shapes = {"data": (3, image_side)}
    layers = []
    for name in files.sections():
        keys = dict(files[name])
        if keys["type"] in ("data", "softmax", "cost.logreg"):
            continue
        inputs = keys["inputs"].split(",")
        channels, side = shapes[inputs[0]]
        if keys["type"] in ("conv", "local", "pool"):
            span = side + 2 * int(keys.get("padding", 0)) - int(keys.get("filtersize") or keys["sizex"])
            shapes[name] = int(keys.get("filters", channels)), 1 + math.ceil(span / int(keys["stride"]))
        else:
            shapes[name] = (int(keys["outputs"]), 1) if keys["type"] == "fc" else (channels, side)
        layers.append(Layer(name, keys, inputs, channels, side, *shapes[name]))
    return layers
