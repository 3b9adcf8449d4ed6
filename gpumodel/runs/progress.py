"""A run's progress, and arithmetic on what its batches return: `({cost name: [sums over cases]}, cases)`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpumodel.checkpoint import Output


@dataclass
class RunProgress:
    """What an exact resume needs besides the model's `epoch` and `batchnum`. Checkpoints store it."""

    steps_done: int | None = None  # in that batch, or None if it is complete
    partial_output: Output | None = None  # of those steps
    test_pending: bool = False  # no test has followed that batch yet
    next_test: Sequence[int] | None = None  # position in the test rotation
    extra_tests: int = 0  # results at the end of the history that an unbroken run would not have
    tested_after: list[int] = field(default_factory=list)  # the number of batches trained before each test
    seconds: float = 0.0  # of the run so far, over all its launches
    folder: str = ""  # where the checkpoint was written, so that paths inside it can move with it
    observers: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's `state`, by its class's name

    def __post_init__(self) -> None:
        counts = [self.steps_done or 0, self.extra_tests, *self.tested_after, *(self.next_test or ())]
        if not (
            all(isinstance(count, Integral) and int(count) >= 0 for count in counts)
            and len(self.next_test or (0, 0)) == 2
            and isinstance(self.tested_after, list)
            and isinstance(self.seconds, Real)
            and all(isinstance(state, dict) for state in self.observers.values())
        ):
            raise TypeError("an entry has the wrong type")
        if self.partial_output:
            add_outputs([self.partial_output])  # raises unless it is an output


def add_outputs(outputs: Iterable[Output]) -> Output:
    totals: dict[str, list[float]] = {}
    total_cases = 0
    for costs, cases in outputs:
        total_cases += cases
        for name, values in costs.items():
            totals[name] = [a + float(b) for a, b in zip_longest(totals.get(name, ()), values, fillvalue=0.0)]
    return totals, total_cases


def is_finite(output: Any) -> bool:
    """Whether every number in it is finite, at any depth: a model may return its results in a form of its own."""
    if isinstance(output, dict):
        return all(map(is_finite, output.values()))
    if isinstance(output, list | tuple):
        return all(map(is_finite, output))
    return not isinstance(output, float | np.floating | np.ndarray) or bool(np.isfinite(output).all())


def error_rate(output: Output) -> float:
    """The first cost's second value, which for a classifier is its error rate, or else its only value."""
    costs, cases = output
    return next(iter(costs.values()))[:2][-1] / cases
