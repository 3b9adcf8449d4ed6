"""Values worked by hand: at ties and kinks, in saturation, and where cuda-convnet had faults."""

import math

import numpy as np
import pytest

from gpumodel.engine import TEST
from gpumodel.net import DataSpec, Shape, initial_state
from gpumodel.net.builder import Slot
from gpumodel.plan import Purpose
from tests.helpers.backends import GRADIENTS, Backend, each, each_kernel_set, features, plain_and_tuned, run, state_of
from tests.helpers.cases import CASES, busy_state
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.trainings import CONV, FC, MINI, batch, classifier, stack, training_net

in_bf16 = each(*(Backend(device, plain, precision="bf16") for device in ("cpu", "cuda") for plain in (True, False)))


def probe(backend, layers, values, targets=(0,), parameters=""):
    """Runs with the layer `in` giving `values`. Gives the result, and the gradient that reaches them.

    All weights are 1. Unless the layers have a cost, each output of `x` gets the gradient 1.
    """
    if "type=cost" not in layers:
        layers += " [total] type=fc inputs=x outputs=1 [half] type=cost.sum2 inputs=total"
    source = f"[zero] type=data dataIdx=0 [in] type=fc inputs=zero outputs={len(values)}"
    net = net_from(f"{source} {layers}", f"{RATES} {parameters}", DataSpec({0: 1, 1: len(targets)}))
    state = initial_state(net, 0)
    for name in net.trainable:
        state[name]["weights"][0][...] = 1
    state["in"]["biases"][...] = values
    matrices = [np.zeros((1, 1), np.float32), np.array([targets], np.float32).T]
    if "total" in state:
        state["total"]["biases"][...] = 0.5 - features(backend.engine(net, state, 1), matrices, "total")
    result = run(backend.engine(net, state, 1), matrices, GRADIENTS)
    return result, result.gradients[Slot("in", "biases")][0].tolist()


POOL = "[x] type=pool inputs=in channels=2 sizeX=2 stride=2"
NEURON = "[x] type=neuron inputs=in neuron"
SLOPE = 1 / (1 + math.exp(-3.99))


@each_kernel_set
@pytest.mark.parametrize(
    ("layers", "values", "gradient"),
    [
        (f"{POOL} pool=max", [-1, -3, -1, -2, 0, 0, 0, 0], [1, 0, 1, 0, 1, 1, 1, 1]),
        (f"{POOL} pool=max neuron=relu", [2, -3, 2, 1, 0, 0, -1, 0], [1, 0, 1, 0, 0, 0, 0, 0]),
        (f"{POOL} pool=maxabs", [2, -2, 1, -2, -2, 2, 1, 0], [0, 1, 0, 1, 0, 1, 0, 0]),
        ("[x] type=eltmax inputs=in,in,in", [3], [3]),
        (f"{NEURON}=abs", [0, 2], [-1, 1]),
        (f"{NEURON}=relu", [0, 2], [0, 1]),
        (f"{NEURON}=brelu[2]", [0, 1, 2, 3], [0, 1, 0, 0]),
        (f"{NEURON}=softrelu", [3.99, 4.001], [SLOPE, 1]),
        (f"{NEURON}=softrelu gpu=0", [3.98, 3.99], [1 / (1 + math.exp(-3.98)), 1]),
        # cuda-convnet dropped the gradient of output 0 for channel 2.
        ("[x] type=cmpool inputs=in channels=5 pool=max size=3 stride=2", [1, 0, 5, 5, 2], [0, 0, 2, 1, 0]),
        # It let href overwrite the gradient from other consumers, whichever came first.
        ("[h] type=href inputs=in channels=1 [x] type=eltsum inputs=in,h coeffs=2,3", [1, 2, 3, 4], [5] * 4),
        (
            "[h] type=href inputs=in channels=1 [r] type=neuron inputs=in neuron=relu [x] type=eltsum inputs=h,r",
            [1, -2, 3, 4],
            [2, 1, 2, 2],
        ),
        ("[x] type=sum inputs=in stride=2 neuron=square", [1, 2, 3, 4], [6, 6, 14, 14]),
    ],
)
def test_gradients_at_ties_and_kinks(backend, layers, values, gradient):
    assert probe(backend, layers, values)[1] == pytest.approx(gradient, rel=1e-5)


@in_bf16
@pytest.mark.parametrize(
    ("layers", "values", "gradient"),
    [
        (f"{POOL} pool=max", [1, 3, 3.001, 2, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0, 0, 0]),
        ("[x] type=eltmax inputs=in,in,in", [3], [1]),
        (f"{NEURON}=brelu[0.7]", [0.5, 2], [1, 0]),  # 0.7 rounds down
    ],
)
def test_rounding_to_bf16_makes_no_gradient(backend, layers, values, gradient):
    assert probe(backend, layers, values)[1] == pytest.approx(gradient, rel=0.01)


@in_bf16
def test_a_maximum_of_fp32_and_bf16_inputs_loses_no_gradient(backend):
    layers = (
        "[low] type=neuron inputs=in neuron=linear[-1,0] [x] type=eltmax inputs=in,low"
        " [total] type=fc inputs=x outputs=1 [half] type=cost.sum2 inputs=total [exact] type=cost.sum2 inputs=in"
    )
    assert probe(backend, layers, [0.7, -0.3], parameters="[exact] coeff=0")[1] == pytest.approx([1, -1], rel=0.01)


TARGETS = "[t] type=data dataIdx=1"
LOGISTIC = "type=neuron neuron=logistic"
# A pool of one pixel, which changes nothing but the layout.
AS_IMAGE = "type=pool pool=avg channels=2 sizeX=1 stride=1 neuron=logistic"


@plain_and_tuned
@pytest.mark.parametrize(
    ("kind", "squash", "values", "targets", "gradient"),
    [
        ("logreg", "type=softmax", [900, -900], [1], [1, -1]),
        ("crossent", "type=softmax", [900, -900], [0, 2], [2, -2]),
        ("crossent", "type=softmax", [0, math.log(3)], [0.5, 1.5], [0, 0]),
        ("crossent", "type=softmax", [0, math.log(3)], [1, 0], [-0.75, 0.75]),
        ("bce", LOGISTIC, [900, -900], [0, 1], [1, -1]),
        ("bce", AS_IMAGE, [900] * 3 + [-900] * 5, [0, 1, 0, 1, 0, 0, 0, 1], [1, 0, 1, -1, 0, 0, 0, -1]),
        ("dce", AS_IMAGE, [900] * 3 + [-900] * 5, [0, 1, 0, 1, 0, 0, 0, 1], [1, 0, 1, -1, 0, 0, 0, -1]),
    ],
)
def test_cost_gradients_survive_saturation(backend, kind, squash, values, targets, gradient):
    layers = f"{TARGETS} [p] inputs=in {squash} [c] type=cost.{kind} inputs=t,p"
    assert probe(backend, layers, values, targets)[1] == pytest.approx(gradient, abs=1e-6)


@plain_and_tuned
@pytest.mark.parametrize(
    ("label", "values", "gradient"),
    [
        (1, [math.log(4), 0.75, 0.5], [0.25, -0.75, 0.25, 0.25]),  # four classes tie
        *((label, [0, 1, 1], [0] * 4) for label in (-1, 4, 1e30, math.nan)),
    ],
)
def test_a_label_outside_the_classes_is_an_error_that_teaches_nothing(backend, label, values, gradient):
    layers = f"{TARGETS} [p] type=softmax inputs=in [c] type=cost.logreg inputs=t,p"
    result, got = probe(backend, layers, [0] * 4, [label], "[c] topk=2")
    assert (result.costs["c"], got) == (pytest.approx(values), pytest.approx(gradient))


@each_kernel_set
@pytest.mark.parametrize(
    "name",
    [name for name in CASES if name.startswith(("pool-max-", "conv-3x3-17", "batchnorm-relu", "eltmax", "cm"))]
    + ["relu", "brelu[0.6]", "logistic", "tanh[1.7,-0.6]", "rnorm", "softmax"],
)
def test_a_nan_reaches_the_cost(backend, name):
    net, matrices = CASES[name].net(), CASES[name].matrices()
    image = CASES[name].image
    matrices[0].reshape(-1, image.pixels, 3)[0, (image.width + 1) % image.pixels :: 99, 1] = np.nan
    for method in "patches", "winograd":
        assert np.isnan(run(backend.but(method=method).engine(net, busy_state(net), 3), matrices, TEST).costs["cost"])


@plain_and_tuned
@pytest.mark.parametrize(
    ("keys", "limits", "first"),
    [
        ("type=fc outputs=2", "wball=1", 0),
        ("type=conv filters=2 filterSize=7", "wball=1 wcNormMin=0.1 wcNormMax=0.2", 0),
        ("type=conv filters=2 filterSize=7", "wcNormMin=0.1 wcNormMax=0.2", 0.3),
        ("type=conv filters=2 filterSize=7", "wcNormMin=0.1 wcNormMax=0.2", 0.7),
    ],
)
def test_limits_leave_a_filter_without_direction_alone(backend, keys, limits, first):
    data = DataSpec({0: 147}, {0: Shape(3, 7, 7)})
    net = net_from(around(f"[x] inputs=data {keys}"), f"{RATES} [x] {limits}", data)
    state = initial_state(net, 0)
    state["x"]["weights"][0][:, 0] = first
    engine = backend.engine(net, state, 1)
    run(engine, [np.zeros((147, 1), np.float32)])
    weights = state_of(engine, net)["x"]["weights"][0]
    assert set(weights[:, 0]) == {np.float32(first)}
    assert np.linalg.norm(weights[:, 1]) > 0.99  # the other one was stretched


@plain_and_tuned
def test_a_borrower_may_sort_before_its_source_and_momentum_is_kept(backend):
    layers = "[z] type=fc inputs=data outputs=1 useBias=0 [a] type=fc inputs=z outputs=1 useBias=0 weightSource=z"
    net = net_from(around(layers, last="a"), "[DEFAULT] epsW=0.01 momW=0.5 coeff=1", DataSpec({0: 1}))
    state = initial_state(net, 0)
    state["z"]["weights"][0][...] = 1
    engine = backend.engine(net, state, 1)
    run(engine, [np.ones((1, 2), np.float32)])
    read = state_of(engine, net)
    assert read["a"]["weights"][0] is read["z"]["weights"][0]
    assert read["a"]["weights"][0].item() == pytest.approx(0.96 - 0.02 - 0.04 * 0.96**3)  # the cost is w^4


@plain_and_tuned
def test_an_oversampled_sparse_layer_adds_to_other_gradients(backend):
    sparse = "[s] type=conv inputs=in channels=2 groups=4 randSparse=1 filterChannels=1 filters=1 filterSize=1"
    assert probe(backend, f"{sparse} [x] type=concat inputs=s,in", [1, 2])[1] == [3, 3]  # two groups read each


@plain_and_tuned
def test_a_single_value_moves_the_running_mean_but_not_the_variance(backend):
    net = net_from(around("[x] type=batchnorm inputs=data"), data=DataSpec({0: 1}))
    engine = backend.engine(net, initial_state(net, 0), 2)
    for values in [1, 5], [7]:
        run(engine, [np.array([values], np.float32)])
    read = state_of(engine, net)["x"]
    assert (read["mean"].item(), read["variance"].item()) == pytest.approx((0.9 * 0.3 + 0.7, 0.9 + 0.8))


@plain_and_tuned
def test_empty_pieces_add_no_cases(backend):
    net, matrices = training_net("hybrid"), batch(MINI + 9)
    whole = classifier(stack(CONV, FC))
    result, expected = (run(backend.engine(x, busy_state(x), MINI), matrices, TEST) for x in (net, whole))
    assert (result.cases, result.costs["cost"]) == (MINI + 9, pytest.approx(expected.costs["cost"], rel=1e-5))


@plain_and_tuned
def test_a_gradient_check_sees_one_dropout_mask(backend):
    net, matrices = CASES["dropout-key"].net(), CASES["dropout-key"].matrices()
    engine = backend.engine(net, busy_state(net), 3)
    first, *others = (run(engine, matrices, purpose).costs["cost"] for purpose in (GRADIENTS, Purpose(True), GRADIENTS))
    assert others == [pytest.approx(first)] * 2
    assert run(engine, matrices, TEST).costs["cost"] != pytest.approx(first)


@plain_and_tuned
def test_logreg_stays_finite_where_the_probability_rounds_to_zero(backend):
    layers = "[p] type=softmax inputs=in [t] type=data dataIdx=1 [c] type=cost.logreg inputs=t,p"
    result, gradient = probe(backend, layers, [-150, 0, 50])
    assert result.costs["c"] == [200, 1, 1]
    assert gradient == pytest.approx([-1, 0, 1])
