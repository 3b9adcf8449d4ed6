"""Plans as data, with no device."""

import pytest

from gpumodel.plan import Planner, Purpose, Target, list_ops
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.trainings import CONV, FC, classifier

TRAIN, TEST = Purpose(training=True, backward="update"), Purpose(training=False)
RELU = "type=conv filters=4 filterSize=3 padding=1 neuron=relu"
TOWER = f"[c] inputs=data {CONV} [pool] type=pool inputs=c pool=max sizeX=2 stride=2 [a] inputs=pool {CONV}"
TOWER += f" [b] inputs=a {FC}"


def plan_of(net, purpose=TRAIN, **switches):
    return Planner(net, Target(**switches), minibatch=8).plan(purpose)


def kinds(plan, layer):
    return [op.kind for op in plan.ops if op.layer == layer]


def test_no_gradient_goes_to_the_data():
    assert sorted(kinds(plan_of(classifier(TOWER)), "c")) == [
        *("conv", "conv_grad_weights", "load", "sum_rows", "update", "update")
    ]


def test_nothing_is_back_propagated_below_the_last_trainable_layer():
    plan = plan_of(classifier(TOWER, "[c] epsW=0 epsB=0 [a] epsW=0"))
    assert [kinds(plan, name) for name in ("c", "c_neuron", "pool")] == [["load", "conv"], ["neuron"], ["pool"]]
    assert kinds(plan, "a") == ["conv", "sum_rows", "update"]
    assert not any("winners" in op.writes for op in plan.ops)


def test_a_frozen_layer_passes_gradients_on():
    assert kinds(plan_of(classifier(TOWER, "[a] epsW=0 epsB=0")), "a") == ["conv", "conv_grad_input"]


def test_a_cost_without_weight_sends_no_gradient():
    plan = plan_of(classifier(TOWER, "[cost] coeff=0"))
    assert not any("grad" in op.kind for op in plan.ops)


def test_a_test_pass_writes_no_state():
    plan = plan_of(classifier("[b] type=batchnorm inputs=data"), TEST)
    assert kinds(plan, "b") == ["load", "batch_norm"]
    assert {tensor.space for op in plan.ops for tensor in op.writes.values()} <= {"work", "tile"}


@pytest.mark.parametrize(
    ("layers", "carrier"),
    [
        (f"[x] inputs=data {RELU}", "conv"),
        ("[x] type=batchnorm inputs=data neuron=relu", "batch_norm"),
        (f"[c] inputs=data {RELU} [x] type=pool inputs=c pool=max sizeX=2 stride=2", "pool"),
        (f"[c] inputs=data {RELU} [x] type=pool inputs=c pool=avg sizeX=2 stride=2", "conv"),
    ],
)
def test_a_relu_is_folded_into_a_neighbour(layers, carrier):
    fused, unfused = (plan_of(net_from(around(layers)), TEST, fuse=fuse).ops for fuse in (True, False))
    assert [op.kind for op in fused if op.args.get("relu") or op.kind == "neuron"] == [carrier]
    assert [op.kind for op in unfused if op.args.get("relu") or op.kind == "neuron"] == ["neuron"]


def test_a_relu_stays_apart_when_its_input_is_wanted():
    plan = plan_of(net_from(around(f"[x] inputs=data {RELU}")), Purpose(training=False, features=("x",)))
    assert kinds(plan, "x_neuron") == ["neuron"]


def test_bf16_keeps_scores_costs_labels_and_weight_gradients_in_fp32():
    plan = plan_of(classifier(TOWER), precision="bf16")
    types = {(op.layer, op.kind): {x.type for x in op.writes.values()} for op in plan.ops}
    assert types["c", "load"] == types["a", "conv"] == types["b", "conv"] == {"bf16"}
    assert types["out", "conv"] == types["p", "softmax"] == types["cost", "load"] == types["cost", "cost"] == {"f32"}
    assert types["a", "conv_grad_weights"] == types["a", "sum_rows"] == {"f32"}


def test_the_listing_has_a_line_for_each_op_and_stage():
    plan = plan_of(net_from(around(f"[x] inputs=data {RELU}"), RATES), TEST, tiles=False, method="patches")
    assert [line.split()[:2] for line in list_ops(plan).splitlines()] == [
        *(["whole", "minibatch:"], ["load", "x"], ["conv", "x"], ["cost", "cost"], ["store", "cost"])
    ]
    assert "patches +relu" in list_ops(plan)


def test_a_stage_ends_before_its_weights_outgrow_the_cache():
    wide = "type=conv filters=640 filterSize=1"  # 1.6 MB from the second on
    layers = f"[a] inputs=data {wide} [b] inputs=a {wide} [c] inputs=b {wide} [x] inputs=c {wide}"
    stages = plan_of(net_from(around(layers)), TEST).stages
    assert [[op.layer for op in stage.ops if op.kind == "conv"] for stage in stages] == [["a", "b", "c"], ["x"]]
