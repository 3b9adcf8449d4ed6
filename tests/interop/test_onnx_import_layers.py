"""Each way in which exporters spell a layer becomes that layer, and gives ONNX Runtime's scores."""

import numpy as np
import pytest

from tests.interop.onnx_models import CLASSES, Graph, imported, onnx, sections

TO_LAST, TO_FIRST = {"perm": [0, 2, 3, 1]}, {"perm": [0, 3, 1, 2]}
CONV = "conv filters=4 filterSize=3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_scores(g, scores, channels_last=False):
    g.save(scores)
    model, images = imported(), g.images()
    ours = model.features(images if channels_last else images.transpose(0, 2, 3, 1), "fc")
    np.testing.assert_allclose(ours, g.run(scores, images).reshape(ours.shape), atol=1e-4)


def keras_gelu(g, x):
    """Each branch has a transpose of its own, and the next batch norm's factors have moved inside."""
    half = g.Transpose(g.Mul(0.5, x), **TO_LAST)
    gate = g.Sub(1.0, g.Erf(g.Mul(g.Neg(g.Transpose(x, **TO_LAST)), 0.5**0.5)))
    return g.Transpose(g.Mul(half, g.Mul(gate, g.positive(4))), **TO_FIRST)


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


NEURONS = {
    "relu": lambda g, x: g.Max(x, 0.0),
    "brelu[6.0]": lambda g, x: g.Clip(x, 0.0, 6.0),
    "lrelu[0.2]": lambda g, x: g.LeakyRelu(x, alpha=0.2),
    "logistic": lambda g, x: g.Sigmoid(x),
    "tanh[1.0,1.0]": lambda g, x: g.Tanh(x),
    "silu": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "gelu": lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
    "gelutanh": tanh_gelu,
    "elu[0.7]": lambda g, x: g.Elu(x, alpha=0.7),
    "mish": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
    "hardsigmoid": lambda g, x: g.HardSigmoid(x, alpha=1 / 6),
    "hardswish": lambda g, x: g.Mul(x, g.Div(g.Clip(g.Add(x, 3.0), 0.0, 6.0), 6.0)),
}


@pytest.mark.parametrize("neuron", NEURONS)
def test_a_neuron_joins_the_layer_before_it(neuron):
    g = Graph()
    assert_same_scores(g, g.classify(NEURONS[neuron](g, g.conv("x"))))
    assert sections() == [f"{CONV} neuron={neuron}"]


def spelt_layer_norm(g, x):
    """As Keras has it: the weights meet the deviation before the values do."""
    x = g.Transpose(x, **TO_LAST)
    mean = g.ReduceMean(x, axes=[3])
    centred = g.Sub(x, mean)
    factors = g.Mul(g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[3]), 1e-3))), g.positive(4))
    return g.Add(g.Mul(x, factors), g.Sub(g.normal(4), g.Mul(mean, factors)))


def group_norm(g, x):
    standard = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), np.ones(2), np.zeros(2))
    return g.Add(g.Mul(g.Reshape(standard, g.Shape(x)), g.positive(4, 1, 1)), g.normal(4, 1, 1))


def global_response_norm(g, x):
    norms = g.ReduceL2(x, axes=[2, 3])
    shares = g.Div(norms, g.Add(g.ReduceMean(norms, axes=[1]), 1e-6))
    return g.Add(x, g.Add(g.normal(4, 1, 1), g.Mul(g.normal(4, 1, 1), g.Mul(x, shares))))


def spelt_response_norm(g, x):
    squares = g.Pad(g.Unsqueeze(g.Mul(x, x), [1]), [0, 0, 1, 0, 0] * 2)
    means = g.Squeeze(g.AveragePool(squares, kernel_shape=[3, 1, 1]), [1])
    return g.Div(x, g.Pow(g.Add(g.Mul(means, 0.1), 2.0), 0.75))


def excitation(g, x):
    gates = g.Reshape(g.Sigmoid(g.dense(g.ReduceMean(x, axes=[2, 3], keepdims=0), 4)), [-1, 4, 1, 1])
    return g.Mul(x, g.Expand(gates, g.Shape(x)))


def spatial_gate(g, x):
    summary = g.Concat(g.ReduceMean(x, axes=[1]), g.ReduceMax(x, axes=[1]), axis=1)
    return g.Mul(g.conv(summary, (1, 1), 2, 1), x)


def shuffled_halves(g, x):
    first, second = g.Split(x, axis=1, outputs=2)
    joined = g.Concat(first, g.conv(second, (1, 1), 2, 4), axis=1)
    shuffled = g.Reshape(g.Transpose(g.Reshape(joined, [0, 2, 3, 9, 10]), perm=[0, 2, 1, 3, 4]), [0, 6, 9, 10])
    return g.conv(g.Slice(shuffled, [0], [4], [1]))


def chosen_by_shape(g, x):
    def branch(operator):
        node = onnx.helper.make_node(operator, [x], [operator])
        return onnx.helper.make_graph([node], operator, [], [onnx.helper.make_empty_tensor_value_info(operator)])

    return g.If(g.Equal(g.Gather(g.Shape(x), 1), 4), then_branch=branch("Relu"), else_branch=branch("Abs"))


def pool(operator, size=3, **attributes):
    return lambda g, x: getattr(g, operator)(x, kernel_shape=[size, size], strides=[2, 2], **attributes)


POOL = "pool pool={} sizeX=3 stride=2 {}"
GLOBAL = "pool pool=avg global=true"
LAYERS = {
    "conv-strided": (lambda g, x: g.conv(x, strides=[2, 2], pads=[1] * 4), [f"{CONV} stride=2 padding=1"]),
    "conv-dilated": (lambda g, x: g.conv(x, dilations=[2, 2]), [f"{CONV} dilation=2"]),
    "conv-groups": (lambda g, x: g.conv(x, channels=2, filters=6, group=2), ["conv filters=3 groups=2 filterSize=3"]),
    "conv-depthwise": (
        lambda g, x: g.conv(x, channels=1, filters=8, group=4),
        ["conv depthwise=true filters=8 filterSize=3"],
    ),
    "conv-1x3": (lambda g, x: g.conv(x, (1, 3), pads=[0, 1, 0, 1]), ["conv filters=4 filterSize=1x3 padding=0x1"]),
    "conv-same": (
        lambda g, x: g.conv(x, strides=[2, 2], auto_pad="SAME_UPPER"),
        [f"{CONV} stride=2 padding=1xsame"],
    ),
    "conv-same-lower": (
        lambda g, x: g.conv(x, (2, 2), auto_pad="SAME_LOWER"),
        ["pad top=1 left=1", "conv filters=4 filterSize=2"],
    ),
    "conv-after-pad": (lambda g, x: g.conv(g.Pad(x, [0, 0, 2, 2] * 2)), [f"{CONV} padding=2"]),
    "conv-two-strides": (lambda g, x: g.conv(x, strides=[2, 1]), [f"{CONV} stride=2x1"]),
    "conv-two-dilations": (lambda g, x: g.conv(x, dilations=[1, 2]), [f"{CONV} dilation=1x2"]),
    "max-2x3": (
        lambda g, x: g.MaxPool(x, kernel_shape=[2, 3], strides=[1, 2], pads=[0, 1, 0, 1]),
        ["pool pool=max sizeX=2x3 stride=1x2 padding=0x1 rounding=floor"],
    ),
    "max-ceil": (pool("MaxPool", ceil_mode=1), [POOL.format("max", "rounding=ceil")]),
    "max-same": (pool("MaxPool", pads=[1, 0, 1, 1]), [POOL.format("max", "padding=same")]),
    "max-with-zeros": (
        lambda g, x: pool("MaxPool")(g, g.Pad(x, [0, 0, 1, 1] * 2)),
        ["pad top=1 bottom=1 left=1 right=1", POOL.format("max", "rounding=floor")],
    ),
    "max-rectified-with-zeros": (
        lambda g, x: pool("MaxPool")(g, g.Pad(g.Relu(x), [0, 0, 1, 1] * 2)),
        ["neuron neuron=relu", POOL.format("max", "padding=1 rounding=floor")],
    ),
    "avg-inside": (
        pool("AveragePool", pads=[1] * 4),
        [POOL.format("avg", "padding=1 rounding=floor countPadding=false")],
    ),
    "avg-counting": (
        pool("AveragePool", pads=[1] * 4, count_include_pad=1),
        [POOL.format("avg", "padding=1 rounding=floor")],
    ),
    "avg-counting-one-edge": (
        pool("AveragePool", pads=[0, 0, 1, 1], count_include_pad=1),
        ["pad bottom=1 right=1", POOL.format("avg", "rounding=floor")],
    ),
    "avg-of-all": (lambda g, x: g.AveragePool(x, kernel_shape=[9, 10]), [GLOBAL]),
    "mean-twice": (lambda g, x: g.ReduceMean(g.ReduceMean(x, axes=[3], keepdims=0), axes=[2]), [GLOBAL]),
    "batch-norm": (
        lambda g, x: g.BatchNormalization(x, *(g.positive(4) for _ in range(4)), epsilon=1e-3),
        ["batchnorm epsilon=0.001"],
    ),
    "batch-norm-flat": (
        lambda g, x: g.BatchNormalization(g.Flatten(g.Transpose(x, **TO_LAST)), *(g.positive(360) for _ in range(4))),
        ["batchnorm channels=360"],
    ),
    "batch-norm-spelt": (lambda g, x: g.Add(g.Mul(g.conv(x), g.positive(4, 1, 1)), g.normal(4, 1, 1)), [CONV, "scale"]),
    "preprocessing": (
        lambda g, x: g.Div(g.Sub(g.Mul(x, 0.5), g.normal(4, 1, 1)), g.positive(4, 1, 1)),
        ["scale frozen=true"],
    ),
    "layer-norm": (
        lambda g, x: g.LayerNormalization(g.Transpose(x, **TO_LAST), g.positive(4), g.normal(4), epsilon=1e-6),
        ["layernorm perPixel=true epsilon=1e-06"],
    ),
    "layer-norm-spelt": (spelt_layer_norm, ["layernorm perPixel=true epsilon=0.001"]),
    "group-norm": (group_norm, ["groupnorm groups=2 epsilon=1e-05"]),
    "grn": (global_response_norm, ["grn epsilon=1e-06"]),
    "lrn": (lambda g, x: g.LRN(x, size=3, alpha=0.1, bias=2.0), ["cmrnorm size=3 scale=0.1 pow=0.75"]),
    "lrn-spelt": (spelt_response_norm, ["cmrnorm size=3 scale=0.1 pow=0.75"]),
    "keras-gelu": (lambda g, x: keras_gelu(g, g.conv(x)), [f"{CONV} neuron=gelu", "scale useBias=false"]),
    "hard-tanh": (
        lambda g, x: g.Clip(g.conv(x), -1.0, 1.0),
        [f"{CONV} neuron=linear[1.0,1.0]", "neuron neuron=brelu[2.0]", "neuron neuron=linear[1.0,-1.0]"],
    ),
    "selu": (lambda g, x: g.Selu(g.conv(x)), None),
    "prelu": (lambda g, x: g.PRelu(g.conv(x), g.normal(4, 1, 1)), None),
    "dense-on-pixels": (
        lambda g, x: g.Add(g.MatMul(g.Transpose(x, **TO_LAST), g.normal(4, 6)), g.normal(6)),
        ["conv filters=6 filterSize=1"],
    ),
    "residual": (
        lambda g, x: g.Relu(g.Sub(g.conv(x, pads=[1] * 4), x)),
        [f"{CONV} padding=1", "eltsum coeffs=1,-1 neuron=relu"],
    ),
    "shared-input-keeps-its-values": (
        lambda g, x: g.Concat(y := g.conv(x), g.Relu(g.Add(y, g.normal(4, 1, 1))), axis=1),
        [CONV, "scale neuron=relu", "concat"],
    ),
    "squeeze-excite": (excitation, [GLOBAL, "fc outputs=4 neuron=logistic", "eltprod"]),
    "spatial-gate": (spatial_gate, None),
    "shuffle": (
        shuffled_halves,
        [
            "select channelRange=2:",
            "conv filters=4 filterSize=1",
            "select channelRange=:2",
            "concat",
            "shuffle groups=2",
            "select channelRange=:4",
            CONV,
        ],
    ),
    "reversed-colours": (lambda g, x: g.conv(g.Gather(x, [3, 2, 1, 0], axis=1)), ["select channelRange=::-1", CONV]),
    "shortcut-of-zeros": (
        lambda g, x: g.Relu(g.Pad(g.Slice(x, [0, 0], [99, 99], [2, 3], [2, 2]), [0, 2, 0, 0] * 2)),
        ["select rowRange=::2 columnRange=::2", "pad channelsBefore=2 channelsAfter=2 neuron=relu"],
    ),
    "dropout": (lambda g, x: g.Dropout(x, 0.2, outputs=2)[0], ["dropout"]),
    "if": (chosen_by_shape, ["neuron neuron=relu"]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name):
    g, (build, expected) = Graph(), LAYERS[name]
    assert_same_scores(g, g.classify(build(g, "x")))
    assert expected in (None, sections())


@pytest.mark.parametrize("batch", ["cases", 1, 3])
def test_keras_has_its_channels_last_also_when_it_flattens(batch):
    g = Graph((8, 7, 3), batch=batch)
    x = g.Transpose(g.Relu(g.conv(g.Transpose(g.Mul("x", g.positive(3)), **TO_FIRST), channels=3)), **TO_LAST)
    shape = [batch, -1] if batch != "cases" else g.Concat(g.Slice(g.Shape(x), [0], [1]), [-1], axis=0)
    scores = g.Add(g.MatMul(g.Reshape(x, shape), g.normal(CLASSES, 120).T), g.normal(CLASSES))
    assert_same_scores(g, scores, channels_last=True)
    assert sections() == ["scale frozen=true useBias=false", f"{CONV} neuron=relu"]


def test_an_old_opset_has_attributes_for_inputs():
    g = Graph(opset=9)
    x = g.Clip(g.conv(g.Pad("x", pads=[0, 0, 1, 1] * 2)), min=0.0, max=6.0)
    assert_same_scores(g, g.classify(g.Slice(x, starts=[1], ends=[3], axes=[1])))
    assert sections() == [f"{CONV} padding=1 neuron=brelu[6.0]", "select channelRange=1:3"]


def test_rounding_up_adds_no_window_that_begins_past_the_image():
    g = Graph((4, 9, 9), opset=22)
    assert_same_scores(g, g.classify(pool("MaxPool", 2, ceil_mode=1, pads=[1] * 4)(g, "x")))
    assert sections() == ["pool pool=max sizeX=2 stride=2 padding=1 rounding=floor"]


def test_a_pool_that_halves_does_not_become_global_on_a_small_image():
    g = Graph((4, 2, 2))
    halve = pool("AveragePool", 2)
    assert_same_scores(g, g.classify(halve(g, g.conv(halve(g, "x"), pads=[1, 1, 2, 2]))))
    assert sections()[0] == "pool pool=avg sizeX=2 stride=2 rounding=floor" and sections()[-1] == GLOBAL


def test_a_classifier_of_a_convolution_and_a_batch_norm_becomes_one_fc():
    g = Graph()
    x = g.conv(g.GlobalAveragePool(g.conv("x")), (1, 1), filters=CLASSES)
    assert_same_scores(g, g.Flatten(g.BatchNormalization(x, *(g.positive(CLASSES) for _ in range(4)))))
    assert sections() == [CONV, GLOBAL]
