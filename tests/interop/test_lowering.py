"""The lowering against the layers' own primitives, against finite differences, and against values worked by hand."""

import math
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from gpumodel.net import DataSpec, Shape, initial_state
from gpumodel.net.builder import Slot
from gpumodel.net.float64 import Float64Builder
from gpumodel.net.neurons import NEURONS
from tests.helpers.cases import CASES, busy_state
from tests.helpers.net_files import RATES, around, net_from
from tests.helpers.numpy_builder import NumpyBuilder
from tests.oracle import Draws, Patch, evaluate
from tests.oracle.trace import LOWERINGS

LOWERED = {name: case for name, case in CASES.items() if case.types <= set(LOWERINGS)}


def test_every_lowering_and_neuron_has_a_case():
    layers = [layer for case in LOWERED.values() for layer in case.net().layers.values()]
    assert set(LOWERINGS) == {layer.type for layer in layers}
    assert {layer.function.name for layer in layers if layer.type == "neuron"} == set(NEURONS)


@pytest.mark.parametrize("name", LOWERED)
def test_emit_agrees(name):
    net, matrices = CASES[name].net(), CASES[name].matrices()
    state = busy_state(net)
    for training in (False,) if name in ("nrelu", "rscale") else (False, True):
        builder = NumpyBuilder(state, matrices, training)
        emitted = net.emit(builder)
        lowered = evaluate(net, state, matrices, training=training, draws=Draws(masks=builder.masks)).outputs
        assert list(emitted) == list(lowered)
        for layer, value in emitted.items():
            np.testing.assert_allclose(value.flat, lowered[layer], rtol=1e-9, atol=1e-9, err_msg=layer)


@pytest.mark.parametrize("name", [name for name, case in LOWERED.items() if "type=cost" in case.layers])
@pytest.mark.parametrize("training", [False, True])
def test_the_gradient_checks_objective_agrees(name, training):
    net, matrices = CASES[name].net(), CASES[name].matrices()
    state = busy_state(net)
    builder = Float64Builder(state, matrices)
    builder.training = training
    net.emit(builder)
    costs = evaluate(net, state, matrices, training=training).costs
    assert np.sum(builder.objective) == pytest.approx(sum(c.coeff * costs[key][0] for key, c in net.costs.items()))


@pytest.mark.parametrize("name", [name for name, case in LOWERED.items() if case.exact_gradient])
def test_gradients_agree_with_finite_differences(name):
    net, matrices = CASES[name].net(), CASES[name].matrices()
    state, random, step = busy_state(net), np.random.default_rng(0), 1e-6
    gradients = evaluate(net, state, matrices, training=True).gradients
    directions = {slot: random.standard_normal(gradient.shape) for slot, gradient in gradients.items()}
    for layer in net.trainable.values():
        for index, (owner, position) in enumerate(layer.owners):
            directions[Slot(layer.name, "weights", index)] = directions[Slot(owner.name, "weights", position)]

    def objective(distance):
        moved = {name: state[name] | {"weights": list(state[name]["weights"])} for name in net.trainable}
        for slot, direction in directions.items():
            holder, key = (
                (moved[slot.layer], slot.key) if slot.index is None else (moved[slot.layer][slot.key], slot.index)
            )
            holder[key] = holder[key] + distance * direction
        costs = evaluate(net, moved, matrices, training=True).costs
        return sum(cost.coeff * costs[name][0] for name, cost in net.costs.items())

    slope = sum(np.vdot(gradients[slot], direction) for slot, direction in directions.items())
    assert slope == pytest.approx((objective(step) - objective(-step)) / (2 * step), rel=1e-5)


def test_single_precision():
    case = CASES["conv-groups"]
    net = case.net()
    single, double = (evaluate(net, busy_state(net), case.matrices(), dtype=t) for t in (np.float32, np.float64))
    assert single.outputs["x"].dtype == single.gradients[Slot("x", "biases")].dtype == np.float32
    np.testing.assert_allclose(single.outputs["x"], double.outputs["x"], atol=1e-5)


def probe(layers, values, parameters="", targets=(0,), **options):
    """Evaluates with the layer `in` giving `values`; also returns the gradient that reaches them."""
    if "type=cost" not in layers:
        layers += " [total] type=fc inputs=x outputs=1 [half] type=cost.sum2 inputs=total"
    source = f"[zero] type=data dataIdx=0 [in] type=fc inputs=zero outputs={len(values)}"
    net = net_from(f"{source} {layers}", f"{RATES} {parameters}", DataSpec({0: 1, 1: len(targets)}))
    state = initial_state(net, 0)
    state["in"]["biases"] = np.array([values], float)
    matrices = [np.zeros((1, 1)), np.array(targets, float)[:, None]]
    if "total" in state:  # arranged so that every output of x gets the gradient 1
        state["total"]["weights"][0][...] = 1
        state["total"]["biases"] = 0.5 - evaluate(net, state, matrices, **options).outputs["total"]
    result = evaluate(net, state, matrices, **options)
    return result, result.gradients[Slot("in", "biases")][0].tolist()


POOL = "type=pool channels=1 sizeX=2 stride=2"
SOFT = math.log1p(math.exp(3.99))


@pytest.mark.parametrize(
    ("keys", "values", "outputs", "gradient"),
    [
        (f"{POOL} pool=max", [-1, -3, -1, -2], [-1], [1, 0, 1, 0]),
        (f"{POOL} pool=maxabs", [2, -2, 1, -2], [-2], [0, 1, 0, 1]),
        (f"{POOL} pool=maxabs", [-2, 2, 1, 0], [2], [0, 1, 0, 0]),
        ("type=cmpool pool=max size=3 stride=2", [1, 0, 5, 5, 2], [5, 5], [0, 0, 2, 1, 0]),
        ("type=eltmax inputs=in,in", [3], [3], [2]),
        ("type=neuron neuron=abs", [0, 2], [0, 2], [-1, 1]),
        ("type=neuron neuron=relu", [0, 2], [0, 2], [0, 1]),
        ("type=neuron neuron=brelu[2]", [0, 1, 2], [0, 1, 2], [0, 1, 0]),
        ("type=neuron neuron=softrelu", [3.99, 4.5], [SOFT, 4.5], [1 / (1 + math.exp(-3.99)), 1]),
        ("type=neuron neuron=softrelu gpu=0", [3.99, 4.5], [SOFT, 4.5], [1, 1]),
    ],
)
def test_conventions_at_kinks(keys, values, outputs, gradient):
    result, got = probe(f"[x] inputs=in {keys}", values)
    assert result.outputs["x"][0].tolist() == pytest.approx(outputs)
    assert got == pytest.approx(gradient)


def test_cnorm_holds_the_mean_constant():
    x = np.array([1.0, 2.0, 3.0, 6.0])  # a window of 3 covers all of a 2x2 image
    deviation = x - x.mean()
    denominator = 1 + (deviation**2).sum()
    _, gradient = probe("[x] type=cnorm inputs=in channels=1 size=3", x, "[x] scale=9 pow=1")
    assert gradient == pytest.approx(1 / denominator - 2 * deviation * x.sum() / denominator**2)


TARGETS = "[t] type=data dataIdx=1"
LOGS = [math.log(0.8), math.log(0.2)]


@pytest.mark.parametrize(
    ("kind", "parameters", "targets", "values", "expected"),
    [
        ("logreg", "topk=2", [1], [0.4, 0.4, 0.2], [-math.log(0.4), 0.5, 0]),
        ("logreg", "topk=2", [2], [0.5, 0.25, 0.25], [-math.log(0.25), 1, 0.5]),
        ("crossent", "", [0.5, 0, 0.5], [0.5, 0.5, 0], [-0.5 * math.log(0.5) + 25, 0.5]),
        ("bce", "posWeight=3", [1, 0], [0.8, 0.8], [-3 * LOGS[0] - LOGS[1], 0.5, 0.5]),
        ("dce", "", [1, 1], [0.8, 0.2], [-sum(LOGS), 0.5, 1, 1, 1, 0, 1, 0]),
    ],
)
def test_cost_values(kind, parameters, targets, values, expected):
    result, _ = probe(f"{TARGETS} [c] type=cost.{kind} inputs=t,in", values, f"[c] coeff=9 {parameters}", targets)
    assert result.costs["c"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "squash", "targets", "gradient"),
    [("bce", "type=neuron neuron=logistic", [0, 1], [1, -1]), ("crossent", "type=softmax", [0, 2], [2, -2])],
)
def test_gradients_survive_saturation(kind, squash, targets, gradient):
    layers = f"{TARGETS} [p] inputs=in {squash} [c] type=cost.{kind} inputs=t,p"
    assert probe(layers, [900, -900], targets=targets)[1] == pytest.approx(gradient)


def test_nrelu_adds_noise_of_the_logistics_variance():
    draws = Draws(noise={"x": [[2, -2]]})
    result, gradient = probe("[x] type=neuron inputs=in neuron=nrelu", [0, 0], training=True, draws=draws)
    assert (result.outputs["x"][0].tolist(), gradient) == (pytest.approx([2**0.5, 0]), pytest.approx([1, 0]))


def test_rscale_cuts_the_patch_that_it_is_given():
    net = net_from(around("[x] type=rscale inputs=data maxScale=1.5"), data=DataSpec({0: 9}, {0: Shape(1, 3, 3)}))
    draws = Draws(patches={"x": Patch(side=3, step=1, top=1, left=0)})
    result = evaluate(net, {}, [np.arange(9.0)[:, None]], training=True, draws=draws)
    assert result.outputs["x"].tolist() == [[3, 4, 6, 7]]


def test_running_statistics_take_the_unbiased_variance():
    net = net_from(around("[x] type=batchnorm inputs=data"), data=DataSpec({0: 1}))
    statistics = evaluate(net, initial_state(net, 0), [np.array([[1.0, 5.0]])], training=True).statistics
    assert {slot.key: array.item() for slot, array in statistics.items()} == pytest.approx(
        {"mean": 0.3, "variance": 1.7}
    )


def test_only_the_lowering_imports_tensorflow():
    code = "import sys, gpumodel.net, gpumodel.interop; print('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
