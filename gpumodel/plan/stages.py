"""Groups ops into stages. In a tiled stage each CPU thread takes a few cases through all of the stage's ops,
so that the tensors between them never leave its cache."""

import itertools
import math
from dataclasses import dataclass

from gpumodel.plan.graph import Op, Tensor
from gpumodel.plan.methods import flops_per_case, is_product, modules, winograd_points, winograd_squares
from gpumodel.plan.target import Target

# Every tile reads a product's weights anew, so large ones take the whole minibatch instead.
MAX_TILED_WEIGHT_BYTES = 4 << 20
# A weight should be used this often each time that it is read; less often if the weights are smaller than this,
# and so partly stay in the core's own cache.
WEIGHT_USES = 24
# Patches cost no more room in a larger tile, and so can afford to pass over their weights' gradient less often.
PATCH_WEIGHT_USES = 96
UNCACHED_WEIGHT_BYTES = 2 << 20
# A tile's tensors should fit a core's share of the last-level cache.
TILE_BYTES = 2 << 20
# So should the weights of a stage's patches, and their gradients, since each tile passes over all of them.
STAGE_WEIGHT_BYTES = 4 << 20
MOST_TEAMS_PER_THREAD = 8
# At this ratio, adding up the teams' sums takes about a hundredth of a stage's time.
FLOPS_PER_SUMMED_BYTE = 2000
THREAD_SUM_BYTES = 8 << 20


@dataclass
class Stage:
    ops: list[Op]
    tile: int = 0
    teams: int = 1


def _weight_traffic(op: Op) -> tuple[int, int]:
    """The bytes of a product's weights as its kernel holds them, and how often one case uses each."""
    size = 4 * op.tensors["w"].size
    if op.args["method"] == "winograd":
        if op.args["rounds_points"] and op.kind != "conv_grad_weights":
            size //= 2
        return size * winograd_points(op) // op.args["rows"]["size"] ** 2, winograd_squares(op)
    return size, 1 if op.args["local"] else modules(op)


def _cases_wanted(op: Op) -> int:
    if not is_product(op):
        return 1
    size, uses = _weight_traffic(op)
    wanted = PATCH_WEIGHT_USES if op.args["method"] == "patches" and modules(op) > 1 else WEIGHT_USES
    return math.ceil(min(1, size / UNCACHED_WEIGHT_BYTES) * wanted / uses)


def _takes_whole_minibatch(op: Op) -> bool:
    if not is_product(op):
        return op.has_cases and op.kind in ("remember", "move", "await")
    return op.args["method"] == "library" or op.args["local"] or _weight_traffic(op)[0] > MAX_TILED_WEIGHT_BYTES


def _is_better_untiled(op: Op, cases: int) -> bool:
    """Each tile would pass over all of an fc layer's weight gradient. Its factors are kept instead, unless large."""
    if op.kind != "conv_grad_weights" or modules(op) > 1:
        return False
    return sum(x.bytes(cases) for x in op.reads.values()) <= max(TILE_BYTES, 4 * op.writes["w"].bytes())


def _overfills(stage: list[Op], op: Op) -> bool:
    def weight_bytes(op: Op) -> int:
        return _weight_traffic(op)[0] if is_product(op) and op.args["method"] == "patches" else 0

    return weight_bytes(op) > 0 and sum(map(weight_bytes, [*stage, op])) > STAGE_WEIGHT_BYTES


def _by_share(ops: list[Op]) -> list[Stage]:
    return [Stage(list(run)) for _, run in itertools.groupby(ops, key=lambda op: op.share)]


def _tiled_stage(ops: list[Op], cases: int, threads: int) -> Stage:
    largest = max(tensor.bytes() for op in ops for tensor in op.tensors.values() if tensor.per_case)
    tile = max(1, min(max(map(_cases_wanted, ops)), TILE_BYTES // largest))
    teams = threads * _teams_per_thread(ops, cases / threads, tile) if threads > 1 else 1
    cases_per_thread = math.ceil(cases / threads)
    return Stage(ops, math.ceil(cases_per_thread / math.ceil(cases_per_thread / tile)), teams)  # evenly


def _teams_per_thread(ops: list[Op], cases: float, tile: int) -> int:
    """With more teams than threads a fast core takes over a slow one's work. But each has its own weight gradients."""
    sums = sum(_weight_traffic(op)[0] for op in ops if op.kind == "conv_grad_weights")
    room = min(THREAD_SUM_BYTES, sums + cases * sum(map(flops_per_case, ops)) / FLOPS_PER_SUMMED_BYTE)
    affordable = room / sums if sums else math.inf
    return max(1, int(min(MOST_TEAMS_PER_THREAD, cases / tile, affordable)))


def make_stages(ops: list[Op], target: Target, cases: int) -> list[Stage]:
    if target.device != "cpu" or not target.tiles:
        return _by_share(ops)
    stages: list[Stage] = []
    tiled: list[Op] = []
    waiting: list[Op] = []  # such as updates, which follow the open stage
    unready: set[Tensor] = set()  # what is known only when both have run

    def close() -> None:
        if tiled:
            stages.append(_tiled_stage(tiled.copy(), math.ceil(cases / tiled[0].share[1]), target.threads))
        stages.extend(_by_share(waiting))
        tiled.clear()
        waiting.clear()
        unready.clear()

    for op in ops:
        if _takes_whole_minibatch(op):
            close()
            stages.append(Stage([op]))
            continue
        if not op.has_cases or _is_better_untiled(op, cases):
            waiting.append(op)
        else:
            joins = tiled and op.share == tiled[0].share and not _overfills(tiled, op)
            if not joins or any(tensor.storage in unready for tensor in op.reads.values()):
                close()
            tiled.append(op)
        unready.update(tensor.storage for tensor in op.writes.values() if not tensor.per_case)
    close()
    return stages
