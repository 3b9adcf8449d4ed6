"""Where a run stands in its endless round of batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple

from gpumodel.checkpoint import Output
from gpumodel.driver.outputs import add_outputs


class Position(NamedTuple):
    epoch: int
    batchnum: int


class BatchOrder:
    def __init__(self, batch_range: Sequence[int]) -> None:
        self._batches = batch_range
        self._index = {batchnum: index for index, batchnum in enumerate(batch_range)}
        self.first = Position(1, batch_range[0])

    def __contains__(self, position: Position) -> bool:
        return position.batchnum in self._index

    def after(self, position: Position) -> Position:
        """From outside the range this is its first batch, in an epoch that keeps checkpoint names rising."""
        epoch, batchnum = position
        if position not in self:
            return Position(epoch + (batchnum > self.first.batchnum), self.first.batchnum)
        laps, index = divmod(self._index[batchnum] + 1, len(self._batches))
        return Position(epoch + laps, self._batches[index])

    def count_through(self, position: Position) -> int:
        return len(self._batches) * (position.epoch - 1) + self._index.get(position.batchnum, 0) + 1


@dataclass
class Progress:
    """What an exact resume needs besides the model's `epoch` and `batchnum`. Checkpoints store it."""

    steps_done: int | None = None  # in that batch, or None if it is complete
    partial_output: Output | None = None  # of those steps
    test_pending: bool = False  # no test has followed that batch yet
    next_test: Sequence[int] | None = None  # position in the test rotation
    extra_tests: int = 0  # results at the end of the history that an unbroken run would not have
    tested_after: list[int] = field(default_factory=list)  # the number of batches trained before each test
    seconds: float = 0.0  # of the run so far, over all its launches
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
