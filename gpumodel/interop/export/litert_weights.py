"""Stores the rounded weights of a LiteRT file's float products in 8 bits, where its converter writes floats."""

from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from gpumodel.interop.export.rounding import LARGEST_WEIGHT

PRODUCTS = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED)  # outputs run along axis 0
PER_CHANNEL_VERSION = 5  # of DEQUANTIZE
OFF_GRID = 0.01  # of a step; float32's own rounding stays far below


def with_small_weights(converted: bytes) -> bytes:
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(converted))
    graph, dequantize = model.subgraphs[0], schema.BuiltinOperator.DEQUANTIZE
    products = [op for op in graph.operators if model.operatorCodes[op.opcodeIndex].builtinCode in PRODUCTS]
    for index in dict.fromkeys(int(op.inputs[1]) for op in products):
        if not (small := _in_8_bits(model, graph.tensors[index])):
            continue
        expand = schema.OperatorT()
        expand.opcodeIndex, expand.inputs, expand.outputs = len(model.operatorCodes), [len(graph.tensors)], [index]
        graph.tensors.append(small)
        graph.operators.insert(0, expand)
    code = schema.OperatorCodeT()
    code.builtinCode, code.deprecatedBuiltinCode, code.version = dequantize, dequantize, PER_CHANNEL_VERSION
    model.operatorCodes.append(code)
    used = {tensor.buffer for part in model.subgraphs for tensor in part.tensors}
    for index in set(range(len(model.buffers))) - used - {entry.buffer for entry in model.metadata or ()}:
        model.buffers[index].data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _in_8_bits(model: Any, tensor: Any) -> Any:
    """Moves a constant's values to a new 8-bit tensor and returns that, unless something would be lost."""
    data = model.buffers[tensor.buffer].data
    if tensor.type != schema.TensorType.FLOAT32 or data is None:
        return None
    values = np.frombuffer(bytes(data), np.float32).reshape(tensor.shape[0], -1)
    scales = np.maximum(np.abs(values).max(axis=1) / LARGEST_WEIGHT, np.finfo(np.float32).tiny)
    steps = values / scales[:, None]
    if np.abs(steps - np.rint(steps)).max() > OFF_GRID:
        return None
    small, buffer, grid = schema.TensorT(), schema.BufferT(), schema.QuantizationParametersT()
    buffer.data = np.rint(steps).astype(np.int8).view(np.uint8).ravel()
    grid.scale, grid.zeroPoint = scales, np.zeros(len(scales), np.int64)
    small.name, small.shape, small.type = tensor.name + b"_int8", tensor.shape, schema.TensorType.INT8
    small.quantization, small.buffer, tensor.buffer = grid, len(model.buffers), 0
    model.buffers.append(buffer)
    return small
