"""Costs on how far a net's outputs lie from amounts."""

from collections.abc import Sequence

from gpumodel.net.builder import Builder, Shape, Value
from gpumodel.net.forms import BOOLEAN, positive
from gpumodel.net.keys import key, parameter
from gpumodel.net.layer import Context, Layer
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.joins import ElementSum
from providers.tasks import REGRESSION


def sum_of_all(builder: Builder, x: Value) -> Value:
    return builder.total(builder.view(builder.total(x), Shape(1, 1, x.shape.channels)))


class Distance(Cost):
    """Reads targets and outputs, or else their difference."""

    function = "sum2"
    fewest_inputs = 1

    mean: bool = key("mean", BOOLEAN, "The mean over a case's values, in place of their sum", False)

    def check_inputs(self, context: Context) -> None:
        if len(self.sources) == 2:
            super().check_inputs(context)

    @property
    def compared(self) -> Sequence[Layer]:
        """The layers whose difference it measures."""
        if len(self.sources) == 2:
            return self.sources
        return self.sources[0].sources if isinstance(self.sources[0], ElementSum) else ()

    @property
    def subtracts(self) -> bool:
        """Whether it measures one layer minus another, with no factor on either."""
        first = self.sources[0]
        return len(self.sources) == 2 or (isinstance(first, ElementSum) and sorted(first.coefficients) == [-1, 1])

    @property
    def targets(self) -> Data | None:
        return next((source for source in self.compared if isinstance(source, Data)), None)

    def suits(self, task: str, classes: int | None) -> bool:
        return task == REGRESSION

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        self.measure(builder, builder.weighted_sum(inputs[::-1], [1, -1][: len(inputs)]))

    def measure(self, builder: Builder, difference: Value) -> None:
        total = sum_of_all(builder, self.terms(builder, difference))
        self.report(builder, builder.weighted_sum([total], [1 / difference.shape.size if self.mean else 1]))

    def terms(self, builder: Builder, difference: Value) -> Value:
        raise NotImplementedError


class SumOfSquares(Distance, name="cost.sum2", kind="sum-of-squares"):
    """Inputs: targets and outputs, or only their difference d. Reports `sum(d^2)`."""

    def measure(self, builder: Builder, difference: Value) -> None:
        if self.mean:
            super().measure(builder, difference)
        else:
            builder.cost(self.function, None, difference, self.coeff)

    def terms(self, builder: Builder, difference: Value) -> Value:
        return builder.neuron(difference, "square")


def _magnitude(builder: Builder, x: Value) -> Value:
    """Unlike the neuron `abs`, this has the slope 0 at 0."""
    return builder.product(x, builder.neuron(x, "sign"))


class AbsoluteError(Distance, name="cost.l1", kind="absolute error"):
    """Inputs as in `cost.sum2`. Reports `sum(abs(d))`, which outliers sway less."""

    def terms(self, builder: Builder, difference: Value) -> Value:
        return _magnitude(builder, difference)


class Huber(Distance, name="cost.huber", kind="Huber"):
    """Inputs as in `cost.sum2`. Sums `d^2 / 2` where `abs(d)` is below `delta`, else `delta * (abs(d) - delta / 2)`."""

    delta: float = parameter("delta", positive(), "Where the square gives way to a line", 1.0)

    def terms(self, builder: Builder, difference: Value) -> Value:
        size = _magnitude(builder, difference)
        clipped = builder.neuron(size, "brelu", self.delta)
        return builder.product(clipped, builder.weighted_sum([size, clipped], [1, -0.5]))
