"""Which of its candidates each op of a GPU's step takes, and the record by which a run keeps to that."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpumodel.engine.device import Candidate, Device
from gpumodel.plan import Plan
from gpumodel.plan.graph import Op
from gpumodel.plan.joins import joins_of, last_readers
from gpumodel.plan.methods import is_product
from gpumodel.plan.placement import share_of
from gpumodel.version import VERSION

RECORD_VERSION = 1
LIBRARIES = "cuDNN", "cuBLASLt"  # as their candidates' names begin
NEAR = 2  # steps whose case counts differ by less than this factor take the same candidates

Times = list[dict[str, float]]  # for each op, the seconds of its candidates by name


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _shape(op: Op) -> object:
    """What its speed depends on. Most arguments only say which rates, port or random numbers are its own."""
    sized = op.args.items() if "rows" in op.args else ()
    windows = [(name, value) for name, value in sized if not isinstance(value, float)]
    return op.kind, op.args.get("kind"), windows, [(role, x.size, x.type, x.per_case) for role, x in op.tensors.items()]


@dataclass(frozen=True)
class Join:
    places: range  # of its ops
    key: str  # the same for joins that take the same time with each candidate


class Menu:
    """The candidates of a program's steps of one case count, and the order in which each op would take them."""

    def __init__(self, device: Device, program: int, plan: Plan, cases: int) -> None:
        self.ops, self.cases, self.trains = plan.ops, cases, bool(plan.rate_columns)
        self.candidates = [device.candidates(program, cases, place) for place in range(len(self.ops))]
        self.times: Times = [{} for _ in self.ops]
        self.trusts_libraries = False  # where nothing was timed, their products come before ours
        self.troubled: set[int] = set()  # the ops for which a library has failed to give a kernel
        self.joins: list[Join] = []
        shapes, last, first = list(map(_shape, self.ops)), last_readers(self.ops), 0
        for ops in joins_of(self.ops):
            places = range(first, first + len(ops))
            count = self.own_cases(first) if any(x.per_case for op in ops for x in op.tensors.values()) else 1
            # Predictions come in all counts, and would never be done with timing if each had times of its own.
            size = count if self.trains else 1 << (count - 1).bit_length()
            details = [(shapes[i], min(last[i], places.stop) - first, self.candidates[i]) for i in places]
            self.joins.append(Join(places, digest((size, details))))
            first = places.stop
        self.key = digest([(shape, op.joined, op.share) for shape, op in zip(shapes, self.ops, strict=True)])

    def own_cases(self, place: int) -> int:
        share, shares = self.ops[place].share
        return len(share_of(self.cases, tuple(range(shares)), share))

    def has_choice(self, join: Join) -> bool:
        """A plain kernel is no rival to a tuned one."""
        return any(len(listed) > 2 or listed[0].ops > 1 for listed in map(self.candidates.__getitem__, join.places))

    def usual(self, place: int) -> int:
        """The candidate that any other must beat: the library's first choice, or else the first for the op alone."""
        alone = [number for number, candidate in enumerate(self.candidates[place]) if candidate.ops == 1]
        return next((n for n in alone if self.candidates[place][n].name.startswith(LIBRARIES)), alone[0])

    def is_own_product(self, place: int, candidate: Candidate) -> bool:
        """Whether a kernel of ours does a library's work there."""
        taken = self.ops[place : place + candidate.ops]
        return any(map(is_product, taken)) and not candidate.name.startswith(LIBRARIES)

    def prefer(self, names: Sequence[str]) -> None:
        self.times = [{name: 0.0} for name in names]

    def forget_times(self) -> None:
        self.times, self.trusts_libraries = [{} for _ in self.ops], False

    def picks(self, excluded: Collection[tuple[int, str]]) -> list[int]:
        """For each op, the candidate with which it and the rest of its join are done soonest.

        Without times that is the first in its list. The last, its plain kernel, is never excluded.
        """
        picks = [0] * len(self.ops)
        for join in self.joins:
            rest = {join.places.stop: 0.0}  # the seconds from each op to the join's end
            for place in reversed(join.places):
                listed, times = self.candidates[place], self.times[place]
                _, rest[place], _, picks[place] = min(
                    (
                        x.name not in times,
                        times.get(x.name, math.inf) + rest[place + x.ops],
                        x is listed[-1] or (self.trusts_libraries and self.is_own_product(place, x)),
                        number,
                    )
                    for number, x in enumerate(listed)
                    if (place, x.name) not in excluded or x is listed[-1]
                )
        return picks


def describe_card(device: Device) -> str:
    """All that decides the bits of a candidate's results. Neither the very card nor the driver does."""
    _, chip, _, *libraries = device.identity.split(", ")
    return f"{device.name} ({chip}) with {', '.join(libraries)} and gpumodel {VERSION}"


class RunChoices:
    """The candidates that a run's steps have taken. `record`, which a checkpoint stores, is kept up to date in place.

    Its `steps` give, by a menu's key and then by case count, each op's candidate.
    """

    def __init__(self, record: dict[str, Any], cards: list[str]) -> None:
        """`cards` describes that of each rank. A record that was made for others is emptied."""
        self._record, self._cards = record, cards
        self.loss = self._unfit(record) if record else ""  # why the run's earlier choices are of no use
        if self.loss:
            record.clear()
        self._inherited = {(key, cases) for key, sizes in record.get("steps", {}).items() for cases in sizes}

    def _unfit(self, record: Mapping[str, Any]) -> str:
        cards, steps = record.get("cards"), record.get("steps")
        is_whole = isinstance(cards, list) and isinstance(steps, dict) and all(map(_are_sizes, steps.values()))
        if record.get("version") != RECORD_VERSION or not is_whole:
            return "the checkpoint has them in a form that this gpumodel cannot read"
        if cards != self._cards:
            return f"they were chosen on {_listed(record['cards'])}, and this is {_listed(self._cards)}"
        return ""

    def names(self, menu: Menu) -> list[str] | None:
        """Those of the step, or else of the first like it. So a resumed run also agrees on the steps that are new."""
        sizes: dict[int, list[str]] = self._record.get("steps", {}).get(menu.key, {})
        near = (names for cases, names in sizes.items() if max(cases, menu.cases) < NEAR * min(cases, menu.cases))
        names = sizes.get(menu.cases) or next(near, None)
        return names if names and len(names) == len(menu.ops) else None

    def is_inherited(self, menu: Menu) -> bool:
        return (menu.key, menu.cases) in self._inherited

    def add(self, key: str, cases: int, names: list[str]) -> None:
        self._record.update(version=RECORD_VERSION, cards=self._cards)
        self._record.setdefault("steps", {}).setdefault(key, {})[cases] = names


def _are_sizes(sizes: object) -> bool:
    return isinstance(sizes, dict) and all(
        isinstance(cases, int) and isinstance(names, list) and all(isinstance(name, str) for name in names)
        for cases, names in sizes.items()
    )


def _listed(cards: Sequence[object]) -> str:
    return f"{len(cards)} ranks of " * (len(cards) > 1) + " and ".join(dict.fromkeys(map(str, cards)))
