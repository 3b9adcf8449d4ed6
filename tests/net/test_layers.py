"""Geometry and values worked by hand, and the mistakes that these keys allow."""

import numpy as np
import pytest

from gpumodel.net import DataSpec, LayerParsingError, Shape, initial_state, overrides_from, restore_net
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.numpy_builder import NumpyBuilder, forward

POOL = "[x] type=pool inputs=data pool=max"
CONV = "[x] type=conv inputs=data"
LSTM = "[x] type=lstm outputs=2"
FLAG = "[flag] type=data dataIdx=1"


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (f"{POOL} sizeX=3 stride=2", Shape(3, 4, 4)),
        (f"{POOL} sizeX=3 stride=2 rounding=floor", Shape(3, 3, 3)),
        (f"{POOL} sizeX=3 stride=2 padding=1 rounding=floor", Shape(3, 4, 4)),
        (f"{POOL} sizeX=3 stride=2 padding=1 rounding=ceil", Shape(3, 5, 5)),
        (f"{POOL} sizeX=2 stride=3 padding=1 rounding=ceil", Shape(3, 3, 3)),  # a fourth would begin in the padding
        (f"{POOL} sizeX=3 stride=2 rounding=ceil [DEFAULT] padding=1", Shape(3, 4, 4)),
        (f"{POOL} sizeX=3 stride=2 [@pool] padding=1 rounding=ceil", Shape(3, 5, 5)),
        (f"{POOL} global=true", Shape(3)),
        (f"{POOL} global=true [@pool] sizeX=2 stride=2 rounding=floor", Shape(3)),
        (f"{CONV} filters=2 filterSize=1 stride=2", Shape(2, 5, 5)),
        (f"{CONV} filters=2 filterSize=1 stride=2 rounding=floor", Shape(2, 4, 4)),
        (f"{CONV} filters=2 filterSize=3 dilation=3", Shape(2, 2, 2)),
        (f"{CONV} depthwise=true filterSize=3", Shape(3, 6, 6)),
        (f"{CONV} depthwise=true filters=6 filterSize=3", Shape(6, 6, 6)),
        (f"{LSTM} inputs=data steps=8", Shape(2)),
        (f"{LSTM} inputs=data steps=8 output=all", Shape(16)),
    ],
)
def test_shapes(layers, shape):
    assert net_from(around(layers)).layers["x"].shape == shape


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("pool=avg sizeX=3 stride=2 padding=1", [-4 / 9, -2 / 6, -2 / 6, -1 / 4]),
        ("pool=avg sizeX=3 stride=2 padding=1 countPadding=false", [-1] * 4),
        ("pool=max sizeX=3 stride=2 padding=1", [-1] * 4),
    ],
)
def test_padding_in_pools(keys, expected):
    net = net_from(
        around(f"[x] type=pool inputs=data rounding=ceil {keys}"), data=DataSpec({0: 4}, {0: Shape(1, 2, 2)})
    )
    assert forward(net, {}, [np.full((4, 1), -1.0)])["x"][0].tolist() == pytest.approx(expected)


def test_padding_that_an_old_file_or_command_line_gives_a_pool_is_still_ignored():
    plain = net_from(around(f"{POOL} sizeX=3 stride=2 start=-1"))
    in_the_file = net_from(around(f"{POOL} sizeX=3 stride=2 start=-1 padding=2"))
    on_a_resume = restore_net(plain.describe(), overrides=overrides_from({"*.padding": 2}))
    for net in in_the_file, on_a_resume:
        assert net.describe() == plain.describe()
        assert "padding is ignored, as in cuda-convnet; to pad, add rounding" in net.notes[0]


@pytest.mark.parametrize(
    ("neuron", "expected"),
    [("gelu", [-0.15865525, 1.95449974]), ("silu", [-0.26894142, 1.76159416]), ("lrelu[0.1]", [-0.1, 2])],
)
def test_neurons(neuron, expected):
    net = net_from(around(f"[x] type=neuron inputs=data neuron={neuron}"), data=DataSpec({0: 2}))
    assert forward(net, {}, [np.array([[-1.0], [2.0]])])["x"][0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("keys", "expected"), [("frozenStats=true", [1, 5]), ("keep=1", [-1, 1])])
def test_only_frozen_statistics_serve_in_training(keys, expected):
    net = net_from(around("[x] type=batchnorm inputs=data"), f"{RATES} [x] {keys}", DataSpec({0: 1}))
    values = net.emit(NumpyBuilder(initial_state(net, 0), [np.array([[1.0, 5.0]])], training=True))
    assert values["x"].flat.ravel().tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("keys", "momentum", "rate"), [("optimizer=adamw epsW=2 epsB=2", 0.9, 2), ("frozen=1", 0, 0)])
def test_an_lstm_may_leave_out_what_it_does_not_need(keys, momentum, rate):
    net = net_from(around(f"{FLAG} {LSTM} inputs=data,flag steps=2"), f"[cost] coeff=1 [x] {keys}")
    weights = restore_net(net.describe()).layers["x"].weights(0)
    assert (weights.momentum, weights.rate.base) == (momentum, rate)


MISTAKES = {
    f"{POOL} stride=2": "sizeX is missing",
    f"{POOL} global=true stride=2": "layers.cfg:9: Layer 'x': stride has no meaning with global=true",
    f"{POOL} sizeX=2 stride=2 padding=2 rounding=ceil": "padding=2 puts the first window outside the input; .* most 1",
    f"{POOL} sizeX=2 stride=2 rounding=ceil start=-1": "padding and rounding replace start and outputsX",
    f"{POOL} sizeX=2 stride=2 rounding=down": "give floor or ceil",
    f"{CONV} filterSize=3": "filters is missing",
    f"{CONV} filters=2 filterSize=9 stride=2 rounding=floor": "filterSize=9 does not fit .* use at most 8",
    f"{CONV} filters=2 filterSize=3 dilation=4": "filterSize=3 at dilation=4 does not fit .* use at most 2",
    f"{CONV} filters=2 filterSize=3 dilation=60000 modulesX=1": "span 120,001 pixels; the limit is 65,535",
    f"{CONV} depthwise=true filters=1 filterSize=3": "use a multiple of 3, or leave it out",
    f"{CONV} depthwise=true groups=2 filterSize=3": "depthwise=true sets the groups",
    "[x] type=groupnorm inputs=data groups=2": "groups=2 does not divide 3 channels",
    "[v] type=data dataIdx=2 [x] type=eltprod inputs=v,data": "give 192, a vector of 3, or a 8x8 image of one channel",
    "[v] type=data dataIdx=2 [w] type=sum inputs=data stride=2 [x] type=eltprod inputs=v,w": "no image; give 96, or 1",
    f"{LSTM} inputs=data steps=5": "steps=5 does not divide the 192 outputs of 'data'",
    f"{LSTM} inputs=data steps=257": "give a whole number from 1 to 256",
    f"{LSTM} inputs=data,data steps=2": "its second input, 'data', has 192 values a case",
    f"{LSTM} inputs=data,data,data steps=2": "has 3 inputs; type lstm takes 1 or 2",
    f"{FLAG} [c] type=href inputs=data gpu=0,1 {LSTM} inputs=c,flag steps=2 gpu=0": "cut each minibatch into 2 passes",
}


@pytest.mark.parametrize(("layers", "message"), MISTAKES.items())
def test_mistakes(layers, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(around(layers))
