"""Cuts a batch into steps, each with its rates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpumodel.plan.rates import Pace, RateColumn, Rates


@dataclass(frozen=True)
class Position:
    """How far training has come. It keys the random numbers and times the periodic updates."""

    cases: int = 0
    passes: int = 0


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


@dataclass(frozen=True)
class Minibatches:
    """A net whose layers have unequal replica counts takes several passes over parts of each minibatch."""

    size: int
    pieces: int = 1
    passes: int = 1
    nominal: bool = True  # a short minibatch's gradient is divided by the full size all the same

    def cases_per_pass(self, cases: int) -> int:
        return min(cases, math.ceil(cases / self.pieces) * (self.pieces // self.passes))

    def steps(self, cases: int) -> Iterator[Step]:
        for start in range(0, cases, self.size):
            end = min(start + self.size, cases)
            share = self.cases_per_pass(end - start)
            for done, first in enumerate(range(start, end, share)):
                is_last = first + share >= end
                yield Step(first, min(share, end - first), self.passes - done if is_last else 1)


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
    for step in steps:
        before = positions[-1]
        after = Position(before.cases + step.cases, before.passes + step.passes)
        due = frozenset(period for period in periods if after.passes // period > before.passes // period)
        now = progress.within(step.first / (steps[-1].first + steps[-1].cases)) if smooth else progress.batch
        cases = minibatches.size / minibatches.passes if minibatches.nominal else step.cases
        pace = Pace(progress.batch, now, cases, due)
        table.append((step.first, step.cases, rows.setdefault(pace, len(rows)), before.cases))
        positions.append(after)
    return Timetable(table, [[column.at(pace) for column in columns] for pace in rows], positions)
