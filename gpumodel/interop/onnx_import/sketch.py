"""A net in the making: its layers with their arrays, and where each value of an ONNX tensor lies in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.net import Shape
from gpumodel.net.neurons import Neuron

Places = NDArray[np.integer]
Margins = tuple[tuple[int, int], tuple[int, int]]  # above and below, and to the left and right

PADDING = -1  # the place of a zero that the model added
NO_MARGINS: Margins = (0, 0), (0, 0)
_PAD_KEYS = ("channelsBefore", "channelsAfter"), ("top", "bottom"), ("left", "right")
_RANGE_KEYS = "channelRange", "rowRange", "columnRange"


class Inexpressible(Exception):
    """What a node does that no layer does, in words that follow the node's name."""


@dataclass(eq=False)
class Draft:
    """A layer. Its `arrays` have the checkpoint's keys, and their values are in the checkpoint's order."""

    type: str
    inputs: list["Draft"]
    shape: Shape
    name: str  # a wish, which may be empty or taken
    keys: dict[str, object] = field(default_factory=dict)
    parameters: dict[str, object] = field(default_factory=dict)  # the keys of the parameter file
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    neuron: Neuron | None = None


@dataclass(frozen=True, eq=False)
class View:
    """An ONNX tensor. `places` has its shape, and says which of the layer's outputs each value is.

    So a transpose, a reshape, a slice or a padding only moves numbers here. What reads the tensor finds out what
    became of the image, and mostly needs no layer for it.
    """

    layer: Draft
    places: Places

    @classmethod
    def of(cls, layer: Draft) -> "View":
        """(1, channels, height, width)"""
        return cls(layer, _all_places(layer.shape))

    @property
    def is_whole(self) -> bool:
        """Whether it has each of the layer's outputs once."""
        if self.places.size != self.layer.shape.size or self.places.min() == PADDING:
            return False
        return bool(np.bincount(self.places.ravel()).max() == 1)

    def in_layer_order(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Brings values that broadcast against a whole view into (channels, pixels)."""
        ordered = np.empty(self.layer.shape.size)
        ordered[self.places] = values
        return ordered.reshape(self.layer.shape.channels, -1)


@lru_cache(maxsize=8)
def _all_places(shape: Shape) -> Places:
    """Most layers have the shape of one just before them, so they share this array."""
    return np.arange(shape.size, dtype=np.int32).reshape(1, shape.channels, shape.height, shape.width)


def short(number: float) -> float:
    """Gives the number with the fewest digits that is the same in float32."""
    return float(str(np.float32(number))) + 0.0


class Sketch:
    """`layers` are in the order of a definition file. New ones get `name` for their wish."""

    def __init__(self, image: Shape) -> None:
        self.layers = [Draft("data", [], image, "images", {"dataIdx": 0})]
        self.name = ""
        self._moved: dict[tuple[Draft, str, str], Draft] = {}

    def add(self, kind: str, inputs: Sequence[Draft], shape: Shape | None = None, /, **keys: object) -> Draft:
        self.layers.append(Draft(kind, list(inputs), shape or inputs[0].shape, self.name, keys))
        return self.layers[-1]

    def neuron(self, x: View, name: str, *parameters: float) -> View:
        x = self.whole(x)
        layer = self.add("neuron", [x.layer])
        layer.neuron = Neuron(name, tuple(map(short, parameters)))
        return View(layer, x.places)

    def affine(self, x: View, factors: NDArray[Any] | float, terms: NDArray[Any] | float) -> View:
        """Gives `factors * x + terms`."""
        factors, terms = np.asarray(factors), np.asarray(terms)
        if (factors == 1).all() and not terms.any():
            return x
        if factors.size == terms.size == 1:
            return self.neuron(x, "linear", factors.item(), terms.item())
        return self.per_channel("scale", x, weights=factors, biases=terms)

    def per_channel(self, kind: str, x: View, **arrays: NDArray[Any]) -> View:
        """Adds a layer that has an array's value for each channel. The arrays broadcast against `x`."""
        x = self.whole(x)
        planes = {key: x.in_layer_order(values) for key, values in arrays.items()}
        if all((plane == plane[:, :1]).all() for plane in planes.values()):
            layer = self.add(kind, [x.layer])
            layer.arrays = {key: plane[:, 0].copy() for key, plane in planes.items()}
        else:  # every value becomes a channel
            layer = self.add(kind, [x.layer], Shape(x.places.size), channels=x.places.size)
            layer.arrays = {key: plane.ravel() for key, plane in planes.items()}
        return View(layer, x.places)

    def whole(self, x: View) -> View:
        """Gives the same tensor as a view of all of a layer, which it adds if need be."""
        if x.is_whole:
            return x
        if x.places.ndim != 4:
            row = View(x.layer, x.places.reshape(1, -1, 1, 1))
            return View(self.image(row), np.arange(x.places.size).reshape(x.places.shape))
        for order in (0, 1, 2, 3), (0, 3, 1, 2):
            try:
                layer = self.image(View(x.layer, x.places.transpose(order)))
            except Inexpressible:
                continue
            return View(layer, View.of(layer).places.transpose(np.argsort(order)))
        raise _rearranged()

    def image(self, x: View) -> Draft:
        """Gives a layer whose output is this tensor of (1, channels, height, width)."""
        return self.padded(*self.image_and_margins(x))

    def padded(self, layer: Draft, margins: Margins, channels: tuple[int, int] = (0, 0)) -> Draft:
        edges, shape = (channels, *margins), layer.shape
        keys = {
            key: n for names, pair in zip(_PAD_KEYS, edges, strict=True) for key, n in zip(names, pair, strict=True)
        }
        sides = shape.channels + sum(channels), shape.height + sum(margins[0]), shape.width + sum(margins[1])
        return self._move("pad", layer, Shape(*sides), {key: count for key, count in keys.items() if count})

    def image_and_margins(self, x: View) -> tuple[Draft, Margins]:
        """Like `image`, but leaves the zeros round the pixels to the caller."""
        if x.places.ndim != 4 or len(x.places) != 1:
            raise Inexpressible(f"reads a tensor of {x.places.shape}, where a layer takes two-dimensional images")
        is_real = x.places[0] != PADDING
        spans = [np.flatnonzero(is_real.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        if not is_real.any():
            raise _rearranged()
        inner = x.places[0][tuple(slice(span[0], span[-1] + 1) for span in spans)]
        channels, rows, columns = [(int(s[0]), n - 1 - int(s[-1])) for s, n in zip(spans, is_real.shape, strict=True)]
        return self.padded(self._picked(x.layer, inner), NO_MARGINS, channels), (rows, columns)

    def _picked(self, layer: Draft, places: Places) -> Draft:
        """Gives a layer with these (channels, height, width) of another's outputs."""
        shape = layer.shape
        if places.min() == PADDING:
            raise _rearranged()
        channels, rows, columns = places[:, 0, 0] // shape.pixels, places[0, :, 0] // shape.width, places[0, 0]
        rows, columns = rows % shape.height, columns % shape.width
        if not np.array_equal(places, (channels[:, None, None] * shape.height + rows[:, None]) * shape.width + columns):
            return self._reshaped(layer, places)
        if _as_range(channels, shape.channels) is None:
            layer, channels = self._shuffled(layer, channels)
        picks = zip((channels, rows, columns), (shape.channels, shape.height, shape.width), strict=True)
        ranges = dict(zip(_RANGE_KEYS, (_as_range(*pick) for pick in picks), strict=True))
        if None in ranges.values():
            raise _rearranged()
        return self._move("select", layer, Shape(*places.shape), {k: r for k, r in ranges.items() if r != ":"})

    def _reshaped(self, layer: Draft, places: Places) -> Draft:
        """`channels=` reads any vector as a square image."""
        channels, height, width = places.shape
        if height == width == 1 and layer.shape.pixels > 1:
            vector = self._move("select", layer, Shape(layer.shape.size), {"channels": layer.shape.size})
            return self._picked(vector, places)
        if height != width or not np.array_equal(places.ravel(), np.arange(layer.shape.size)):
            raise _rearranged()
        return self._move("select", layer, Shape(*places.shape), {"channels": channels})

    def _shuffled(self, layer: Draft, channels: Places) -> tuple[Draft, Places]:
        """Finds the shuffle after which these channels are a range, and gives their numbers there."""
        count = layer.shape.channels
        for groups in (divisor for divisor in range(2, count // 2 + 1) if count % divisor == 0):
            moved = channels % (count // groups) * groups + channels // (count // groups)
            if _as_range(moved, count):
                return self._move("shuffle", layer, layer.shape, {"groups": groups}), moved
        raise _rearranged()

    def _move(self, kind: str, layer: Draft, shape: Shape, keys: dict[str, Any]) -> Draft:
        """Adds a layer that only moves values, once for all its readers."""
        if not keys:
            return layer
        if (same := (layer, kind, str(keys))) not in self._moved:
            self._moved[same] = self.add(kind, [layer], shape, **keys)
            self._moved[same].name = ""
        return self._moved[same]


def _as_range(places: Places, length: int) -> str | None:
    """Writes evenly spaced places as a slice. An end at the edge stays open, so that other sizes work too."""
    first, step = int(places[0]), int(places[1] - places[0]) if len(places) > 1 else 1
    stop = first + step * len(places)
    if not step or not np.array_equal(places, np.arange(first, stop, step)):
        return None
    start_text = "" if first == (0 if step > 0 else length - 1) else first
    return f"{start_text}:{stop if 0 <= stop < length else ''}" + f":{step}" * (step != 1)


def _rearranged() -> Inexpressible:
    return Inexpressible(
        "reads values that were rearranged otherwise than by a slice, a channel shuffle or padding with zeros"
    )
