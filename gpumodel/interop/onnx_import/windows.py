"""Convolutions and pools: from ONNX's strides and padding at each edge to a layer's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpumodel.interop.onnx_import.graph import Graph, Node
from gpumodel.interop.onnx_import.operators import REORDERINGS
from gpumodel.interop.onnx_import.sketch import NO_MARGINS, Draft, Inexpressible, Margins, Sketch, View
from gpumodel.net import Shape
from gpumodel.net.builder import Windows
from gpumodel.net.forms import Sides


@dataclass(frozen=True)
class WindowAxis:
    """How windows move along the height or the width."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_same(self) -> bool:
        """Whether these are the windows of `padding=same`."""
        same = Windows.covering(self.length, self.size, self.stride, self.dilation)
        return (same.start, same.count) == (-self.before, self.count)

    def padding(self, rounding: str, is_pool: bool = False) -> int | str | None:
        """Gives the value of `padding=` for these very windows, if there is one."""
        room = self.length + 2 * self.before - self.reach
        steps = room // self.stride if rounding == "floor" else -(-room // self.stride)
        if is_pool:  # none of its windows begins past the image
            steps = min(steps, (self.length - 1 + self.before) // self.stride)
        fits = self.count == 1 + steps
        if self.is_same and not (fits and self.before == self.after):
            return "same"
        return self.before if fits else None


def _axes(graph: Graph, node: Node, sizes: Sequence[int], margins: Margins) -> list[WindowAxis]:
    """`margins` are zeros from earlier nodes, which count as this one's padding."""
    strides, dilations = (node.attribute(name, (1, 1)) for name in ("strides", "dilations"))
    pads, automatic = node.attribute("pads", (0,) * 4), node.attribute("auto_pad", b"NOTSET")
    axes = []
    for index, (zeros_before, zeros_after) in enumerate(margins):
        length, count = (graph.shapes[name][2 + index] for name in (node.inputs[0], node.output))
        axis = WindowAxis(
            length - zeros_before - zeros_after, sizes[index], strides[index], dilations[index], 0, 0, count
        )
        before, after = pads[index::2]
        if automatic.startswith(b"SAME"):
            missing = max(0, (count - 1) * axis.stride + axis.reach - length)
            before = (missing + (automatic == b"SAME_LOWER")) // 2
            after = missing - before
        axes.append(replace(axis, before=before + zeros_before, after=after + zeros_after))
    return axes


def _padded_first(sketch: Sketch, source: Draft, axes: Sequence[WindowAxis]) -> tuple[Draft, list[WindowAxis]]:
    """Makes a layer of padding that no key can state."""
    rows, columns = axes
    padded = sketch.padded(source, ((rows.before, rows.after), (columns.before, columns.after)))
    return padded, [replace(a, length=a.length + a.before + a.after, before=0, after=0) for a in axes]


def _sides(height: object, width: object) -> object:
    return height if height == width else Sides(height, width)


def _differing(keys: Mapping[str, object], **defaults: object) -> dict[str, object]:
    return {key: value for key, value in keys.items() if key not in defaults or value != defaults[key]}


def convolution(graph: Graph, sketch: Sketch, node: Node, x: View) -> View:
    filters, biases, groups = graph.operand(node, 1), graph.operand(node, 2), node.attribute("group", 1)
    source, margins = sketch.image_and_margins(x)
    axes = _axes(graph, node, filters.shape[2:], margins)
    rounding = next((way for way in ("floor", "ceil") if None not in [axis.padding(way) for axis in axes]), None)
    if rounding is None:
        rounding, (source, axes) = "floor", _padded_first(sketch, source, axes)

    rows, columns = axes
    count, channels = len(filters), source.shape.channels
    if groups == channels > 1:
        keys = _differing({"depthwise": True, "filters": count}, filters=channels)
    else:
        keys = _differing({"filters": count // groups, "groups": groups}, groups=1)
    keys |= {"filterSize": _sides(rows.size, columns.size), "stride": _sides(rows.stride, columns.stride)}
    keys |= {"dilation": _sides(rows.dilation, columns.dilation)}
    keys |= {"padding": _sides(rows.padding(rounding), columns.padding(rounding)), "rounding": rounding}
    keys = _differing(keys, rounding="floor", stride=1, dilation=1, padding=0)
    layer = sketch.add("conv", [source], Shape(count, rows.count, columns.count), **keys)
    layer.arrays = {"weights": filters.reshape(count, -1).T} | ({} if biases is None else {"biases": biases})
    return View.of(layer)


def pool(graph: Graph, sketch: Sketch, node: Node, x: View) -> View:
    method = "max" if node.operator == "MaxPool" else "avg"
    if any(graph.readers[name] for name in node.proto.output[1:]):
        raise Inexpressible("also gives the places of its maxima")
    source, margins = sketch.image_and_margins(x)
    sizes, counts_padding = node.attribute("kernel_shape"), method == "avg" and node.attribute("count_include_pad", 0)
    has_own_padding = any(axis.before or axis.after for axis in _axes(graph, node, sizes, NO_MARGINS))
    if method == "avg" and margins != NO_MARGINS and not has_own_padding:
        counts_padding = True
    elif not (counts_padding or (method == "max" and _zeros_never_win(source, margins, sizes, has_own_padding))):
        source, margins = sketch.padded(source, margins), NO_MARGINS
    axes = _axes(graph, node, sizes, margins)
    if counts_padding and len({edge for axis in axes for edge in (axis.before, axis.after)}) > 1:
        source, axes = _padded_first(sketch, source, axes)

    rows, columns = axes
    if any(axis.reach != axis.size for axis in axes):
        raise Inexpressible("has dilated windows")
    is_square = (rows.size, rows.stride) == (columns.size, columns.stride)
    covers_all = all((axis.size, axis.before, axis.count) == (axis.length, 0, 1) for axis in axes)
    # A pool that halves the image may happen to cover a small one, and must still halve a larger.
    halves = is_square and rows.stride == 2 and not graph.only_reader(node.output, *REORDERINGS)
    if covers_all and not halves:
        keys: dict[str, object] = {"global": True}
    elif all((axis.size, axis.stride, axis.count) == (1, 1, axis.length) for axis in axes):
        return View.of(source)  # an adaptive pool whose input has the wanted size
    else:
        padding = _pool_padding(axes, method, counts_padding and rows.before > 0)
        keys = {"sizeX": _sides(rows.size, columns.size), "stride": _sides(rows.stride, columns.stride)} | padding
    shape = Shape(source.shape.channels, rows.count, columns.count)
    return View.of(sketch.add("pool", [source], shape, pool=method, **keys))


def _zeros_never_win(source: Draft, margins: Margins, sizes: Sequence[int], has_own_padding: bool) -> bool:
    """Keras pads its rectified maps with zeros before it pools them, which a pool's own padding does as well."""
    is_rectified = source.neuron is not None and source.neuron.name == "relu"
    return is_rectified and not has_own_padding and max(map(max, margins)) < min(sizes) and margins[0] == margins[1]


def _pool_padding(axes: Sequence[WindowAxis], method: str, counts_padding: bool) -> dict[str, object]:
    rows, columns = axes
    for rounding in "floor", "ceil":
        paddings = [axis.padding(rounding, is_pool=True) for axis in axes]
        if "same" in paddings and rows.is_same and columns.is_same and not counts_padding:
            return {"padding": "same"}
        if all(isinstance(padding, int) for padding in paddings):
            leaves_out = method == "avg" and any(paddings) and not counts_padding
            keys = {"padding": _sides(*paddings), "rounding": rounding, "countPadding": not leaves_out}
            return _differing(keys, padding=0, countPadding=True)
    if (rows.before, rows.count) != (columns.before, columns.count):
        raise Inexpressible("pads the height otherwise than the width")
    return {"start": -rows.before, "outputsX": rows.count}
