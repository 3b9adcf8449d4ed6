"""Trained nets keep their accuracy when the runtimes' own tools, with their defaults, take them to 8 bits."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpumodel
from tests.helpers.running import INPUTS
from tests.helpers.runtimes import export, load, require
from tests.helpers.small_nets import DEVICE, TAILS, cfg, linear_net, rates

CONV = "[conv] type=conv inputs=data filters=8 filterSize=3 padding=1 initW=0.05"
POOL = "type=pool pool=max sizeX=3 stride=2"  # its last windows overhang
BODIES = {
    "batchnorm": f"[norm] type=batchnorm inputs=conv neuron=relu [last] {POOL} inputs=norm",
    "batchnorm-after-pool": f"[pool] {POOL} start=-1 inputs=conv [last] type=batchnorm inputs=pool neuron=gelu",
    "channel-pool": "[norm] type=batchnorm inputs=conv [last] type=cmpool pool=max size=3 stride=2 inputs=norm",
    "layernorm": f"[norm] type=layernorm perPixel=1 inputs=conv neuron=silu [last] {POOL} inputs=norm",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bars(cases, seed):
    """A bar on faint noise, in one of four directions. Its contrast varies widely."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(4, size=(cases, 10, 10, 1)), rng.integers(4, size=cases)
    for image, (down, right) in zip(x, np.array([[0, 1], [1, 0], [1, 1], [1, -1]])[y], strict=True):
        (row, column), steps = rng.integers(3, 7, size=2), np.arange(-2, 3)
        image[row + down * steps, column + right * steps] = rng.integers(80, 256)
    return x.astype(np.uint8), y


def train(body):
    layers = f"{INPUTS} {CONV} {BODIES[body]} [out] type=fc inputs=last outputs=4 initW=0.01 {TAILS['classes']}"
    params = "[DEFAULT] optimizer=adamw epsW=0.01 epsB=0.01 coeff=1"
    gpumodel.train(*bars(600, 0), cfg(layers), cfg(params), epochs=8, minibatch=30, **DEVICE).save("net")


def accuracy(path):
    x, y = bars(400, 1)
    return (load(Path(path)).run(images=x)["probs"].argmax(axis=1) == y).mean()


def quantise(**inputs):
    from onnxruntime.quantization import quantize_static

    samples = iter([inputs])
    quantize_static("net.onnx", "small.onnx", SimpleNamespace(get_next=lambda: next(samples, None)))


@pytest.mark.parametrize("body", BODIES)
def test_onnx_runtime(body, capsys):
    require("onnx")
    train(body)
    export("net --out net.onnx", capsys)
    quantise(images=bars(100, 0)[0])
    assert accuracy("net.onnx") > 0.9
    assert accuracy("small.onnx") > accuracy("net.onnx") - 0.02


def test_a_batch_norm_after_a_convolution_leaves_no_operation(capsys):
    require("onnx")
    import onnx

    train("batchnorm")
    export("net --out net.onnx", capsys)
    operations = [node.op_type for node in onnx.load("net.onnx").graph.node]
    computing = [name for name in operations if name not in ("Cast", "Transpose", "Reshape", "Identity")]
    assert computing == ["Sub", "Conv", "Relu", "MaxPool", "Gemm", "Softmax"]


def test_targets_of_different_sizes_keep_their_own_precision(capsys):
    require("onnx")
    x = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    y = np.stack([1e5 + 50 * x[:, 0], 0.01 * x[:, 1]], axis=1)
    gpumodel.train(x, y, linear_net("regression", 2), rates(0.02), minibatch=16, **DEVICE).save("net")
    export("net --out net.onnx", capsys)
    quantise(images=x)
    np.testing.assert_allclose((load(Path("small.onnx")).run(images=x)["out"] - y) / [50, 0.01], 0, atol=0.1)


def test_litert_from_the_savedmodel(capsys):
    require("litert")
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    train("batchnorm")
    export("net --out saved", capsys)
    converter = tf.lite.TFLiteConverter.from_saved_model("saved")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [{"images": bars(100, 0)[0]}]
    x, y = bars(400, 1)
    probs = Interpreter(model_content=converter.convert()).get_signature_runner()(images=x)["probs"]
    assert (probs.argmax(axis=1) == y).mean() > accuracy("saved") - 0.02 > 0.88
