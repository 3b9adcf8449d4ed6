"""Settles the kernels of a GPU's steps, and holds them against the CPU before their results are used.

A step runs kernel by kernel, and the CPU repeats each one's ops on the same inputs. If a kernel fails or disagrees, its
first op takes its next best candidate. Then the step runs whole, through its graph, and must give the same.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.choices import Menu, RunChoices, describe_card
from gpumodel.engine.device import Device, Kernel
from gpumodel.engine.feeds import Matrix, feed_form
from gpumodel.engine.library import DeviceMemoryError, EngineError
from gpumodel.engine.probe import WHOLE_STEP, Probe, Snapshot
from gpumodel.engine.ranks import Item, Ranks
from gpumodel.engine.reference import STORED, Bound, Values, agrees, widened
from gpumodel.engine.timing import Timer, TrialFailed
from gpumodel.engine.verdicts import Verdict, recall, remember, verdict_path
from gpumodel.plan import Plan
from gpumodel.plan.exchanges import EXCHANGES
from gpumodel.plan.joins import KernelOps, kernel_ops
from gpumodel.plan.steps import Step
from providers.cores import usable_memory

NAMED_LAYERS = 3
WITHOUT_GRAPH = "steps run on one stream without it"
CRAMPED = "Slower kernels run some layers: the GPU has no room for the fastest. Free it, or use a smaller --mini."
TIMING_PACE = 1e-3  # so that the many updates of a timing leave the values as a step has them
HOST_STATES, HOST_TENSORS = 4, 8  # copies that the host holds at once: of the state, and of the largest tensor in fp32


class GpuFault(EngineError):
    """The GPU does not compute this net correctly with any kernel. Its text is a clause that says where."""


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = True


class SelfCheck:
    """Ranks make their calls together."""

    def __init__(self, device: Device, ranks: Ranks | None, choices: dict[str, Any]) -> None:
        """`choices` is the record of `RunChoices`."""
        self._device, self._ranks = device, ranks
        self._choices, self._timer = RunChoices(choices, _joined(ranks, [describe_card(device)])), Timer(device, ranks)
        self._seen: set[object] = set()
        self._verdicts: dict[tuple[int, int], Verdict] = {}  # in force, by program and case count
        self._said: set[str] = set()
        self._passed: set[str] = set()  # the kinds of step that have been said to

    def check(
        self,
        program: int,
        plan: Plan,
        feeds: Mapping[int, Matrix],
        order: NDArray[np.integer],
        steps: Sequence[Step],
        tell: Callable[[Note], None],
    ) -> None:
        """Checks a step of each case count that is new, since each has kernels of its own. The state stays as it is."""
        started, forms, outcomes = time.perf_counter(), _forms(feeds), []
        spent, timed = self._timer.spent, self._timer.candidates
        by_cases = {step.cases: step for step in steps}
        for cases, _ in Counter(step.cases for step in steps).most_common():  # so the usual step is the one to be timed
            if not _anywhere(self._ranks, (program, cases, *forms) not in self._seen):
                continue
            probe = partial(Probe, self._device, program, plan, feeds, order, by_cases[cases])
            trial = _Trial(self._device, self._ranks, program, plan, cases, forms, self._verdicts.get((program, cases)))
            by_time = _anywhere(self._ranks, bool(feeds)) and self._device.settings.time_kernels
            try:
                self._choose(trial, probe, by_time)
                outcomes.append(trial.hold(probe()))
            except GpuFault:
                self._say(trial.findings(), tell)
                raise
            self._verdicts[program, cases] = trial.verdict
            self._seen.add((program, cases, *forms))
            self._say(_joined(self._ranks, trial.findings() + self._record(trial, by_time)), tell)
        spent, timed = self._timer.spent - spent, self._timer.candidates - timed
        kind = "training" if plan.rate_columns else "forward"
        if timed:
            tell(Note(f"The GPU timed {timed} kernels for a {kind} step in {spent:.1f} s, to take the fastest.", False))
        if outcomes and feeds and all(outcomes) and not self._passed & {kind, "training"}:
            self._passed.add(kind)
            when = f"in {time.perf_counter() - started - spent:.1f} s" if "now" in outcomes else "earlier"
            text = f"The GPU passed its self-check {when}: the {len(plan.ops)} ops of a {kind} step agree with the CPU."
            tell(Note(text, warning=False))

    def has_seen(self, program: int, feeds: Mapping[int, Matrix], steps: Sequence[Step]) -> bool:
        forms = _forms(feeds)
        return all((program, step.cases, *forms) in self._seen for step in steps)

    def _choose(self, trial: "_Trial", probe: Callable[[float], Probe], by_time: bool) -> None:
        """Takes what the run has taken before, or else the fastest, or else the first."""
        menu, names = trial.menu, self._choices.names(trial.menu)
        if by_time:
            menu.trusts_libraries = True
            if not names and self._timer.untimed(menu):
                with suppress(DeviceMemoryError):
                    trial.time(self._timer, probe(TIMING_PACE))
            self._timer.fill(menu)
        if names:
            menu.prefer(names)
        trial.choose_what_fits()

    def _record(self, trial: "_Trial", by_time: bool) -> list[str]:
        """Adds the step to the run's choices. Gives a warning if a resumed run's training has lost its own."""
        menu, choices = trial.menu, self._choices
        earlier, loss = choices.names(menu), choices.loss
        if choices.is_inherited(menu) and earlier != trial.names:
            loss = "this GPU no longer offers some of them, has no room for them, or has seen them fail"
        is_news = trial.names != earlier and (earlier or by_time or trial.verdict.rejected)
        for entry in _joined(self._ranks, [(menu.key, menu.cases, trial.names)] if is_news else []):
            choices.add(*entry)
        text = f"The run cannot keep its kernels, since {loss}. So it will round otherwise than an unbroken run."
        return [text] if loss and menu.trains else []

    def _say(self, findings: list[str], tell: Callable[[Note], None]) -> None:
        for text in findings:
            if text not in self._said:
                self._said.add(text)
                tell(Note(text))


def _forms(feeds: Mapping[int, Matrix]) -> list[tuple[str, ...]]:
    return [feed_form(feeds[port]) for port in sorted(feeds)]


def _joined(ranks: Ranks | None, items: list[Item]) -> list[Item]:
    return ranks.joined(items) if ranks else items


def _anywhere(ranks: Ranks | None, holds: bool) -> bool:
    return any(_joined(ranks, [holds]))


class _Trial:
    """Finds kernels that work for one program's steps of one case count, and leaves them chosen."""

    def __init__(
        self,
        device: Device,
        ranks: Ranks | None,
        program: int,
        plan: Plan,
        cases: int,
        forms: object,
        in_force: Verdict | None,
    ) -> None:
        self._device, self._ranks, self._program, self._ops, self._cases = device, ranks, program, plan.ops, cases
        self._path = verdict_path(device, plan, (cases, forms))
        self.menu = Menu(device, program, plan, cases)
        self.verdict = (recall(self._path) if device.settings.self_check == "on" else None) or Verdict()
        if in_force:  # from cases of another form, which go on being served by the same kernels
            self.verdict.rejected = sorted({*self.verdict.rejected, *in_force.rejected})
            self.verdict.in_order |= in_force.in_order
        self.verdict.in_order = _anywhere(ranks, self.verdict.in_order)
        self._kernels: list[Kernel] = []
        self._picks: list[int] = []
        self._absent: set[tuple[int, str]] = set()  # candidates that have given no kernel
        self._troubled: dict[str, dict[str, None]] = defaultdict(dict)  # the layers, by what a library has said
        self._host_bytes = HOST_STATES * device.state_bytes + HOST_TENSORS * 4 * cases * _largest_case(plan)
        self._is_cramped = False
        self._doubt = ""  # why the step can be neither passed nor failed
        self._suspicious = False  # some op has written where it should not, so the next round searches for it
        self._recalled = len(self.verdict.findings)

    def findings(self) -> list[str]:
        troubles = self._troubled.items()
        lines = [f"Slower kernels run {_layers(list(names))}: {why.rstrip('.')}." for why, names in troubles]
        lines += [CRAMPED] * self._is_cramped
        recalled = f" That was found earlier; delete {self._path.parent} to check again."
        lines += [text + recalled * (number < self._recalled) for number, text in enumerate(self.verdict.findings)]
        return lines + [f"GPU self-check: a step was not checked in full, since {self._doubt}."] * bool(self._doubt)

    @property
    def names(self) -> list[str]:
        """Of each op's candidate; empty where an earlier op's takes it."""
        chosen = zip(self.menu.candidates, self._kernels, strict=True)
        return [listed[kernel.candidate].name if kernel.ops else "" for listed, kernel in chosen]

    @property
    def _signature(self) -> list[str]:
        return [f"{name}: {kernel.name}" for name, kernel in zip(self.names, self._kernels, strict=True)]

    def choose(self, kept: int = 0) -> None:
        """Takes the best candidates that are left. The first `kept` ops stay with theirs."""
        while True:
            picks = self._picks[:kept] + self.menu.picks({*self.verdict.rejected, *self._absent})[kept:]
            self._kernels = self._device.choose_kernels(self._program, self._cases, picks, self.verdict.in_order)
            self._picks, absent = picks, len(self._absent)
            for place, kernel in enumerate(self._kernels):
                if kernel.trouble:
                    self.menu.troubled.add(place)
                    self._troubled[kernel.trouble][self._ops[place].layer] = None
                if kernel.ops:
                    self._absent |= {
                        (place, x.name) for x in self.menu.candidates[place][picks[place] : kernel.candidate]
                    }
            if len(self._absent) == absent:
                break
        self._taken = kernel_ops(self._ops, [kernel.ops for kernel in self._kernels])

    def choose_what_fits(self) -> None:
        """The fastest may need more scratch memory than the first, with which the program was found to fit."""
        try:
            self.choose()
        except DeviceMemoryError:
            self._is_cramped = True
        if _anywhere(self._ranks, self._is_cramped):
            self.menu.forget_times()
            self.choose()

    def time(self, timer: Timer, probe: Probe) -> None:
        """Has the step's joins timed, and leaves the state as it was."""
        self.choose()
        with _as_fault(), probe.keeping_state():
            probe.liven_state()
            while timer.untimed(self.menu):
                try:
                    timer.time(self.menu, probe, self._kernels, {*self.verdict.rejected}, not self.verdict.in_order)
                except TrialFailed as failure:
                    if failure.candidate is None:
                        self._drop_graph(probe, failure.fault)
                    else:
                        name = self.menu.candidates[failure.place][failure.candidate].name
                        self._reject(probe, failure.place, failure.candidate, {}, name, failure.fault)
                    self.choose()

    def hold(self, probe: Probe) -> str:
        """Says when the step passed, "now" or "earlier", or "" if nothing can be said of it."""
        if self._device.settings.self_check == "off":
            return ""
        if not _anywhere(self._ranks, self.verdict.passed != self._signature):
            return "earlier"
        if _anywhere(self._ranks, self._host_bytes > usable_memory()):
            self._doubt = f"that takes about {self._host_bytes >> 20:,} MiB of the host's memory; use a smaller --mini"
            return ""
        with _as_fault():
            while not self._passes(probe):
                self.choose()
        self.verdict.passed = [] if self._doubt else self._signature
        remember(self._path, self.verdict)
        return "" if self._doubt else "now"

    def _passes(self, probe: Probe) -> bool:
        """Only a round without a fault counts, since a faulty kernel may have spoilt more than its own result."""
        before, searching = (len(self.verdict.findings), self._suspicious), self._suspicious
        self._doubt = ""
        with probe.keeping_state():
            probe.liven_state()
            start = probe.state()
            probe.watch()
            stored = {i: self._hold_kernel(probe, i, searching) for i in range(len(self._ops)) if i in self._taken}
            self._suspicious |= probe.find_damage("state")
            if not _anywhere(self._ranks, (len(self.verdict.findings), self._suspicious) != before):
                self._hold_step(probe, start, {i: values for i, values in stored.items() if values})
        return not _anywhere(self._ranks, (len(self.verdict.findings), self._suspicious) != before)

    def _hold_kernel(self, probe: Probe, index: int, searching: bool) -> Values:
        """Gives what the op has stored for the host, if anything. `searching` looks at all memory after it."""
        if (op := self._ops[index]).kind in EXCHANGES:  # the CPU has nothing to hold these against
            probe.run(index)
            probe.forget(op)
            return {}
        while True:
            own = self._taken[index]
            before = probe.inputs(own)
            self._suspicious |= not probe.are_intact(before)
            inputs = {x: widened(values, x.type) for x, values in before.items()}
            comparable = self._are_comparable(own, inputs)
            if not (fault := _failure(probe, index)):
                got = probe.results(own)
                if searching and probe.find_damage("state", "work"):
                    fault = "writes outside its result"
                elif not comparable or agrees(own, inputs, got, list(map(probe.reference, own.ops))):
                    return got if op.kind == "store" else {}
            kernel = self._kernels[index]
            self._reject(probe, index, kernel.candidate, before, kernel.name, fault or "disagrees with the CPU")
            if searching:
                probe.find_damage("state", "work")  # or putting the inputs back would count against the next kernel

    def _are_comparable(self, own: KernelOps, inputs: Values) -> bool:
        """Kernels are free to spread a NaN in different ways."""
        comparable = all(np.isfinite(values).all() for values in inputs.values())
        if not comparable and not self._doubt:
            self._doubt = f"{_named(own)} met a NaN or an infinity"
            if any(tensor.type == "f16" for tensor in inputs):
                self._doubt += ". fp16 holds no value above 65,504: normalise the input, or give --precision fp32"
        return comparable

    def _reject(self, probe: Probe, index: int, number: int, before: Snapshot, kernel: str, fault: str) -> None:
        listed = self.menu.candidates[index]
        own = KernelOps(self._ops[index : index + listed[number].ops])
        finding = f"the kernel '{kernel}' for {_named(own)} {fault}"
        if number == len(listed) - 1:
            raise GpuFault(f"{finding}, and the op has no other")
        self.verdict.rejected.append((index, listed[number].name))
        self._recover(probe, index, before, finding, "the op takes its next kernel")

    def _hold_step(self, probe: Probe, start: Snapshot, stored: dict[int, Values]) -> None:
        wanted = probe.state()

        def is_the_same() -> bool:
            states = ((got, wanted[x], start[x]) for x, got in probe.state().items() if x.type == "f32")
            outputs = ((probe.results(self._taken[i])[STORED], values[STORED], None) for i, values in stored.items())
            return all(Bound().holds(*arrays) for arrays in chain(outputs, states))

        probe.write(start)
        fault = _failure(probe)
        if fault and self._ranks:  # the others may be waiting for this rank within their step
            finding = f"GPU self-check: a step's CUDA graph {fault}, so {WITHOUT_GRAPH}."
            remember(self._path, Verdict(self.verdict.rejected, True, [*self.verdict.findings, finding]))
            raise GpuFault(f"a whole step {fault}. The next start will do without its CUDA graph")
        fault = fault or "gives other results than its ops do one by one" * (not is_the_same())
        fault = max(_joined(self._ranks, [fault]))
        if fault and self.verdict.in_order:
            raise GpuFault(f"a whole step {fault}, even on one stream and without a graph")
        if fault:
            self._drop_graph(probe, fault)

    def _drop_graph(self, probe: Probe, fault: str) -> None:
        self.verdict.in_order = True
        self._recover(probe, 0, {}, f"a step's CUDA graph {fault}", WITHOUT_GRAPH)

    def _recover(self, probe: Probe, index: int, before: Snapshot, finding: str, remedy: str) -> None:
        """Undoes a failed try of that op, and takes the verdict's kernels from there on."""
        self.verdict.findings.append(f"GPU self-check: {finding}, so {remedy}.")
        try:
            self._device.require_alive()
            probe.write(before)
            self.choose(kept=index)
        except DeviceMemoryError:
            raise
        except EngineError:
            remember(self._path, replace(self.verdict, passed=[]))
            self.verdict.findings.pop()
            cure = "with its self-check, which" if self._device.settings.self_check == "off" else "which"
            raise GpuFault(
                f"{finding}. CUDA then stays unusable until the program is started again, {cure} will go another way"
            ) from None


@contextmanager
def _as_fault() -> Iterator[None]:
    try:
        yield
    except (GpuFault, DeviceMemoryError):
        raise
    except EngineError as error:
        raise GpuFault(str(error)) from None


def _failure(probe: Probe, op: int = WHOLE_STEP) -> str:
    """Runs it, and says how that failed, if it did."""
    try:
        probe.run(op)
    except DeviceMemoryError:
        raise
    except EngineError as error:
        return f"failed ({error})"
    return ""


def _largest_case(plan: Plan) -> int:
    return max((x.size for op in plan.ops for x in op.tensors.values() if x.per_case), default=0)


def _named(own: KernelOps) -> str:
    layers = list(dict.fromkeys(op.layer for op in own.ops if op.layer))
    return own.kinds + (f" of {_layers(layers)}" if layers else "")


def _layers(names: Sequence[str]) -> str:
    listed = ", ".join(f"'{name}'" for name in names[:NAMED_LAYERS])
    more = f" and {len(names) - NAMED_LAYERS} more" * (len(names) > NAMED_LAYERS)
    return f"layer{'s' * (len(names) > 1)} {listed}{more}"
