"""Plans as text: the op list, and the profile of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gpumodel.plan.graph import Tensor
from gpumodel.plan.joins import kernel_ops
from gpumodel.plan.methods import computed_flops_per_case, flops_per_case, is_product
from gpumodel.plan.planner import Plan
from gpumodel.text import table

JOINED = "joined"  # in place of the kernel of an op that an earlier op's kernel takes


def list_ops(plan: Plan) -> str:
    names: dict[Tensor, str] = {}

    def show(tensors: dict[str, Tensor]) -> str:
        for tensor in tensors.values():
            names.setdefault(tensor.storage, f"{tensor.space[0]}{len(names)}")
        return " ".join(f"{role}={names[x.storage]}[{x.size} {x.type}]" for role, x in tensors.items())

    lines = []
    for stage in plan.stages:
        lines.append(f"in tiles of {stage.tile}:" if stage.tile else "whole minibatch:")
        for op in stage.ops:
            neuron = "relu" if op.args.get("relu") else op.args.get("activation")
            notes = [op.args.get("kind"), op.args.get("method"), neuron and f"+{neuron}"]
            words = [
                f"{' +' if op.joined else '  '}{op.kind:<18}{op.layer:<14}",
                show(op.reads),
                "->",
                show(op.writes),
                *notes,
            ]
            lines.append(" ".join(word for word in words if word))
    return "\n".join(lines)


@dataclass(frozen=True)
class Limits:
    """What a device does in a second at best."""

    flops: float
    bytes: float


def list_profile(
    plan: Plan, timings: Sequence[tuple[str, float]], steps: int, cases: int, limits: Limits | None
) -> str:
    """`timings` holds each op's kernel and its seconds over all the steps."""
    total = sum(seconds for _, seconds in timings)
    rows = [["layer", "op", "kernel", "us/step", "share", "GFLOP/s", "GB/s", "of limit"]]
    firsts = [index for index, (kernel, _) in enumerate(timings) if kernel != JOINED]
    taken = [0] * len(timings)
    for first, end in pairwise([*firsts, len(timings)]):
        taken[first] = end - first
    least_seconds = 0.0  # that the step would take with every op at its limit
    for first, own in kernel_ops(plan.ops, taken).items():
        kernel, seconds = timings[first]
        per_second = 1 / seconds if seconds else 0
        moved = per_second * own.moved_bytes(cases, steps)
        flops = per_second * sum(map(flops_per_case, own.ops)) * cases
        rates = f"{flops / 1e9:.0f}" * any(map(is_product, own.ops)), f"{moved / 1e9:.1f}"
        computed = per_second * sum(map(computed_flops_per_case, own.ops)) * cases
        of_limit = max(computed / limits.flops, moved / limits.bytes) if limits else 0
        least_seconds += seconds * min(of_limit, 1)
        shares = f"{1e6 * seconds / steps:.1f}", f"{seconds / total:.1%}"
        rows.append([own.ops[0].layer, own.kinds, kernel, *shares, *rates, f"{of_limit:.0%}"])
    flops = sum(map(flops_per_case, plan.ops)) * cases / total
    shares = f"{1e6 * total / steps:.1f}", f"{1:.1%}"
    rows.append(["total", "", "", *shares, f"{flops / 1e9:.0f}", "", f"{least_seconds / total:.0%}"])
    if not limits:
        return table([row[:-1] for row in rows], text_columns=3)
    best = f"{limits.flops / 1e9:.0f}", f"{limits.bytes / 1e9:.1f}"
    return table([*rows, ["limit:", "a large product,", "a large copy", "", "", *best, ""]], text_columns=3)
