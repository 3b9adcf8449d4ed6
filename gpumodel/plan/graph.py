"""Tensors and ops: the terms in which a plan is stated. Roles and arguments are those of csrc/include/ops.h."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpumodel.net.builder import Parameter, Windows

Precision = Literal["f32", "bf16", "f16"]
Type = Literal["f32", "bf16", "f16", "u16", "i32"]
Space = Literal["state", "constants", "work", "tile"]

TYPE_BYTES: dict[Type, int] = {"f32": 4, "bf16": 2, "f16": 2, "u16": 2, "i32": 4}
ALIGNMENT = 256


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Tensor:
    size: int  # for each case, or in all
    type: Type = "f32"
    per_case: bool = True
    space: Space = "work"
    offset: int = 0
    table: NDArray[Any] | None = None  # the values of a constant
    # Each use of a trainable array is a tensor of its own, which gets its own gradient, over one storage.
    parameter: Parameter | None = None
    alias_of: "Tensor | None" = None
    start: int = 0  # in bytes, of a part within the work tensor that it is an alias of
    shares: int = 1  # how many ranks divide its cases between them

    @property
    def storage(self) -> "Tensor":
        return self.alias_of or self

    def bytes(self, cases: int = 1) -> int:
        return self.size * TYPE_BYTES[self.type] * (cases if self.per_case else 1)

    def held_bytes(self, step_cases: int) -> int:
        """The most that one rank has of it."""
        return self.bytes(-(-step_cases // self.shares))

    def gradient(self) -> "Tensor":
        """A new tensor fit to hold this one's gradient."""
        return Tensor(self.size, self.type if self.per_case else "f32", self.per_case)


def constant(values: NDArray[Any]) -> Tensor:
    if np.issubdtype(values.dtype, np.integer):
        return Tensor(values.size, "i32", False, "constants", table=values.astype(np.int32))
    return Tensor(values.size, "f32", False, "constants", table=values.astype(np.float32))


@dataclass(eq=False)
class Op:
    kind: str
    layer: str
    reads: dict[str, Tensor]
    writes: dict[str, Tensor]
    args: dict[str, Any] = field(default_factory=dict)
    differentiable: bool = True
    share: tuple[int, int] = (0, 1)  # this rank's share of the cases, and how many there are
    steady: bool = False  # its plan changes none of the arrays that it reads, so they are packed only once
    joined: bool = False  # on a GPU, one kernel may take it together with the op before it

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.reads | self.writes

    @property
    def result(self) -> Tensor | None:
        """The first that it writes."""
        return next(iter(self.writes.values()), None)

    @property
    def has_cases(self) -> bool:
        return any(tensor.per_case for tensor in self.tensors.values())


def sliding(windows: Windows, extent: int) -> dict[str, int]:
    return {"extent": extent, **vars(windows)}


def copy_op(layer: str, source: Tensor, target: Tensor, factor: float = 1.0) -> Op:
    return Op("combine", layer, {"a": source}, {"y": target}, {"kind": "sum", "alpha": factor})


def readers(ops: Iterable[Op]) -> dict[Tensor, list[Op]]:
    result = defaultdict(list)
    for op in ops:
        for tensor in op.reads.values():
            result[tensor].append(op)
    return result


def writers(ops: Iterable[Op]) -> dict[Tensor, Op]:
    return {tensor: op for op in ops for tensor in op.writes.values()}


def prune(ops: list[Op]) -> list[Op]:
    """Keeps the ops that lead to an output or change the state."""
    needed: set[Tensor] = set()
    kept = []
    for op in reversed(ops):
        if op.kind == "store" or any(tensor in needed or tensor.space == "state" for tensor in op.writes.values()):
            needed.update(op.reads.values())
            kept.append(op)
    return kept[::-1]
