"""ONNX, written node by node. It needs no TensorFlow."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpumodel.errors import install_advice
from gpumodel.interop.export.layer_notes import LAYERS_ENTRY
from gpumodel.interop.export.model import DESCRIPTION_FILE, Exportable, ExportError, Runner
from gpumodel.interop.export.ops import Grid, Operand, Pair, Sliding, WeightGrid
from gpumodel.net.builder import Axis
from gpumodel.version import VERSION
from providers.cores import usable_cores

try:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, checker, helper, numpy_helper
except ImportError as error:
    raise ExportError(f"This needs ONNX ({error}). {install_advice('onnx')}") from error

OPSET, IR_VERSION = 13, 7  # the oldest that serve, so that old runtimes load the file too


class OnnxOps:
    """Collects the nodes of an ONNX graph, in which a tensor is its name."""

    layout: tuple[Axis, Axis, Axis] = ("channels", "height", "width")

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.layer_notes: list[dict[str, Any]] = []

    def _constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        name = f"constant:{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def apply(self, name: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x, np.float32) for x in operands]
        output = f"{name}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [output], output, **attributes))
        return output

    def constant(self, values: NDArray[Any], grid: WeightGrid | None = None) -> str:
        return self._weights(values.T if grid else values, grid)

    def _weights(self, values: NDArray[Any], grid: WeightGrid | None) -> str:
        return self._integers(values, grid.scales, np.int8) if grid else self._constant(values, np.float32)

    def _biases(self, bias: NDArray[Any] | None, grid: WeightGrid | None) -> list[Operand]:
        if bias is None:
            return []
        return [self._integers(bias, grid.scales * grid.input_scale, np.int32) if grid and grid.input_scale else bias]

    def _integers(self, values: NDArray[Any], scales: NDArray[Any], dtype: type[np.integer]) -> str:
        """Stores multiples of the scales, which run along axis 0."""
        steps = np.rint(values.astype(np.float64).T / scales).T
        stored = self._constant(steps.clip(-np.iinfo(dtype).max, np.iinfo(dtype).max), dtype)
        return self.apply("DequantizeLinear", stored, scales, self._constant(np.zeros(len(scales)), dtype), axis=0)

    def rounded(self, x: str, grid: Grid) -> str:
        scale, zero = self._constant(grid.scale, np.float32), self._constant(grid.zero, np.uint8)
        return self.apply("DequantizeLinear", self.apply("QuantizeLinear", x, scale, zero), scale, zero)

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

    def dense(self, x: str, weights: str, bias: NDArray[Any] | None, grid: WeightGrid | None = None) -> str:
        if grid:  # unless 8-bit weights are transposed, ONNX Runtime rounds a float input in a way of its own
            return self.apply("Gemm", x, weights, *self._biases(bias, grid), transB=1)
        return self.apply("MatMul", x, weights) if bias is None else self.apply("Gemm", x, weights, bias)

    def convolve(
        self,
        x: str,
        filters: NDArray[Any],
        bias: NDArray[Any] | None,
        sliding: Sliding,
        groups: int,
        grid: WeightGrid | None = None,
    ) -> str:
        arrays = [self._weights(filters.transpose(3, 0, 1, 2), grid), *self._biases(bias, grid)]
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


def _as_model(model: Exportable, ops: OnnxOps, outputs: Sequence[ValueInfoProto]) -> ModelProto:
    inputs = [_port(given.name, given.dtype, given.sides) for given in model.inputs.values()]
    return helper.make_model(
        helper.make_graph(ops.nodes, "net", inputs, outputs, ops.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="gpumodel",
        producer_version=VERSION,
    )


def write_onnx(model: Exportable, path: Path) -> None:
    ops = OnnxOps()
    results = model.compute(ops, {given.name: given.name for given in model.inputs.values()})
    ops.nodes += [helper.make_node("Identity", [tensor], [name]) for name, tensor in results.items()]
    written = _as_model(model, ops, [_port(name, "float32", [model.shape_of(name).size]) for name in results])
    helper.set_model_props(written, {DESCRIPTION_FILE: model.description(), LAYERS_ENTRY: json.dumps(ops.layer_notes)})
    checker.check_model(written)
    path.write_bytes(written.SerializeToString())


def load_onnx(path: Path) -> Runner:
    session = _session(str(path))
    return _runner(session, {output.name: output.name for output in session.get_outputs()})


def float_runner(model: Exportable) -> Runner:
    ops = OnnxOps()
    return graph_runner(model, ops, model.compute(ops, {given.name: given.name for given in model.inputs.values()}))


def graph_runner(model: Exportable, ops: OnnxOps, tensors: Mapping[str, str]) -> Runner:
    """Computes any of a graph's tensors, under the names that map to them."""
    outputs = [ValueInfoProto(name=name) for name in dict.fromkeys(tensors.values())]
    return _runner(_session(_as_model(model, ops, outputs).SerializeToString()), tensors)


def _runner(session: Any, tensors: Mapping[str, str]) -> Runner:
    return lambda inputs: dict(zip(tensors, session.run(list(tensors.values()), inputs), strict=True))


def _session(model: str | bytes) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ExportError(f"This needs ONNX Runtime ({error}). {install_advice('onnxruntime')}") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = usable_cores(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # sessions take turns
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
