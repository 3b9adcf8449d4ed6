"""A cost over the course of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpumodel.checkpoint import Output
from gpumodel.net import Net
from gpumodel.net.layers.costs import BinaryCrossEntropy, Cost, DetectionCrossEntropy, LogReg
from gpumodel.runs.progress import add_outputs
from gpumodel.show.output import LITERAL, ShowNetError, check_index, pick_layer
from gpumodel.text import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TICKS = 20
MOST_MARKED = 30  # a curve with few points gets dots, or a single one would not show


@dataclass(frozen=True)
class CostCurves:
    title: str
    train: NDArray[np.float64]  # per batch
    test: NDArray[np.float64]  # per test
    batches_per_epoch: int
    test_freq: int
    tested_after: Sequence[int] | None = None  # how many batches came before each test, if that is recorded
    quantity: str = "Loss"  # what the values are, in words

    @property
    def tests_are_in_place(self) -> bool:
        """Without a record they must fit the schedule. The newest may be owed, or be the extra one that ends a run."""
        return self.tested_after is not None or abs(len(self.test) - len(self.train) / self.test_freq) < 2

    @property
    def test_edges(self) -> NDArray[np.float64]:
        """In batches: test k is drawn from edge k to edge k + 1. Tests that would fall past the end are squeezed in."""
        if self.tested_after is not None:
            return np.array([0, *self.tested_after], np.float64)
        tests, batches = len(self.test), len(self.train)
        step = self.test_freq if (tests - 1) * self.test_freq < batches else batches / tests
        return np.append(np.arange(tests) * float(step), batches)


def cost_curves(
    net: Net,
    name: str,
    train_outputs: Sequence[Output],
    test_outputs: Sequence[Output],
    *,
    batches_per_epoch: int,
    test_freq: int,
    index: int = 0,
    smoothing: int = 1,
    tested_after: Sequence[int] = (),
    closing_tests: int = 0,
) -> CostCurves:
    """Works out a cost's training and test curves.

    Value `index` of those that the log prints. Each test is pooled with the `smoothing - 1` before it, but not the
    `closing_tests` at the end, which took the whole range.
    """
    cost = pick_layer(name, {key: cost for key, cost in net.costs.items() if not cost.is_child}, "reported cost")
    if not train_outputs:
        raise ShowNetError("This checkpoint was saved before its first batch ended, so it has no costs. Train it on.")
    check_index("--cost-idx", index, len(_printed(cost, train_outputs[-1])), name, "values")
    scheduled = len(test_outputs) - closing_tests
    pooled = [add_outputs(test_outputs[max(end - smoothing, 0) : end]) for end in range(1, scheduled + 1)]
    pooled += test_outputs[scheduled:]
    train, test = (np.array([_value(cost, output, index) for output in history]) for history in (train_outputs, pooled))
    recorded = tested_after if len(tested_after) == len(test) else None
    title = f"{one_line(name)}[{index}]"
    return CostCurves(title, train, test, batches_per_epoch, test_freq, recorded, _quantity(cost, index))


def quantity_at(index: int) -> str:
    """What a cost's value is, as far as its place tells."""
    return ("Loss", "Error rate")[index] if index < 2 else f"Value {index} of the cost"


def _quantity(cost: Cost, index: int) -> str:
    if index >= 2 and isinstance(cost, DetectionCrossEntropy):
        return f"{('Precision', 'Recall')[index % 2]} of class {index // 2 - 1}"
    if index == 2 and isinstance(cost, LogReg | BinaryCrossEntropy):
        return f"Top-{cost.reported_k if isinstance(cost, LogReg) else 1} error rate"
    return quantity_at(index)


def _printed(cost: Cost, output: Output) -> list[float]:
    sums, cases = output
    return cost.per_case(sums[cost.name], cases)


def _value(cost: Cost, output: Output, index: int) -> float:
    """Gives one point of a curve. NaN leaves a gap: before `topk` was added, or where a precision has no cases."""
    values = _printed(cost, output)
    return values[index] if index < len(values) and math.isfinite(values[index]) else math.nan


def draw_cost(figure: "Figure", curves: CostCurves) -> None:
    """Draws the curves of `cost_curves` on a Matplotlib figure."""
    from matplotlib.ticker import MaxNLocator

    figure.set_size_inches(10, 5.5)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    epochs = np.arange(1, len(curves.train) + 1) / curves.batches_per_epoch
    marker = "." if len(epochs) <= MOST_MARKED else ""
    axes.plot(epochs, curves.train, color="black", linewidth=1, marker=marker, label="Training set")
    if len(curves.test):
        edges, heights = curves.test_edges / curves.batches_per_epoch, np.append(curves.test, curves.test[-1])
        axes.plot(edges, heights, color="red", linewidth=1.6, drawstyle="steps-post", label="Test set")

    axes.set_title(curves.title, **LITERAL)
    axes.set(xlabel="Epoch", ylabel=curves.quantity)
    axes.set_xlim(0, max(1.0, epochs[-1]) * 1.01)
    axes.xaxis.set_major_locator(MaxNLocator(MOST_TICKS, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right")
