"""Derives the backward pass from the forward ops."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpumodel.net.builder import AxisMap, Parameter, Slot
from gpumodel.plan.graph import Op, Tensor, copy_op, writers
from gpumodel.plan.sparse import axis_map_op, transposed_op

# The others find their slope from their input. csrc/ops/neuron.h has the same division.
SLOPE_FROM_OUTPUT = {"logistic", "relu", "sqrt", "tanh", "linear", "exp"}
WINNERS_PER_WORD = 16


class Backward:
    def __init__(
        self,
        forward: list[Op],
        is_wanted: Callable[[Parameter], bool],
        scale: Tensor | None = None,
        features: Sequence[Tensor] = (),
        joins_norms: bool = False,
    ) -> None:
        """`scale` is the loss scale, which every gradient is then multiplied by. `features` want gradients too."""
        self.scale, self.joins_norms = scale, joins_norms
        self.ops: list[Op] = []
        self.written_by = writers(forward)
        self._layer = ""
        self._gradients: dict[Tensor, Tensor] = {}
        self._parts: dict[Tensor, list[tuple[int, Tensor]]] = defaultdict(list)
        self._wanted = {x for op in forward for x in op.reads.values() if x.parameter and is_wanted(x.parameter)}
        self._wanted.update(features)
        for op in forward:
            if op.differentiable and not self._wanted.isdisjoint(op.reads.values()):
                self._wanted.update(op.writes.values())

        for op in reversed(forward):
            self._layer = op.layer
            if op.kind == "cost":
                _cost(self, op)
            elif op.differentiable and (y := op.writes.get("y") or op.writes.get("x")):
                if y in self._parts:
                    self._join_parts(y)
                if y in self._gradients:
                    RULES[op.kind](self, op, self._gradients[y])

    @property
    def gradients(self) -> dict[Slot, Tensor]:
        """Of each use of a trainable array."""
        return {x.parameter.slot: gradient for x, gradient in self._gradients.items() if x.parameter}

    def wants(self, x: Tensor) -> bool:
        return x in self._wanted

    def gradient_of(self, feature: Tensor) -> Tensor:
        if feature in self._parts:
            self._join_parts(feature)
        return self._gradients[feature]

    def emit(
        self, kind: str, reads: dict[str, Tensor], result: Tensor, args: dict[str, Any], role: str = "y"
    ) -> Tensor:
        self.ops.append(Op(kind, self._layer, reads, {role: result}, dict(args)))
        return result

    def add(self, x: Tensor, gradient: Tensor) -> None:
        if x not in self._wanted:
            return
        if x in self._gradients:
            addends = {"a": self._gradients[x], "b": gradient}
            gradient = self.emit("combine", addends, x.gradient(), {"kind": "sum", "alpha": 1.0, "beta": 1.0})
            if x in self.written_by:  # among ranks, the terms then travel straight to where the sum is needed
                self.ops[-1].layer = self.written_by[x].layer
        self._gradients[x] = gradient

    def add_part(self, x: Tensor, start: int, gradient: Tensor) -> None:
        """Parts wait for one another, so that those which make up the whole need no zeros round them."""
        if x in self._wanted:
            self._parts[x].append((start, gradient))

    def _join_parts(self, x: Tensor) -> None:
        starts, parts = zip(*sorted(self._parts.pop(x), key=lambda part: part[0]), strict=True)
        joined = self._end_to_end(parts, x)
        places = np.concatenate([start + np.arange(part.size) for start, part in zip(starts, parts, strict=True)])
        if not np.array_equal(places, np.arange(x.size)):
            spread = AxisMap(x.size, places, np.arange(joined.size), np.ones(joined.size))
            self.ops.append(axis_map_op(self._layer, joined, x.gradient(), spread, outer=1, inner=1))
            joined = self.ops[-1].writes["y"]
        self.add(x, joined)

    def _end_to_end(self, parts: Sequence[Tensor], x: Tensor) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        a, b = self._end_to_end(parts[: len(parts) // 2], x), self._end_to_end(parts[len(parts) // 2 :], x)
        return self.emit("splice", {"a": a, "b": b}, Tensor(a.size + b.size, x.type), {"rows": 1, "start": 0})

    def send(self, x: Tensor, kind: str, reads: dict[str, Tensor], args: dict[str, Any], role: str = "y") -> None:
        """Adds to x's gradient what the op writes. If nothing needs it, the op is pruned later."""
        self.add(x, self.emit(kind, reads, x.gradient(), args, role))


def _cost(backward: Backward, op: Op) -> None:
    if op.args["coeff"] == 0:
        return
    x = op.reads["x"]
    maker, reorder = backward.written_by[x], None
    if maker.kind == "reorder":  # costs read planar values, which the neuron of an image layer does not give
        maker, reorder = backward.written_by[maker.reads["x"]], maker
    # Taken through the softmax or logistic in one step, the gradient divides by no probability.
    if op.args["kind"] in ("logreg", "crossent"):
        through = maker.kind == "softmax"
    else:
        through = op.args["kind"] in ("bce", "dce") and maker.kind == "neuron" and maker.args["kind"] == "logistic"
    source = maker.reads["x"] if through else x
    gradient = backward.emit("cost_grad", dict(op.reads), source.gradient(), op.args | {"through": through})
    if backward.scale:
        gradient = backward.emit("rescale", {"x": gradient, "factor": backward.scale}, source.gradient(), {})
    if through and reorder:
        gradient = _reordered_back(backward, reorder, gradient)
    backward.add(source, gradient)


def _conv(backward: Backward, op: Op, dy: Tensor) -> None:
    x, w = op.reads["x"], op.reads["w"]
    if op.args.get("relu"):
        dy = backward.emit("neuron_grad", {"x": op.writes["y"], "dy": dy}, dy.gradient(), {"kind": "relu"})
    args = op.args | {"relu": False}
    if "bias" in op.reads:
        backward.send(op.reads["bias"], "sum_rows", {"x": dy}, {})
    backward.send(w, "conv_grad_weights", {"x": x, "y": dy}, args, role="w")
    backward.send(x, "conv_grad_input", {"y": dy, "w": w}, args, role="x")


def _transposed(backward: Backward, op: Op, dy: Tensor) -> None:
    x, w = op.reads["y"], op.reads["w"]
    backward.send(w, "conv_grad_weights", {"x": dy, "y": x}, op.args, role="w")
    backward.send(x, "conv", {"x": dy, "w": w}, op.args)


def _pool(backward: Backward, op: Op, dy: Tensor) -> None:
    reads = {"y": dy}
    if op.args["kind"] in ("max", "maxabs"):
        words = math.ceil(op.args["rows"]["size"] * op.args["columns"]["size"] / WINNERS_PER_WORD)
        reads["winners"] = op.writes["winners"] = Tensor(dy.size * words, "u16")
        op.args["one_winner"] = op.reads["x"].type != "f32"  # rounding makes ties that the net does not have
    backward.send(op.reads["x"], "pool_grad", reads, op.args, role="x")


def _batch_norm(backward: Backward, op: Op, dy: Tensor) -> None:
    reads, args, x = dict(op.reads), dict(op.args), op.reads["x"]
    if addend := reads.pop("addend", None):
        if args.pop("relu", False):
            dy = backward.emit("neuron_grad", {"x": op.writes["y"], "dy": dy}, dy.gradient(), {"kind": "relu"})
        backward.add(addend, dy)
    sums = {"dscale": reads["scale"].gradient(), "dshift": reads["shift"].gradient()}
    summing = Op("batch_norm_sums", op.layer, reads | {"dy": dy}, dict(sums), dict(args))
    backward.ops.append(summing)
    backward.add(reads["scale"], sums["dscale"])
    backward.add(reads["shift"], sums["dshift"])
    if not backward.wants(x):
        return
    if "activation" in args or (args["fixed"] and backward.joins_norms):  # the same pass takes the gradient on
        dy = summing.writes["y"] = (x if args["fixed"] else dy).gradient()
        args.pop("activation", None)
    if args["fixed"] and "y" in summing.writes:
        backward.add(x, dy)
    else:
        backward.send(x, "batch_norm_grad", reads | {"dy": dy} | ({} if args["fixed"] else sums), args)


def _standardise(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["x"], "standardise", {"x": op.reads["x"], "dy": dy}, op.args)


def _broadcast(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["y"], "pool", {"x": dy}, op.args)


def _neuron(backward: Backward, op: Op, dy: Tensor) -> None:
    saved = op.writes["y"] if op.args["kind"] in SLOPE_FROM_OUTPUT else op.reads["x"]
    backward.send(op.reads["x"], "neuron_grad", {"x": saved, "dy": dy}, op.args)


def _maximum(backward: Backward, op: Op, dy: Tensor) -> None:
    a, b, y = op.reads["a"], op.reads["b"], op.writes["y"]
    da = backward.emit("combine", {"a": a, "b": y, "c": dy}, dy.gradient(), {"kind": "if_equal"})
    backward.add(a, da)
    if y.type != "f32":  # rounding makes ties that the net does not have, so b gets only what a does not
        backward.send(b, "combine", {"a": dy, "b": da}, {"kind": "sum", "alpha": 1.0, "beta": -1.0})
    else:
        backward.send(b, "combine", {"a": b, "b": y, "c": dy}, {"kind": "if_equal"})


def _combine(backward: Backward, op: Op, dy: Tensor) -> None:
    if op.args["kind"] == "max":
        _maximum(backward, op, dy)
        return
    for role, x in op.reads.items():
        if op.args["kind"] == "product":
            backward.send(x, "combine", {"a": op.reads["b" if role == "a" else "a"], "b": dy}, op.args)
        elif (factor := op.args["alpha" if role == "a" else "beta"]) == 1:
            backward.add(x, dy)
        else:
            backward.ops.append(copy_op(op.layer, dy, dx := x.gradient(), factor))
            backward.add(x, dx)


def _splice(backward: Backward, op: Op, dy: Tensor) -> None:
    a, rows = op.reads["a"], op.args["rows"]
    if "b" not in op.reads:
        backward.add_part(a, op.args["start"], dy)
        return
    backward.send(a, "splice", {"a": dy}, {"rows": rows, "start": 0})
    backward.send(op.reads["b"], "splice", {"a": dy}, {"rows": rows, "start": a.size // rows})


def _axis_map(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.ops.append(transposed_op(op, dy, dx := op.reads["x"].gradient()))
    backward.add(op.reads["x"], dx)


def _reordered_back(backward: Backward, op: Op, dy: Tensor) -> Tensor:
    args = {"x_channels": op.args["y_channels"], "y_channels": op.args["x_channels"]}
    return backward.emit("reorder", {"x": dy}, op.reads["x"].gradient(), args)


def _reorder(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.add(op.reads["x"], _reordered_back(backward, op, dy))


def _cross_norm(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["x"], "cross_norm_grad", {"x": op.reads["x"], "dy": dy}, op.args)


def _softmax(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["x"], "softmax_grad", {"x": op.writes["y"], "dy": dy}, {})


def _pixel_softmax(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["x"], "pixel_softmax_grad", {"x": op.writes["y"], "dy": dy}, op.args)


def _by_label(backward: Backward, op: Op, dy: Tensor) -> None:
    kind = {"own": "spread", "spread": "own", "kept": "kept"}[op.args["kind"]]
    backward.send(op.reads["x"], "by_label", op.reads | {"x": dy}, op.args | {"kind": kind})


def _dropout(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.send(op.reads["x"], "dropout", {"x": dy}, op.args)


def _noise(backward: Backward, op: Op, dy: Tensor) -> None:
    backward.add(op.reads["x"], dy)


RULES: dict[str, Callable[[Backward, Op, Tensor], None]] = {
    "axis_map": _axis_map,
    "batch_norm": _batch_norm,
    "by_label": _by_label,
    "combine": _combine,
    "conv": _conv,
    "conv_grad_input": _transposed,
    "cross_norm": _cross_norm,
    "dropout": _dropout,
    "neuron": _neuron,
    "noise": _noise,
    "pixel_softmax": _pixel_softmax,
    "pool": _pool,
    "pool_grad": _broadcast,
    "reorder": _reorder,
    "softmax": _softmax,
    "splice": _splice,
    "standardise": _standardise,
}
