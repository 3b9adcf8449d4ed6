import math
import re
from pathlib import Path

import pytest

from gpumodel.net import DataSpec, LayerParsingError, Shape, dialect_of, overrides_from, read_net, restore_net
from tests.helpers.net_files import DATA, RATES, around, net_from, write_files

ROOT = Path(__file__).parents[2]
UNIT = "[unit] type=block width=4 [unit.fc] type=fc outputs=%(width)s [unit.norm] type=batchnorm neuron=relu"
STACK = around(f"{UNIT} [stem] type=unit inputs=data [x] type=unit repeat=2")


def inputs_of(net):
    return {name: texts.get("inputs") for name, texts in net.describe()["definition"][1:]}


def decays(net):
    return {name: layer.decays[0] for name, layer in net.trainable.items() if layer.decays[0]}


def notes_of(net):
    return [re.sub(r"^\S*/", "", note) for note in net.notes]


def test_blocks_give_the_net_that_is_written_out():
    layers, above = "", "data"
    for use in "stem", "x.0", "x.1":
        layers += (
            f"[{use}.fc] type=fc inputs={above} outputs=4 [{use}.norm] type=batchnorm inputs={use}.fc neuron=relu "
        )
        above = f"{use}.norm"
    net = net_from(STACK)
    assert net.describe() == net_from(around(layers, last=above)).describe()
    assert net.notes == []


@pytest.mark.parametrize(
    ("defaults", "arguments", "widths"),
    [
        ("repeat=3", "", [4, 4, 4]),
        ("", "repeat=3 width=5 first.width=6", [6, 5, 5]),
        ("first.width=7", "repeat=2", [7, 4]),
        ("first.width=7", "repeat=2 WIDTH=2", [2, 2]),
        ("", "width=%(wide)s [DEFAULT] wide=9", [9]),
        ("", "repeat=0", []),
    ],
)
def test_arguments(defaults, arguments, widths):
    net = net_from(around(f"{UNIT} [unit] {defaults} [x] type=Unit inputs=data {arguments}"))
    assert [layer.outputs for layer in net.layers.values() if layer.type == "fc"] == widths


def test_a_layer_that_is_left_out_passes_its_input_on():
    block = f"""{UNIT} [res] type=block project=no [res.main] type=unit
        [res.side] type=unit inputs=input if=%(project)s [res.sum] type=eltsum inputs=main,side"""
    found = inputs_of(net_from(around(f"{block} [x] type=res inputs=data repeat=2 first.project=yes")))
    assert found["x.0.sum"] == "x.0.main.norm,x.0.side.norm"
    assert (found["x.1.sum"], found["cost"]) == ("x.1.main.norm,x.0.sum", "x.1.sum")


def test_names_in_a_block_never_capture_those_that_are_passed_in():
    block = """[pair] type=block [pair.a] type=fc inputs=input[1] outputs=192
        [pair.b] type=fc inputs=a outputs=192 weightSource=a[0] [pair.c] type=concat inputs=input,b,%(more)s,data"""
    net = net_from(around(f"{block} [a] type=softmax inputs=data [x] type=pair inputs=data,a more=a"))
    assert inputs_of(net) == {"a": "data", "x.a": "a", "x.b": "x.a", "x.c": "data,a,x.b,a,data", "cost": "x.c"}
    assert net.layers["x.b"].owners == [(net.layers["x.a"], 0)]


def test_percent_signs_stay_text():
    assert inputs_of(net_from(around(f"{UNIT} [5%] type=unit inputs=data [x] type=softmax")))["x"] == "5%.norm"


def test_gpu_in_a_group_tells_the_dialect(tmp_path):
    assert dialect_of(write_files(tmp_path, f"{STACK} [@fc] gpu=0")[0]) == 2


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ("[@FC] wc=1", {"stem.fc": 1, "x.0.fc": 1, "x.1.fc": 1}),
        ("[x.1.fc] wc=3 [x.?.fc] wc=2 [*0*] wc=1", {"x.0.fc": 1, "x.0.norm": 1, "x.1.fc": 3}),
        ("wc=1 [@batchnorm,stem.fc] wc=0", {"x.0.fc": 1, "x.1.fc": 1}),
    ],
)
def test_groups_in_the_parameter_file_also_serve_a_resume(tmp_path, sections, expected):
    paths = write_files(tmp_path, STACK, f"{RATES} {sections}")
    for net in read_net(*paths, DATA), restore_net(net_from(STACK).describe(), paths[1]):
        assert (decays(net), net.notes) == (expected, [])


def test_a_layer_named_like_a_group_stays_a_layer():
    net = net_from(around("[a*] type=fc inputs=data outputs=2 [ab] type=fc outputs=2", "ab"), f"{RATES} [a*] wc=1")
    assert decays(net) == {"a*": 1}


def test_a_group_does_not_drop_twice_through_the_neuron():
    net = net_from(STACK, f"{RATES} [stem.norm*] dropout=0.5")
    assert [name for name, layer in net.layers.items() if layer.dropout] == ["stem.norm"]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("DEFAULT.wc", [5, 2, 5, 2, 3, 2]),
        ("@fc.wc", [5, 2, 5, 2, 5, 2]),
        ("x.1.*.wc", [1, 2, 1, 2, 5, 5]),
    ],
)
def test_set_reaches_defaults_and_groups(tmp_path, target, expected):
    paths = write_files(tmp_path, STACK, f"{RATES} wc=1 [@batchnorm] wc=2 [x.1.fc] wc=3")
    net = read_net(*paths, DATA, overrides=overrides_from({target: 5}))
    assert (list(decays(net).values()), net.notes) == (expected, [])


def test_a_comma_in_brackets_belongs_to_the_pattern(tmp_path):
    net = read_net(*write_files(tmp_path, STACK, RATES), DATA, overrides=overrides_from({"x.[0,1].fc.wc": 5}))
    assert decays(net) == {"x.0.fc": 5, "x.1.fc": 5}


def test_setting_a_default_without_the_file_is_refused():
    with pytest.raises(LayerParsingError, match=r"keep their values from the checkpoint; to change them, set \*\.wc"):
        restore_net(net_from(STACK).describe(), overrides=overrides_from({"DEFAULT.wc": 5}))


def test_what_reaches_no_layer_warns():
    layers = STACK.replace("repeat", "widest=3 repeat") + " [@fc] initW=2"
    net = net_from(layers, f"{RATES} [@conv] wc=1 [@fc] wcFC=1 initW=1 [stem] wc=1")
    assert notes_of(net) == [
        "layers.cfg:18: Layer 'x': 'widest' is no parameter of its block; did you mean 'width'?",
        "params.cfg:7: no layer matches '@conv'",
        "params.cfg:10: no layer of [@fc] reads 'wcFC'; did you mean 'wc'?",
        "params.cfg:11: no layer of [@fc] reads 'initW'; it belongs in the definition file",
        "params.cfg: this net has no layers for [stem]; the layers of a block are [stem.*]",
    ]


USE = "[x] type=b inputs=data"
NESTED = " ".join(f"[b{i}] type=block [b{i}.a] type=b{i + 1} k={'%(k)s' * 50}" for i in range(12))
MISTAKES = {
    f"{UNIT} [b] type=block [b.u] type=unit width=%(w)s {USE} w=z": (
        r"layers.cfg:9 \(in the block used on line 15, in the block used on line 18\): Layer 'x.u.fc': outputs is 'z'"
    ),
    f"[b] type=block [b.a] type=fc outputs=%(outputs)s {USE}": "cfg:9: Layer 'x': its block needs 'outputs' on line 8",
    f"[b] type=block [b.a] type=softmax inputs=input[1] {USE}": r"cfg:9: .* reads input\[1\] on line 8",
    f"[b] type=block [b.a] type=softmax if=2 {USE}": "used on line 9.*if is '2'; give true or false",
    f"[b] type=block [b.a] type=softmax {USE} repeat=-1": "repeat is '-1'; give a whole number",
    f"[b] type=block [b.a] type=b {USE}": "the block 'b' uses itself",
    f"[b] type=block [b.input] type=softmax {USE}": "rename this layer",
    f"[b] type=block {USE}": r"cfg:4: Block 'b': has no layers; each starts with a line \[b.name\]",
    "[fc] type=block [fc.a] type=softmax": "Block 'fc': needs a name",
    f"{UNIT} [x] type=unti inputs=data": "did you mean the block 'unit'",
    f"{UNIT} [x] type=unit inputs=data [x.fc] type=softmax": r"the name is taken at \S*cfg:7 \(in the block",
    f"{UNIT} [a] type=softmax inputs=x [x] type=unit inputs=data": "'x.norm' is defined later",
    f"{UNIT} [x] type=unit inputs=data dropRate=0.5": "a fork's spelling",
    f"{UNIT} [x] type=unit": r"used on line 13\): Layer 'x.fc': inputs is missing",
    "[a] type=softmax inputs=data [x] type=softmax input=data": "inputs is missing; .* respell 'input'",
    f"[b] type=block [b.a] type=softmax {USE} repeat=2000000000": "limit of 10,000 sections",
    f"[b] type=block [b.a] type=softmax {' '.join(f'k{i}=' for i in range(99))} {USE} repeat=2000": "100,000 keys",
    f"{NESTED} [x] type=b0 inputs=data k=": "lies inside 10 others",
    f"{NESTED} [x] type=b0 inputs=data k=1": "8,000,000 characters",
    " ".join(f"[a{i}*]" for i in range(201)): "limit of 200 names and patterns",
}


@pytest.mark.parametrize(("layers", "message"), MISTAKES.items(), ids=MISTAKES.values())
def test_mistakes(layers, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(around(layers))


def test_the_manuals_example():
    parameters, definition = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/guides/nets.md").read_text(), re.DOTALL)
    net = net_from(definition.encode(), parameters.encode())
    assert net.notes == []
    assert (net.layers["stage1.2.norm"].outputs, net.layers["stage1.2.norm"].weight_rates[0].base) == (32 * 25, 0.002)


def test_resnet18_has_the_published_sizes():
    image, folder = Shape(3, 224, 224), ROOT / "examples/nets"
    net = read_net(folder / "resnet18-layers.cfg", folder / "params.cfg", DataSpec({0: image.size, 1: 1}, {0: image}))
    layers = net.trainable.values()
    weights = sum(math.prod(layer.weight_shapes[0]) for layer in layers)
    assert weights + sum(math.prod(layer.bias_shape) for layer in layers if layer.use_bias) == 11_689_512
    shapes = [net.layers[f"layer{number}.1.sum"].shape for number in (1, 2, 3, 4)]
    assert shapes == [Shape(64, 56, 56), Shape(128, 28, 28), Shape(256, 14, 14), Shape(512, 7, 7)]
