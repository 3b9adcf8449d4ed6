"""What a user's own layer is written with. Its `forward` runs once, on tensors that only note each step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpumodel.net.builder import Shape
from gpumodel.net.neurons import parse_neuron
from gpumodel.net.programs import Operation, Program, Replay, StepError, Weight, shape_text

Operand: TypeAlias = "UserTensor | ArrayLike"  # or a number, or a list with one for each channel
Over = Literal["all", "pixels", "channels"]


class UserLayer:
    """The base of a layer. Each annotated attribute is a key of its section, and its value the default."""

    forward: Callable[..., "UserTensor"]  # takes the inputs, and then the weights by name

    def weights(self, *inputs: Any, **_: Any) -> Mapping[str, Weight]:
        """The arrays that it learns. Type checkers let a subclass replace these parameters by its own inputs."""
        return {}


class UserCost:
    """The base of a cost. Its keys are declared as a `UserLayer`'s are."""

    forward: Callable[..., "UserTensor | tuple[UserTensor, ...]"]  # gives a case's cost, and any figures to report


class Trace:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.replay = Replay.of_shapes(program, program.inputs)

    def add(self, kind: str, operands: Sequence["UserTensor"], *arguments: Any) -> "UserTensor":
        if any(not isinstance(x, UserTensor) or x.trace is not self for x in operands):
            raise StepError("this takes tensors of the same call of forward")
        step = Operation(kind, [x.place for x in operands], list(arguments))
        self.replay.take(step)
        self.program.steps.append(step)
        return UserTensor(self, len(self.replay.values) - 1)


@dataclass(frozen=True)
class WeightMatrix:
    """A `Weight` with columns, as `forward` gets it."""

    index: int


class UserTensor:
    """The values of one case: channels, each of some height and width. A vector has one pixel."""

    __array_ufunc__ = None  # so that an array to its left leaves the arithmetic to it
    __iter__ = None

    def __init__(self, trace: Trace, place: int) -> None:
        self.trace, self.place = trace, place
        self._shape: Shape = trace.replay.values[place].shape

    def __repr__(self) -> str:
        return f"<Tensor of {shape_text(self._shape)}>"

    @property
    def channels(self) -> int:
        return self._shape.channels

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        self.trace.program.knows_sides = True
        return self.channels, self._shape.height, self._shape.width

    def _has_no_values(self, *_: object, **__: object) -> NoReturn:
        raise StepError(
            "a Tensor has no values yet, so `if`, NumPy and math cannot read it; use its own methods, and "
            "choose by a product, as in (x > 0) * x"
        )

    __bool__ = __float__ = __array__ = __eq__ = _has_no_values
    __hash__ = None  # type: ignore[assignment]

    # Arithmetic

    def _function(self, name: str, *numbers: float) -> "UserTensor":
        return self.trace.add("function", [self], name, *map(float, numbers))

    def _tensor(self, other: Operand) -> "UserTensor":
        if isinstance(other, UserTensor):
            return other
        if isinstance(other, WeightMatrix):
            raise StepError("a matrix can only stand to the right of @")
        if (values := np.asarray(other, float)).ndim > 1 or not values.size:
            raise StepError(f"an array of shape {values.shape} is no operand; give a number for each channel")
        return self.trace.add("constant", [], *values.ravel().tolist())

    def _plus(self, other: Operand, factor: float) -> "UserTensor":
        if isinstance(other, Real):
            return self._function("linear", 1, factor * float(other))
        return self.trace.add("add", [self, self._tensor(other)], factor)

    def __add__(self, other: Operand) -> "UserTensor":
        return self._plus(other, 1)

    def __sub__(self, other: Operand) -> "UserTensor":
        return self._plus(other, -1)

    def __rsub__(self, other: Operand) -> "UserTensor":
        return -self + other

    def __neg__(self) -> "UserTensor":
        return self * -1

    def __mul__(self, other: Operand) -> "UserTensor":
        if isinstance(other, Real):
            return self._function("linear", float(other), 0)
        return self.trace.add("multiply", [self, self._tensor(other)])

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> "UserTensor":
        return self * (1 / float(other) if isinstance(other, Real) else self._tensor(other) ** -1)

    def __rtruediv__(self, other: Operand) -> "UserTensor":
        return self**-1 * other

    def __pow__(self, exponent: float) -> "UserTensor":
        if not isinstance(exponent, Real):
            raise StepError("an exponent is a number; for a tensor y, write (y * x.log()).exp()")
        if exponent == 0:  # the slope of a power would be 0 / 0 at 0
            return self * 0 + 1
        return self._function("square") if exponent == 2 else self._function("power", 0, 1, exponent)

    def __matmul__(self, matrix: WeightMatrix) -> "UserTensor":
        if not isinstance(matrix, WeightMatrix):
            raise StepError("to the right of @ stands a Weight with rows and columns")
        return self.trace.add("matmul", [self], matrix.index)

    def __gt__(self, other: Operand) -> "UserTensor":
        return (self - other).sign().relu()

    def __lt__(self, other: Operand) -> "UserTensor":
        return -self + other > 0

    def __ge__(self, other: Operand) -> "UserTensor":
        return 1 - (self < other)

    def __le__(self, other: Operand) -> "UserTensor":
        return 1 - (self > other)

    # Value by value

    def abs(self) -> "UserTensor":
        return self * self.sign()

    __abs__ = abs

    def sign(self) -> "UserTensor":
        return self._function("sign")

    def exp(self) -> "UserTensor":
        return self._function("exp")

    def log(self) -> "UserTensor":
        return self._function("log", 0)

    def sqrt(self) -> "UserTensor":
        return self._function("sqrt")

    def tanh(self) -> "UserTensor":
        return self._function("tanh", 1, 1)

    def logistic(self) -> "UserTensor":
        return self._function("logistic")

    def relu(self) -> "UserTensor":
        return self._function("relu")

    def neuron(self, text: str) -> "UserTensor":
        """Applies a neuron as a layer file writes it, such as gelu or lrelu[0.1]."""
        try:
            neuron = parse_neuron(text)
        except ValueError as error:
            raise StepError(f"the neuron {text!r}: {error or 'write it as a layer file does'}") from None
        return self._function(neuron.name, *neuron.parameters)

    def maximum(self, other: Operand) -> "UserTensor":
        is_above = self > other
        return is_above * self + (1 - is_above) * other

    def minimum(self, other: Operand) -> "UserTensor":
        is_below = self < other
        return is_below * self + (1 - is_below) * other

    def detach(self) -> "UserTensor":
        return self.trace.add("detach", [self])

    def dropout(self, keep: float) -> "UserTensor":
        return self.trace.add("dropout", [self], float(keep))

    # Along axes

    def sum(self, over: Over = "all") -> "UserTensor":
        return self._reduced(over, is_mean=False)

    def mean(self, over: Over = "all") -> "UserTensor":
        return self._reduced(over, is_mean=True)

    def _reduced(self, over: Over, is_mean: bool) -> "UserTensor":
        if over not in ("all", "pixels", "channels"):
            raise StepError(f"over is {over!r}; give 'all', 'pixels' or 'channels'")
        result = self if over == "channels" else self.trace.add("total", [self], is_mean)
        return result if over == "pixels" else self.trace.add("across", [result], is_mean)

    def softmax(self) -> "UserTensor":
        return self.trace.add("softmax", [self])

    def concat(self, *others: "UserTensor") -> "UserTensor":
        return self.trace.add("concat", [self, *others])

    def reshape(self, channels: int, height: int = 1, width: int = 1) -> "UserTensor":
        return self.trace.add("reshape", [self], *map(int, (channels, height, width)))

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> "UserTensor":
        items = index if isinstance(index, tuple) else (index,)
        if len(items) > 3 or not all(isinstance(item, Integral | slice) for item in items):
            raise StepError("an index has up to three numbers or slices: of the channels, the rows and the columns")
        slices = (item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items)
        ranges = ([None if end is None else int(end) for end in (s.start, s.stop, s.step)] for s in slices)
        return self.trace.add("cut", [self], *ranges)

    def one_hot(self, like: "UserTensor", ignore: int | None = None) -> "UserTensor":
        """From class numbers, a tensor shaped as `like` that has 1 in each pixel's class, and none for `ignore`."""
        return self.trace.add("one_hot", [self, like], None if ignore is None else int(ignore))


def trace(layer: UserLayer | UserCost, keys: Sequence[str], shapes: Sequence[Shape]) -> Program:
    """Runs the user's code, which may raise anything."""
    program = Program(isinstance(layer, UserCost), list(keys), list(shapes))
    tape = Trace(program)
    inputs = [UserTensor(tape, place) for place in range(len(shapes))]
    declared = layer.weights(*inputs) if isinstance(layer, UserLayer) else {}
    if not (isinstance(declared, Mapping) and all(isinstance(weight, Weight) for weight in declared.values())):
        raise StepError("weights must return a dict with a Weight for each name")
    program.weights = list(declared.values())
    weights = {
        name: tape.add("weight", [], index) if weight.columns is None else WeightMatrix(index)
        for index, (name, weight) in enumerate(declared.items())
    }
    returned = layer.forward(*inputs, **weights)
    results = returned if program.is_cost and isinstance(returned, tuple) and returned else (returned,)
    for result in results:
        if not (isinstance(result, UserTensor) and result.trace is tape):
            raise StepError(f"forward must return a Tensor, not {type(result).__name__}")
        program.results.append(result.place)
    return program
