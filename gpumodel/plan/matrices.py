"""Ops on whole arrays: their norms, and Muon's orthogonal directions. Each function appends to `ops`."""

import math
from collections.abc import Mapping, Sequence

from gpumodel.plan.graph import Op, Tensor

# A sum runs in rounds, each of which gives every thread of a GPU about this many terms.
FOLDED_TERMS = 256
MOST_PARTIAL_SUMS = 1 << 16
# Keller Jordan's quintic for Newton and Schulz's method. It brings singular values near 1 quickly, but not to it.
QUINTIC = 3.4445, -4.7750, 2.0315


def _whole(ops: list[Op], kind: str, layer: str, size: int, reads: dict[str, Tensor], /, **args: object) -> Tensor:
    ops.append(Op(kind, layer, reads, {"y": Tensor(size, per_case=False)}, args))
    return ops[-1].writes["y"]


def squared_norm(ops: list[Op], terms: Sequence[tuple[str, Tensor, int]]) -> Tensor:
    """Of all the terms together. Each has its layer, and the rate column whose `take` it is multiplied by."""
    return _folded(ops, [(layer, x, {"squares": True, "rate": rate}) for layer, x, rate in terms])


def total(ops: list[Op], terms: Sequence[tuple[str, Tensor]]) -> Tensor:
    """The sum of all values of all the terms, each of which has its layer."""
    return _folded(ops, [(layer, x, {}) for layer, x in terms])


def _folded(ops: list[Op], terms: Sequence[tuple[str, Tensor, Mapping[str, object]]]) -> Tensor:
    width = min(MOST_PARTIAL_SUMS, math.ceil(max(x.size for _, x, _ in terms) / FOLDED_TERMS))
    before: dict[str, Tensor] = {}
    for layer, x, args in terms:
        sums = before["before"] = _whole(ops, "fold", layer, width, {"x": x} | before, **args)
    while sums.size > 1:
        sums = _whole(ops, "fold", layer, math.ceil(sums.size / FOLDED_TERMS), {"x": sums})
    return sums


def orthogonal_scale(x: Tensor, rows: int) -> float:
    return math.sqrt(max(1, rows / (x.size // rows)))


def orthogonalise(ops: list[Op], layer: str, x: Tensor, rows: int, iterations: int, rate: int) -> Tensor:
    """The rate column's `take` must be 1."""
    columns = x.size // rows
    wide, side = rows <= columns, min(rows, columns)

    def product(a: Tensor, b: Tensor, rows: int, columns: int, **transposed: bool) -> Tensor:
        sizes = {"rows": rows, "columns": columns, "depth": a.size // rows}
        return _whole(ops, "matmul", layer, rows * columns, {"a": a, "b": b}, **sizes, **transposed, rate=rate)

    def mix(a: Tensor, alpha: float, b: Tensor, beta: float) -> Tensor:
        return _whole(ops, "combine", layer, a.size, {"a": a, "b": b}, kind="sum", alpha=alpha, beta=beta)

    x = _whole(ops, "unit", layer, x.size, {"x": x, "squares": squared_norm(ops, [(layer, x, rate)])})
    for _ in range(iterations):
        gram = product(x, x, side, side, a_transposed=not wide, b_transposed=wide)
        polynomial = mix(gram, QUINTIC[1], product(gram, gram, side, side), QUINTIC[2])
        x = mix(
            x, QUINTIC[0], product(polynomial, x, rows, columns) if wide else product(x, polynomial, rows, columns), 1
        )
    return x
