"""Joined ops against the same net's separate ones."""

import itertools
import math

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape
from gpumodel.plan import Planner, Purpose, Target
from tests.helpers.backends import GRADIENTS, PLAIN, VECTORS, Backend, each, features
from tests.helpers.cases import Case, busy_state
from tests.helpers.compare import assert_close
from tests.helpers.net_files import around, net_from
from tests.helpers.tuned_kernels import MINI, PRECISIONS, TOLERANCES, WINOGRAD_TOLERANCE, check, observe

NORM = "[n] type=batchnorm inputs=in"
SQUEEZE = "[s] type=pool pool=avg inputs=n global=true [e] type=neuron neuron=logistic inputs=s"
# The layers, and the ops of the forward pass that they leave.
BLOCKS = {
    **{
        name: (f"{NORM} [x] type=neuron inputs=n neuron={name}", ["batch_norm"])
        for name in ("silu", "gelu", "hardswish")
    },
    "residual": (f"{NORM} [x] type=eltsum inputs=in,n", ["batch_norm"]),
    "residual-relu": (f"{NORM} [x] type=eltsum inputs=n,in neuron=relu", ["batch_norm"]),
    "residual-silu": (f"{NORM} [x] type=eltsum inputs=n,in neuron=silu", ["batch_norm", "neuron"]),
    "silu-residual": (f"{NORM} neuron=silu [x] type=eltsum inputs=n,in", ["batch_norm", "combine"]),
    "silu-relu": (f"{NORM} neuron=silu [x] type=neuron inputs=n neuron=relu", ["batch_norm", "neuron"]),
    "two-norms": (f"{NORM} [m] type=batchnorm inputs=in [x] type=eltsum inputs=m,n neuron=relu", ["batch_norm"] * 2),
    "weighted": (f"{NORM} [x] type=eltsum inputs=n,in coeffs=1,0.5", ["batch_norm", "combine"]),
    "twice": (f"{NORM} [x] type=eltsum inputs=n,n", ["batch_norm", "combine"]),
    "squeeze-excite": (
        f"{NORM} neuron=silu {SQUEEZE} [x] type=eltprod inputs=e,n",
        ["batch_norm", "pool", "neuron", "combine"],
    ),
}
IMAGES = Shape(3, 5, 7), Shape(24, 13, 11), Shape(261, 2, 3)
STATISTICS = "", "[n] frozenStats=true", "[n] frozen=true"


@pytest.mark.parametrize("name", BLOCKS)
def test_the_ops_that_are_left(name):
    layers, kinds = BLOCKS[name]
    ops = Planner(Case(layers).net(), Target(), MINI).plan(GRADIENTS).ops
    first, second = [place for place, op in enumerate(ops) if op.kind == "conv"]
    assert [op.kind for op in ops[first + 1 : second] if op.kind not in ("moments", "store")] == kinds


@each(*(Backend("cuda", precision=precision, method="patches") for precision in ("fp32", "bf16", "fp16")))
@pytest.mark.parametrize("name", BLOCKS)
def test_the_kernels_of_a_gpu(name, backend):
    for image, parameters in itertools.product((IMAGES[0], Shape(24, 5, 4)), STATISTICS[:2]):
        check(Case(BLOCKS[name][0], parameters, image), backend)


@pytest.mark.parametrize("parameters", STATISTICS)
@pytest.mark.parametrize("name", BLOCKS)
def test_joining_changes_no_value(name, parameters):
    case = Case(BLOCKS[name][0], parameters)
    net = case.net()
    arguments = net, busy_state(net), [case.matrices(MINI + 2)], MINI
    for got, wanted in zip(observe(PLAIN, *arguments), observe(PLAIN.but(fuse=False), *arguments), strict=True):
        assert_close(got, wanted, TOLERANCES["fp32"], "fp32")


@pytest.mark.parametrize("parameters", STATISTICS[:2])
@pytest.mark.parametrize("name", ["silu", "gelu", "hardswish", "residual-relu", "squeeze-excite"])
def test_the_tuned_kernels_of_joined_ops(name, parameters):
    for (place, image), precision, vectors in itertools.product(enumerate(IMAGES), PRECISIONS, VECTORS):
        backend = Backend(vectors=vectors, precision=precision, threads=1 + place, tiles=place != 1, method="patches")
        check(Case(BLOCKS[name][0], parameters, image), backend)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("vectors", VECTORS)
@pytest.mark.parametrize("name", ["silu", "gelu"])
def test_smooth_neurons_are_right_over_their_whole_range(name, vectors, precision):
    x = np.concatenate([np.arange(-255, 256) / 2**k for k in (0, 3, 5, 12)] + [[2.0**100, -(2.0**100), np.nan]])
    gate = np.exp(-np.logaddexp(0, -np.nan_to_num(x))) if name == "silu" else [math.erfc(-v / 2**0.5) / 2 for v in x]
    layers = f"[x] type=neuron inputs=data neuron={name} [out] type=fc inputs=x outputs=1 initW=1"
    net = net_from(around(layers, "out"), data=DataSpec({0: len(x)}, {}))
    engine = Backend(vectors=vectors, precision=precision).engine(net, busy_state(net), 1)
    got = features(engine, [x[:, None].astype(np.float32)], "x")[0]
    np.testing.assert_allclose(got, x * gate, rtol=2e-6 if precision == "fp32" else 8e-3, atol=5e-6)


PRODUCT = "[c] type=conv inputs=in filterSize=3 padding=1 initW=0.1 filters=24"
AFTER = "[n] type=batchnorm inputs=c"
# The layers, and the ops other than products that prediction is left with.
FOLDS = {
    "relu": (f"{PRODUCT} {AFTER} [x] type=neuron inputs=n neuron=relu", []),
    "silu": (f"{PRODUCT}0 groups=3 {AFTER} [x] type=neuron inputs=n neuron=silu", []),
    "residual": (f"{PRODUCT} {AFTER} [s] type=eltsum inputs=in,n [x] type=neuron inputs=s neuron=relu", []),
    "two": (f"{PRODUCT} [d] type=conv inputs=in filterSize=1 initW=0.1 filters=24 {AFTER} "
            "[m] type=batchnorm inputs=d [x] type=eltsum inputs=n,m", []),
    "gelu": ("[c] type=conv inputs=in filterSize=1 initW=0.3 filters=131 [x] type=neuron inputs=c neuron=gelu", []),
    "fc": (f"[c] type=fc inputs=in outputs=301 initW=0.03 {AFTER} [x] type=neuron inputs=n neuron=hardswish", []),
    "read-twice": (f"{PRODUCT} {AFTER} [x] type=eltsum inputs=c,n", ["batch_norm"]),
    "relu-first": (f"{PRODUCT} neuron=relu [x] type=batchnorm inputs=c", ["batch_norm"]),
    "own-biases": (f"{PRODUCT} sharedBiases=false [x] type=batchnorm inputs=c", ["batch_norm"]),
}  # fmt: skip


@pytest.mark.parametrize("name", FOLDS)
def test_prediction_folds_norms_and_neurons_into_products(name):
    layers, left = FOLDS[name]
    case = Case(layers, image=IMAGES[1])
    net, matrices = case.net(), case.matrices(MINI + 2)
    ops = Planner(net, Target(), MINI).plan(Purpose(training=False, features=("x",))).ops
    assert [op.kind for op in ops if op.kind in ("batch_norm", "neuron", "combine")] == left

    state = busy_state(net)
    wanted = {"x": features(PLAIN.but(fuse=False).engine(net, state, MINI), matrices, "x")}
    ways = itertools.product(VECTORS, PRECISIONS, [("patches", True), ("patches", False), ("winograd", True)])
    tuned = [Backend(vectors=v, precision=p, method=method, tiles=tiles, threads=3) for v, p, (method, tiles) in ways]
    for backend in PLAIN, *tuned:
        got = {"x": features(backend.engine(net, state, MINI), matrices, "x")}
        assert_close(got, wanted, max(TOLERANCES[backend.precision], WINOGRAD_TOLERANCE), backend.precision)
