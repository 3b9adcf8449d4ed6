import json

import numpy as np
import pytest

from gpumodel.net import DataSpec, LayerParsingError, Shape, check_state, initial_state, read_net, restore_net
from tests.helpers.net_files import DATA, around, net_from, write_files

FC = "type=fc inputs=data outputs=4"
SPARSE = "type=conv inputs=data filters=2 filterSize=3 groups=4 randSparse=true filterChannels=3"
SIX = DataSpec({0: 96}, {0: Shape(6, 4, 4)})


def test_layouts():
    state = initial_state(
        net_from(
            around(
                "[c] type=conv inputs=data filters=2 groups=3 filterSize=3 padding=1 initB=0.5"
                " [n] type=batchnorm inputs=c [l] type=local inputs=n filters=5 filterSize=4 stride=4"
                " [s] type=sfc inputs=l parts=4 outputs=3 [x] type=fc inputs=s,data outputs=40 initW=0,2"
            )
        ),
        seed=1,
    )
    shapes = {name: (state[name]["weights"][0].shape, state[name]["biases"].shape) for name in "cnlsx"}
    assert shapes == {
        "c": ((9, 6), (6, 1)),
        "n": ((6, 1), (6, 1)),
        "l": ((4 * 6 * 16, 5), (20, 1)),
        "s": ((20, 3), (1, 12)),
        "x": ((12, 40), (1, 40)),
    }
    for key in ("weights", "weightsInc"):
        assert [name for name in "clsx" if state[name][key][0].flags.f_contiguous] == ["s", "x"]
    conv, norm, fc = state["c"], state["n"], state["x"]
    assert (conv["filters"], conv["padding"], conv["filterChannels"], conv["modulesX"]) == (6, [-1], [1], 8)
    assert (conv["biases"] == 0.5).all() and not fc["weights"][0].any() and not fc["weightsInc"][1].any()
    assert (norm["weights"][0] == 1).all() and (norm["variance"] == 1).all() and not norm["mean"].any()
    assert fc["weights"][1].std() == pytest.approx(2, rel=0.03)
    assert state["cost"] == {"name": "cost", "type": "cost.sum2", "inputs": ["x"], "outputs": 0, "numInputs": [40]}


def test_first_weights_depend_on_the_seed_and_the_name_alone():
    alone, beside = (
        net_from(around(f"[x] {FC}")),
        net_from(around(f"[y] {FC} [x] {FC} [j] type=eltsum inputs=x,y", "j")),
    )
    weights = initial_state(alone, 5)["x"]["weights"][0]
    assert weights.std() == pytest.approx(0.01, rel=0.1)
    assert np.array_equal(weights, initial_state(beside, 5)["x"]["weights"][0])
    assert not np.array_equal(weights, initial_state(beside, 5)["y"]["weights"][0])
    assert not np.array_equal(weights, initial_state(alone, 6)["x"]["weights"][0])


def test_borrowed_matrices_are_the_owners_and_run_no_function():
    layers = f"[z] {FC} [a] {FC} weightSource=z initWFunc=absent.f [x] type=eltsum inputs=a,z"
    state = initial_state(net_from(around(layers)), 0)
    assert all(state["a"][key][0] is state["z"][key][0] for key in ("weights", "weightsInc"))
    assert state["a"]["biases"] is not state["z"]["biases"]
    assert (state["a"]["weightSourceLayers"], state["z"]["weightSourceLayers"]) == (["z"], [""])


MODULE = """
import numpy as np
def weights(name, index, shape, params):
    assert (name, index, params) == ("x", 0, ["3", "b"])
    return 3 + np.random.rand(*shape)
def biases(name, shape, params):
    return np.arange(shape[1]) + len(params)
def channels(name, index, sizes, params):
    groups, channels, depth = sizes
    return [c % channels for c in range(groups * depth)]
def turned(name, index, shape, params):
    return np.zeros(shape[::-1])
def broken(name, index, shape, params):
    return 1 / 0
"""


def with_module(folder, keys, data=DATA):
    (folder / "mine.py").write_text(MODULE)
    return read_net(*write_files(folder, around(f"[x] {keys}")), data)


def test_a_users_functions_are_seeded_and_leave_the_global_generator_alone(tmp_path):
    net = with_module(tmp_path, f"{FC} initWFunc=mine.weights(3,b) initBFunc=mine.biases")
    np.random.seed(1)
    first, again, other = (initial_state(net, seed)["x"] for seed in (1, 1, 2))
    assert np.random.rand() == np.random.RandomState(1).rand()
    weights = first["weights"][0]
    assert weights.dtype == np.float32 and weights.flags.f_contiguous and weights.min() >= 3
    assert np.array_equal(weights, again["weights"][0]) and not np.array_equal(weights, other["weights"][0])
    assert first["biases"].tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("mine.turned", r"layers.cfg:8: .* of shape \(4, 192\); return numbers of shape \(192, 4\)"),
        ("mine.broken", r"failed at .*mine.py:14: ZeroDivisionError"),
        ("mine.absent", "has no attribute 'absent'"),
        ("absent.f", "put absent.py beside this file"),
        ("initw.makew", "give a checkpoint in brackets"),
    ],
)
def test_a_failing_function_is_named(tmp_path, function, message):
    with pytest.raises(LayerParsingError, match=message):
        initial_state(with_module(tmp_path, f"{FC} initWFunc={function}"), 0)


def test_stock_functions():
    old = initial_state(net_from(around(f"[a] {FC} initB=1 [b] {FC} initB=2 [x] type=eltsum inputs=a,b")), 7)
    layers = (
        f"[a] {FC} initWFunc=initw.makew(run) initBFunc=initw.makeb(run)"
        " [b] type=fc inputs=data outputs=8 initWFunc=initw.makewcat(run,b,a) initBFunc=initw.makebcat(run,b,a)"
        " [x] type=fc inputs=a,b outputs=2 initBFunc=initw.makeb_vec(0.5,-1)"
    )
    new = initial_state(net_from(around(layers)), 0, {"run": {"model_state": {"layers": old}}}.get)
    assert np.array_equal(new["a"]["weights"][0], old["a"]["weights"][0])
    assert np.array_equal(new["b"]["weights"][0], np.hstack([old["b"]["weights"][0], old["a"]["weights"][0]]))
    assert [new[name]["biases"].tolist() for name in "abx"] == [[[1] * 4], [[2] * 4 + [1] * 4], [[0.5, -1]]]


def test_sparse_channels_are_seeded_permutations_that_sharers_and_checkpoints_keep():
    definition = around(f"[a] {SPARSE} [b] {SPARSE} weightSource=a [x] type=eltsum inputs=a,b")
    net = net_from(definition, data=SIX, seed=1)
    drawn = net.layers["a"].connections
    assert sorted(drawn[0].channels[:6]) == sorted(drawn[0].channels[6:]) == list(range(6))
    assert net.layers["b"].connections == drawn != net_from(definition, data=SIX, seed=2).layers["a"].connections
    assert restore_net(json.loads(json.dumps(net.describe()))).layers["b"].connections == drawn


def test_a_function_chooses_channels_once(tmp_path):
    description = with_module(tmp_path, f"{SPARSE} initCFunc=mine.channels", SIX).describe()
    (tmp_path / "mine.py").unlink()
    assert restore_net(description).layers["x"].connections[0].channels == (0, 1, 2, 3, 4, 5) * 2


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("weights", [np.zeros((4, 192), np.float32)], r"weights\[0\] is float32 \(4, 192\), not float32 \(192, 4\)"),
        ("biasesInc", np.zeros((1, 4)), "biasesInc is float64"),
        ("weightsInc", [], "weightsInc is no list of 1 matrices"),
        ("biases", None, "the array biases is missing"),
    ],
)
def test_arrays_must_fit_the_net(key, value, message):
    net = net_from(around(f"[x] {FC}"))
    state = initial_state(net, 0)
    check_state(net, state)
    state["x"][key] = value
    with pytest.raises(LayerParsingError, match=f"run/1.1: Layer 'x': {message}"):
        check_state(net, state, "run/1.1")
