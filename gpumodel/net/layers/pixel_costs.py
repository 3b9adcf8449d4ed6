"""Costs on a class number for each pixel of an image, or for each step of a signal."""

from collections.abc import Sequence

from gpumodel.net.axis_maps import mixture
from gpumodel.net.builder import Builder, LabelMap, Value
from gpumodel.net.errors import quoted
from gpumodel.net.forms import integer, number, positive
from gpumodel.net.keys import parameter
from gpumodel.net.layer import Context
from gpumodel.net.layers.costs import FACTORS, GAMMA, ClassNumbers, Cost
from gpumodel.net.layers.elementwise import Softmax
from providers.tasks import CLASSES, LABELS, REGRESSION

TINY = 1e-12  # keeps a power finite, and its slope too, at 0


def _divided(builder: Builder, x: Value, divisor: Value, offset: float = TINY) -> Value:
    return builder.product(x, builder.neuron(divisor, "power", offset, 1, -1))


class PixelCost(Cost):
    """Reads a map of class numbers, and a softmax over each pixel's channels."""

    function = "given"

    ignored: int | None = parameter("ignore", integer(), "Pixels with this label do not count", None)
    class_weights: tuple[float, ...] | None = parameter("classWeights", FACTORS, "A factor for each class", None)

    def suits(self, task: str, classes: int | None) -> bool:
        return task not in (CLASSES, LABELS, REGRESSION)

    @property
    def classes(self) -> int:
        return self.sources[1].shape.channels

    def check_inputs(self, context: Context) -> None:
        labels, guesses = self.sources
        shape = guesses.shape
        if not (isinstance(guesses, Softmax) and guesses.per_pixel):
            cure = "list the labels first, and then a layer with type=softmax and perPixel=true"
            raise self.input_error(f"{quoted(guesses.name)} gives no probabilities for each pixel; {cure}")
        if self.classes < 2:
            raise self.input_error(f"{quoted(guesses.name)} has 1 channel; give each class one, the background too")
        if labels.outputs != shape.pixels or (labels.shape.pixels > 1 and labels.shape.width != shape.width):
            held = f"{labels.shape.height}x{labels.shape.width}" if labels.shape.pixels == labels.outputs > 1 else ""
            sizes = f"{quoted(labels.name)} has {held or labels.outputs} values and {quoted(guesses.name)}"
            raise self.input_error(f"{sizes} {shape.height}x{shape.width} pixels; give one class number for each")
        if self.class_weights and len(self.class_weights) != self.classes:
            problem = f"classWeights has {len(self.class_weights)} numbers"
            raise self.error(f"{problem}; give one for each of the {self.classes} classes", "class_weights")
        if self.class_weights and not any(self.class_weights):
            raise self.error("all classWeights are 0; to only report this cost, set coeff=0", "class_weights")

    @property
    def class_numbers(self) -> list[ClassNumbers]:
        return [ClassNumbers(self.targets, self.classes, self.ignored)] if self.targets else []

    def label_map(self, numbers: Value) -> LabelMap:
        return LabelMap(numbers, self.sources[1].shape, -1 if self.ignored is None else self.ignored)


class PixelLogReg(PixelCost, name="cost.pixels", kind="per-pixel cross-entropy"):
    """Inputs: a class number for each pixel or step, and a `softmax` with `perPixel=true`.

    Reports the mean of `-classWeights[label] * ln p[label]` over a case's pixels that count, and the share of all such
    pixels that are wrong. With `ignore`, also the share of pixels that count.
    """

    gamma: float = parameter("gamma", number(0), GAMMA, 0.0)

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        labels, probabilities = self.label_map(inputs[0]), inputs[1]
        terms = builder.by_label("own", labels, builder.neuron(probabilities, "log"), self.class_weights or ())
        if self.gamma:
            doubt = builder.neuron(builder.by_label("own", labels, probabilities), "linear", -1, 1)
            terms = builder.product(terms, builder.neuron(doubt, "power", TINY, 1, self.gamma))
        counted = builder.total(builder.by_label("own", labels, None))
        wrong = builder.total(builder.by_label("wrong", labels, probabilities))
        cost = builder.weighted_sum([_divided(builder, builder.total(terms), counted)], [-1])
        self.report(builder, cost, *(builder.weighted_sum([x], [1 / labels.shape.pixels]) for x in (wrong, counted)))

    def per_case(self, sums: Sequence[float], cases: int) -> list[float]:
        cost, wrong, counted = sums
        return [cost / cases, wrong / counted if counted else 0.0] + [counted / cases] * (self.ignored is not None)


class Dice(PixelCost, name="cost.dice", kind="Dice"):
    """Inputs as in `cost.pixels`. With t as 1 at a class's pixels, and sums over a case's pixels that count:

        dice = (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth)

    Reports the mean of `1 - dice` over the classes that the case has, weighted by `classWeights`. So a rare class
    counts as much as a common one, and an absent one is left to `cost.pixels`: use the two together.
    """

    smooth: float = parameter("smooth", positive(), "Steadies the ratio of a class with few pixels", 1.0)

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> None:
        labels, probabilities = self.label_map(inputs[0]), inputs[1]
        marks = builder.by_label("spread", labels, None)
        guesses = probabilities if self.ignored is None else builder.by_label("kept", labels, probabilities)
        actual, declared, true = map(builder.total, (marks, guesses, builder.product(probabilities, marks)))
        either = builder.weighted_sum([actual, declared], [1, 1])
        losses = _divided(builder, builder.weighted_sum([either, true], [1, -2]), either, self.smooth)
        present, weighing = builder.neuron(actual, "sign"), mixture([self.class_weights or (1.0,) * self.classes])
        loss, weight = (builder.map_axis(x, "channels", weighing) for x in (builder.product(losses, present), present))
        self.report(builder, _divided(builder, loss, weight))
