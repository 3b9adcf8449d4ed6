"""A model's graph for one case of one size: every shape is known, and all that needs no image is computed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper, numpy_helper, shape_inference

from gpumodel.interop.onnx_import.operators import SIZES, title
from gpumodel.interop.onnx_import.source import Unfit, opset_of
from gpumodel.text import one_line

Values = NDArray[Any]
Sides = tuple[int, ...]

MOST_VALUES = 2**24  # in a tensor, for one case; float32 counts exactly up to here
MOST_VALUES_IN_ALL = 2**30  # over all tensors of one case, and in one tensor of a fixed batch
LARGEST_SHAPE_OPERAND = 64  # values; shape inference is shown only constants as small as this
EXACT_POOLS_OPSET = 22  # the shape inference of earlier ones counts a last window that no runtime computes
_SMALLER = "Give a smaller model, or export it for smaller images."


@dataclass(frozen=True, eq=False)
class Node:
    proto: NodeProto

    @property
    def operator(self) -> str:
        return str(self.proto.op_type)

    @property
    def inputs(self) -> list[str]:
        return list(self.proto.input)

    @property
    def output(self) -> str:
        return str(self.proto.output[0])

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name), default)

    def unfit(self, problem: str, cure: str = "Export a model without it.") -> Unfit:
        return Unfit(f"cannot be imported: its {one_line(self.operator)} (node {title(self.proto)}) {problem}. {cure}")


def run_model(model: ModelProto, feeds: Mapping[str, Values], outputs: Sequence[str]) -> list[Values]:
    """Runs a model in ONNX Runtime as it is written, since an optimiser's fusions are not all exact."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return list(session.run(outputs, feeds))
    except Exception as error:  # its errors have no other common base
        raise Unfit(f"does not run in ONNX Runtime ({one_line(str(error), 300)}). Export it again.") from error


class Graph:
    """`nodes` are those that depend on the image, in order. `sides` are the input's, with the model's own batch."""

    def __init__(self, model: ModelProto, nodes: Sequence[NodeProto], image: str, dtype: int, sides: Sides) -> None:
        self.opset, self._batch = opset_of(model), sides[0]
        self.nodes: list[Node] = []
        self.constants: dict[str, Values] = {}
        self.shapes: dict[str, Sides] = {image: (1, *sides[1:])}
        self.types = {image: dtype}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.writers: dict[str, Node] = {}
        self._room = MOST_VALUES + 2 * model.ByteSize()  # for computed constants: a few copies of the weights
        self._values = 0
        self._add_all(model.graph, nodes)

    def operand(self, node: Node, index: int, default: Any = None) -> Any:
        """Gives an input that must be constant. One that is left out has the default."""
        name = "".join(node.inputs[index : index + 1])
        if name and name not in self.constants:
            raise node.unfit(f"computes its input {index} from the image, where a layer has fixed numbers")
        return self.constants[name] if name else default

    def varying(self, node: Node) -> list[str]:
        return [name for name in node.inputs if name and name not in self.constants]

    def only_reader(self, name: str, *operators: str) -> Node | None:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and readers[0].operator in operators else None

    def evaluate(self, nodes: Iterable[Node], feeds: Mapping[str, Values], outputs: Sequence[str]) -> list[Values]:
        """Runs some nodes. What they read is in `feeds`, or else is constant."""
        protos = [node.proto for node in nodes]
        given = {name: self.constants[name] for proto in protos for name in proto.input if name in self.constants}
        given |= feeds
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in given.items()}
        inputs = [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in given.items()]
        graph = helper.make_graph(protos, "part", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
        opsets = [helper.make_opsetid("", self.opset)]
        return run_model(helper.make_model_gen_version(graph, opset_imports=opsets), given, outputs)

    def _add_all(self, graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
        for tensor in graph.initializer:
            self._set_constant(tensor.name, numpy_helper.to_array(tensor))
        for proto in nodes:
            self._add(Node(proto))

    def _set_constant(self, name: str, values: Values) -> None:
        self.constants[name], self.shapes[name] = values, values.shape
        self.types[name] = helper.np_dtype_to_tensor_dtype(values.dtype)

    def _add(self, node: Node) -> None:
        outputs = list(filter(None, node.proto.output))
        if any(name and name not in self.shapes for name in node.inputs) or self.shapes.keys() & outputs:
            raise node.unfit("reads what no earlier node gives, or gives it again", "Export the model again.")
        if node.operator == "If":
            return self._add_branch(node)
        if node.operator == "Constant" and (tensor := node.attribute("value")) is not None:
            return self._set_constant(node.output, numpy_helper.to_array(tensor))
        if node.operator in SIZES:
            sides = np.array(self.shapes[node.inputs[0]], np.int64)[node.attribute("start") : node.attribute("end")]
            return self._set_constant(node.output, sides if node.operator == "Shape" else np.array(sides.prod()))
        if node.operator == "CastLike":
            cast = helper.make_node("Cast", node.inputs[:1], outputs, node.proto.name, to=self.types[node.inputs[1]])
            return self._add(Node(cast))
        if node.operator == "Reshape" and self._batch > 1 and self.varying(node):
            node = self._for_one_case(node)
        self._infer_shapes(node)
        largest = max(math.prod(self.shapes[name]) for name in outputs)
        limit = min(MOST_VALUES, MOST_VALUES_IN_ALL // self._batch) if self.varying(node) else self._room
        if largest > limit:
            raise node.unfit(f"gives {largest:,} values, and the limit is {limit:,}", _SMALLER)
        if self.varying(node):
            self._values += sum(math.prod(self.shapes[name]) for name in outputs)
            if self._values > MOST_VALUES_IN_ALL:
                raise node.unfit(f"takes the model past the limit of {MOST_VALUES_IN_ALL:,} values an image", _SMALLER)
            self.nodes.append(node)
            self.writers |= dict.fromkeys(outputs, node)
            for name in set(self.varying(node)):
                self.readers[name].append(node)
            return None
        self._room -= largest
        for name, values in zip(outputs, self.evaluate([node], {}, outputs), strict=True):
            self._set_constant(name, values)
        return None

    def _add_branch(self, node: Node) -> None:
        """PyTorch writes `squeeze` and the like as a choice that depends on a shape."""
        branch = node.attribute("then_branch" if self.operand(node, 0).item() else "else_branch")
        pairs = zip(branch.output, node.proto.output, strict=True)
        results = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs]
        self._add_all(branch, [*branch.node, *results])

    def _for_one_case(self, node: Node) -> Node:
        """Takes a fixed batch size out of a reshape's target."""
        sides, size = self.operand(node, 1).copy(), math.prod(self.shapes[node.inputs[0]])
        is_whole = sides.min() > 0
        if (
            (sides.prod() == size * self._batch and sides[0] % self._batch == 0)
            if is_whole
            else sides[0] == self._batch
        ):
            sides[0] //= self._batch
        proto = NodeProto()
        proto.CopyFrom(node.proto)
        proto.input[1] = f"{node.output}, its shape for one case"
        self._set_constant(proto.input[1], sides)
        return Node(proto)

    def _infer_shapes(self, node: Node) -> None:
        opset = self.opset
        if node.attribute("ceil_mode"):
            opset = max(opset, EXACT_POOLS_OPSET)
        names = list(filter(None, node.inputs))
        types = {name: helper.make_tensor_type_proto(self.types[name], self.shapes[name]) for name in names}
        small = [
            name for name in names if name in self.constants and self.constants[name].size <= LARGEST_SHAPE_OPERAND
        ]
        data = {name: numpy_helper.from_array(self.constants[name]) for name in small}
        try:
            inferred = shape_inference.infer_node_outputs(
                defs.get_schema(node.operator, opset), node.proto, types, data, None, [helper.make_opsetid("", opset)]
            )
        except Exception as error:  # the checker's, the schema's and the inference's have no other common base
            problem = f"does not fit its inputs ({one_line(str(error), 200)})"
            raise node.unfit(problem, "Check --size, or export the model again.") from error
        for name in filter(None, node.proto.output):
            tensor = inferred[name].tensor_type if name in inferred else None
            is_mask = node.operator == "Dropout" and name != node.output
            if is_mask:
                self.shapes[name], self.types[name] = self.shapes[node.output], TensorProto.BOOL
                continue
            if (
                tensor is None
                or not tensor.HasField("shape")
                or not all(s.HasField("dim_value") for s in tensor.shape.dim)
            ):
                raise node.unfit("gives a result whose shape is not known beforehand")
            self.shapes[name], self.types[name] = tuple(side.dim_value for side in tensor.shape.dim), tensor.elem_type
            if min(self.shapes[name], default=1) < bool(self.varying(node)):
                raise node.unfit("leaves nothing of the image", "Give a larger --size.")
