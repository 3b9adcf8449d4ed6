"""The ops that change the weights."""

from collections import defaultdict
from dataclasses import replace

from gpumodel.net.builder import Parameter, Slot
from gpumodel.plan.graph import Op, Tensor, writers
from gpumodel.plan.loss_scale import unscale
from gpumodel.plan.matrices import orthogonal_scale, orthogonalise, squared_norm
from gpumodel.plan.rates import RateColumn
from gpumodel.plan.state import Array, State


def is_trained(use: Parameter) -> bool:
    return use.rate.base != 0 and (use.owner or use).rate.base != 0


def _given(**tensors: Tensor | None) -> dict[str, Tensor]:
    return {role: tensor for role, tensor in tensors.items() if tensor}


class _Change:
    """One array's part of a step: `gathering` its gradients, and then the ops that change it."""

    def __init__(
        self, array: Array, gradients: dict[Slot, Tensor], columns: list[RateColumn], proceed: Tensor | None
    ) -> None:
        self.array, self.layer, self._columns = array, array.slot.layer, columns
        self.trained = bool(array.uses) and is_trained(array.owner)
        # An update that gathers several passes goes ahead without the one that has overflowed.
        self.proceed = proceed if array.pacer.period == 1 else None
        self.gathering: list[Op] = []
        # An array that no cost reaches has no gradient, but still decays and coasts.
        self.gradient = None if array.pending else gradients.get(array.slot)
        self.rate = self._column(RateColumn(array.pacer, "pending" if array.pending else "at once"))
        for slot, gradient in gradients.items() if array.pending else ():
            args = {"rate": self._column(RateColumn(array.uses[slot], "accumulate"))}
            reads = _given(gradient=gradient, mask=array.mask)
            self.gathering.append(Op("accumulate", slot.layer, reads, _given(pending=array.pending), args))
        if self.gradient and array.mask and self.clip:
            self.gathering.append(_masking(self.layer, self.gradient, array.mask))
            self.gradient = self.gathering[-1].writes["y"]

    @property
    def clip(self) -> float:
        return self.array.owner.clip if self.trained else 0

    def _column(self, column: RateColumn) -> int:
        self._columns.append(column)
        return len(self._columns) - 1

    def ops(self, norm: Tensor | None) -> list[Op]:
        return (self._update(norm) + self._limits() if self.trained else []) + self._average()

    def _count(self, counter: Tensor, proceed: Tensor | None = None) -> Op:
        return Op("count", self.layer, _given(proceed=proceed), {"updates": counter}, {"rate": self.rate})

    def _update(self, norm: Tensor | None) -> list[Op]:
        array, optimizer = self.array, self.array.owner.optimizer
        reads = _given(gradient=self.gradient, mask=self.gradient and array.mask, norm=norm, proceed=self.proceed)
        weights = _given(w=array.values, copy=array.copy, inc=array.inc)
        moments = _given(pending=array.pending, mean=array.mean, squares=array.squares)
        args = {"rate": self.rate, "clip": self.clip}
        if optimizer.kind != "muon":
            rule = {
                "kind": optimizer.kind,
                "squares_momentum": optimizer.squares_momentum,
                "epsilon": optimizer.epsilon,
            }
            update = Op("update", self.layer, reads | _given(updates=array.updates), weights | moments, args | rule)
            return [self._count(array.updates, self.proceed), update] if array.updates else [update]

        rows, direction = array.parts * array.filters, array.values.gradient()
        ops = [Op("look_ahead", self.layer, reads, moments | {"w": direction}, args)]
        rate = self._column(RateColumn(array.owner, "orthogonal", orthogonal_scale(direction, rows)))
        direction = orthogonalise(ops, self.layer, direction, rows, optimizer.iterations, rate)
        reads = _given(gradient=direction, mask=array.mask, proceed=self.proceed)
        return [*ops, Op("update", self.layer, reads, weights, {"rate": rate})]

    def _limits(self) -> list[Op]:
        array = self.array
        weights = _given(w=array.values, copy=array.copy)
        shape = {"rate": self.rate, "parts": array.parts, "filters": array.filters}
        return [Op("limit", self.layer, {}, weights, shape | vars(limits)) for limits in array.owner.limits]

    def _average(self) -> list[Op]:
        array = self.array
        if not array.average_updates:
            return []
        reads = {"w": array.values, "updates": array.average_updates}
        writes, args = _given(average=array.average, copy=array.average_copy), {"keep": array.pacer.average}
        return [
            self._count(array.average_updates),
            Op("average", self.layer, reads, writes, args | {"rate": self.rate}),
        ]


def add_updates(ops: list[Op], state: State, gradients: dict[Slot, Tensor]) -> tuple[list[Op], list[RateColumn]]:
    """Each array is updated as soon as the step is done with it, so that its gradient's memory comes free.

    Those that are clipped together, which have one limit and one period, wait for the last of them.
    With a loss scale all wait for the last gradient, since any that overflows skips the step.
    """
    proceed, earliest = None, 0
    if state.loss_scale and gradients:
        gradients, proceed = unscale(ops := list(ops), gradients, state.loss_scale)
        earliest = ops.index(writers(ops)[proceed])
    last_touch = {tensor.storage: i for i, op in enumerate(ops) for tensor in op.tensors.values()}
    placed = list(enumerate(ops))
    columns: list[RateColumn] = []
    clipped: dict[tuple[float, int], list[tuple[int, _Change]]] = defaultdict(list)
    for array in state.arrays.values():
        if array.average or (array.uses and is_trained(array.owner)):
            own = {slot: gradients[slot] for slot in array.uses if slot in gradients}
            after = max(earliest, *(last_touch.get(x, 0) for x in (array.values, array.copy, *own.values()) if x))
            change = _Change(array, own, columns, proceed)
            placed += [(after, op) for op in change.gathering + ([] if change.clip else change.ops(None))]
            if change.clip:
                clipped[change.clip, array.owner.period].append((after, change))
    for group in clipped.values():
        last = max(after for after, _ in group)
        placed += [(last, op) for op in _clipped_updates([change for _, change in group])]
    return [op for _, op in sorted(placed, key=lambda pair: pair[0])], columns


def _clipped_updates(changes: list[_Change]) -> list[Op]:
    ops: list[Op] = []
    terms = [(x.layer, sums, x.rate) for x in changes if (sums := x.array.pending or x.gradient)]
    norm = squared_norm(ops, terms) if terms else None
    return ops + [op for change in changes for op in change.ops(norm)]


def _masking(layer: str, gradient: Tensor, mask: Tensor) -> Op:
    return Op("combine", layer, {"a": gradient, "b": mask}, {"y": gradient.gradient()}, {"kind": "product"})


def apply_masks(ops: list[Op]) -> list[Op]:
    """A pruned weight and its momentum start at zero, so without a gradient they stay there."""
    result = []
    for op in ops:
        if "mask" in op.reads:
            reads = dict(op.reads)
            result.append(_masking(op.layer, reads["gradient"], reads.pop("mask")))
            op = replace(op, reads=reads | {"gradient": result[-1].writes["y"]})
        result.append(op)
    return result
