"""Whatever the input: a net that can be stored and restored, or a LayerParsingError."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from gpumodel.net import LayerParsingError, import_layers, restore_net
from gpumodel.net.layer import LAYER_TYPES
from tests.helpers.cases import CASES
from tests.helpers.net_files import RATES, ini, net_from
from tests.net.stored_layers import version_1, version_2

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)
NETS = [case.net() for case in CASES.values()]
KEYS = sorted({"type", "inputs"} | {key.name for layer in LAYER_TYPES.values() for key in layer.keys.values()})
WORDS = [
    *LAYER_TYPES,
    *["", '""', ",", "1,1", "0,1", "in", "x", "data", "x[0]", "in,in", "relu", "tanh[1,", "a.b(", "%(type)s", "%"],
    *["1e-38", "1e38", "1e999", "nan", "0.5", "65535", "2147483647", "-2147483647", "dexp[base=1;tgtFactor=2]"],
]
VALUES = st.integers(-2, 9).map(str) | st.sampled_from(WORDS) | st.text(max_size=5)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | VALUES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(VALUES, inner, max_size=2),
    max_leaves=3,
)


def assert_storable(net):
    description = json.loads(json.dumps(net.describe()))
    assert restore_net(description).describe() == description


def file_text(sections):
    lines = (line for name, keys in sections.items() for line in (f"[{name}]", *map("=".join, keys.items())))
    return "\n".join(lines).encode()


@SEEDED
@given(st.binary(max_size=60) | st.text("[]a=:;#%()s,\n\r \0", max_size=60).map(str.encode), st.booleans())
def test_any_bytes(content, as_parameters):
    definition, parameters = ini("[d] type=data dataIdx=0 [a] type=cost.sum2 inputs=d").encode(), ini(RATES).encode()
    try:
        net = net_from(definition + content * (not as_parameters), parameters + content * as_parameters)
    except LayerParsingError as error:
        assert ".cfg" in str(error)
    else:
        assert_storable(net)


@SEEDED
@given(st.sampled_from(NETS), st.data())
def test_any_edit_of_a_good_net(net, data):
    description = net.describe()
    files = dict(description["definition"]), description["parameters"]
    for _ in range(data.draw(st.integers(1, 3))):
        name = data.draw(st.just("x") | st.sampled_from(list(files[0])))
        key = data.draw(st.sampled_from([key.name for key in net.layers[name].keys.values()]) | st.sampled_from(KEYS))
        files[key in files[1][name]][name][key] = data.draw(VALUES)
    try:
        edited = net_from(*map(file_text, files), net.data)
    except LayerParsingError as error:
        assert ".cfg" in str(error)
    else:
        assert_storable(edited)


def damage(tree, data):
    """Replaces one value, at any depth."""
    while True:
        key = data.draw(st.sampled_from(list(tree) if isinstance(tree, dict) else range(len(tree))))
        if not (isinstance(tree[key], dict | list) and tree[key] and data.draw(st.integers(0, 3))):
            tree[key] = data.draw(ANYTHING)
            return
        tree = tree[key]


@SEEDED
@given(st.sampled_from(NETS), st.data())
def test_any_damage_to_a_description(net, data):
    description = net.describe()
    damage(description, data)
    try:
        restored = restore_net(description)
    except LayerParsingError as error:
        assert "the checkpoint" in str(error)
    else:
        assert_storable(restored)


@SEEDED
@given(st.sampled_from([1, 2]), st.data())
def test_any_damage_to_cuda_convnets_layers(version, data):
    layers = version_1() if version == 1 else version_2()
    damage(layers, data)
    try:
        net, _ = import_layers(layers, version)
    except LayerParsingError as error:
        assert "the checkpoint" in str(error)
    else:
        assert_storable(net)
