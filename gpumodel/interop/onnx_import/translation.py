"""From a graph's nodes to layers, one node or one formula at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from onnx import TensorProto

from gpumodel.interop.onnx_import import windows
from gpumodel.interop.onnx_import.formulas import FormulaSearch, find_neuron, find_norm
from gpumodel.interop.onnx_import.graph import Graph, Node, Values
from gpumodel.interop.onnx_import.names import wished_name
from gpumodel.interop.onnx_import.operators import ELEMENTWISE, MOVES, NORMS, REDUCTIONS, REORDERINGS, RESHAPES
from gpumodel.interop.onnx_import.sketch import PADDING, Draft, Inexpressible, Places, Sketch, View, short
from gpumodel.net import Shape

_POOLS = {
    "GlobalAveragePool": "avg",
    "ReduceMean": "avg",
    "GlobalMaxPool": "max",
    "ReduceMax": "max",
    "ReduceSum": "sum",
}
_IN_TRAINING = "is in training mode; put the model into evaluation mode before you export it"


class Translation:
    """Adds to a sketch the layers that lead from the tensor `start`, which is `image`, to any other."""

    def __init__(self, graph: Graph, sketch: Sketch, start: str, image: View) -> None:
        self._graph, self._sketch = graph, sketch
        self._views = {start: image}
        self._order = {node: place for place, node in enumerate(graph.nodes)}
        self._due: set[Node] = set()  # for the tensor at hand, less those that a formula has stood for
        self._rules: dict[str, Callable[[Node], View | None]] = {
            **dict.fromkeys(RESHAPES, self._reshape),
            **dict.fromkeys(MOVES, self._move),
            **dict.fromkeys(("Add", "Sub", "Sum"), self._sum),
            **dict.fromkeys(("Mul", "Div"), self._product),
            **dict.fromkeys(("Max", "Min", "Clip", "HardSigmoid"), self._limit),
            **dict.fromkeys(("Gemm", "MatMul"), self._dense),
            **dict.fromkeys(
                ("AveragePool", "MaxPool"), lambda node: windows.pool(graph, sketch, node, self._first(node))
            ),
            **dict.fromkeys(_POOLS, self._reduce),
            "BatchNormalization": self._batch_norm,
            "Concat": self._concat,
            "Conv": lambda node: windows.convolution(graph, sketch, node, self._first(node)),
            "Dropout": self._dropout,
            "LRN": self._response_norm,
            "PRelu": self._learnt_slopes,
            "Softmax": self._softmax,
            "Transpose": self._transpose,
        }

    def nodes_for(self, tensor: str) -> list[Node]:
        """Gives the nodes that a tensor needs and that have no layer yet, in order."""
        found, waiting = set[Node](), [tensor]
        while waiting:
            if (name := waiting.pop()) not in self._views and (node := self._graph.writers[name]) not in found:
                found.add(node)
                waiting += self._graph.varying(node)
        return sorted(found, key=self._order.__getitem__)

    def view_of(self, tensor: str) -> View:
        nodes = self.nodes_for(tensor)
        self._due = set(nodes)
        for node in nodes:
            if node in self._due:
                self._translate(node)
        return self._views[tensor]

    def bind(self, tensor: str, view: View) -> None:
        self._views[tensor] = view

    def _translate(self, node: Node) -> None:
        self._sketch.name = wished_name(node)
        try:
            if self._as_formula(node):
                return
            if node.operator in NORMS:
                raise Inexpressible("is no layer norm or group norm with one weight and bias for each channel")
            if node.operator not in self._rules:
                raise Inexpressible("is no neuron that gpumodel has, nor part of one or of a normalisation")
            if (view := self._rules[node.operator](node)) is not None:
                self._views[node.output] = view
        except Inexpressible as problem:
            raise node.unfit(str(problem)) from None

    def _as_formula(self, node: Node) -> bool:
        if node.operator not in ELEMENTWISE | REDUCTIONS | NORMS:
            return False
        source = self._graph.varying(node)[0]
        # tf2onnx may give each branch of a formula a transpose of its own.
        while (writer := self._graph.writers.get(source)) in self._due and writer and writer.operator in REORDERINGS:
            source = writer.inputs[0]
        given = FormulaSearch(self._graph, self._due, node, source), self._sketch, self._views[source]
        if not (found := find_norm(*given) or find_neuron(*given)):
            return False
        view, formula = found
        self._views[formula.result] = view
        self._due.difference_update(formula.own_nodes)
        return True

    def _first(self, node: Node) -> View:
        if node.inputs[0] not in self._views:
            raise Inexpressible("applies the image to fixed numbers, where a layer does the reverse")
        return self._views[node.inputs[0]]

    # Nodes that only move values

    def _transpose(self, node: Node) -> View:
        x = self._first(node)
        return View(x.layer, x.places.transpose(node.attribute("perm")))

    def _reshape(self, node: Node) -> View:
        x, types = self._first(node), self._graph.types
        if node.operator == "Cast" and types[node.output] not in (TensorProto.FLOAT, types[node.inputs[0]]):
            raise Inexpressible("turns values into another type than float32")
        shape = self._graph.shapes[node.output]
        if x.places.ndim == 4 != len(shape):  # a slice of an image is plainest while it still is one
            with suppress(Inexpressible):
                x = self._sketch.whole(x)
        return View(x.layer, x.places.reshape(shape))

    def _move(self, node: Node) -> None:
        """Has the runtime move the places. They count from 1 there, so that a padding's zeros stand out."""
        x, graph = self._first(node), self._graph
        if node.operator == "Pad":
            filling = graph.operand(node, 2, node.attribute("value", 0))
            if node.attribute("mode", b"constant") != b"constant" or np.any(filling):
                raise Inexpressible("pads with something other than zeros")
        if graph.varying(node) != node.inputs[:1]:
            raise Inexpressible("picks values by what is in the image")
        outputs = list(node.proto.output)
        results = graph.evaluate([node], {node.inputs[0]: (x.places - PADDING).astype(np.float32)}, outputs)
        for name, counted in zip(outputs, results, strict=True):
            self._views[name] = View(x.layer, counted.astype(np.int32) + PADDING)

    def _concat(self, node: Node) -> View:
        parts = self._operands(node)
        if len(parts) == 1:
            return parts[0]
        shapes = [part.layer.shape for part in parts]
        if len({(shape.height, shape.width) for shape in shapes}) == 1:
            shape = Shape(sum(shape.channels for shape in shapes), shapes[0].height, shapes[0].width)
        else:
            shape = Shape(sum(shape.size for shape in shapes))
        starts = np.cumsum([0, *(shape.size for shape in shapes[:-1])]).tolist()
        places = [part.places + start for part, start in zip(parts, starts, strict=True)]
        layer = self._sketch.add("concat", [part.layer for part in parts], shape)
        return View(layer, np.concatenate(places, node.attribute("axis")))

    # Value by value

    def _operands(self, node: Node) -> list[View]:
        if self._graph.varying(node) != node.inputs:
            raise Inexpressible("joins fixed values to those that come from the image")
        return [self._sketch.whole(self._views[name]) for name in node.inputs]

    def _joined(self, kind: str, parts: Sequence[View], **keys: object) -> View:
        if not all(np.array_equal(part.places, parts[0].places) for part in parts):
            raise Inexpressible("joins tensors whose shapes or orders differ")
        layers = [part.layer for part in parts]
        shape = next((layer.shape for layer in layers if layer.shape.pixels > 1), layers[0].shape)
        return View(self._sketch.add(kind, layers, shape, **keys), parts[0].places)

    def _with_constant(self, node: Node) -> tuple[View, Values, bool] | None:
        """For a node with one fixed operand: the other, that one, and whether it comes first."""
        if len(node.inputs) != 2 or len(varying := self._graph.varying(node)) != 1:
            return None
        x, is_first = self._views[varying[0]], node.inputs[0] != varying[0]
        places = np.broadcast_to(x.places, self._graph.shapes[node.output])
        return View(x.layer, places), self._graph.operand(node, int(not is_first)).astype(float), is_first

    def _sum(self, node: Node) -> View:
        sign = -1 if node.operator == "Sub" else 1
        if found := self._with_constant(node):
            x, constant, is_first = found
            return self._sketch.affine(x, sign, constant) if is_first else self._sketch.affine(x, 1, sign * constant)
        return self._joined("eltsum", self._operands(node), **({"coeffs": "1,-1"} if sign < 0 else {}))

    def _product(self, node: Node) -> View:
        found, divides = self._with_constant(node), node.operator == "Div"
        if divides and (not found or found[2] or not found[1].all()):
            raise Inexpressible("divides by 0, or by values from the image outside any normalisation that gpumodel has")
        if found:
            return self._sketch.affine(found[0], 1 / found[1] if divides else found[1], 0)
        factors = (self._sketch.whole(_unrepeated(self._views[name])) for name in node.inputs)
        small, large = sorted(factors, key=lambda view: view.places.size)
        if small.places.size == large.places.size:
            return self._joined("eltprod", [small, large])
        shape, sides = large.layer.shape, self._graph.shapes[node.output]
        channels, pixels = np.divmod(large.places, shape.pixels)
        wanted = {Shape(1, shape.height, shape.width): pixels, Shape(shape.channels): channels}.get(small.layer.shape)
        if wanted is None or not np.array_equal(np.broadcast_to(small.places, sides), wanted):
            raise Inexpressible("multiplies by a tensor with neither one value for each channel nor one for each pixel")
        return View(self._sketch.add("eltprod", [large.layer, small.layer]), large.places)

    def _limit(self, node: Node) -> View:
        """Makes any ramp of a rectifier between two lines."""
        operator, graph, sketch = node.operator, self._graph, self._sketch
        if operator == "Max" and graph.varying(node) == node.inputs:
            return self._joined("eltmax", self._operands(node))
        if operator == "HardSigmoid":
            line = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
            return sketch.neuron(self._sketch.affine(self._first(node), *line), "brelu", 1)
        if operator == "Clip":
            x = self._first(node)
            low = float(np.ravel(graph.operand(node, 1, node.attribute("min", -math.inf)))[0])
            high = float(np.ravel(graph.operand(node, 2, node.attribute("max", math.inf)))[0])
        elif (found := self._with_constant(node)) and found[1].size == 1:
            x, bound = found[0], found[1].item()
            low, high = (bound, math.inf) if operator == "Max" else (-math.inf, bound)
        else:
            raise Inexpressible("has a bound that is not one number")
        has_low, has_high = (abs(bound) < np.finfo(np.float32).max for bound in (low, high))
        if has_low:
            ramp = ("brelu", (high - low,)) if has_high else ("relu", ())
            return self._sketch.affine(sketch.neuron(self._sketch.affine(x, 1, -low), ramp[0], *ramp[1]), 1, low)
        return self._sketch.affine(sketch.neuron(self._sketch.affine(x, -1, high), "relu"), -1, high) if has_high else x

    def _learnt_slopes(self, node: Node) -> View:
        """PReLU is `relu(x) + slopes * min(x, 0)`."""
        x = self._sketch.whole(self._first(node))
        above, below = self._sketch.neuron(x, "relu"), self._sketch.neuron(self._sketch.affine(x, -1, 0), "relu")
        sloped = self._sketch.per_channel("scale", below, weights=self._graph.operand(node, 1))
        return self._joined("eltsum", [above, sloped], coeffs="1,-1")

    def _dropout(self, node: Node) -> View:
        if np.any(self._graph.operand(node, 2, False)) or any(self._graph.readers[n] for n in node.proto.output[1:]):
            raise Inexpressible(_IN_TRAINING)
        x = self._sketch.whole(self._first(node))
        layer = self._sketch.add("dropout", [x.layer])
        layer.parameters = {"keep": round(1 - float(self._graph.operand(node, 1, node.attribute("ratio", 0.5))), 6)}
        return View(layer, x.places)

    def _softmax(self, node: Node) -> View:
        if not spans_the_case(self._graph, node):
            raise Inexpressible("does not take all the values of a case together")
        x = self._sketch.whole(self._first(node))
        return View(self._sketch.add("softmax", [x.layer]), x.places)

    # Layers

    def _batch_norm(self, node: Node) -> View:
        if node.attribute("training_mode") or any(node.proto.output[1:]):
            raise Inexpressible(_IN_TRAINING)
        x, keys = self._first(node), ("weights", "biases", "mean", "variance")
        sides = (-1, *[1] * (x.places.ndim - 2))
        arrays = {key: self._graph.operand(node, index).reshape(sides) for index, key in enumerate(keys, 1)}
        y = self._sketch.per_channel("batchnorm", x, **arrays)
        if (epsilon := short(node.attribute("epsilon", 1e-5))) != 1e-5:
            y.layer.keys["epsilon"] = epsilon
        return y

    def _response_norm(self, node: Node) -> View:
        if (size := node.attribute("size")) % 2 == 0:
            raise Inexpressible("has a window of even size")
        scale, power = short(node.attribute("alpha", 1e-4)), short(node.attribute("beta", 0.75))
        layer = self._sketch.add("cmrnorm", [self._sketch.image(self._first(node))], size=size, scale=scale, pow=power)
        layer.parameters = {"minDiv": short(node.attribute("bias", 1))}
        return View.of(layer)

    def _reduce(self, node: Node) -> None:
        x, method = self._sketch.whole(self._first(node)), _POOLS[node.operator]
        groups = self._grouped(node, x.places[..., None])
        shape, last = x.layer.shape, node
        if groups.shape[-1] != shape.pixels and (second := self._graph.only_reader(node.output, node.operator)):
            groups, last = self._grouped(second, groups), second  # as in x.mean(3).mean(2)
            self._due.discard(second)
        channels, pixels = np.divmod(groups, shape.pixels)
        if groups.shape[-1] == shape.pixels and not np.ptp(channels, axis=-1).any():
            keys = {"pool": "avg", "sum": True} if method == "sum" else {"pool": method}
            pooled = self._sketch.add("pool", [x.layer], Shape(shape.channels), **keys, **{"global": True})
            return self.bind(last.output, View(pooled, channels[..., 0]))
        if groups.shape[-1] == shape.channels and not np.ptp(pixels, axis=-1).any():
            return self.bind(last.output, View(self._over_channels(x.layer, method), pixels[..., 0]))
        raise Inexpressible("reduces neither all pixels of each channel nor all channels of each pixel")

    def _grouped(self, node: Node, groups: Places) -> Places:
        """The last axis lists the places that each value comes from, before the reduction and after it."""
        rank = groups.ndim - 1
        axes = range(2, rank) if node.operator.startswith("Global") else node.attribute("axes", ())
        axes = [int(axis) % rank for axis in np.ravel(self._graph.operand(node, 1, axes))]
        if not axes and not node.attribute("noop_with_empty_axes"):
            axes = list(range(rank))
        return np.moveaxis(groups, axes, range(rank - len(axes), rank)).reshape(*self._graph.shapes[node.output], -1)

    def _over_channels(self, source: Draft, method: str) -> Draft:
        channels, shape = source.shape.channels, Shape(1, source.shape.height, source.shape.width)
        if method == "max":
            return self._sketch.add("cmpool", [source], shape, pool="max", size=channels, stride=channels)
        layer = self._sketch.add("conv", [source], shape, filters=1, filterSize=1, frozen=True)
        layer.arrays = {"weights": np.full((channels, 1), 1 / channels if method == "avg" else 1.0)}
        return layer

    def _dense(self, node: Node) -> View:
        x, weights = self._sketch.whole(self._first(node)), self._graph.operand(node, 1)
        if weights.ndim != 2:
            raise Inexpressible("has weights that are no single matrix")
        weights = (weights.T if node.attribute("transB") else weights) * np.float32(node.attribute("alpha", 1))
        rows = (x.places.T if node.attribute("transA") else x.places).reshape(-1, len(weights))
        shape, outputs = x.layer.shape, weights.shape[1]
        channels, pixels = np.divmod(rows, shape.pixels)
        # Rows that are pixels make a convolution, even where this size of image leaves only one.
        is_per_pixel = not (np.ptp(pixels, axis=1).any() or np.ptp(channels, axis=0).any())
        if is_per_pixel and (len(rows) > 1 or x.places.ndim == 4):
            made = Shape(outputs, shape.height, shape.width)
            layer = self._sketch.add("conv", [x.layer], made, filters=outputs, filterSize=1)
            order, places = channels[0], pixels[:, :1] + shape.pixels * np.arange(outputs)
        elif len(rows) == 1:
            layer = self._sketch.add("fc", [x.layer], Shape(outputs), outputs=outputs)
            order, places = rows[0], np.arange(outputs)
        else:
            raise Inexpressible("multiplies neither all values of a case nor the channels of each pixel")
        layer.arrays = {"weights": weights[np.argsort(order)]}
        y = View(layer, places.reshape(self._graph.shapes[node.output]))
        return self._sketch.affine(y, 1, self._graph.operand(node, 2, 0.0) * node.attribute("beta", 1))


def spans_the_case(graph: Graph, softmax: Node) -> bool:
    """Before opset 13, a softmax took all axes from its own on."""
    shape, is_old = graph.shapes[softmax.output], graph.opset < 13
    axis = softmax.attribute("axis", 1 if is_old else -1)
    return bool(math.prod(shape) == (math.prod(shape[axis:]) if is_old else shape[axis]))


def _unrepeated(x: View) -> View:
    """Undoes an Expand, since a product repeats its smaller input by itself."""
    places = x.places
    for axis in range(places.ndim):
        if (places == (first := places.take([0], axis))).all():
            places = first
    return View(x.layer, places)
