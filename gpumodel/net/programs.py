"""The forward pass of a user's layer as plain data: a list of steps, which any `Builder` can replay.

A checkpoint keeps this in place of the user's code, so each step checks what it is given.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from gpumodel.net import limits
from gpumodel.net.axis_maps import mixture, selection
from gpumodel.net.builder import (
    Axis,
    AxisMap,
    Builder,
    Dense,
    Filters,
    LabelMap,
    Parameter,
    Shape,
    Slot,
    Value,
    Windows,
)
from gpumodel.net.forms import finite
from gpumodel.net.neurons import NEURONS
from gpumodel.net.schedules import Schedule

VERSION = 1
FUNCTIONS = {*NEURONS, "exp", "sign", "power"} - {"nrelu", "softrelu"}
AXES: tuple[Axis, ...] = ("channels", "height", "width")


class StepError(ValueError):
    """A step does not fit its operands. The text says what would."""


def shape_text(shape: Shape) -> str:
    return f"{shape.channels}x{shape.height_by_width}" if shape.pixels > 1 else str(shape.size)


@dataclass(frozen=True)
class Weight:
    """An array that a layer learns: a vector of `rows` values, or with `columns` a matrix for `@`.

    It starts at `start`, plus normal noise with the standard deviation `spread`.
    """

    rows: int
    columns: int | None = None
    start: float = 0.0
    spread: float = 0.0

    def __post_init__(self) -> None:
        rows, columns = self.shape
        if (
            not all(isinstance(side, int) and side > 0 for side in self.shape)
            or rows * columns > limits.VALUES_PER_CASE
        ):
            raise StepError(f"a Weight's sides are whole numbers, for 1 to {limits.VALUES_PER_CASE:,} values in all")
        for name in "start", "spread":
            object.__setattr__(self, name, _number(getattr(self, name)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, 1 if self.columns is None else self.columns


def _number(value: Any) -> float:
    try:
        return finite(value)
    except (TypeError, ValueError):
        raise StepError(f"{value!r} is no finite number") from None


class Operation(NamedTuple):
    kind: str
    operands: Sequence[int]  # the inputs count first, and then the steps
    arguments: Sequence[Any]


@dataclass
class Program:
    is_cost: bool
    keys: list[str]  # the layer's own
    inputs: list[Shape]
    weights: list[Weight] = field(default_factory=list)
    steps: list[Operation] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    knows_sides: bool = False  # the code has read a height or a width, so these steps may suit no other

    def __str__(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> "Program":
        try:
            stored = json.loads(text)
            if stored["version"] != VERSION:
                raise StepError(f"it has format {stored['version']!r}, and this gpumodel reads {VERSION}; upgrade it")
            return cls(
                bool(stored["is_cost"]),
                list(map(str, stored["keys"])),
                [Shape(**shape) for shape in stored["inputs"]],
                [Weight(**weight) for weight in stored["weights"]],
                [Operation(*step) for step in stored["steps"]],
                list(map(int, stored["results"])),
                bool(stored["knows_sides"]),
            )
        except (LookupError, TypeError, RecursionError, json.JSONDecodeError) as error:
            raise StepError(f"it is damaged ({error!r}); use another checkpoint") from error

    def run(self, builder: Builder, inputs: Sequence[Value], parameters: Sequence[Parameter]) -> list[Value]:
        replay = Replay(builder, self, list(inputs), parameters)
        for step in self.steps:
            replay.take(step)
        return [replay.values[place] for place in self.results]


class Replay:
    """Takes steps on a builder. Each public method but `take` is a kind of step."""

    KINDS = frozenset(
        "function add multiply total across softmax concat cut reshape detach dropout "  # noqa: SIM905
        "constant weight matmul one_hot".split()
    )

    def __init__(self, builder: Builder, program: Program, inputs: list[Value], uses: Sequence[Parameter]) -> None:
        self.values = inputs
        self._builder, self._program, self._uses = builder, program, uses

    @classmethod
    def of_shapes(cls, program: Program, inputs: Sequence[Shape]) -> "Replay":
        """One that computes nothing but shapes. The program's weights may be declared later."""
        return cls(cast(Builder, _Shapes()), program, list(map(_Shaped, inputs)), cast(Any, _NoUses()))

    def take(self, step: Operation) -> None:
        if step.kind not in self.KINDS or len(self.values) >= limits.STEPS:
            raise StepError(f"it has an unknown step, or more than {limits.STEPS:,}")
        method: Callable[..., Value] = getattr(self, step.kind)
        result = method([self.values[place] for place in step.operands], *step.arguments)
        if not 0 < result.shape.size <= limits.VALUES_PER_CASE:
            raise StepError(f"this gives {result.shape.size:,} values; the limits are 1 and {limits.VALUES_PER_CASE:,}")
        self.values.append(result)

    # Value by value

    def function(self, x: list[Value], name: str, *numbers: float) -> Value:
        if name not in FUNCTIONS:
            raise StepError(f"{name!r} is not one of {', '.join(sorted(FUNCTIONS))}")
        return self._builder.neuron(x[0], name, *map(_number, numbers))

    def add(self, x: list[Value], factor: float) -> Value:
        return self._builder.weighted_sum(self._broadcast(*x), [1, _number(factor)])

    def multiply(self, x: list[Value]) -> Value:
        return self._builder.product(*self._broadcast(*x))

    def _broadcast(self, x: Value, y: Value) -> tuple[Value, Value]:
        """Repeats a single channel, and a single pixel. A vector may also stand for an image of as many values.

        Beside an image of one channel it could be either. A cost's targets often come flat, but a layer must not
        change its meaning where the channels happen to be as many as the pixels.
        """
        builder, (small, large) = self._builder, sorted((x.shape, y.shape), key=lambda shape: shape.pixels)
        if small.size == large.size and small.pixels == 1 and (large.channels > 1 or self._program.is_cost):
            return builder.view(x, large), builder.view(y, large)
        whole = replace(large, channels=max(small.channels, large.channels))
        has_the_sides = small.pixels == 1 or (small.height, small.width) == (large.height, large.width)
        if not has_the_sides or min(small.channels, large.channels) not in (1, whole.channels):
            sizes = f"{shape_text(x.shape)} and {shape_text(y.shape)}"
            raise StepError(f"shapes of {sizes} do not fit; only a single channel, or a single pixel, is repeated")

        def repeated(value: Value) -> Value:
            if value.shape.pixels < whole.pixels:
                value = builder.broadcast(value, replace(whole, channels=value.shape.channels))
            return value if value.shape == whole else builder.broadcast(value, whole)

        return repeated(x), repeated(y)

    def detach(self, x: list[Value]) -> Value:
        return self._builder.constant(x[0])

    def dropout(self, x: list[Value], keep: float) -> Value:
        if not 0 < _number(keep) <= 1:
            raise StepError(f"keep is {keep}; give a share above 0, and at most 1")
        return self._builder.dropout(x[0], keep, 1 / keep) if self._builder.training else x[0]

    # Along axes

    def total(self, x: list[Value], is_mean: bool) -> Value:
        return self._builder.weighted_sum([self._builder.total(x[0])], [1 / x[0].shape.pixels if is_mean else 1])

    def across(self, x: list[Value], is_mean: bool) -> Value:
        channels = x[0].shape.channels
        return self._builder.map_axis(x[0], "channels", mixture([np.full(channels, 1 / channels if is_mean else 1)]))

    def softmax(self, x: list[Value]) -> Value:
        return self._builder.softmax(x[0], x[0].shape.pixels > 1)

    def concat(self, x: list[Value]) -> Value:
        if len({(value.shape.height, value.shape.width) for value in x}) > 1:
            raise StepError(f"{', '.join(shape_text(value.shape) for value in x)} differ in more than their channels")
        shape = replace(x[0].shape, channels=sum(value.shape.channels for value in x))
        return self._builder.view(self._builder.concat(x), shape)

    def cut(self, x: list[Value], *ranges: Sequence[int | None]) -> Value:
        [value] = x
        for axis, bounds in zip(AXES, ranges, strict=False):
            length = getattr(value.shape, axis)
            if not (places := range(length)[slice(*bounds)]):
                raise StepError(f"this keeps none of the {length} places along the {axis}")
            if places != range(length):
                value = self._builder.map_axis(value, axis, selection(np.array(places)))
        return value

    def reshape(self, x: list[Value], *sides: int) -> Value:
        shape = Shape(*map(int, sides))
        if min(sides) < 1 or shape.size != x[0].shape.size:
            raise StepError(f"{x[0].shape.size} values cannot have the shape {shape_text(shape)}")
        return self._builder.view(x[0], shape)

    # What comes from no input

    @cached_property
    def _one(self) -> Value:
        """The primitives give values only for cases, so this takes its cases from an input."""
        builder = self._builder
        signs = builder.neuron(builder.total(self.values[0]), "sign")
        return builder.neuron(builder.map_axis(signs, "channels", selection(np.zeros(1, int))), "linear", 0, 1)

    def constant(self, x: list[Value], *numbers: float) -> Value:
        places, values = np.arange(len(numbers)), np.array(list(map(_number, numbers)))
        return self._builder.map_axis(self._one, "channels", AxisMap(len(places), places, 0 * places, values))

    def weight(self, x: list[Value], index: int) -> Value:
        rows, columns = self._program.weights[index].shape
        if columns > 1:
            raise StepError("a matrix can only stand to the right of @")
        ones = self._one if rows == 1 else self._builder.broadcast(self._one, Shape(rows))
        return self._builder.scale_channels(ones, self._uses[index], None)

    def matmul(self, x: list[Value], index: int) -> Value:
        (rows, columns), shape, use = self._program.weights[index].shape, x[0].shape, self._uses[index]
        if rows != shape.channels:
            raise StepError(f"a matrix of {rows} rows does not fit {shape.channels} channels")
        if shape.pixels == 1:
            return self._builder.linear([Dense(x[0], use, columns)], None, True)
        windows = Windows(1, 1, 0, shape.height), Windows(1, 1, 0, shape.width)
        return self._builder.linear([Filters(x[0], use, columns, *windows)], None, True)

    def one_hot(self, x: list[Value], ignored: int | None) -> Value:
        labels, like = x
        if not self._program.is_cost:
            raise StepError("one_hot is for costs, since a prediction has no labels")
        if labels.shape.size != like.shape.pixels:
            wanted = f"one class number for each pixel of {shape_text(like.shape)}"
            raise StepError(f"one_hot takes {wanted}, and not {labels.shape.size} values")
        return self._builder.by_label(
            "spread", LabelMap(labels, like.shape, -1 if ignored is None else int(ignored)), None
        )


class _Shaped(NamedTuple):
    shape: Shape


class _NoUses:
    def __getitem__(self, index: int) -> Parameter:
        return Parameter(Slot("", "weights", index), Schedule(0.0), 0.0)


class _Shapes:
    """The primitives that `Replay` calls, on shapes alone."""

    training = False

    def _same(self, x: Value, *_: object) -> Value:
        return x

    neuron = product = constant = softmax = scale_channels = _same

    def view(self, x: Value, shape: Shape) -> Value:
        return _Shaped(shape)

    broadcast = view

    def concat(self, inputs: Sequence[Value], *_: object) -> Value:
        """`Replay` states the shape itself."""
        return inputs[0]

    weighted_sum = concat

    def total(self, x: Value) -> Value:
        return _Shaped(Shape(x.shape.channels))

    def map_axis(self, x: Value, axis: Axis, mapping: AxisMap) -> Value:
        return _Shaped(replace(x.shape, **{str(axis): mapping.size}))

    def linear(self, terms: Sequence[Dense | Filters], *_: object) -> Value:
        [term] = terms
        return _Shaped(replace(term.input.shape, channels=term.outputs if isinstance(term, Dense) else term.filters))

    def by_label(self, use: str, labels: LabelMap, x: None) -> Value:
        return _Shaped(labels.shape)
