"""Layers and costs from a user's Python file."""

import shutil
from pathlib import Path

import pytest

from gpumodel import load
from gpumodel.net import LayerParsingError, Shape, restore_net
from gpumodel.plan import Planner, Purpose, Target
from tests.helpers.cases import MINE
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.running import INPUTS, NEW_RUN, assert_same_run, refusal, run, saved, write_net

EXAMPLE = Path(__file__).parents[2] / "examples/custom-layers/mine.py"
OWN_HEAD = "import numpy as np\nfrom gpumodel.custom import Layer\nclass Own(Layer):\n    def forward(self, x):\n"
NET = (
    f"{INPUTS} [conv] type=conv inputs=data filters=4 filterSize=3 [swish] type=mine.py:Swish slope=0.5"
    " [out] type=fc outputs=3 [probs] type=softmax [poly] type=mine.py:PolyLoss inputs=labels,probs"
)


@pytest.fixture
def mine():
    write_net(NET, "[DEFAULT] epsW=0.0001 epsB=0.0001 momW=0.9 momB=0.9 coeff=1")
    return Path(shutil.copy(EXAMPLE, "mine.py"))


def test_a_run_goes_on_and_predicts_without_running_the_file(mine):
    run(f"{NEW_RUN} --epochs 2 --save-file whole")
    run(f"{NEW_RUN} --epochs 1 --save-file parts")
    mine.write_text("open('was-run', 'w')")
    run("--load-file parts --epochs 2")
    assert_same_run("whole", "parts")
    model = load("parts")
    assert (model.weights("swish") != 0.5).all()
    assert (model.task, model.evaluate().accuracy > 0.5) == ("classes", True)

    description = saved("parts")["net_description"]
    del dict(description["definition"])["swish"]["program"]
    with pytest.raises(LayerParsingError, match="no file is run"):
        restore_net(description)
    assert not Path("was-run").exists()


def test_a_resume_that_names_the_files_sees_an_edit(mine, capsys):
    run(f"{NEW_RUN} --epochs 1 --save-file run")
    mine.write_text(f"# A comment changes nothing.\n{mine.read_text()}")
    run(f"{NEW_RUN} --epochs 2 --save-file run")
    mine.write_text(mine.read_text().replace(".logistic()", ".tanh()"))
    assert "mine.py:Swish now computes something else for 'swish'" in refusal(f"{NEW_RUN} --save-file run", capsys)


def test_set_reaches_its_keys_and_rates(mine):
    run(f"{NEW_RUN} --save-file run --set swish.slope=2 --set swish.epsW=0")
    assert load("run").weights("swish").tolist() == [[2]] * 4


def test_its_steps_fuse_as_a_built_in_layer_s_do():
    Path("own.py").write_text(f"{OWN_HEAD}        return x.relu()\n")
    conv, plans = "[c] type=conv inputs=data filters=4 filterSize=3 [x] inputs=c", []
    for kind in "own.py:Own", "neuron neuron=relu":
        plan = Planner(net_from(around(f"{conv} type={kind}")), Target(), minibatch=8).plan(Purpose(training=False))
        plans.append([(op.kind, op.args.get("relu")) for op in plan.ops])
    assert plans[0] == plans[1] and ("conv", True) in plans[0]


@pytest.mark.parametrize("channels", [63, 64])
def test_a_channel_and_a_pixel_are_repeated_also_where_their_counts_agree(channels):
    Path("own.py").write_text(f"{OWN_HEAD}        return x.mean('pixels') * x.mean('channels')\n")
    net = net_from(around(f"[c] type=conv inputs=data filters={channels} filterSize=1 [x] type=own.py:Own inputs=c"))
    assert net.layers["x"].shape == Shape(channels, 8, 8)


MISTAKES = {
    "return np.exp(x)": "own.py:5: Layer 'x': TypeError: .*Tensor",
    "return x if x > 0 else -x": "own.py:5: .*has no values yet",
    "return x + x[:2]": "own.py:5: .*shapes of 3x8x8 and 2x8x8 do not fit",
    "return x * missing": "own.py:5: .*NameError",
    "return x.reshape(5)": "own.py:5: .*192 values cannot have the shape 5",
    "x.relu()": "own.py:4: .*must return a Tensor, not NoneType",
    "return (x": "own.py:5: ",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items())
def test_a_mistake_is_named_with_its_line(line, message):
    Path("own.py").write_text(f"{OWN_HEAD}        {line}\n")
    with pytest.raises(LayerParsingError, match=message):
        net_from(around("[x] type=own.py:Own inputs=data"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("type=mine.py:Swisch", "no class 'Swisch'; did you mean 'Swish'"),
        ("type=gone.py:Swish", "neither beside this file nor"),
        ("type=mine.py", "write it as file.py:Class"),
        ("type=mine.py:Swish slop=2", "write slope"),
        ("type=mine.py:Swish slope=steep", "give a number"),
    ],
)
def test_a_mistake_in_the_layer_file(mine, keys, message):
    with pytest.raises(LayerParsingError, match=message):
        net_from(around(f"[x] inputs=data {keys}"), RATES)


@pytest.mark.parametrize("damage", [('"multiply"', '"take"'), ('"version":1', '"version":2'), ("[1,0]", "[1,99]")])
def test_damaged_steps_are_refused(mine, damage):
    description = net_from(around("[x] type=mine.py:Swish inputs=data")).describe()
    keys = dict(description["definition"])["x"]
    keys["program"] = keys["program"].replace(*damage)
    with pytest.raises(LayerParsingError, match=r"use another checkpoint|upgrade"):
        restore_net(description)


def test_a_label_of_no_class_is_refused(capsys):
    write_net(f"{INPUTS} [out] type=fc inputs=data outputs=2 [p] type=softmax [c] type={MINE}:Picked inputs=labels,p")
    assert "the label 2 at place 0 is none of the 2 classes" in refusal(f"{NEW_RUN} --save-file run", capsys)


def test_a_cost_on_class_numbers_needs_probabilities_to_predict_with():
    with pytest.raises(LayerParsingError, match="add a softmax layer and list it last"):
        net_from(f"{INPUTS} [out] type=fc inputs=data outputs=3 [c] type={MINE}:Picked inputs=labels,out", RATES)
