"""Records a net's forward pass: the Builder that layers emit themselves to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpumodel.net.builder import (
    Axis,
    AxisMap,
    CostKind,
    Dense,
    Filters,
    LabelMap,
    LabelUse,
    Parameter,
    PoolKind,
    Shape,
    Slot,
    TransposedFilters,
    Value,
    Windows,
)
from gpumodel.plan.graph import Op, Tensor, constant, sliding
from gpumodel.plan.linear import ONE_PLACE, record_linear, record_transposed
from gpumodel.plan.sparse import axis_map_op
from gpumodel.plan.state import Layout, State
from gpumodel.plan.tape import PLANAR, Recorded, Rows, Tape, interleaving, recorded


def _image(shape: Shape, tensor: Tensor) -> Recorded:
    return Recorded(shape, tensor, interleaving(shape))


def _all_of(extent: int) -> dict[str, int]:
    return sliding(Windows(size=extent, stride=1, start=0, count=1), extent)


def _first_image(values: Sequence[Value]) -> Shape:
    return next((x.shape for x in values if x.shape.pixels > 1), values[0].shape)


@dataclass
class Recorder:
    tape: Tape
    state: State
    training: bool
    mixed: frozenset[int] = frozenset()  # the matrices that hold mixed labels
    _softmaxes: dict[Tensor | Rows, tuple[Tensor, int]] = field(default_factory=dict)  # the scores, and their classes

    def enter(self, layer: str) -> None:
        self.tape.enter(layer)

    def data(self, matrix: int, start: int, size: int) -> Value:
        return Recorded(Shape(size), Rows(matrix, start))

    def view(self, x: Value, shape: Shape) -> Value:
        return replace(recorded(x), shape=shape)

    def linear(self, terms: Sequence[Dense | Filters], bias: Parameter | None, bias_per_filter: bool) -> Value:
        return record_linear(self.tape, self.state, terms, bias, bias_per_filter)

    def transposed(self, term: TransposedFilters, bias: Parameter | None) -> Value:
        y = _image(term.output, record_transposed(self.tape, self.state, term))
        return self.scale_channels(y, None, bias) if bias else y

    def _scale_and_shift(self, scale: Parameter | None, shift: Parameter | None, layout: Layout) -> dict[str, Tensor]:
        uses = {"scale": scale, "shift": shift}
        return {role: self.tape.use(self.state.parameter(use, layout), use) for role, use in uses.items() if use}

    def batch_norm(
        self, x: Value, scale: Parameter, shift: Parameter, mean: Slot, variance: Slot, keep: float, epsilon: float
    ) -> Value:
        tape, channels, fixed = self.tape, x.shape.channels, not self.training or keep == 1
        layout = Layout((channels,), (0,))
        reads = {"x": tape.image(x)} | self._scale_and_shift(scale, shift, layout)
        slots = {"mean": mean, "variance": variance}
        moments = {role: tape.values(self.state.statistic(slot, layout, scale)) for role, slot in slots.items()}
        if not fixed:
            running = {f"running_{role}": tensor for role, tensor in moments.items()}
            moments = {role: Tensor(channels, per_case=False) for role in moments}
            tape.ops.append(Op("moments", tape.layer, {"x": reads["x"]}, moments, differentiable=False))
            args = {"pixels": x.shape.pixels, "keep": keep}
            tape.ops.append(Op("track_moments", tape.layer, dict(moments), running, args, differentiable=False))
        return _image(x.shape, tape.add("batch_norm", x.shape.size, reads | moments, epsilon=epsilon, fixed=fixed))

    def group_norm(
        self, x: Value, scale: Parameter, shift: Parameter, groups: int, per_pixel: bool, epsilon: float
    ) -> Value:
        geometry = {"images": x.shape.pixels if per_pixel else 1, "channels": x.shape.channels, "groups": groups}
        standard = self.tape.add("standardise", x.shape.size, {"x": self.tape.image(x)}, **geometry, epsilon=epsilon)
        return self.scale_channels(_image(x.shape, standard), scale, shift)

    def scale_channels(self, x: Value, scale: Parameter | None, shift: Parameter | None) -> Value:
        """This is a batch norm whose moments change nothing."""
        tape, channels = self.tape, x.shape.channels
        reads = {"x": tape.image(x)} | self._scale_and_shift(scale, shift, Layout((channels,), (0,)))
        if scale is None:
            reads["scale"] = constant(np.ones(channels))
        if shift is None:
            reads["shift"] = constant(np.zeros(channels))
        reads |= {"mean": constant(np.zeros(channels)), "variance": constant(np.ones(channels))}
        return _image(x.shape, tape.add("batch_norm", x.shape.size, reads, epsilon=0.0, fixed=True))

    def _elementwise(self, op: str, inputs: dict[str, Value], /, **args: Any) -> Value:
        values = list(inputs.values())
        tensors, channels = self.tape.aligned(values)
        y = self.tape.add(op, tensors[0].size, dict(zip(inputs, tensors, strict=True)), **args)
        return Recorded(_first_image(values), y, channels)

    def neuron(self, x: Value, name: str, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
        if name == "ident":
            return x
        if name == "nrelu":
            x, name = self._elementwise("noise", {"x": x}, stream=self.tape.new_stream()), "relu"
        if name == "log" and a == 0 and (below := self._softmaxes.get(recorded(x).source)):
            scores, classes = below  # a probability can round to 0, and its logarithm would be infinite
            logarithms = self.tape.add("pixel_softmax", scores.size, {"x": scores}, classes=classes, logarithm=True)
            return replace(recorded(x), source=logarithms)
        y = self._elementwise("neuron", {"x": x}, kind=name, a=a, b=b, c=c)
        self.tape.ops[-1].differentiable = name != "sign"
        return y

    def dropout(self, x: Value, keep: float, scale: float) -> Value:
        return self._elementwise("dropout", {"x": x}, stream=self.tape.new_stream(), keep=keep, scale=scale)

    def drop_cases(self, x: Value, keep: float, scale: float) -> Value:
        draws = {"stream": self.tape.new_stream(), "whole_cases": True}
        return self._elementwise("dropout", {"x": x}, **draws, keep=keep, scale=scale)

    def weighted_sum(self, inputs: Sequence[Value], coefficients: Sequence[float]) -> Value:
        total, alpha = inputs[0], coefficients[0]
        for x, beta in zip(inputs[1:], coefficients[1:], strict=True):
            total, alpha = self._elementwise("combine", {"a": total, "b": x}, kind="sum", alpha=alpha, beta=beta), 1
        return total if alpha == 1 else self._elementwise("combine", {"a": total}, kind="sum", alpha=alpha)

    def maximum(self, inputs: Sequence[Value]) -> Value:
        largest = inputs[0]
        for x in inputs[1:]:
            largest = self._elementwise("combine", {"a": largest, "b": x}, kind="max")
        return largest

    def product(self, x: Value, y: Value) -> Value:
        return self._elementwise("combine", {"a": x, "b": y}, kind="product")

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """To repeat a value over a window is the gradient of summing it."""
        if x.shape.pixels == 1 and x.shape.channels == shape.channels:
            geometry = {"rows": _all_of(shape.height), "columns": _all_of(shape.width), "channels": shape.channels}
        else:
            geometry = {"rows": ONE_PLACE, "columns": _all_of(shape.channels), "channels": 1, "images": shape.pixels}
        y, args = Tensor(shape.size), {"kind": "sum", "images": 1} | geometry
        self.tape.ops.append(Op("pool_grad", self.tape.layer, {"y": self.tape.image(x)}, {"x": y}, args))
        return _image(shape, y)

    def part(self, x: Value, start: int, size: int) -> Value:
        if isinstance(rows := recorded(x).source, Rows):
            return self.data(rows.matrix, rows.start + start, size)
        reads = {"a": self.tape.laid_out(x, PLANAR)}
        return Recorded(Shape(size), self.tape.add("splice", size, reads, rows=1, start=start))

    def recall(self, slot: Slot, size: int) -> Value:
        x, reads = Tensor(size), {"memory": self.state.memory(slot, size, self.training)}
        self.tape.ops.append(Op("recall", self.tape.layer, reads, {"x": x}, differentiable=False))
        return Recorded(Shape(size), x)

    def remember(self, slot: Slot, x: Value) -> None:
        reads, memory = {"x": self.tape.laid_out(x, PLANAR)}, self.state.memory(slot, x.shape.size, self.training)
        self.tape.ops.append(Op("remember", self.tape.layer, reads, {"memory": memory}, differentiable=False))

    def constant(self, x: Value) -> Value:
        y = self._elementwise("combine", {"a": x}, kind="sum", alpha=1.0)
        self.tape.ops[-1].differentiable = False
        return y

    def concat(self, inputs: Sequence[Value]) -> Value:
        if len({(x.shape.height, x.shape.width) for x in inputs}) > 1:
            inputs = [self.view(x, Shape(x.shape.size)) for x in inputs]
        if len(inputs) == 1:
            return inputs[0]
        left, right = self.concat(inputs[: len(inputs) // 2]), self.concat(inputs[len(inputs) // 2 :])
        shape = replace(left.shape, channels=left.shape.channels + right.shape.channels)
        reads = {"a": self.tape.image(left), "b": self.tape.image(right)}
        return _image(shape, self.tape.add("splice", shape.size, reads, rows=shape.pixels, start=0))

    def _pool(self, x: Value, kind: PoolKind, shape: Shape, **geometry: Any) -> Value:
        return _image(shape, self.tape.add("pool", shape.size, {"x": self.tape.image(x)}, kind=kind, **geometry))

    def pool(self, x: Value, kind: PoolKind, rows: Windows, columns: Windows) -> Value:
        shape = Shape(x.shape.channels, rows.count, columns.count)
        down, across = sliding(rows, x.shape.height), sliding(columns, x.shape.width)
        return self._pool(x, kind, shape, rows=down, columns=across, images=1, channels=shape.channels)

    def pool_channels(self, x: Value, kind: PoolKind, channels: Windows) -> Value:
        """Each pixel's channels are pooled as a one-row image."""
        shape = replace(x.shape, channels=channels.count)
        across = sliding(channels, x.shape.channels)
        return self._pool(x, kind, shape, rows=ONE_PLACE, columns=across, images=shape.pixels, channels=1)

    def cross_map_norm(self, x: Value, size: int, blocked: bool, floor: float, scale: float, power: float) -> Value:
        channels = x.shape.channels
        window = {"channels": channels, "size": min(size, 2 * channels), "blocked": blocked}
        reads = {"x": self.tape.image(x)}
        return _image(
            x.shape, self.tape.add("cross_norm", x.shape.size, reads, **window, floor=floor, scale=scale, power=power)
        )

    def map_axis(self, x: Value, axis: Axis, mapping: AxisMap) -> Value:
        shape = replace(x.shape, **{axis: mapping.size})
        outer, inner = {
            "height": (1, shape.width * shape.channels),
            "width": (shape.height, shape.channels),
            "channels": (shape.pixels, 1),
        }[axis]
        source, y = self.tape.image(x), Tensor(shape.size)
        self.tape.ops.append(axis_map_op(self.tape.layer, source, y, mapping, outer, inner))
        return _image(shape, y)

    def random_scale(self, x: Value, side: int, max_scale: float) -> Value:
        shape, stored = Shape(x.shape.channels, side, side), x.shape.width
        geometry = {"channels": shape.channels, "x_side": stored, "y_side": side}
        sizes = min(stored, stored - math.floor(stored / max_scale) + 1)
        reads = {"x": self.tape.image(x)}
        y = self.tape.add("random_scale", shape.size, reads, **geometry, sizes=sizes, stream=self.tape.new_stream())
        self.tape.ops[-1].differentiable = False
        return _image(shape, y)

    def softmax(self, x: Value, per_pixel: bool = False) -> Value:
        shape = x.shape
        if per_pixel and shape.pixels > 1:
            scores, classes = self.tape.image(x), shape.channels
            y = _image(shape, self.tape.add("pixel_softmax", shape.size, {"x": scores}, classes=classes))
        else:
            scores, classes = self.tape.laid_out(x, PLANAR), shape.size
            y = Recorded(shape, self.tape.add("softmax", shape.size, {"x": scores}))
        self._softmaxes[y.source] = scores, classes
        return y

    def total(self, x: Value) -> Value:
        """Two pools, the first over long rows: that fills vectors and threads, and keeps each sum short."""
        pixels, channels = x.shape.pixels, x.shape.channels
        width = next(count for count in range(math.isqrt(pixels), 0, -1) if pixels % count == 0)
        sums = self.tape.image(x)
        for rows, size in (pixels // width, width * channels), (width, channels):
            if rows > 1:
                geometry = {"rows": _all_of(rows), "columns": ONE_PLACE, "images": 1, "channels": size}
                sums = self.tape.add("pool", size, {"x": sums}, kind="sum", **geometry)
        return Recorded(Shape(channels), sums)

    def by_label(self, use: LabelUse, labels: LabelMap, x: Value | None, weights: Sequence[float] = ()) -> Value:
        reads = {"targets": self.tape.laid_out(labels.numbers, PLANAR)}
        if x is not None:
            reads["x"] = self.tape.image(self.view(x, labels.plane if use == "spread" else labels.shape))
        if weights:
            reads["class_weights"] = constant(np.array(weights, float))
        shape = labels.shape if use in ("spread", "kept") else labels.plane
        args = {"kind": use, "classes": labels.shape.channels, "ignored": labels.ignored}
        y = self.tape.add("by_label", shape.size, reads, **args)
        self.tape.ops[-1].differentiable = x is not None and use != "wrong"
        return _image(shape, y)

    def cost(
        self,
        kind: CostKind,
        targets: Value | None,
        x: Value,
        coeff: float,
        topk: int = 1,
        positive_weight: float = 1.0,
        smoothing: float = 0.0,
        class_weights: Sequence[float] = (),
        weigh_first: bool = False,
        gamma: float = 0.0,
    ) -> None:
        if targets is None:
            reads = {"x": self.tape.aligned([x])[0][0]}
        else:
            rows = recorded(targets).source
            if kind == "logreg" and isinstance(rows, Rows) and rows.matrix in self.mixed:
                targets = self.data(rows.matrix, 0, 3)
            reads = {"x": self.tape.laid_out(x, PLANAR), "targets": self.tape.laid_out(targets, PLANAR)}
        if class_weights:
            reads["class_weights"] = constant(np.array(class_weights, float))
        values = {"logreg": 3, "crossent": 2, "bce": 3, "dce": 2 + 3 * x.shape.size, "sum2": 1, "given": x.shape.size}
        args = {"coeff": coeff, "topk": topk, "positive_weight": positive_weight, "smoothing": smoothing}
        if weigh_first:
            args["weigh_first"] = True
        if gamma:
            args["gamma"] = gamma
        self.tape.add("cost", values[kind], reads, kind=kind, **args)
