"""What layers with weights have in common: the update rule's keys, initialisation and sharing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from gpumodel.net import limits
from gpumodel.net.builder import NormLimits, Optimizer, Parameter, Shape, Slot
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.forms import BOOLEAN, CALL, MATRIX, Call, Form, MatrixName, choice, integer, number, positive
from gpumodel.net.keys import REQUIRED, Key, Sections, key, parameter
from gpumodel.net.layer import Context, HiddenLayer, Layer
from gpumodel.net.schedules import RATE, Schedule

MatrixShape = tuple[int, int]
OptimizerKind = Literal["momentum", "nesterov", "adamw", "muon"]
USUAL_MOMENTA = {"momentum": 0.0, "nesterov": 0.9, "adamw": 0.9, "muon": 0.95}  # the first serves only frozen arrays
MOST_MUON_STEPS = 20
LARGEST_SHARE = 0.9999999  # float32 rounds what lies nearer to 1
SHARE = Form("a number from 0 to below 1", number(0, LARGEST_SHARE).parse)


class Trainable(HiddenLayer):
    """A layer that has one weight matrix per input, and biases."""

    order: ClassVar[Literal["C", "F"]] = "C"  # of the weights in memory
    statistics: ClassVar[dict[str, float]] = {}  # further arrays, shaped like the biases, with their first value

    frozen: bool = key("frozen", BOOLEAN, "Nothing of the layer changes, and it needs no rates", False, file="either")
    optimizer: OptimizerKind = parameter("optimizer", choice(*USUAL_MOMENTA), "The update rule", "momentum")
    given_weight_rates: tuple[Schedule, ...] | None = parameter(
        "epsW", RATE, "The weights' rate; 0 freezes them", per_input=True, needs="needs_weight_rates"
    )
    weight_momenta: tuple[float, ...] | None = parameter(
        "momW",
        number(0),
        "The weights' momentum; optional at a rate of 0, and under another `optimizer`",
        per_input=True,
        needs="needs_weight_momenta",
    )
    decays: tuple[float, ...] = parameter("wc", number(), "Weight decay, if above 0", 0.0, per_input=True)
    given_bias_rate: Schedule | None = parameter(
        "epsB", RATE, "The biases' rate; 0 freezes them", needs="needs_bias_rate"
    )
    bias_momentum: float | None = parameter(
        "momB", number(0), "The biases' momentum; optional as `momW` is", needs="needs_bias_momentum"
    )
    update_period: int = parameter("updatePeriod", integer(0), "Passes between updates; 0 is the fewest possible", 0)
    squares_momentum: float = parameter("beta2", SHARE, "`adamw`: the momentum of the squared gradients", 0.999)
    adam_epsilon: float = parameter("adamEps", positive(), "`adamw`: added to their root", 1e-8)
    muon_steps: int = parameter("muonSteps", integer(1, MOST_MUON_STEPS), "`muon`: Newton-Schulz iterations", 5)
    clip: float = parameter(
        "clipNorm", number(0), "If above 0, limits the joint gradient of layers with this value", 0.0
    )
    average: float = parameter("average", SHARE, "If above 0, tests use a moving average that keeps this share", 0.0)

    use_bias = True
    first_weight = 1.0  # where weights are not drawn at random
    period = 1  # set once all replica counts are known
    weight_shapes: list[MatrixShape]
    bias_shape: MatrixShape
    owners: list[tuple["Trainable", int]]  # per input, the first layer and input to use its matrix

    def __init__(self, sections: Sections, sources: Sequence[Layer], context: Context) -> None:
        super().__init__(sections, sources, context)
        momenta = {"weight_momenta": max(self.weight_momenta or [0]), "bias_momentum": self.bias_momentum or 0}
        for attribute, momentum in momenta.items():
            if self.optimizer == "adamw" and momentum > LARGEST_SHARE:
                raise self.error(f"under adamw, {self.keys[attribute].name} must be below 1; use 0.9", attribute)

    def _read_one_for_all(self, declared: Key, context: Context) -> Any:
        """Reads a key of a layer whose arrays do not go with its inputs, so that a list has one item."""
        value = Layer._read(self, replace(declared, per_input=False), context)
        has_value = value is not None or declared.default is not REQUIRED
        return (value,) if declared.per_input and has_value else value

    @cached_property
    def weight_rates(self) -> tuple[Schedule, ...]:
        """The rates in force. A frozen layer keeps the given ones, for when it thaws."""
        if self.frozen or self.given_weight_rates is None:
            return (Schedule(0.0),) * len(self.weight_shapes)
        return self.given_weight_rates

    @cached_property
    def bias_rate(self) -> Schedule:
        return self.given_bias_rate if self.given_bias_rate and self.needs_bias_rate else Schedule(0.0)

    @property
    def needs_weight_rates(self) -> bool:
        return not self.frozen

    @property
    def needs_bias_rate(self) -> bool:
        return self.use_bias and not self.frozen

    @property
    def needs_weight_momenta(self) -> bool:
        return self.optimizer == "momentum" and not self.frozen and any(rate.base for rate in self.weight_rates)

    @property
    def needs_bias_momentum(self) -> bool:
        return self.optimizer == "momentum" and self.bias_rate.base > 0

    def owns(self, index: int) -> bool:
        return self.owners[index] == (self, index)

    def weights(self, index: int) -> Parameter:
        owner, owner_index = self.owners[index]
        rule = self._rule(is_matrix=isinstance(self, WeightLayer))
        return Parameter(
            Slot(self.name, "weights", index),
            self.weight_rates[index],
            self.weight_momenta[index] if self.weight_momenta else USUAL_MOMENTA[rule.kind],
            decay=max(0.0, self.decays[index]),
            period=self.period,
            own_rate=self.own_rate,
            limits=self.norm_limits(index),
            owner=None if self.owns(index) else owner.weights(owner_index),
            optimizer=rule,
            clip=self.clip,
            average=self.average,
        )

    def biases(self) -> Parameter:
        rule = self._rule(is_matrix=False)
        return Parameter(
            Slot(self.name, "biases"),
            self.bias_rate,
            USUAL_MOMENTA[rule.kind] if self.bias_momentum is None else self.bias_momentum,
            period=self.period,
            optimizer=rule,
            clip=self.clip,
            average=self.average,
        )

    def _rule(self, is_matrix: bool) -> Optimizer:
        kind = "nesterov" if self.optimizer == "muon" and not is_matrix else self.optimizer
        return Optimizer(kind, self.squares_momentum, self.adam_epsilon, self.muon_steps)

    def norm_limits(self, index: int) -> tuple[NormLimits, ...]:
        return ()

    @property
    def own_rate(self) -> bool:
        return self.replicas == 1

    @property
    def learns(self) -> bool:
        return any(rate.base > 0 for rate in self.weight_rates) or self.bias_rate.base > 0

    @property
    def features_follow_neuron(self) -> bool:
        return True


class WeightLayer(Trainable):
    """A sum of linear maps, one of each input."""

    most_inputs: ClassVar[int | None] = None

    use_bias: bool = key("useBias", BOOLEAN, "With false there are no biases, and no `epsB` or `momB`", True)
    weight_spreads: tuple[float, ...] = key(
        "initW", number(), "The standard deviation of the first weights", 0.01, per_input=True
    )
    first_bias: float = key("initB", number(), "The first value of every bias", 0.0)
    weight_function: Call | None = key("initWFunc", CALL, "Makes the first weights, in place of `initW`", None)
    bias_function: Call | None = key("initBFunc", CALL, "Makes the first biases, in place of `initB`", None)
    weight_sources: tuple[MatrixName | None, ...] = key(
        "weightSource", MATRIX, "The earlier matrix to share", None, per_input=True, repeats=False
    )
    norms: tuple[float, ...] = parameter("wball", number(0), "If above 0, each filter's norm", 0.0, per_input=True)
    super_rate: float = parameter("superEps", number(), "Has no effect", 0.0)
    super_momentum: float = parameter("superMom", number(), "Has no effect", 0.0)

    def lay_out(self) -> Shape:
        """Sets `weight_shapes` and `bias_shape`, and gives the shape of the output."""
        raise NotImplementedError

    def resolve(self, context: Context) -> Shape:
        shape = self.lay_out()
        self.shape_known = True
        for rows, columns in self.weight_shapes:
            if rows * columns > limits.ARRAY_VALUES:
                raise self.error(f"needs {rows:,} x {columns:,} weights; the limit is {limits.ARRAY_VALUES:,} a matrix")
        self.owners = []
        for index, source in enumerate(self.weight_sources):
            self.owners.append((self, index) if source is None else self._owner(index, source, context))
        return shape

    def _owner(self, index: int, source: MatrixName, context: Context) -> tuple[Trainable, int]:
        lender = self if source.layer == self.name else context.layers.get(source.layer)
        position = source.index or 0
        if lender is None:
            candidates = (name for name, layer in context.layers.items() if layer.type == self.type)
            problem = f"is no earlier {self.type} layer; {suggestion(source.layer, candidates)}"
        elif not isinstance(lender, WeightLayer) or lender.type != self.type:
            problem = f"has type {lender.type}; only layers of one type can share"
        elif position >= len(lender.owners):
            problem = f"is no earlier matrix; {quoted(lender.name)} has {len(lender.owners)} so far, counted from 0"
        elif lender.weight_shapes[position] != self.weight_shapes[index]:
            problem = f"has shape {lender.weight_shapes[position]}; input {index} needs {self.weight_shapes[index]}"
        elif lender.replicas != self.replicas:
            problem = f"has {lender.replicas} replicas, not {self.replicas}; give both layers the same gpu"
        else:
            return lender.owners[position]
        raise self.error(f"weightSource {quoted(str(source))} {problem}", "weight_sources")

    def norm_limits(self, index: int) -> tuple[NormLimits, ...]:
        norm = self.norms[index]
        return (NormLimits(norm, norm),) if norm > 0 else ()

    def geometry(self) -> dict[str, Any]:
        borrowed = [None if self.owns(index) else owner for index, owner in enumerate(self.owners)]
        return {
            "weightSourceLayers": [owner[0].name if owner else "" for owner in borrowed],
            "weightSourceMatrixIndices": [owner[1] if owner else -1 for owner in borrowed],
        }


def count_values(layer: Trainable) -> int:
    """The weights and biases that the layer owns."""
    shapes = [shape for index, shape in enumerate(layer.weight_shapes) if layer.owns(index)]
    return sum(map(math.prod, [*shapes, layer.bias_shape]))
