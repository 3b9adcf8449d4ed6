"""Plans as text: the op list, and the profile of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpumodel.plan.graph import Tensor
from gpumodel.plan.methods import flops_per_case, is_product
from gpumodel.plan.planner import Plan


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
            notes = [op.args.get("kind"), op.args.get("method"), "+relu" if op.args.get("relu") else None]
            words = [f"  {op.kind:<18}{op.layer:<14}", show(op.reads), "->", show(op.writes), *notes]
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
    titles = f"{'layer':<16}{'op':<19}{'kernel':<20}{'us/step':>10}{'share':>8}{'GFLOP/s':>9}{'GB/s':>8}"
    lines = [titles + f"{'of limit':>10}" * bool(limits)]
    for op, (kernel, seconds) in zip(plan.ops, timings, strict=True):
        per_second = 1 / seconds if seconds else 0
        moved = per_second * sum(x.bytes() * (cases if x.per_case else steps) for x in op.tensors.values())
        flops = per_second * flops_per_case(op) * cases
        lines.append(
            f"{op.layer:<15} {op.kind:<19}{kernel:<19} {1e6 * seconds / steps:>10.1f}{seconds / total:>8.1%}"
            f"{f'{flops / 1e9:.0f}' if is_product(op) else '':>9}{moved / 1e9:>8.1f}"
            + (f"{max(flops / limits.flops, moved / limits.bytes):>10.0%}" if limits else "")
        )
    flops = sum(map(flops_per_case, plan.ops)) * cases / total
    lines.append(f"{'total':<55}{1e6 * total / steps:>10.1f}{1:>8.1%}{flops / 1e9:>9.0f}")
    if limits:
        lines.append(
            f"{'limit: a large matrix product, a large copy':<73}{limits.flops / 1e9:>9.0f}{limits.bytes / 1e9:>8.1f}"
        )
    return "\n".join(lines)
