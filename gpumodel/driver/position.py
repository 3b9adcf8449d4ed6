"""Where a run stands in its endless round of batches."""

from collections.abc import Sequence
from typing import NamedTuple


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
