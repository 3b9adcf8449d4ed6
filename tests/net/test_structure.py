import numpy as np
import pytest

from gpumodel.net import DataSpec, Labels, LayerParsingError, Shape, initial_state, restore_net
from gpumodel.net.builder import NormLimits, Slot
from gpumodel.net.schedules import parse_schedule
from tests.helpers.net_files import RATES, around, ini, net_from
from tests.helpers.numpy_builder import NumpyBuilder, forward

FC = "type=fc inputs=data outputs=4"
CONV = "type=conv inputs=data filters=2 filterSize=3"


@pytest.mark.parametrize(
    ("keys", "image", "shape"),
    [
        ("type=conv filters=5 filterSize=11 stride=4", Shape(3, 224, 224), Shape(5, 55, 55)),
        ("type=conv filters=5 groups=2 filterSize=3 padding=1", Shape(6, 4, 9), Shape(10, 4, 9)),
        ("type=conv channels=12 filters=1 filterSize=1", Shape(3, 8, 8), Shape(1, 4, 4)),
        ("type=href channels=3", Shape(3, 2, 8), Shape(3, 2, 8)),
        ("type=local filters=1 filterSize=3 modulesX=2", Shape(3, 8, 8), Shape(1, 2, 2)),
        ("type=pool pool=max sizeX=3 stride=2", Shape(1, 32, 7), Shape(1, 16, 3)),
        ("type=cmpool pool=max size=3 stride=2", Shape(8, 2, 3), Shape(4, 2, 3)),
        ("type=nailbed stride=3", Shape(5, 8, 3), Shape(5, 3, 1)),
        ("type=resize scale=1.6", Shape(1, 9, 20), Shape(1, 5, 12)),
        ("type=rscale maxScale=1.5", Shape(1, 10, 10), Shape(1, 6, 6)),
        ("type=sum stride=4", Shape(3, 2, 2), Shape(3)),
    ],
)
def test_shapes(keys, image, shape):
    net = net_from(around(f"[x] inputs=data {keys}"), data=DataSpec({0: image.size}, {0: image}))
    assert net.layers["x"].shape == shape


def test_whole_channels_of_a_matrix_keep_their_shape():
    net = net_from("[x] type=data dataIdx=0 start=64 [cost] type=cost.sum2 inputs=x")
    assert net.layers["x"].shape == Shape(2, 8, 8)


def test_inline_neurons_take_a_free_name_and_the_consumers():
    net = net_from(around(f"[a] {FC} neuron=relu [a_neuron] type=softmax inputs=a", "a_neuron"))
    assert {name: layer.inputs for name, layer in net.layers.items()} == {
        "data": (),
        "a": ("data",),
        "a_neuron.1": ("a",),
        "a_neuron": ("a_neuron.1",),
        "cost": ("a_neuron",),
    }


@pytest.mark.parametrize(
    ("keys", "feature"),
    [
        (f"{FC} neuron=relu", "x_neuron"),
        (f"{FC} neuron=abs", "x"),
        (FC, "x"),
        ("type=pool inputs=data pool=max sizeX=2 stride=2 neuron=relu gpu=0", "x"),
        ("type=pool inputs=data pool=avg sizeX=2 stride=2 neuron=relu gpu=0", "x_neuron"),
        ("type=pool inputs=data pool=avg sizeX=2 stride=2 neuron=relu", "x"),
    ],
)
def test_feature_names_do_not_depend_on_the_consumers(keys, feature):
    for last in ("x", "x [second] type=cost.sum2 inputs=x"):
        net = net_from(around(f"[x] {keys}", last))
        assert net.feature_layer("x") == feature
    with pytest.raises(LayerParsingError, match="no layer 'cost' with outputs"):
        net.feature_layer("cost")


def test_an_odd_net():
    sources = " ".join(f"[in.{i}] type=data dataIdx={i}" for i in range(5))
    net = net_from(
        f"{sources} [local] type=local inputs=in.0 channels=1 filters=2 filterSize=2"
        " [fc] type=fc inputs=local,in.1,in.2,in.3 outputs=3 neuron=logistic"
        " [cost.logreg] type=cost.logreg inputs=in.4,fc",
        data=DataSpec(lambda matrix: 9 if matrix < 4 else 1),
    )
    assert net.matrices == {0: 9, 1: 9, 2: 9, 3: 9, 4: 1}
    assert net.labels == [Labels(matrix=4, row=0, classes=3, layer="cost.logreg")]
    assert net.notes == []
    assert net.log_lines[5] == "Initialized locally-connected layer 'local', producing 2x2 2-channel output"


def test_older_norm_keys_serve_as_fallbacks():
    definition = around("[x] type=rnorm inputs=data sizeX=3 scale=0.5 pow=0.75")
    layer = net_from(definition, f"{RATES} [x] pow=0.25").layers["x"]
    assert (layer.size, layer.scale, layer.power) == (3, 0.5, 0.25)


def test_version_2_ignores_the_keys_of_version_1():
    net = net_from(around(f"[x] {CONV} groups=3 randSparse=1 gpu=0 sumWidth=4"), f"{RATES} [x] dropout=0.5")
    assert (net.layers["x"].dropout, net.layers["x"].connections) == (0, (None,))
    assert [note.split("'x': ")[1].split()[0] for note in net.notes] == ["randSparse=true", "dropout=0.5"]
    assert net_from(around(f"[x] {CONV} randSparse=0 gpu=0")).notes == []


HYBRID = around(
    f"[c] {CONV} gpu=0,1,2,3 neuron=relu [f] type=fc inputs=c outputs=2 [x] type=fc inputs=f outputs=2 gpu=0,1"
)


def test_replicas_decide_the_update_pattern():
    net = net_from(HYBRID, f"{RATES} [f] updatePeriod=4")
    assert (net.pieces, net.passes) == (4, 2)
    assert [(layer.weights(0).period, layer.biases().period) for layer in net.trainable.values()] == [
        (2, 2),
        (4, 4),
        (1, 1),
    ]
    with pytest.raises(LayerParsingError, match=r"updatePeriod=3 .* use a multiple of 2"):
        net_from(HYBRID, f"{RATES} [f] updatePeriod=3")


@pytest.mark.parametrize(
    ("keys", "own_rate"), [(CONV, True), (f"{CONV} gpu=0", False), (f"{FC} gpu=0", True), (f"{FC} gpu=0,1", False)]
)
def test_whose_rate_scales_a_gradient(keys, own_rate):
    assert net_from(around(f"[x] {keys}")).layers["x"].weights(0).own_rate == own_rate


def test_sharing_leads_to_the_first_use_whatever_the_names():
    layers = f"[z] {FC} [b] {FC} weightSource=z [x] type=fc inputs=z,b,data outputs=4 weightSource=,x[0],b"
    net = net_from(around(layers), f"{RATES} [z] wc=0.5 [x] epsW=1,2,3 wc=-1")
    learnt = [net.layers["x"].weights(index) for index in range(3)]
    assert [use.owner for use in learnt] == [None, learnt[0], net.layers["z"].weights(0)]
    assert (learnt[2].slot, learnt[2].rate.base, learnt[2].decay) == (Slot("x", "weights", 2), 3, 0)
    assert (learnt[2].owner.decay, learnt[2].owner.momentum, net.layers["x"].biases().momentum) == (0.5, 0.9, 0.8)


def test_constraints():
    conv = net_from(around(f"[x] {CONV}"), f"{RATES} [x] wball=2 wcNormMin=0.1 wcNormMax=0.3")
    assert conv.layers["x"].weights(0).limits == (NormLimits(0.1, 0.3, contrast=True), NormLimits(2, 2))
    local = net_from(around(f"[x] {CONV.replace('conv', 'local')}"), f"{RATES} [x] wball=2")
    assert local.layers["x"].weights(0).limits == (NormLimits(0, 2),)


def test_a_layer_without_biases_needs_no_rate_for_them():
    net = net_from(around(f"[x] {FC} useBias=0 initB=1"), "[x] epsW=0 momW=0 [cost] coeff=1")
    assert not net.layers["x"].learns
    assert not initial_state(net, 0)["x"]["biases"].any()


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("1e-3", [1e-3] * 4),
        ("Const[BASE=2.]", [2] * 4),
        ("linear[base=8;tgtFactor=4]", [8, 6, 5, 2]),
        ("exp[base=6.4e1; tgtFactor=64]", [64, 16, 8, 1]),
        ("dexp[base=9;tgtFactor=9;numSteps=3]", [9, 9, 3, 1]),
        ("dexp[base=9;tgtFactor=9;numSteps=1]", [1] * 4),
    ],
)
def test_schedules(text, rates):
    schedule = parse_schedule(text)
    assert [schedule.at(progress) for progress in (0, 1 / 3, 1 / 2, 1)] == pytest.approx(rates)
    assert parse_schedule(str(schedule)) == schedule


def test_a_space_may_precede_a_second_schedule():
    parameters = ini(RATES) + "[x]\nepsW=const[base=1], exp[base=2;tgtFactor=2]\n"
    net = net_from(around("[x] type=fc inputs=data,data outputs=1"), parameters.encode())
    assert [rate.at(1) for rate in net.layers["x"].weight_rates] == [1, 1]


def test_sum_adds_runs():
    net = net_from(around("[x] type=sum inputs=data stride=3"), data=DataSpec({0: 6}))
    assert forward(net, {}, [np.arange(6.0)[:, None]])["x"].tolist() == [[3, 12]]


def test_random_layers_take_their_training_form():
    class Recorder(NumpyBuilder):
        def neuron(self, x, name):
            calls.append(name)
            return x

        def random_scale(self, x, side, max_scale):
            calls.append((side, max_scale))
            return type(x)(x.array[:, :, :side, :side])

    net, calls = net_from(around("[x] type=rscale inputs=data maxScale=2 tgtSize=5 neuron=nrelu")), []
    for training in (True, False):
        net.emit(Recorder({}, [np.ones((192, 1))], training))
    assert calls == [(5, 2), "nrelu", "relu"]


def test_two_thousand_layers():
    chain = " ".join(f"[n{i + 1}] type=fc inputs=n{i} outputs=2 neuron=ident weightSource=n{i}" for i in range(1, 2000))
    definition = f"[n0] type=data dataIdx=0 [n1] type=fc inputs=n0 outputs=2 {chain} [c] type=cost.sum2 inputs=n2000"
    net = restore_net(net_from(definition, data=DataSpec({0: 2})).describe())
    state = initial_state(net, 0)
    state["n1"]["weights"][0][...] = [[0, 1], [1, 0]]
    assert forward(net, state, [np.array([[1.0], [2.0]])])["n2000"].tolist() == [[1, 2]]
