"""The terms of the objective, and how their values are reported."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from gpumodel.net.builder import Builder, CostKind, Shape, Value
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.forms import NAMES, Form, integer, number, several
from gpumodel.net.keys import key, parameter
from gpumodel.net.layer import Context, Layer
from gpumodel.net.layers.data import Data
from providers.tasks import CLASSES, CONTENTS, COSTS, LABELS

LABELS_MATRIX = 1  # the one that the data's task describes
VECTOR_COSTS = "shares that add up to 1 go to cost.crossent, marks of 0 or 1 to cost.bce, and amounts to cost.sum2"
BALANCED = "balanced"
FACTORS = several(number(0), "numbers, at least 0, with commas between them")
CLASS_WEIGHTS = Form(
    f"{BALANCED}, or {FACTORS.wanted}", lambda text: BALANCED if text.lower() == BALANCED else FACTORS.parse(text)
)
GAMMA = "Each term `-ln p` is multiplied by `(1 - p)^gamma`, so that what is already right counts for less"


class ClassNumbers(NamedTuple):
    """Data that a cost reads as a class for each pixel."""

    data: Data
    classes: int
    ignored: int | None


class Cost(Layer):
    function: CostKind
    fewest_inputs = 2
    most_inputs: ClassVar[int | None] = 2

    children: tuple[str, ...] | None = key(
        "children", NAMES, "Earlier costs of this type, reported as part of this one", None
    )
    coeff: float = parameter("coeff", number(), "Its weight in the objective; 0 only reports, below 0 maximises")

    is_child = False

    def resolve(self, context: Context) -> Shape:
        for name in self.children or ():
            child = context.layers.get(name)
            if not isinstance(child, Cost) or child.type != self.type:
                candidates = (name for name, layer in context.layers.items() if layer.type == self.type)
                problem = f"its child {quoted(name)} is no earlier {self.type} layer"
                raise self.error(f"{problem}; {suggestion(name, candidates)}", "children")
            child.is_child = True
        self._check_task(context)
        self.check_inputs(context)
        return Shape(0)

    def _check_task(self, context: Context) -> None:
        task, targets = context.data.task, self.targets
        if not (task and targets and targets.matrix == LABELS_MATRIX) or self.suits(task, context.data.classes):
            return
        raise self.input_error(f"the data has {CONTENTS[task]}, which {self.type} does not fit; {COSTS[task]}")

    @property
    def targets(self) -> Data | None:
        """The data that it holds the net's outputs against."""
        return source if isinstance(source := self.sources[0], Data) else None

    @property
    def class_numbers(self) -> list[ClassNumbers]:
        return []

    def suits(self, task: str, classes: int | None) -> bool:
        """Whether it can read the labels of such data as they are served."""
        return False

    def check_inputs(self, context: Context) -> None:
        targets, guesses = self.sources
        if targets.outputs != guesses.outputs:
            sizes = f"{quoted(targets.name)} has {targets.outputs} values and {quoted(guesses.name)} {guesses.outputs}"
            raise self.input_error(f"{sizes}; give one target for each output (class numbers go to cost.logreg)")

    def report(self, builder: Builder, cost: Value, *figures: Value) -> None:
        """Ends the `emit` of a cost that is made of primitives. Each has one value a case."""
        builder.cost("given", None, builder.concat([cost, *map(builder.constant, figures)]), self.coeff)

    def reported(self, sums: Sequence[float]) -> list[float]:
        """Those of the builder's values that are stored and shown."""
        return list(sums)

    def per_case(self, sums: Sequence[float], cases: int) -> list[float]:
        return [value / cases for value in sums]

    def text(self, sums: Sequence[float], cases: int, label_names: Sequence[str] = ()) -> str:
        return ", ".join(f"{value:.6f}" for value in self.per_case(sums, cases))

    @property
    def log_line(self) -> str:
        return f"Initialized {self.kind} cost '{self.name}'"


class WeightedCost(Cost):
    """Reads one probability for each class or label, and may count some for more than others."""

    class_weights: tuple[float, ...] | str | None = parameter(
        "classWeights", CLASS_WEIGHTS, "A factor for each class; `balanced` evens them out in training", None
    )

    def resolve(self, context: Context) -> Shape:
        shape = super().resolve(context)
        if self.is_balanced and not self.targets:
            problem = f"classWeights={BALANCED} counts the targets in the data, but {quoted(self.inputs[0])} is no data"
            raise self.error(f"{problem} layer; give a number for each class", "class_weights")
        # Empty until a run has counted its training cases.
        self.balanced_weights = context.data.balanced_weights.get(self.name, ())
        if (count := len(self.weights(training=True))) not in (0, self.classes):
            problem = f"classWeights has {count} numbers; give one for each of the {self.classes} classes"
            raise self.error(problem, "class_weights")
        return shape

    @property
    def classes(self) -> int:
        return self.sources[1].outputs

    @property
    def is_balanced(self) -> bool:
        return self.class_weights == BALANCED

    def weights(self, training: bool) -> tuple[float, ...]:
        """The factor of each class, or none if they count alike."""
        if isinstance(self.class_weights, tuple):
            return self.class_weights
        return self.balanced_weights if self.is_balanced and training else ()


class ClassCost(WeightedCost):
    """Reads probabilities that add up to 1."""

    gamma = 0.0

    smoothing: float = parameter(
        "smoothing", number(0, 1), "In training, the share of the target that is spread evenly over the classes", 0.0
    )

    @property
    def reported_k(self) -> int:
        return 1

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        builder.cost(
            self.function,
            inputs[0],
            inputs[1],
            self.coeff,
            topk=self.reported_k,
            smoothing=self.smoothing if builder.training else 0.0,
            class_weights=self.weights(builder.training),
            # Otherwise a rare class's share of the smoothing could outweigh a common case's own class.
            weigh_first=self.is_balanced and builder.training,
            gamma=self.gamma,
        )


class LogReg(ClassCost, name="cost.logreg", kind="logistic regression"):
    """Inputs: class numbers, counted from 0, and probabilities.

    Reports `-ln p[label]` and the error rate; in a version 2 net, or with `topk`, also the top-k error rate.
    """

    function = "logreg"

    topk: int | None = parameter("topk", integer(1), "The k of the top-k error; by default 1", None)

    def check_inputs(self, context: Context) -> None:
        labels, guesses = self.sources
        if labels.outputs != 1:
            cure = "list the labels first" if guesses.outputs == 1 else VECTOR_COSTS
            if labels.outputs == guesses.shape.pixels:
                cure = "a class number for each pixel or step goes to cost.pixels, which has gamma too"
            raise self.input_error(f"{quoted(labels.name)} has {labels.outputs} values, not one class number; {cure}")
        if self.topk is not None and self.topk > guesses.outputs:
            raise self.error(f"topk={self.topk} is above the {guesses.outputs} classes; lower it", "topk")

    def suits(self, task: str, classes: int | None) -> bool:
        return task == CLASSES

    @property
    def reported_k(self) -> int:
        return self.topk or 1

    def reported(self, sums: Sequence[float]) -> list[float]:
        return list(sums if self.dialect == 2 or self.topk is not None else sums[:2])


class Focal(LogReg, name="cost.focal", kind="focal"):
    """`cost.logreg` with the focal loss of Lin et al. (2017): `-(1 - p[label])^gamma * ln p[label]`.

    Their alpha is `classWeights`. For pixels, and for independent labels, give `gamma` to `cost.pixels` or `cost.bce`.
    """

    gamma: float = parameter("gamma", number(0), GAMMA, 2.0)


class CrossEntropy(ClassCost, name="cost.crossent", kind="cross-entropy"):
    """Inputs: targets t and probabilities p.

    Reports `-sum(t * ln p)`, and how often the likeliest class has no positive target.
    """

    function = "crossent"


class BinaryCost(WeightedCost):
    positive_weight: float = parameter("posWeight", number(), "The weight of the positive targets", 1.0)
    gamma: float = parameter("gamma", number(0), GAMMA, 0.0)

    def suits(self, task: str, classes: int | None) -> bool:
        return task == LABELS or (task == CLASSES and classes in (2, None))

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        targets, guesses = inputs
        weights = self.weights(builder.training)
        builder.cost(
            self.function,
            targets,
            guesses,
            self.coeff,
            positive_weight=self.positive_weight,
            class_weights=weights,
            gamma=self.gamma,
        )


class BinaryCrossEntropy(BinaryCost, name="cost.bce", kind="binomial cross-entropy"):
    """Inputs: targets t and independent probabilities p.

    Reports `-sum(posWeight * t * ln p + (1 - t) * ln(1 - p))`, the share of outputs on the wrong side of 0.5, and how
    often the largest output is no target. A parent or a child reports only the first. `classWeights` multiply
    `posWeight`, label by label.
    """

    function = "bce"

    def reported(self, sums: Sequence[float]) -> list[float]:
        return list(sums[:1] if self.children or self.is_child else sums)


class DetectionCrossEntropy(BinaryCost, name="cost.dce", kind="detection cross-entropy"):
    """The cost of `cost.bce`. Reports its first two values, then each class's precision and recall. Has no children."""

    function = "dce"

    def check_inputs(self, context: Context) -> None:
        if self.children:
            raise self.error("precision and recall cannot be added up; remove children", "children")
        super().check_inputs(context)

    def per_case(self, sums: Sequence[float], cases: int) -> list[float]:
        values = super().per_case(sums[:2], cases)
        for declared, actual, true in zip(sums[2::3], sums[3::3], sums[4::3], strict=True):
            values += [true / count if count else math.inf for count in (declared, actual)]
        return values

    def text(self, sums: Sequence[float], cases: int, label_names: Sequence[str] = ()) -> str:
        cost, error, *ratios = self.per_case(sums, cases)
        names = label_names if 2 * len(label_names) == len(ratios) else range(len(ratios) // 2)
        classes = zip(names, ratios[::2], ratios[1::2], strict=True)
        parts = [f"({name}) {precision:.6f}, {recall:.6f}" for name, precision, recall in classes]
        return ", ".join([f"(crossent) {cost:.6f}", f"(err) {error:.6f}", *parts])
