"""One pass through a net in TensorFlow, and the registry of lowerings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from gpumodel.net.builder import Shape, Slot

Tensor = Any  # (cases, outputs) between layers; (cases, channels, height, width) as an image


@dataclass(frozen=True)
class Patch:
    """A draw of `rscale`: resize to `side` with samples `step` apart, then cut at (top, left)."""

    side: int
    step: float
    top: int
    left: int


@dataclass
class Draws:
    """The random choices of a training pass, by layer name. The generator makes those that are not given."""

    masks: Mapping[str, ArrayLike] = field(default_factory=dict)  # (cases, outputs); true where kept
    noise: Mapping[str, ArrayLike] = field(default_factory=dict)  # (cases, outputs), standard normal, for nrelu
    patches: Mapping[str, Patch] = field(default_factory=dict)
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def mask(self, layer: str, x: Tensor, keep: float) -> Tensor:
        kept = self.masks[layer] if layer in self.masks else self.generator.random(x.shape) < keep
        return like(x, kept)

    def normal(self, layer: str, x: Tensor) -> Tensor:
        return like(x, self.noise[layer] if layer in self.noise else self.generator.standard_normal(x.shape))

    def patch(self, layer: str, side: int, target: int, max_scale: float) -> Patch:
        if layer in self.patches:
            return self.patches[layer]
        odds = np.arange(1, side - math.floor(side / max_scale) + 2) ** 2
        resized = target + int(self.generator.choice(len(odds), p=odds / odds.sum()))
        low, high = sorted((max(1, side / (resized + 1)), side / resized))
        top, left = self.generator.integers(resized - target + 1, size=2).tolist()
        return Patch(resized, self.generator.uniform(low, high), top, left)


@dataclass
class Trace:
    matrices: Mapping[int, Tensor]  # (dims, cases)
    arrays: Mapping[Slot, Tensor]  # every use of a weight matrix has a slot of its own
    training: bool = False
    draws: Draws = field(default_factory=Draws)
    recalled: Mapping[str, ArrayLike] = field(default_factory=dict)  # by layer; zeros where none is given

    outputs: dict[str, Tensor] = field(default_factory=dict)
    costs: dict[str, Tensor] = field(default_factory=dict)  # each cost's values, summed over the cases
    terms: list[Tensor] = field(default_factory=list)  # their sum has the objective's gradient
    statistics: dict[Slot, Tensor] = field(default_factory=dict)  # batchnorm's, after this pass
    remembered: dict[str, Tensor] = field(default_factory=dict)  # for the next minibatch, by layer


Lowering = TypeVar("Lowering", bound=Callable[..., Tensor])
LOWERINGS: dict[str, Callable[..., Tensor]] = {}


def lowers(*types: str) -> Callable[[Lowering], Lowering]:
    """Registers a function of (layer, trace, *inputs). It gives the output, in any shape that starts with the cases."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(types, function))
        return function

    return register


def like(x: Tensor, values: ArrayLike) -> Tensor:
    """A constant of x's type. `tf.cast` would take a Python float through float32."""
    return tf.constant(np.asarray(values, x.dtype.as_numpy_dtype))


def as_image(x: Tensor, shape: Shape) -> Tensor:
    return tf.reshape(x, [-1, shape.channels, shape.height, shape.width])


def with_gradient_of(value: Tensor, carrier: Tensor) -> Tensor:
    return tf.stop_gradient(value) + (carrier - tf.stop_gradient(carrier))


def chosen(candidates: Tensor, winner: Tensor, present: Any = True) -> Tensor:
    """The winner, whose gradient goes in full to each candidate along the last axis that equals it."""
    tied = tf.logical_and(present, candidates == winner[..., None])
    return with_gradient_of(winner, tf.reduce_sum(tf.where(tied, candidates, tf.zeros_like(candidates)), -1))
