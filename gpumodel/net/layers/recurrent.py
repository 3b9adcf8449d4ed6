"""Long short-term memory, unrolled over a fixed number of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpumodel.net.axis_maps import selection
from gpumodel.net.builder import AxisMap, Builder, Dense, Shape, Slot, Value
from gpumodel.net.errors import quoted
from gpumodel.net.forms import BOOLEAN, choice, integer, number
from gpumodel.net.keys import Key, key
from gpumodel.net.layer import Context
from gpumodel.net.layers.trainable import WeightLayer

MOST_STEPS = 256
GATES = 4


def _transposed(builder: Builder, x: Value, rows: int) -> Value:
    order = np.arange(x.shape.size).reshape(rows, -1).T.ravel()
    return builder.map_axis(builder.view(x, Shape(x.shape.size)), "channels", selection(order))


class Lstm(WeightLayer, name="lstm", kind="LSTM"):
    """Reads its input as `steps` vectors, one after the other, and keeps a hidden state h and a cell c.

    Weights are `(values per step + outputs, 4 * outputs)` and biases `(1, 4 * outputs)`. With x the step's values, and
    s the logistic function:

        i, f, g, o = the quarters of [x, h] * weights + biases
        c = s(f + forgetBias) * c + s(i) * tanh(g)
        h = s(o) * tanh(c)
    """

    order = "F"
    most_inputs = 2

    units: int = key("outputs", integer(1), "The size of h and of c")
    steps: int = key("steps", integer(1, MOST_STEPS), "Steps in a case; it divides the input's size")
    output: str = key(
        "output",
        choice("last", "all", "signal"),
        "The last h; each in turn; or each, as `outputs` channels of `1 x steps`",
        "last",
    )
    reads_signal: bool = key("signal", BOOLEAN, "The input is channels of `1 x steps`, as a `conv` gives them", False)
    forget_bias: float = key("forgetBias", number(), "Added to f, so that a new net starts by remembering", 1.0)

    @property
    def carries(self) -> bool:
        """Whether a second input says which cases continue those of the previous minibatch."""
        return len(self.sources) == 2

    @property
    def memory(self) -> Slot:
        """The slot that holds h and then c."""
        return Slot(self.name, "memory")

    def _read(self, declared: Key, context: Context) -> Any:
        """Reads a key. There is one matrix, also with two inputs."""
        return self._read_one_for_all(declared, context)

    def lay_out(self) -> Shape:
        sequence, flags = self.sources[0], self.sources[-1]
        if sequence.outputs % self.steps:
            problem = f"steps={self.steps} does not divide the {sequence.outputs} outputs of {quoted(sequence.name)}"
            raise self.error(f"{problem}; choose a divisor", "steps")
        if self.carries and flags.outputs != 1:
            problem = f"its second input, {quoted(flags.name)}, has {flags.outputs} values a case"
            raise self.input_error(f"{problem}; give one, which is 1 to continue and 0 to start, or use type=concat")
        self.step_size = sequence.outputs // self.steps
        self.weight_shapes = [(self.step_size + self.units, GATES * self.units)]
        self.bias_shape = (1, GATES * self.units)
        if self.output == "signal":
            return Shape(self.units, 1, self.steps)
        return Shape(self.units * (self.steps if self.output == "all" else 1))

    def resolve(self, context: Context) -> Shape:
        shape, source = super().resolve(context), self.sources[0]
        is_signal = source.shape == Shape(self.step_size, 1, self.steps)
        if self.reads_signal and not is_signal:
            sides = source.shape.height_by_width
            raise self.error(f"{quoted(source.name)} is {sides}, not 1x{self.steps}; correct steps", "reads_signal")
        if is_signal and not self.reads_signal and min(self.step_size, self.steps) > 1:
            problem = f"takes each {self.step_size} values of {quoted(source.name)} for a step, and not its channels"
            context.notes.append(self.about(f"{problem}; add signal=true"))
        return shape

    def check_passes(self, passes: int) -> None:
        if self.carries and passes > 1:
            problem = f"carries its state, but the net's gpu= keys cut each minibatch into {passes} passes"
            raise self.input_error(f"{problem}; give all layers as many GPUs, or remove the second input")

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        hidden, cell = self._recalled(builder, inputs[1]) if self.carries else (None, None)
        outputs = []
        sequence = _transposed(builder, inputs[0], self.step_size) if self.reads_signal else inputs[0]
        for step in range(self.steps):
            x = builder.part(sequence, step * self.step_size, self.step_size)
            hidden, cell = self._step(builder, self._joined(builder, x, hidden), cell)
            outputs.append(hidden)
        if self.carries and cell is not None:
            builder.remember(self.memory, builder.concat([outputs[-1], cell]))
        if self.output == "signal":
            return _transposed(builder, builder.concat(outputs), self.steps)
        return builder.concat(outputs) if self.output == "all" else outputs[-1]

    def _recalled(self, builder: Builder, continues: Value) -> tuple[Value, Value]:
        size = 2 * self.units
        state = builder.product(builder.recall(self.memory, size), builder.broadcast(continues, Shape(size)))
        return builder.part(state, 0, self.units), builder.part(state, self.units, self.units)

    def _joined(self, builder: Builder, x: Value, hidden: Value | None) -> Value:
        """[x, h], where None stands for zeros."""
        if hidden is not None:
            return builder.concat([x, hidden])
        places = np.arange(self.step_size)
        return builder.map_axis(x, "channels", AxisMap(len(places) + self.units, places, places, np.ones(len(places))))

    def _step(self, builder: Builder, joined: Value, cell: Value | None) -> tuple[Value, Value]:
        product = Dense(joined, self.weights(0), GATES * self.units)
        gates = builder.linear([product], self.biases() if self.use_bias else None, bias_per_filter=True)

        def gate(index: int) -> Value:
            return builder.part(gates, index * self.units, self.units)

        new_cell = builder.product(builder.neuron(gate(0), "logistic"), builder.neuron(gate(2), "tanh", 1, 1))
        if cell is not None:
            kept = builder.neuron(builder.neuron(gate(1), "linear", 1, self.forget_bias), "logistic")
            new_cell = builder.weighted_sum([builder.product(kept, cell), new_cell], [1, 1])
        return builder.product(builder.neuron(gate(3), "logistic"), builder.neuron(new_cell, "tanh", 1, 1)), new_cell

    def geometry(self) -> dict[str, Any]:
        return super().geometry() | {"steps": self.steps}
