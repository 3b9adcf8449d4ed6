import re

import pytest

from gpumodel.net import LayerParsingError, Shape, overrides_from, read_net
from gpumodel.net.layer import LAYER_TYPES
from gpumodel.net.spelling import OTHER_WORDS, TYPE_WORDS
from tests.helpers.net_files import DATA, RATES, around, write_files

CONV = "[x] type=conv inputs=data filters=4 filterSize=3"


def read(tmp_path, layers=CONV, params="", **overrides):
    files = write_files(tmp_path, around(layers), f"{RATES} {params}")
    return read_net(*files, DATA, overrides=overrides_from(overrides))


MEANT = {
    "weightDecay": "wc",
    "weight_decay": "wc",
    "WEIGHT-DECAY": "wc",
    "weightDecy": "wc",
    "wd": "wc",
    "l2": "wc",
    "wcc": "wc",
    "lr": "epsW",
    "learning_rate": "epsW",
    "base_lr": "epsW",
    "eps_w": "epsW",
    "espW": "epsW",
    "momentum": "momW",
    "optimiser": "optimizer",
    "activation": "neuron",
    "nueron": "neuron",
    "strides": "stride",
    "pad": "padding",
    "filtrSiz": "filterSize",
    "kernel_size": "filterSize",
}


@pytest.mark.parametrize(("word", "key"), MEANT.items())
@pytest.mark.parametrize("section", ["[x]", "[DEFAULT]", "[@conv]"])
@pytest.mark.parametrize("file", ["layers", "params"])
def test_a_key_that_was_meant_as_ours_is_refused_with_our_spelling(tmp_path, word, key, section, file):
    text = f"{section} {word}=1"
    with pytest.raises(LayerParsingError, match=rf"{file}.cfg:\d+: .*'{word}' is no key here; write {key}\b"):
        read(tmp_path, **{file: f"{CONV} {text}" if file == "layers" else text})


@pytest.mark.parametrize(("word", "key"), MEANT.items())
@pytest.mark.parametrize("layer", ["x.", "*.", "DEFAULT.", ""])
def test_the_same_in_an_override(tmp_path, word, key, layer):
    with pytest.raises(LayerParsingError, match=rf"(mean '|\*\.){key}\b"):
        read(tmp_path, **{layer + word: "1"})


@pytest.mark.parametrize(
    "word", ["weightWidth", "taskId", "rate", "schedW", "wballNormed", "imgSize", "name", "quantF"]
)
def test_a_fork_s_own_key_only_warns(tmp_path, word):
    net = read(tmp_path, f"{CONV} {word}=1 [DEFAULT] {word}=1", f"{word}=1 [x] {word}=1 [*] {word}=1")
    assert sum(f"'{word}'" in note for note in net.notes) == 5


def test_the_message_names_the_right_file_and_the_type_s_own_key(tmp_path):
    with pytest.raises(LayerParsingError, match="write wc, in the parameter file"):
        read(tmp_path, f"{CONV} weightDecay=1")
    with pytest.raises(LayerParsingError, match="write epsilon"):
        read(tmp_path, "[x] type=batchnorm inputs=data", "[x] eps=0.1")


@pytest.mark.parametrize("section", ["[x]", "[DEFAULT]", "[*]"])
@pytest.mark.parametrize("overrides", [{}, {"*.epsW": "0.25"}])
def test_a_variable_may_have_any_name_even_if_its_use_is_overridden(tmp_path, section, overrides):
    net = read(tmp_path, params=f"{section} lr=0.25 base_lr=%(lr)s [x] epsW=%(base_lr)s", **overrides)
    assert dict(net.describe()["parameters"])["x"]["epsW"] == "0.25"


@pytest.mark.parametrize("word", ["inptus", "bottom"])
def test_misspelt_inputs_do_not_give_way_to_the_layer_above(tmp_path, word):
    with pytest.raises(LayerParsingError, match="write inputs"):
        read(tmp_path, f"[above] type=fc inputs=data outputs=4 [x] type=fc outputs=4 {word}=data")


def test_a_block_s_parameter(tmp_path):
    block = "[b] type=block filterSize=3 [b.c] type=conv filters=4 filterSize=%(filterSize)s"
    with pytest.raises(LayerParsingError, match="'kernelSize' is no parameter of its block; write filtersize"):
        read(tmp_path, f"{block} [x] type=b inputs=data kernelSize=5")


@pytest.mark.parametrize(("section", "meant"), [("X", "x"), ("x_", "x"), ("default", "DEFAULT")])
def test_a_section_in_another_case_is_refused(tmp_path, section, meant):
    with pytest.raises(LayerParsingError, match=rf"no layer '{section}'; write \[{meant}\]"):
        read(tmp_path, params=f"[{section}] wc=1")


def test_an_override_that_reaches_no_layer_is_refused(tmp_path):
    with pytest.raises(LayerParsingError, match=r"every layer has its own value; set \*\.wc"):
        read(tmp_path, params="[*] wc=1", **{"DEFAULT.wc": "2"})


def test_the_table_names_only_keys_that_exist():
    assert set(OTHER_WORDS) - {"inputs"} <= {key.name for kind in LAYER_TYPES.values() for key in kind.keys.values()}


TYPES = {
    "deconv": "type=convtranspose",
    "nn.ConvTranspose2d": "type=convtranspose",
    "Conv2DTranspose": "type=convtranspose",
    "Conv1d": "type=conv; for a signal",
    "linear": "type=fc",
    "Dense": "type=fc",
    "max_pool": "type=pool with pool=max$",
    "GlobalAveragePooling2D": "global=true",
    "bn": "type=batchnorm",
    "mse": "type=cost.sum2",
    "cost.mse": "type=cost.sum2",
    "SmoothL1Loss": "type=cost.huber",
    "cross_entropy": "cost.logreg",
    "flatten": "no layer",
    "ReLU": "neuron=relu",
    "LeakyReLU": r"neuron=lrelu\[",
    "sigmoid": "neuron=logistic",
}


@pytest.mark.parametrize(("word", "meant"), TYPES.items())
def test_another_trainer_s_type_gets_what_it_means(tmp_path, word, meant):
    with pytest.raises(LayerParsingError, match=f"type '{word}' is .*; use .*{meant}"):
        read(tmp_path, f"[x] type={word} inputs=data")


def test_the_table_names_only_types_that_exist():
    assert {name for text in TYPE_WORDS for name in re.findall(r"type=([\w.]+)", text)} <= set(LAYER_TYPES)


def test_two_sides(tmp_path):
    with pytest.raises(LayerParsingError, match="write two sides as HEIGHTxWIDTH"):
        read(tmp_path, "[x] type=conv inputs=data filters=4 filterSize=1,5")
    net = read(tmp_path, "[x] type=conv inputs=data filters=4 filterSize=1X5 padding=2")
    assert (net.layers["x"].shape, "write 0x2, or same" in net.notes[0]) == (Shape(4, 12, 8), True)
