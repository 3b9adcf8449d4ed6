"""Layers that replay a user's forward pass. `gpumodel.net.user_types` makes a subclass for each section."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from gpumodel.net.builder import Builder, Parameter, Shape, Slot, Value
from gpumodel.net.forms import Form, ParseError
from gpumodel.net.keys import Key, key
from gpumodel.net.layer import Context, HiddenLayer, Layer
from gpumodel.net.layers.costs import ClassNumbers, Cost
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.elementwise import Softmax, is_logistic
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.programs import Program, Replay, StepError, shape_text
from gpumodel.net.schedules import Schedule

PROGRAM_KEY = "program"


def _program(text: str) -> Program:
    try:
        return Program.parse(text)
    except StepError as error:
        raise ParseError(str(error)) from None


class Custom(Layer):
    most_inputs: ClassVar[int | None] = None
    tracer: ClassVar[Callable[["Custom"], Program]]  # runs the user's code; a stored layer has its program instead

    program: Program = key(PROGRAM_KEY, Form("steps as we store them", _program), "The forward pass", None, hidden=True)

    def replayed_shapes(self) -> list[Shape]:
        """Gets the program, and gives the shapes of its inputs and of each step."""
        self.program = program = self.program or type(self).tracer(self)
        shapes = [source.shape for source in self.sources]
        compared = (lambda shape: shape) if program.knows_sides else (lambda shape: shape.channels)
        if list(map(compared, shapes)) != list(map(compared, program.inputs)):
            was, now = (", ".join(map(shape_text, each)) for each in (program.inputs, shapes))
            raise self.input_error(f"its code was run on inputs of {was}, and these are {now}; start a new run")
        replay = Replay.of_shapes(program, shapes)
        try:
            for step in program.steps:
                replay.take(step)
            self.result_shapes = [replay.values[place].shape for place in program.results or [len(replay.values)]]
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise self.error(f"its stored steps cannot be taken ({error}); use another checkpoint") from error
        return [value.shape for value in replay.values]


class CustomLayer(Custom, HiddenLayer):
    def resolve(self, context: Context) -> Shape:
        self.replayed_shapes()
        return self.result_shapes[0]

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return self.program.run(builder, inputs, self.parameters())[0]

    def parameters(self) -> list[Parameter]:
        return []


class CustomTrainable(CustomLayer, Trainable):
    """All its arrays count as weights, and share one rate, momentum and decay."""

    use_bias = False

    def _read(self, declared: Key, context: Context) -> Any:
        return self._read_one_for_all(declared, context)

    def resolve(self, context: Context) -> Shape:
        shape = super().resolve(context)
        if not self.program.weights:
            raise self.error("its method weights returns none; remove that method")
        self.weight_shapes, self.bias_shape = [weight.shape for weight in self.program.weights], (1, 1)
        self.owners = [(self, index) for index in range(len(self.weight_shapes))]
        rate = Schedule(0.0) if self.frozen or not self.given_weight_rates else self.given_weight_rates[0]
        self.weight_rates = (rate,) * len(self.weight_shapes)
        return shape

    def weights(self, index: int) -> Parameter:
        return replace(super().weights(0), slot=Slot(self.name, "weights", index), rate=self.weight_rates[index])

    def parameters(self) -> list[Parameter]:
        return list(map(self.weights, range(len(self.weight_shapes))))


class CustomCost(Custom, Cost):
    """What its last input is says what the net predicts: classes, labels or amounts."""

    fewest_inputs = 1

    def check_inputs(self, context: Context) -> None:
        self._shapes = self.replayed_shapes()
        if wide := next((shape for shape in self.result_shapes if shape.size > 1), None):
            raise self.error(f"its forward gives {shape_text(wide)} values for a case; end it in .sum() or .mean()")
        judged = self.sources[-1]
        if isinstance(judged, Softmax):
            self.function = "given" if judged.per_pixel else "crossent"
        else:
            self.function = "bce" if is_logistic(judged) else "sum2"
        if self.function == "sum2" and self.class_numbers:
            raise self.input_error(
                "it reads class numbers, but its last input gives no probabilities to predict with; "
                "add a softmax layer and list it last, even if forward only reads the scores"
            )

    def suits(self, task: str, classes: int | None) -> bool:
        return True

    @property
    def class_numbers(self) -> list[ClassNumbers]:
        found = []
        for step in self.program.steps:
            reads_input = step.kind == "one_hot" and step.operands[0] in range(len(self.sources))
            if reads_input and isinstance(labels := self.sources[step.operands[0]], Data):
                found.append(ClassNumbers(labels, self._shapes[step.operands[1]].channels, step.arguments[0]))
        return found

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        self.report(builder, *self.program.run(builder, inputs, ()))
