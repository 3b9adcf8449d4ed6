"""Holds a GPU against the CPU before its results are used.

A step runs kernel by kernel, and the CPU repeats each one's ops on the same inputs. If a kernel fails or disagrees, its
first op takes its next candidate. Then the step runs whole, through its graph, and must give the same.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.device import Device, Kernel
from gpumodel.engine.feeds import Matrix, feed_form
from gpumodel.engine.library import DeviceMemoryError, EngineError
from gpumodel.engine.probe import WHOLE_STEP, Probe, Snapshot
from gpumodel.engine.ranks import Ranks
from gpumodel.engine.reference import STORED, Bound, Values, agrees, widened
from gpumodel.engine.verdicts import Verdict, recall, remember, verdict_path
from gpumodel.plan import Plan
from gpumodel.plan.exchanges import EXCHANGES
from gpumodel.plan.joins import KernelOps, kernel_ops
from gpumodel.plan.steps import Step
from providers.cores import usable_memory

NAMED_LAYERS = 3
WITHOUT_GRAPH = "steps run on one stream without it"
HOST_STATES, HOST_TENSORS = 4, 8  # copies that the host holds at once: of the state, and of the largest tensor in fp32


class GpuFault(EngineError):
    """The GPU does not compute this net correctly with any kernel. Its text is a clause that says where."""


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = True


class SelfCheck:
    """Ranks make their calls together."""

    def __init__(self, device: Device, ranks: Ranks | None) -> None:
        self._device, self._ranks = device, ranks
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
        started, forms, outcomes = time.perf_counter(), [feed_form(feeds[port]) for port in sorted(feeds)], []
        for cases, step in {step.cases: step for step in steps}.items():
            if not _anywhere(self._ranks, (program, cases, *forms) not in self._seen):
                continue
            trial = _Trial(self._device, self._ranks, program, plan, cases, forms, self._verdicts.get((program, cases)))
            try:
                outcomes.append(trial.hold(Probe(self._device, program, plan, feeds, order, step)))
            except GpuFault:
                self._say(trial.findings(), tell)
                raise
            self._verdicts[program, cases] = trial.verdict
            self._seen.add((program, cases, *forms))
            self._say(self._ranks.joined(trial.findings()) if self._ranks else trial.findings(), tell)
        kind = "training" if plan.rate_columns else "forward"
        if outcomes and feeds and all(outcomes) and not self._passed & {kind, "training"}:
            self._passed.add(kind)
            when = f"in {time.perf_counter() - started:.1f} s" if "now" in outcomes else "earlier"
            text = f"The GPU passed its self-check {when}: the {len(plan.ops)} ops of a {kind} step agree with the CPU."
            tell(Note(text, warning=False))

    def has_seen(self, program: int, feeds: Mapping[int, Matrix], steps: Sequence[Step]) -> bool:
        forms = [feed_form(feeds[port]) for port in sorted(feeds)]
        return all((program, step.cases, *forms) in self._seen for step in steps)

    def _say(self, findings: list[str], tell: Callable[[Note], None]) -> None:
        for text in findings:
            if text not in self._said:
                self._said.add(text)
                tell(Note(text))


def _anywhere(ranks: Ranks | None, holds: bool) -> bool:
    return any(ranks.joined([holds])) if ranks else holds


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
        remembered = recall(self._path, len(self._ops)) if device.settings.self_check == "on" else None
        self.verdict = remembered or Verdict([0] * len(self._ops))
        if in_force:  # from cases of another form, which go on being served by the same kernels
            self.verdict.firsts = list(map(max, self.verdict.firsts, in_force.firsts))
            self.verdict.in_order |= in_force.in_order
        self.verdict.in_order = _anywhere(ranks, self.verdict.in_order)
        self._choose()
        self._host_bytes = HOST_STATES * device.state_bytes + HOST_TENSORS * 4 * cases * _largest_case(plan)
        self._doubt = ""  # why the step can be neither passed nor failed
        self._suspicious = False  # some op has written where it should not, so the next round searches for it
        self._recalled = len(self.verdict.findings)

    def findings(self) -> list[str]:
        troubled: dict[str, dict[str, None]] = defaultdict(dict)
        for op, kernel in zip(self._ops, self._kernels, strict=True):
            if kernel.trouble:
                troubled[kernel.trouble][op.layer] = None
        lines = [f"Slower kernels run {_layers(list(names))}: {why.rstrip('.')}." for why, names in troubled.items()]
        recalled = f" That was found earlier; delete {self._path.parent} to check again."
        lines += [text + recalled * (number < self._recalled) for number, text in enumerate(self.verdict.findings)]
        return lines + [f"GPU self-check: a step was not checked in full, since {self._doubt}."] * bool(self._doubt)

    def hold(self, probe: Probe) -> str:
        """Says when the step passed, "now" or "earlier", or "" if nothing can be said of it."""
        if self._device.settings.self_check == "off":
            return ""
        if not _anywhere(self._ranks, self.verdict.passed != [kernel.name for kernel in self._kernels]):
            return "earlier"
        if _anywhere(self._ranks, self._host_bytes > usable_memory()):
            self._doubt = f"that takes about {self._host_bytes >> 20:,} MiB of the host's memory; use a smaller --mini"
            return ""
        try:
            while not self._passes(probe):
                pass
        except (GpuFault, DeviceMemoryError):
            raise
        except EngineError as error:
            raise GpuFault(str(error)) from None
        self.verdict.passed = [] if self._doubt else [kernel.name for kernel in self._kernels]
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

    def _choose(self) -> None:
        verdict = self.verdict
        self._kernels: list[Kernel] = self._device.choose_kernels(
            self._program, self._cases, verdict.firsts, verdict.in_order
        )
        self._taken = kernel_ops(self._ops, [kernel.ops for kernel in self._kernels])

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
            self._step_down(probe, index, before, fault or "disagrees with the CPU")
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

    def _step_down(self, probe: Probe, index: int, before: Snapshot, fault: str) -> None:
        kernel = self._kernels[index]
        finding = f"the kernel '{kernel.name}' for {_named(self._taken[index])} {fault}"
        if kernel.candidate == kernel.candidates - 1:
            raise GpuFault(f"{finding}, and the op has no other")
        self.verdict.firsts[index] = kernel.candidate + 1
        self._recover(probe, before, finding, "the op takes its next kernel")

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
            remember(self._path, Verdict(self.verdict.firsts, True, [*self.verdict.findings, finding]))
            raise GpuFault(f"a whole step {fault}. The next start will do without its CUDA graph")
        fault = fault or "gives other results than its ops do one by one" * (not is_the_same())
        if self._ranks:
            fault = max(self._ranks.joined([fault]))
        if fault and self.verdict.in_order:
            raise GpuFault(f"a whole step {fault}, even on one stream and without a graph")
        if fault:
            self.verdict.in_order = True
            self._recover(probe, {}, f"a step's CUDA graph {fault}", WITHOUT_GRAPH)

    def _recover(self, probe: Probe, before: Snapshot, finding: str, remedy: str) -> None:
        """Undoes a failed try, and takes the verdict's kernels."""
        self.verdict.findings.append(f"GPU self-check: {finding}, so {remedy}.")
        try:
            self._device.require_alive()
            probe.write(before)
            self._choose()
        except DeviceMemoryError:
            raise
        except EngineError:
            remember(self._path, replace(self.verdict, passed=[]))
            self.verdict.findings.pop()
            raise GpuFault(
                f"{finding}. CUDA then stays unusable until the program is started again, which will go another way"
            ) from None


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
