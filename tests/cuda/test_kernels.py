"""Our kernels against the plain ones on the CPU, at the sizes that only the GPU's kernels treat specially."""

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape
from tests.helpers.backends import PLAIN, Backend, arrays_of, features, run, state_of
from tests.helpers.cases import Case, busy_state, conv, one
from tests.helpers.compare import assert_close
from tests.helpers.net_files import RATES, net_from
from tests.helpers.tuned_kernels import check, kernels

pytestmark = pytest.mark.usefixtures("card")
GPU = Backend("cuda")
each_precision = pytest.mark.parametrize("precision", ["fp32", "bf16"])
IMAGE = Shape(16, 7, 6)


def pool(keys):
    return one(f"type=pool {keys}", image=IMAGE)


def cross_norm(channels, size):
    return one(f"type=cmrnorm size={size}", "scale=2 pow=0.75 minDiv=1.5", image=Shape(channels, 2, 3))


PEAKS = "[peaks] type=pool inputs=in pool=max sizeX=3 stride=1"
WHOLE_PACKS = {
    "max": pool("pool=max sizeX=3 stride=2"),
    "max-relu": pool("pool=max sizeX=2 stride=2 neuron=relu"),
    "max-16-places": pool("pool=max sizeX=4 stride=3 start=-1"),
    "max-ties": Case(f"{PEAKS} [x] type=pool inputs=peaks pool=max sizeX=3 stride=2", image=IMAGE),
    "average": pool("pool=avg sizeX=3 stride=2 start=-1"),
    "sum": pool("pool=avg sum=true sizeX=5 stride=2"),
    **{f"cmrnorm-{size}-of-{n}": cross_norm(n, size) for n, size in [(8, 9), (8, 1), (16, 8), (24, 4), (32, 9)]},
    "batchnorm": one("type=batchnorm", image=IMAGE),
    "batchnorm-relu": one("type=batchnorm neuron=relu", image=IMAGE),
    "sum-and-relu": Case("[x] type=eltsum inputs=in,data neuron=relu", "[x] coeffs=0.5,-2", IMAGE),
    "softmax-of-many": one("type=softmax", image=Shape(300, 1, 1)),
    "conv": conv((8, 6, 5), "filters=16 filterSize=3 padding=1 neuron=relu"),
    "conv-overhang": conv((8, 6, 7), "filters=8 filterSize=3 stride=2 sharedBiases=0 neuron=relu"),
    "conv-groups": conv((16, 5, 4), "filters=8 groups=2 filterSize=2"),
    "local": conv((8, 4, 5), "filters=8 filterSize=3 padding=1 stride=2 neuron=relu", "local"),
    "fc": conv((8, 2, 2), "outputs=24 neuron=relu", "fc"),
}


@each_precision
@pytest.mark.parametrize("name", WHOLE_PACKS)
def test_whole_packs(name, precision):
    for method in "patches", "library":
        backend = GPU.but(method=method, precision=precision)
        check(WHOLE_PACKS[name], backend, mini=8)
        assert "plain" not in kernels(backend, WHOLE_PACKS[name]).values()


def test_plain_means_plain():
    assert set(kernels(GPU.but(plain=True), WHOLE_PACKS["conv"]).values()) == {"plain"}


def test_moments_of_a_tall_matrix_far_from_zero():
    """Enough rows for every thread to take its most, and a mean whose square would swamp the variance."""
    image = Shape(8, 64, 64)
    layers = "[data] type=data dataIdx=0 [x] type=batchnorm inputs=data [cost] type=cost.sum2 inputs=x"
    net = net_from(layers, RATES, DataSpec({0: image.size}, {0: image}))
    matrices = [np.random.default_rng(0).normal(1000, 1, (image.size, 40)).astype(np.float32)]
    got, expected = (features(x.engine(net, busy_state(net), 40), matrices, "x", training=True) for x in (GPU, PLAIN))
    assert_close({"x": got}, {"x": expected}, 1e-4)


@pytest.mark.parametrize("name", ["max", "max-relu", "conv", "fc", "batchnorm-relu", "sum-and-relu"])
def test_a_nan_reaches_the_cost(name):
    case = WHOLE_PACKS[name]
    net, matrices = case.net(), case.matrices(8)
    matrices[0][0, 0] = np.nan
    assert np.isnan(run(GPU.engine(net, busy_state(net), 8), matrices).costs["cost"][0])


@each_precision
@pytest.mark.parametrize("limits", ["wball=0.3", "wcNormMin=0.001 wcNormMax=0.002"])
def test_training_with_many_classes(limits, precision):
    layers = (
        "[data] type=data dataIdx=0 [labels] type=data dataIdx=1 [x] type=conv inputs=data filters=8 filterSize=5"
        " initW=0.1 [scores] type=fc inputs=x outputs=1000 initW=0.1 [p] type=softmax inputs=scores"
        " [cost] type=cost.logreg inputs=labels,p"
    )
    net = net_from(layers, f"{RATES} [x] {limits} [cost] topk=500", DataSpec({0: IMAGE.size, 1: 1}, {0: IMAGE}))
    random = np.random.default_rng(0)
    matrices = [random.standard_normal((IMAGE.size, 20)), random.integers(1000, size=(1, 20))]

    def trained(backend):
        engine = backend.but(precision=precision).engine(net, busy_state(net), 8)
        return run(engine, matrices).costs, arrays_of(state_of(engine, net))

    for got, expected in zip(trained(GPU), trained(PLAIN), strict=True):
        assert_close(got, expected, 1e-4 if precision == "fp32" else 0.02, precision)
