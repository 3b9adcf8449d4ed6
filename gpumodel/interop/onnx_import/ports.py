"""A model's two ends: how it takes an image, and what kind of answer it gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from gpumodel.interop.onnx_import.graph import MOST_VALUES, Graph, Node, Sides, Values
from gpumodel.interop.onnx_import.operators import ELEMENTWISE, RESHAPES
from gpumodel.interop.onnx_import.source import Unfit
from gpumodel.interop.onnx_import.translation import spans_the_case
from gpumodel.net import Shape
from gpumodel.net.errors import listed, quoted
from providers.sides import picture_size_text
from providers.tasks import CLASSES, LABELS


@dataclass(frozen=True)
class ImageInput:
    name: str
    dtype: int
    batch: int | None  # if the model fixes it
    shape: Shape
    rank: int  # 4; or 3 for grey images without an axis of channels, or 2 for vectors
    channels_last: bool

    def arranged(self, planar: Values) -> Values:
        """Brings (cases, channels, height, width) into the model's own layout."""
        if self.rank == 4:
            return planar.transpose(0, 2, 3, 1) if self.channels_last else planar
        return planar[:, 0] if self.rank == 3 else planar[:, :, 0, 0]

    @property
    def sides(self) -> Sides:
        shape = self.batch or 1, self.shape.channels, self.shape.height, self.shape.width
        return self.arranged(np.broadcast_to(False, shape)).shape


def image_input(model: ModelProto, nodes: Sequence[NodeProto], size: tuple[int, int] | None) -> ImageInput:
    """`size` is the height and width that the user gave."""
    read = {name for node in nodes for name in node.input} - {tensor.name for tensor in model.graph.initializer}
    inputs = [given for given in model.graph.input if given.name in read]
    if len(inputs) != 1:
        names = listed([quoted(given.name) for given in inputs], 5) or "none"
        raise Unfit(f"has {len(inputs)} inputs ({names}). Give a classifier, which takes only images.")
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.UINT8):
        kind = helper.tensor_dtype_to_string(tensor.elem_type).partition(".")[2].lower()
        raise Unfit(f"takes {kind} values. Export it in float32.")
    if (rank := len(tensor.shape.dim)) not in (2, 3, 4):
        raise Unfit(f"has an input of {rank} axes. Give a model that takes a batch of two-dimensional images.")
    batch, *sides = (side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim)
    channels_last = rank == 4 and _has_channels_last(nodes, name, sides)
    planar = {2: [*sides, 1, 1], 3: [1, *sides], 4: [sides[-1], *sides[:2]] if channels_last else sides}[rank]
    channels, height, width = planar
    if size and any(own not in (None, given) for own, given in zip((height, width), size, strict=True)):
        raise Unfit(f"takes only images of {picture_size_text(height or 'any', width or 'any')}. Leave out --size.")
    height, width = size or (height, width)
    if not (height and width):
        raise Unfit("leaves the size of its images open. Give the size that it was trained on, such as --size 224.")
    if not channels:
        raise Unfit("leaves the number of channels open. Export it with that axis fixed.")
    if channels * height * width > MOST_VALUES or (batch or 1) * channels * height * width > 4 * MOST_VALUES:
        raise Unfit(
            f"takes {batch or 1:,} images of {picture_size_text(height, width)} with {channels:,} channels at once, "
            f"and the limits are {MOST_VALUES:,} values in one and four times that in all. "
            "Export it for fewer or smaller images."
        )
    return ImageInput(name, tensor.elem_type, batch, Shape(channels, height, width), rank, channels_last)


def _has_channels_last(nodes: Sequence[NodeProto], image: str, sides: Sequence[int | None]) -> bool:
    """Goes by the first node that cares, or else takes the shorter axis for the channels."""
    unmoved = {image}
    for node in nodes:
        if not unmoved.intersection(node.input):
            continue
        if node.op_type in ("Conv", "BatchNormalization", "AveragePool", "MaxPool"):
            return False
        if node.op_type == "Transpose" and Node(node).attribute("perm") == [0, 3, 1, 2]:
            return True
        if node.op_type in ELEMENTWISE | {"Cast", "Identity", "Pad"}:
            unmoved.update(node.output)
    return (sides[2] or math.inf) < (sides[0] or math.inf)


@dataclass(frozen=True)
class Answer:
    scores: str  # the tensor before any softmax or sigmoid
    task: str
    last_operator: str | None  # Softmax, LogSoftmax or Sigmoid


def find_answer(graph: Graph, output: str) -> Answer:
    if output not in graph.writers:
        raise Unfit(f"does not compute its output {quoted(output)} from the image. Give a classifier.")
    last = _before_reshapes(graph, output)
    operator = last.operator
    if operator == "Log" and (inner := _before_reshapes(graph, last.inputs[0])).operator == "Softmax":
        last, operator = inner, "LogSoftmax"
    if operator in ("Softmax", "LogSoftmax") and spans_the_case(graph, last):
        return Answer(last.inputs[0], CLASSES, operator)
    if operator == "Sigmoid":
        return Answer(last.inputs[0], LABELS, operator)
    return Answer(output, CLASSES if math.prod(graph.shapes[output]) > 1 else LABELS, None)


def _before_reshapes(graph: Graph, tensor: str) -> Node:
    node = graph.writers.get(tensor) or graph.readers[tensor][0]
    while (
        node.operator in RESHAPES and graph.types[node.output] == TensorProto.FLOAT and node.inputs[0] in graph.writers
    ):
        node = graph.writers[node.inputs[0]]
    return node
