"""Small ONNX models, written node by node as the exporters write them, and what ONNX Runtime makes of them."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.commands import main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

CLASSES = 5


class Graph:
    """`g.Relu(x)` adds a node and gives its output. Numbers and arrays among the inputs become initialisers."""

    def __init__(self, sides=(4, 9, 10), opset=17, batch="cases", dtype=np.float32):
        self.sides, self.opset, self.batch, self.dtype = sides, opset, batch, np.dtype(dtype)
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, name="", **attributes):
            names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(onnx.helper.make_node(operator, given, names, name, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def constant(self, values, name=None):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(onnx.numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape):
        return self.random.normal(size=shape) / np.prod(shape[1:]) ** 0.5

    def positive(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def conv(self, x, size=(3, 3), channels=4, filters=4, **attributes):
        return self.Conv(x, self.normal(filters, channels, *size), self.normal(filters), **attributes)

    def dense(self, x, outputs=CLASSES):
        [_, inputs] = self.run(x, self.images(1)).shape
        return self.Gemm(x, self.normal(outputs, inputs), self.normal(outputs), transB=1)

    def classify(self, x):
        return self.dense(self.Flatten(x))

    def model(self, *outputs):
        helper = onnx.helper
        image = helper.make_tensor_value_info(
            "x", helper.np_dtype_to_tensor_dtype(self.dtype), [self.batch, *self.sides]
        )
        ports = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "net", [image], ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def save(self, *outputs):
        Path("model.onnx").write_bytes(self.model(*outputs).SerializeToString())

    def images(self, cases=3, size=9):
        sides = [side if isinstance(side, int) else size for side in self.sides]
        cases = self.batch if isinstance(self.batch, int) else cases
        return self.random.normal(0, 2, (cases, *sides)).astype(self.dtype)

    def run(self, output, images):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(self.model(output).SerializeToString(), options)
        return session.run(None, {"x": images})[0]


def imported(*options):
    assert main(["import", "model.onnx", "--out", "net", *options]) == 0
    return gpumodel.load("net", device="cpu", threads=1)


def refusal(capsys, *options):
    """The command's message, after which nothing is left of the folder."""
    capsys.readouterr()
    assert main(["import", "model.onnx", "--out", "net", *options]) == 1
    assert not Path("net").exists()
    return capsys.readouterr().err


def sections():
    """The definition file's layers between the data and the classifier, each as one line without its name."""
    text = re.sub(r"#.*", "", Path("net/layers.cfg").read_text())
    layers = re.split(r"\[.*\]\n(?=type)", text.partition("dataIdx=1")[2].partition("[fc]")[0])[1:]
    return [
        " ".join(word for word in layer.split() if not word.startswith("inputs=")).removeprefix("type=")
        for layer in layers
    ]


def softmax(scores):
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
