"""Times the candidates of a GPU's step on the card, the dearest joins first, and keeps the times in the cache."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

from gpumodel.engine.choices import Join, Menu, Times
from gpumodel.engine.device import Device, Kernel, KernelTrial
from gpumodel.engine.library import DeviceMemoryError, EngineError
from gpumodel.engine.probe import Probe
from gpumodel.engine.ranks import Ranks
from gpumodel.engine.verdicts import cached_path, read_cached, write_cached
from gpumodel.plan.exchanges import EXCHANGES
from gpumodel.plan.joins import KernelOps
from gpumodel.plan.methods import flops_per_case

SECONDS = 10.0  # for all that an engine times
TRAINING_SHARE = 0.8  # of what is left; the rest is for the test that follows
FLOPS_PER_BYTE = 200  # about what a card does in the time that it moves one
# A round is one graph, long enough to hide its own launch. The median drops the first, which also loads it.
ROUND_SECONDS, MOST_REPEATS, SHORT_ROUNDS, LONG_ROUNDS = 5e-4, 32, 5, 3
HOPELESS, HOST_SECONDS = 3, 1e-4  # a first try that takes this many times the best, and a launch, is the last
CLOSE = 1.15  # those so near the best are timed again in the other order, since a card's clock drifts


class TrialFailed(Exception):
    """A kernel failed. Without a `candidate`, it was a CUDA graph that did, and took the card with it."""

    def __init__(self, error: EngineError, place: int, candidate: int | None) -> None:
        self.fault, self.place, self.candidate = f"failed ({error})", place, candidate


class Timer:
    """Of one engine."""

    def __init__(self, device: Device, ranks: Ranks | None) -> None:
        self._device, self._ranks = device, ranks
        self._known: dict[str, Times] = {}  # by a join's key
        self._deadline = 0.0
        self.spent, self.candidates = 0.0, 0  # so far

    def untimed(self, menu: Menu) -> list[Join]:
        """One join of each shape that neither this engine nor the cache has times for, the dearest shape first."""
        joins: dict[str, Join] = {}
        prices = Counter[str]()
        for join in filter(menu.has_choice, menu.joins):
            if join.key not in self._known and (times := self._recall(join)):
                self._known[join.key] = times
            if join.key not in self._known:
                ops, cases = menu.ops[join.places.start : join.places.stop], menu.own_cases(join.places.start)
                flops = cases * sum(map(flops_per_case, ops))
                prices[join.key] += KernelOps(ops).moved_bytes(cases) + flops // FLOPS_PER_BYTE
                joins.setdefault(join.key, join)
        return [joins[key] for key, _ in prices.most_common()]

    def _path(self, join: Join) -> Path:
        return cached_path("kernel-times", self._device, join.key)

    def _recall(self, join: Join) -> Times | None:
        match read_cached(self._path(join)):
            case {"times": list(times)} if len(times) == len(join.places) and all(map(_are_seconds, times)):
                return times
        return None

    @contextmanager
    def _spending(self, trains: bool) -> Iterator[None]:
        started = perf_counter()
        self._deadline = started + (SECONDS - self.spent) * (TRAINING_SHARE if trains else 1)
        try:
            yield
        finally:
            self.spent += perf_counter() - started

    def time(
        self, menu: Menu, probe: Probe, kernels: Sequence[Kernel], excluded: Collection[tuple[int, str]], in_graph: bool
    ) -> None:
        """Times all that is untimed, on the inputs that the chosen `kernels` give it. The state changes.

        A join for which no time is left is remembered as such, so that the next start does not wait again.
        """
        # Off the clock: a library's first launch reads it from the disk, which could use up all the time.
        _run_kernels(menu, probe, kernels, range(len(kernels)))
        with self._spending(menu.trains):
            self._time_joins(menu, probe, kernels, excluded, in_graph)

    def _time_joins(
        self, menu: Menu, probe: Probe, kernels: Sequence[Kernel], excluded: Collection[tuple[int, str]], in_graph: bool
    ) -> None:
        reached = 0
        for join in self.untimed(menu):
            times: Times = [{} for _ in join.places]
            # The next start tries again where a library had trouble, and says so again if it lasts.
            lasts = menu.troubled.isdisjoint(join.places)
            if perf_counter() < self._deadline:
                first = reached if reached <= join.places.start else 0
                _run_kernels(menu, probe, kernels, range(first, join.places.start))
                try:
                    contest = _Contest(self._device, menu, probe, in_graph, self._deadline)
                    times = contest.hold(join, excluded) or times
                    self.candidates += sum(map(len, times))
                except DeviceMemoryError:
                    lasts = False
                reached = join.places.start
            self._known[join.key] = times
            if lasts:
                write_cached(self._path(join), {"times": times})

    def fill(self, menu: Menu) -> None:
        """Gives the menu its times. Ranks call this together and get the same, or their weights could drift apart."""
        own = {join.key: self._known[join.key] for join in menu.joins if join.key in self._known}
        for theirs in reversed(self._ranks.joined([own]) if self._ranks else []):
            own = own | theirs
        for join in menu.joins:
            if times := own.get(join.key):
                menu.times[join.places.start : join.places.stop] = times


def _are_seconds(times: object) -> bool:
    return isinstance(times, Mapping) and all(isinstance(x, float) and 0 <= x < math.inf for x in times.values())


def _run_kernels(menu: Menu, probe: Probe, kernels: Sequence[Kernel], places: range) -> None:
    """Without the exchanges, since each rank goes its own way here."""
    for place in places:
        if kernels[place].ops and menu.ops[place].kind not in EXCHANGES:
            with _blaming(place, kernels[place].candidate):
                probe.run(place)


@contextmanager
def _blaming(place: int, candidate: int | None) -> Iterator[None]:
    try:
        yield
    except DeviceMemoryError:
        raise
    except EngineError as error:
        raise TrialFailed(error, place, candidate) from None


class _Contest:
    """Times the candidates of one op after another. Each leaves the inputs of the next."""

    def __init__(self, device: Device, menu: Menu, probe: Probe, in_graph: bool, deadline: float) -> None:
        self._device, self._menu, self._probe, self._in_graph, self._deadline = device, menu, probe, in_graph, deadline

    def hold(self, join: Join, excluded: Collection[tuple[int, str]]) -> Times | None:
        """None if the time runs out before its last op."""
        times: Times = []
        for place in join.places:
            if times and perf_counter() > self._deadline:
                return None
            times.append(self._time_op(place, excluded))
        return times

    def _time_op(self, place: int, excluded: Collection[tuple[int, str]]) -> dict[str, float]:
        listed, usual = self._menu.candidates[place], self._menu.usual(place)
        entrants = [n for n in dict.fromkeys([usual, *range(len(listed))]) if (place, listed[n].name) not in excluded]
        times: dict[int, float] = {}

        def best(ops: int) -> float:
            return min((seconds for n, seconds in times.items() if listed[n].ops == ops), default=math.inf)

        for number in entrants:
            has_rival = best(1) < math.inf
            if has_rival and (number == len(listed) - 1 or (number and perf_counter() > self._deadline)):
                continue
            try:
                if (seconds := self._seconds(place, number, best(listed[number].ops))) is not None:
                    times[number] = seconds
            except DeviceMemoryError:
                if not has_rival:  # it is the one to beat, and cannot be left out
                    raise
        for number in reversed(list(times)):
            is_close = len(times) > 1 and times[number] <= CLOSE * best(listed[number].ops)
            if is_close and perf_counter() < self._deadline:
                times[number] = min(times[number], self._in_rounds(place, number, times[number]) or math.inf)
        return {listed[number].name: seconds for number, seconds in times.items()}

    def _seconds(self, place: int, number: int, to_beat: float) -> float | None:
        """None for a candidate that gives no kernel, or cannot be in a graph."""
        with _blaming(place, number):  # libraries load on their first launch, which cannot be captured
            once = self._probe.time(KernelTrial(place, number, repeats=1, rounds=2, in_graph=False))
        if once is None or once > HOPELESS * to_beat + HOST_SECONDS:
            return once
        return self._in_rounds(place, number, once)

    def _in_rounds(self, place: int, number: int, guess: float) -> float | None:
        repeats = math.ceil(ROUND_SECONDS / max(guess, ROUND_SECONDS / MOST_REPEATS))
        try:
            rounds = SHORT_ROUNDS if repeats > 1 else LONG_ROUNDS
            return self._probe.time(KernelTrial(place, number, repeats, rounds, self._in_graph))
        except DeviceMemoryError:
            raise
        except EngineError:
            with _blaming(place, None if self._in_graph else number):
                self._device.require_alive()
            return None
