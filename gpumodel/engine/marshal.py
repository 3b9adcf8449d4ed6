"""Plans and batches as the C interface's structs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.feeds import Matrix, feed_fields
from gpumodel.engine.library import ffi
from gpumodel.engine.structs import Struct
from gpumodel.plan import Plan
from gpumodel.plan.graph import Op, Tensor
from gpumodel.plan.steps import Timetable
from gpumodel.plan.streams import schedule

# The member of gm_args that an op fills, where that is not its kind less any `_grad...`.
ARGUMENTS_OF = {
    "load": "transfer",
    "store": "transfer",
    "moments": "batch_norm",
    "batch_norm_sums": "batch_norm",
    "dropout": "random",
    "noise": "random",
    "accumulate": "update",
    "look_ahead": "update",
    "recall": "carry",
    "remember": "carry",
    "post_moments": "pooled_moments",
    "merge_moments": "pooled_moments",
    "reduce": "exchange",
    "move": "exchange",
    "await": "exchange",
}


def _tensor_fields(tensor: Tensor, library: Any) -> dict[str, int]:
    space, element = (getattr(library, f"GM_{name.upper()}") for name in (tensor.space, tensor.type))
    return {"space": space, "type": element, "per_case": tensor.per_case, "size": tensor.size, "offset": tensor.offset}


def _op_fields(op: Op, library: Any) -> dict[str, object]:
    member = ARGUMENTS_OF.get(op.kind, op.kind.partition("_grad")[0])
    args = op.args | {role: _tensor_fields(tensor, library) for role, tensor in op.tensors.items()}
    for name, prefix in ("kind", f"GM_{member}"), ("method", "GM"), ("activation", "GM_ACTIVATION"):
        if name in args:
            args[name] = getattr(library, f"{prefix}_{args[name]}".upper())
    return {"kind": getattr(library, f"GM_OP_{op.kind.upper()}"), "steady": op.steady, "args": {member: args}}


def program_struct(plan: Plan, library: Any, for_gpu: bool = False) -> Struct:
    struct, ops, spaces = Struct(), plan.ops, plan.spaces
    fields = {
        "ops": struct.items("gm_op", [_op_fields(op, library) for op in ops]),
        "turns": struct.items("gm_turn", schedule(ops, plan.max_cases)) if for_gpu else ffi().NULL,
        "op_count": len(ops),
        "stages": struct.items(
            "gm_stage", [(len(stage.ops), stage.tile, stage.teams, *stage.ops[0].share) for stage in plan.stages]
        ),
        "stage_count": len(plan.stages),
        "constants": struct.array("uint8_t", np.frombuffer(spaces.constants, np.uint8), np.uint8),
        "constant_bytes": len(spaces.constants),
        "max_cases": plan.max_cases,
        "work_bytes": spaces.work_bytes,
        "tile_bytes": spaces.tile_bytes,
    }
    struct.pointer = ffi().new("gm_program *", fields)
    return struct


def output_arrays(plan: Plan, cases: int) -> list[NDArray[np.float32]]:
    return [np.empty((cases if x.tensor.per_case else 1, x.tensor.size), np.float32) for x in plan.outputs]


def batch_struct(
    feeds: Mapping[int, Matrix],
    outputs: Sequence[NDArray[np.float32]],
    order: NDArray[np.integer],
    timetable: Timetable,
    seed: int,
) -> Struct:
    struct = Struct()
    ports = range(max(feeds, default=-1) + 1)
    fields = {
        "feeds": struct.items("gm_feed", [feed_fields(feeds[i], struct) if i in feeds else {} for i in ports]),
        "feed_count": len(ports),
        "outputs": struct.items("gm_output", [(struct.array("float", x, np.float32), x.size) for x in outputs]),
        "output_count": len(outputs),
        "order": struct.array("int32_t", order, np.int32),
        "cases": len(order),
        "steps": struct.items("gm_step", timetable.steps),
        "step_count": len(timetable.steps),
        "rates": struct.items("gm_rate", [rate for row in timetable.rates for rate in row]),
        "rate_rows": len(timetable.rates),
        "rate_columns": len(timetable.rates[0]) if timetable.rates else 0,
        "seed": seed % 2**64,
    }
    struct.pointer = ffi().new("gm_batch *", fields)
    return struct
