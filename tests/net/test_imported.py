"""The layer dicts here are written out by hand, in the form that cuda-convnet stores."""

import numpy as np
import pytest

from gpumodel.net import DataSpec, LayerParsingError, import_layers, parameter_changes
from tests.helpers.net_files import net_from
from tests.helpers.numpy_builder import forward
from tests.net.stored_layers import version_1, version_2

DATA = DataSpec({0: 64, 1: 1})
MATRICES = [np.random.default_rng(0).standard_normal((64, 3)), np.zeros((1, 3))]
CONV = "type=conv inputs=data channels=4 filters=3 groups=2 filterSize=3 padding=1"


def assert_same(imported, state, written):
    assert list(imported.layers) == list(written.layers)
    assert (imported.dialect, imported.passes, imported.notes) == (written.dialect, written.passes, [])
    assert parameter_changes(imported, written) == []
    np.testing.assert_equal(forward(imported, state, MATRICES), forward(written, state, MATRICES))
    assert "evil" not in str(imported.describe())


def test_version_1():
    written = net_from(
        f"[data] type=data dataIdx=0 [c] {CONV} randSparse=1 neuron=tanh[2,3] [n] type=rnorm inputs=c size=3"
        " [e] type=eltsum inputs=n,c coeffs=1,-2 [cost] type=cost.sum2 inputs=e",
        "[c] epsW=1e-5 epsB=1e-5 momW=0.9 momB=0.5 [c_neuron] dropout=0.25 [n] scale=0.3 pow=0.5 [cost] coeff=1",
        DATA,
    )
    imported, state = import_layers(version_1(), 1)
    assert imported.layers["c"].connections[0].channels == (3, 0, 2, 1)
    written.layers["c"].connections = imported.layers["c"].connections
    assert_same(imported, state, written)


def test_version_2():
    rate = "dexp[base=0.1;tgtFactor=10;numSteps=3]"
    written = net_from(
        f"[data] type=data dataIdx=0 [labels] type=data dataIdx=1 [z] {CONV} neuron=relu gpu=0,1"
        f" [a] {CONV} weightSource=z gpu=0,1 [j] type=concat inputs=z,a [m] type=cmpool inputs=j pool=max size=2"
        " stride=2 [s] type=sfc inputs=m parts=2 outputs=3 gpu=1 [p] type=softmax inputs=s"
        " [child] type=cost.logreg inputs=labels,p [cost] type=cost.logreg inputs=labels,p children=child",
        f"[DEFAULT] epsW={rate} epsB={rate} momW=0.9 momB=0.5 [child] coeff=1 [cost] coeff=2 topk=3",
        DATA,
    )
    layers = version_2()
    imported, state = import_layers(layers, 2)
    assert_same(imported, state, written)
    assert state["a"]["weights"][0] is state["z"]["weights"][0]
    assert state["s"]["weightsInc"][0].flags.f_contiguous
    assert np.array_equal(state["s"]["weightsInc"][0], layers["s"]["weightsInc"][0])
    assert list(imported.stored_costs({"child": [1, 1, 1], "cost": [1, 1, 1]})) == ["cost"]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("n", {"type": "fcdropo"}, "type 'fcdropo' .* type=dropout2"),
        ("c", {"dropRate": 0.5}, "fork's spelling of dropout"),
        ("c", {"padding": None}, "is not as cuda-convnet 1 stores it"),
        ("c", {"filterConns": [[3, 0, 2, 9]]}, "4 numbers from 0 to 3"),
        ("c", {"filterConns": [[]]}, "its channels are not stored"),
        ("c", {"biases": np.zeros((5, 1), np.float32)}, r"biases is float32 \(5, 1\)"),
        ("n", {"outputs": 95}, "is stored with '95' outputs, but its keys give 96"),
    ],
)
def test_what_is_not_stock_is_refused(name, keys, message):
    layers = version_1()
    layers[name] |= keys
    with pytest.raises(LayerParsingError, match=f"old/3.1: Layer '{name}': .*{message}"):
        import_layers(layers, 1, "old/3.1")
