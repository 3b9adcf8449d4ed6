"""ONNX, written node by node. It needs no TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpumodel.errors import install_advice
from gpumodel.interop.export.model import DESCRIPTION_FILE, Exportable, ExportError
from gpumodel.interop.export.ops import Operand, Pair, Sliding
from gpumodel.net.builder import Axis
from gpumodel.version import VERSION

try:
    from onnx import NodeProto, TensorProto, ValueInfoProto, checker, helper, numpy_helper
except ImportError as error:
    raise ExportError(f"This needs ONNX ({error}). {install_advice('onnx')}") from error

OPSET, IR_VERSION = 13, 7  # the oldest that serve, so that old runtimes load the file too


class OnnxOps:
    """Collects the nodes of an ONNX graph, in which a tensor is its name."""

    layout: tuple[Axis, Axis, Axis] = ("channels", "height", "width")

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def _constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        name = f"constant:{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def apply(self, name: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x, np.float32) for x in operands]
        output = f"{name}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [output], output, **attributes))
        return output

    def constant(self, values: NDArray[Any]) -> str:
        return self._constant(values, np.float32)

    def to_float(self, x: str) -> str:
        return self.apply("Cast", x, to=TensorProto.FLOAT)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.apply("Reshape", x, self._constant(shape))

    def transpose(self, x: str, order: Sequence[int]) -> str:
        return self.apply("Transpose", x, perm=order)

    def concat(self, inputs: Sequence[str], axis: int) -> str:
        return self.apply("Concat", *inputs, axis=axis)

    def cut(self, x: str, axis: int, places: range) -> str:
        return self.apply("Slice", x, *(self._constant([n]) for n in (places.start, places.stop, axis, places.step)))

    def gather(self, x: str, axis: int, places: NDArray[Any]) -> str:
        return self.apply("Gather", x, self._constant(places, np.int32), axis=axis)

    def pad(self, x: str, margins: Sequence[Pair]) -> str:
        return self.apply("Pad", x, self._constant(np.transpose(margins).ravel()))

    def total(self, x: str, axis: int) -> str:
        return self.apply("ReduceSum", x, self._constant([axis]), keepdims=0)

    def softmax(self, x: str) -> str:
        return self.apply("Softmax", x, axis=-1)

    def gelu(self, x: str) -> str:
        doubled = self.apply("Mul", x, self.apply("Add", self.apply("Erf", self.apply("Div", x, 2**0.5)), 1.0))
        return self.apply("Mul", doubled, 0.5)

    def dense(self, x: str, weights: str, bias: NDArray[Any] | None) -> str:
        return self.apply("MatMul", x, weights) if bias is None else self.apply("Gemm", x, weights, bias)

    def convolve(self, x: str, filters: NDArray[Any], bias: NDArray[Any] | None, sliding: Sliding, groups: int) -> str:
        arrays = [filters.transpose(3, 0, 1, 2), *([] if bias is None else [bias])]
        return self.apply("Conv", x, *arrays, **_attributes(sliding), dilations=sliding.dilations, group=groups)

    def max_pool(self, x: str, sliding: Sliding) -> str:
        return self.apply("MaxPool", x, **_attributes(sliding))

    def average_pool(self, x: str, sliding: Sliding) -> str:
        return self.apply("AveragePool", x, **_attributes(sliding), count_include_pad=1)


def _attributes(sliding: Sliding) -> dict[str, Sequence[int]]:
    (top, bottom), (left, right) = sliding.margins
    return {"kernel_shape": sliding.sizes, "strides": sliding.strides, "pads": (top, left, bottom, right)}


def _port(name: str, dtype: str, sides: Sequence[int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["cases", *sides])


def write_onnx(model: Exportable, path: Path) -> None:
    ops = OnnxOps()
    results = model.compute(ops, {given.name: given.name for given in model.inputs.values()})
    ops.nodes += [helper.make_node("Identity", [tensor], [name]) for name, tensor in results.items()]
    inputs = [_port(given.name, given.dtype, given.sides) for given in model.inputs.values()]
    outputs = [_port(name, "float32", [model.shape_of(name).size]) for name in results]
    written = helper.make_model(
        helper.make_graph(ops.nodes, "net", inputs, outputs, ops.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="gpumodel",
        producer_version=VERSION,
    )
    helper.set_model_props(written, {DESCRIPTION_FILE: model.description()})
    checker.check_model(written)
    path.write_bytes(written.SerializeToString())
