import numpy as np
import pytest

from gpumodel.net import LayerParsingError, check_state, conv_to_local, restore_net, unshare_weights
from tests.helpers.cases import busy_state
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.numpy_builder import forward

CONV = "type=conv filters=3 filterSize=3 padding=1 initW=0.2"
LAYERS = (
    f"[owner] {CONV} inputs=data neuron=relu partialSum=4 [b] {CONV} inputs=owner weightSource=owner sharedBiases=0"
    f" [c] {CONV} inputs=data,b weightSource=,b [x] {CONV} inputs=c"
)
MATRICES = [np.random.default_rng(0).standard_normal((192, 2))]


def operate(surgery, names):
    """Also checks that the result computes the same and can be stored, and that the original is untouched."""
    net = net_from(around(LAYERS), f"{RATES} [owner] wcNormMax=1")
    state = busy_state(net)
    for layer in map(state.get, net.trainable):
        for momentum in (*layer["weightsInc"], layer["biasesInc"]):
            momentum[...] = 1
    before = forward(net, state, MATRICES)["x"]
    changed, new_state = surgery(net, state, names)
    restored = restore_net(changed.describe())
    check_state(restored, new_state)
    assert restored.notes == []
    np.testing.assert_allclose(forward(restored, new_state, MATRICES)["x"], before, atol=1e-12)
    assert np.array_equal(forward(net, state, MATRICES)["x"], before) and state["b"]["weightsInc"][0].all()
    return changed, new_state


def moving(state):
    return {name: [bool(inc.any()) for inc in state[name]["weightsInc"]] for name in ("owner", "b", "c", "x")}


@pytest.mark.parametrize("name", ["owner", "b", "c"])
def test_conv_to_local_takes_sharers_along_either_way(name):
    net, state = operate(conv_to_local, [name])
    assert [layer.type for layer in net.trainable.values()] == ["local", "local", "local", "conv"]
    assert state["c"]["weights"][1] is state["b"]["weights"][0] is state["owner"]["weights"][0]
    assert moving(state) == {"owner": [False], "b": [False], "c": [False, False], "x": [True]}
    assert state["b"]["biasesInc"].all() and not state["owner"]["biasesInc"].any()


def test_conv_to_local_passes_over_other_types():
    net, _ = operate(conv_to_local, ["cost"])
    assert net.notes == ["--conv-to-local: layer 'cost' has type cost.sum2, and stays as it is"]


@pytest.mark.parametrize("spec", ["c[1]", "c"])
def test_unsharing_zeroes_only_the_momentum_of_copies(spec):
    _, state = operate(unshare_weights, [spec, "x"])
    assert moving(state) == {"owner": [True], "b": [True], "c": [True, False], "x": [True]}
    assert not np.shares_memory(state["c"]["weights"][1], state["owner"]["weights"][0])
    assert state["b"]["weights"][0] is state["owner"]["weights"][0]


@pytest.mark.parametrize(("leaver", "heir"), [("owner", "b"), ("b", "owner")])
def test_the_others_go_on_sharing(leaver, heir):
    _, state = operate(unshare_weights, [leaver])
    assert state["c"]["weightSourceLayers"] == ["", heir]
    assert state["c"]["weights"][1] is state[heir]["weights"][0] is not state[leaver]["weights"][0]
    assert (moving(state)[leaver], moving(state)[heir]) == ([False], [True])


@pytest.mark.parametrize(
    ("surgery", "name", "message"),
    [
        (conv_to_local, "ownr", "--conv-to-local: the net has no layer 'ownr'; did you mean 'owner'"),
        (unshare_weights, "data", "no layer 'data' with weights"),
        (unshare_weights, "c[2]", "count from 0 to 1"),
    ],
)
def test_unknown_names(surgery, name, message):
    with pytest.raises(LayerParsingError, match=message):
        operate(surgery, [name])
