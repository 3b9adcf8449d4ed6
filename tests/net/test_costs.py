import numpy as np
import pytest

from gpumodel.inference.batches import BatchChecker
from gpumodel.net import DataSpec, Shape, initial_state
from gpumodel.net.builder import Slot
from providers import DataProviderException
from tests.helpers.backends import GRADIENTS, plain_and_tuned, run
from tests.helpers.net_files import RATES, net_from
from tests.helpers.numpy_builder import NumpyBuilder

SCORES = "[data] type=data dataIdx=0 [p] type=fc inputs=data outputs=5 neuron=logistic"
LOGREG = f"{SCORES} [t] type=data dataIdx=1 [c] type=cost.logreg inputs=t,p"
TAGS = f"{SCORES} [t] type=data dataIdx=2"


@pytest.mark.parametrize(("keys", "parameters", "count"), [("", "", 2), ("gpu=0", "", 3), ("", "topk=1", 3)])
def test_when_logreg_reports_a_top_k_error(keys, parameters, count):
    net = net_from(f"{LOGREG} {keys}", f"{RATES} [c] {parameters}")
    assert net.stored_costs({"c": [3, 2, 1]}) == {"c": [3, 2, 1][:count]}


def test_children_go_into_their_parent():
    net = net_from(f"{LOGREG} [alone] type=cost.sum2 inputs=p [parent] type=cost.logreg inputs=t,p children=c")
    stored = net.stored_costs({"parent": [10, 20, 30], "alone": [7], "c": [1, 2, 3]})
    assert list(stored.items()) == [("alone", [7]), ("parent", [11, 22])]
    assert net.costs["parent"].text(stored["parent"], 4) == "2.750000, 5.500000"


def test_a_bce_parent_reports_one_value():
    net = net_from(TAGS + "".join(f" [{name}] type=cost.bce inputs=t,p" for name in "abc") + " children=b")
    assert net.stored_costs(dict.fromkeys("abc", (1, 2, 3))) == {"a": [1, 2, 3], "c": [2]}


def test_dce_shows_precision_and_recall():
    cost = net_from(f"{TAGS} [c] type=cost.dce inputs=t,p").costs["c"]
    sums = [6, 1, 4, 2, 1, 0, 5, 0]
    assert cost.text(sums, 2, ["cat", "dog"]) == (
        "(crossent) 3.000000, (err) 0.500000, (cat) 0.250000, 0.500000, (dog) inf, 0.000000"
    )
    assert "(1) inf" in cost.text(sums, 2)


def test_costs_reach_the_builder():
    definition = f"{LOGREG} [tags] type=data dataIdx=2 [b] type=cost.bce inputs=tags,p"
    net = net_from(definition, f"{RATES} [c] topk=3 coeff=-2 [b] posWeight=4")
    builder = NumpyBuilder(initial_state(net, 0), [np.ones((192, 1)), np.full((1, 1), 2), np.ones((5, 1))])
    outputs = net.emit(builder)
    logreg, bce = builder.costs["c"], builder.costs["b"]
    assert (logreg["kind"], logreg["coeff"], logreg["topk"], logreg["targets"].item()) == ("logreg", -2, 3, 2)
    assert (bce["kind"], bce["positive_weight"]) == ("bce", 4)
    assert np.array_equal(bce["x"], outputs["p_neuron"].flat)
    assert set(outputs) == set(net.layers) - {"b", "c"}


MAPS = DataSpec({0: 8, 1: 4}, {0: Shape(2, 2, 2)})
PIXELS = (
    "[data] type=data dataIdx=0 [t] type=data dataIdx=1 [s] type=scale inputs=data"
    " [p] type=softmax inputs=s perPixel=true [c] type=cost.pixels inputs=t,p [d] type=cost.dice inputs=t,p"
)


def on_pixels(backend, scores, labels, parameters=""):
    net = net_from(PIXELS, f"{RATES} ignore=255 {parameters}", MAPS)
    matrices = [np.array(rows, np.float32)[:, None] for rows in (scores, labels)]
    result = run(backend.engine(net, initial_state(net, 0), 1), matrices, GRADIENTS)
    values = {name: cost.per_case(result.costs[name], 1) for name, cost in net.costs.items()}
    return values, result.gradients[Slot("s", "biases")].ravel()


@plain_and_tuned
@pytest.mark.parametrize("gamma", [0, 0.5])
def test_pixels_that_are_sure_have_a_finite_cost(backend, gamma):
    """One is right and one wrong, each by 500."""
    values, gradient = on_pixels(backend, [500, 500, 0, 0, 0, 0, 0, 0], [0, 1, 255, 255], f"[c] gamma={gamma}")
    assert values == {"c": pytest.approx([250, 0.5, 0.5]), "d": pytest.approx([(1 / 4 + 1 / 2) / 2])}
    assert gradient == pytest.approx([0.5, -0.5], abs=1e-5)


@plain_and_tuned
def test_a_case_with_every_pixel_ignored_teaches_nothing(backend):
    values, gradient = on_pixels(backend, range(8), [255] * 4)
    assert (values, gradient.tolist()) == ({"c": [0, 0, 0], "d": [0]}, [0, 0])


def test_a_pixel_of_no_class_is_refused():
    check = BatchChecker(net_from(PIXELS, f"{RATES} ignore=255", MAPS))
    check([np.zeros((8, 1)), np.array([[0], [1], [255], [1]])], "Batch 1")
    with pytest.raises(DataProviderException, match="Batch 1, case 0: the label 2 at place 3 is none of the 2 classes"):
        check([np.zeros((8, 1)), np.array([[0], [1], [255], [2]])], "Batch 1")
