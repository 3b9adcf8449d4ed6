"""Convolutions and products on cuDNN and cuBLASLt: what they round, what they keep, and what runs when they refuse."""

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, features, run
from tests.helpers.cases import CASES, busy_state, conv
from tests.helpers.net_files import net_from
from tests.helpers.tuned_kernels import PRODUCTS, check, kernels, random_window_case

GPU = Backend("cuda")
PRECISIONS = "fp32", "tf32", "bf16", "fp16"
CUDNN, ON_CORES = "cuDNN eng7", "cuDNN eng6 on tensor cores"  # the two of the emulator's engines that will do
IMAGE = Shape(8, 4, 4)


def net_of(keys):
    """The layer x reads the data. A layer above keeps its outputs from being class scores."""
    layers = f"[data] type=data dataIdx=0 [x] inputs=data {keys} [out] type=fc inputs=x outputs=1"
    rates = "[DEFAULT] epsW=0.1 epsB=0.1 momW=0 momB=0 coeff=1"
    return net_from(f"{layers} [cost] type=cost.sum2 inputs=out", rates, DataSpec({0: IMAGE.size}, {0: IMAGE}))


def filled(net, weight):
    """A state with that weight everywhere, and no biases."""
    state = busy_state(net)
    for name in "x", "out":
        state[name]["weights"][0][...] = weight
        state[name]["biases"][...] = 0
    return state


def images(value, cases=8):
    return [np.full((IMAGE.size, cases), value, np.float32)]


@pytest.mark.parametrize("seed", range(40))
def test_random_windows(card, seed):
    for method in "library", "patches":
        check(random_window_case(seed), GPU.but(method=method), mini=2)


@pytest.mark.parametrize(
    ("precision", "refusals", "expected"),
    [
        ("fp32", "", [CUDNN] * 3),
        ("tf32", "", [ON_CORES] * 3),
        ("bf16", "", [ON_CORES, ON_CORES, f"{ON_CORES} + finish"]),
        ("fp16", "", [ON_CORES, ON_CORES, f"{ON_CORES} + finish"]),
        ("fp32", "fusion", [f"{CUDNN} + finish", CUDNN, CUDNN]),
        ("bf16", "fusion", [f"{ON_CORES} + finish", ON_CORES, f"{ON_CORES} + finish"]),
        ("tf32", "cores", [f"{ON_CORES} + finish", ON_CORES, ON_CORES]),  # for a fused bias
        ("fp32", "cudnn fusion", ["patches + cuBLASLt + finish", "cuBLASLt + sum of patches", "patches + cuBLASLt"]),
        ("fp16", "cudnn", ["patches + cuBLASLt + finish", "cuBLASLt + sum of patches", "patches + cuBLASLt"]),
        ("bf16", "cudnn cublas", ["plain"] * 3),
    ],
)
def test_what_a_library_refuses_runs_another_way(emulator, precision, refusals, expected):
    emulator.set(refusals=refusals)
    backend = GPU.but(precision=precision)
    found = kernels(backend, CASES["conv"])
    assert [found[kind] for kind in PRODUCTS] == expected
    for name in "conv", "conv-overhang", "conv-gaps", "conv-groups", "conv-3x3-17-to-33", "fc":
        check(CASES[name], backend)


@pytest.mark.parametrize(
    ("keys", "in_frame"),
    [("stride=1 padding=1", False), ("stride=2 padding=1 modulesX=3", False), ("stride=2 padding=0", True)],
)
def test_only_uneven_padding_costs_a_copy(emulator, keys, in_frame):
    case = conv((3, 6, 6), f"filters=2 filterSize=3 {keys}")
    assert ("frame" in kernels(GPU, case)["conv"]) == in_frame


LAYERS = {
    "conv": "type=conv filters=8 filterSize=2",
    "local": "type=local filters=8 filterSize=2",
    "fc": "type=fc outputs=8",
}


@pytest.mark.parametrize("kind", LAYERS)
def test_only_tf32_rounds_fp32_factors(emulator, kind):
    net = net_of(LAYERS[kind])

    def output(precision, value):
        return features(GPU.but(precision=precision).engine(net, filled(net, 1), 8), images(value), "x")

    just_over_one = 1 + 2**-12
    np.testing.assert_array_equal(output("tf32", just_over_one), output("fp32", 1))
    np.testing.assert_array_equal(output("fp32", just_over_one), output("fp32", 1) * just_over_one)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("array", ["weights", "biases"])
def test_a_nan_passes_a_relu(card, array, kind, precision):
    net = net_of(f"{LAYERS[kind]} neuron=relu")
    state = filled(net, 0.125)
    (state["x"]["weights"][0] if array == "weights" else state["x"]["biases"])[0, 0] = np.nan
    result = run(GPU.but(precision=precision).engine(net, state, 8), images(1), GRADIENTS)
    assert np.isnan(result.costs["cost"][0])


def test_an_fp16_weight_gradient_that_overflows_is_infinite(card):
    """Loss scaling would not notice one that stopped at the largest value."""
    net = net_of("type=conv filters=12 filterSize=2")  # which our own kernels leave to cuDNN

    def gradients(backend, value):
        engine = backend.engine(net, filled(net, 2**-4), 8)
        return np.concatenate([x.ravel() for x in run(engine, images(value), GRADIENTS).gradients.values()])

    half = GPU.but(precision="fp16")
    np.testing.assert_allclose(gradients(half, 1), gradients(PLAIN, 1), rtol=2**-10)
    got, exact = gradients(half, 64), gradients(PLAIN, 64)
    # Only the convolution's weights: the other gradients never leave fp32.
    assert np.isinf(got).sum() == 2 * 2 * 8 * 12
    np.testing.assert_allclose(got[np.isfinite(got)], exact[np.isfinite(got)], rtol=2**-10)
    assert (np.abs(exact[np.isinf(got)]) > np.finfo(np.float16).max).all()
