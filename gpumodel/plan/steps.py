"""Cuts a batch into steps, each with its rates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from gpumodel.plan.rates import Fill, Pace, RateColumn, Rates


@dataclass(frozen=True)
class Position:
    """How far training has come. It keys the random numbers and times the periodic updates."""

    cases: int = 0
    passes: int = 0
    largest_batch: int = 0  # the cases in the largest batch that has been trained on


@dataclass(frozen=True)
class Progress:
    """The share of the run that is done: at the start of a batch, and at the first and past the last of its cases."""

    batch: float = 0.0
    first: float = 0.0
    last: float = 0.0

    def within(self, share: float) -> float:
        return min(1.0, self.first + share * (self.last - self.first))


@dataclass(frozen=True)
class Step:
    first: int
    cases: int
    passes: int  # more than 1 where a short minibatch leaves its last passes empty


class Stepped(Protocol):
    """What the cutting of a batch depends on in a net."""

    @property
    def dialect(self) -> int: ...
    @property
    def imported(self) -> bool: ...
    @property
    def carries_state(self) -> bool: ...
    @property
    def pieces(self) -> int: ...
    @property
    def passes(self) -> int: ...


@dataclass(frozen=True)
class Minibatches:
    """How a batch is cut, and what a minibatch that is not full weighs. The defaults are cuda-convnet2's ways.

    A net whose layers have unequal replica counts takes several passes over parts of each minibatch.
    """

    size: int
    pieces: int = 1
    passes: int = 1
    nominal: bool = True  # a short minibatch's gradient is divided by the full size all the same
    even: bool = False  # a batch's minibatches are equal to within one case, and so are their passes
    proportional: bool = False  # under any optimiser, an update moves the weights in proportion to its cases

    @classmethod
    def of(cls, net: Stepped, size: int) -> "Minibatches":
        if net.imported:
            return cls(size, net.pieces, net.passes, nominal=net.dialect != 1)
        # A carried state goes to the case that is `size` places on, so there only the last minibatch may be short.
        return cls(size, net.pieces, net.passes, even=not net.carries_state, proportional=True)

    def cases_per_pass(self, cases: int) -> int:
        """The most that a pass takes of a minibatch of so many cases."""
        return min(cases, math.ceil(cases / self.pieces) * (self.pieces // self.passes))

    def count(self, cases: int) -> int:
        return math.ceil(cases / self.size)

    def full_size(self, largest_batch: int) -> int:
        """The cases that make a whole step. If all batches are below `size`, the largest of them does."""
        return min(self.size, largest_batch) if self.proportional else self.size

    def steps(self, cases: int) -> Iterator[Step]:
        for start, end in self._cut(0, cases, self.size, self.count(cases)):
            passes = self._cut(start, end, self.cases_per_pass(end - start), min(self.passes, end - start))
            for done, (first, last) in enumerate(passes):
                yield Step(first, last - first, self.passes - done if last == end else 1)

    def _cut(self, start: int, end: int, most: int, count: int) -> Iterator[tuple[int, int]]:
        """The bounds of `count` even parts, or else of parts of `most` cases and a rest."""
        firsts = [start + (end - start) * part // count for part in range(count)] if self.even else None
        return pairwise([*(firsts or range(start, end, most)), end])


@dataclass(frozen=True)
class Timetable:
    steps: list[tuple[int, int, int, int]]  # the fields of gm_step
    rates: list[list[Rates]]
    positions: list[Position]  # before each step, and after the last


def make_timetable(
    steps: Sequence[Step], minibatches: Minibatches, columns: Sequence[RateColumn], progress: Progress, start: Position
) -> Timetable:
    periods = {(column.use.owner or column.use).period for column in columns}
    smooth = any(column.use.rate.smooth for column in columns)  # if not, most steps share a row
    rows: dict[Pace, int] = {}
    table, positions = [], [start]
    batch_cases = steps[-1].first + steps[-1].cases if steps else 1
    largest = max(start.largest_batch, batch_cases)
    full, count = minibatches.full_size(largest), minibatches.count(batch_cases)
    fill = Fill(batch_cases / (count * full), count * minibatches.passes) if minibatches.proportional else Fill()
    for step in steps:
        before = positions[-1]
        after = Position(before.cases + step.cases, before.passes + step.passes, largest)
        due = frozenset(period for period in periods if after.passes // period > before.passes // period)
        now = progress.within(step.first / batch_cases) if smooth else progress.batch
        cases = full / minibatches.passes if minibatches.nominal else step.cases
        pace = Pace(progress.batch, now, cases, due, fill)
        table.append((step.first, step.cases, rows.setdefault(pace, len(rows)), before.cases))
        positions.append(after)
    return Timetable(table, [[column.at(pace) for column in columns] for pace in rows], positions)
