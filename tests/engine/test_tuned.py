"""The tuned kernels against the plain ones, on every case of the table. Needs neither TensorFlow nor oneDNN."""

import itertools

import numpy as np
import pytest

from gpumodel.net import Shape
from gpumodel.plan import state
from tests.helpers.backends import GRADIENTS, PLAIN, VECTORS, Backend, arrays_of, each
from tests.helpers.cases import CASES, Case, busy_state, conv
from tests.helpers.compare import assert_close
from tests.helpers.tuned_kernels import (
    BF16_BITS,
    MINI,
    PRECISIONS,
    PRODUCTS,
    check,
    kernels,
    observe,
    random_window_case,
)

HAS_LIBRARY = Backend().open().has_library
# Precision, threads, and whether in tiles. With three threads, some have no case of a short minibatch.
SETTINGS = [("fp32", 1, True), ("fp32", 2, False), ("fp32", 3, True), ("bf16", 2, True), ("bf16", 3, False)]


def suits_winograd(name):
    return name == "conv" or (name.startswith(("conv-3x3", "conv-5x5")) and name != "conv-3x3-own-biases")


@pytest.mark.parametrize("name", CASES)
def test_vector_kernels(name):
    methods = ("patches", "winograd") if suits_winograd(name) else ("patches",)
    for vectors, method, (precision, threads, tiles) in itertools.product(VECTORS, methods, SETTINGS):
        backend = Backend(vectors=vectors, method=method, precision=precision, threads=threads, tiles=tiles)
        check(CASES[name], backend)


@pytest.mark.skipif(not HAS_LIBRARY, reason="built without oneDNN")
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("fc", "sfc", "conv"))])
def test_onednn(name):
    for precision, threads, tiles in SETTINGS[:2] + SETTINGS[-1:]:
        check(CASES[name], Backend(method="library", precision=precision, threads=threads, tiles=tiles))


WITH_PRODUCTS = [name for name in CASES if name.startswith(("fc", "sfc", "conv", "local"))]


@each(
    *(Backend("cuda", method=m, precision=p) for m in ("patches", "library") for p in ("fp32", "bf16", "fp16", "tf32"))
)
@pytest.mark.parametrize("name", WITH_PRODUCTS)
def test_gpu_products(name, backend):
    check(CASES[name], backend)


@each(*(Backend("cuda", precision=precision) for precision in ("fp32", "bf16", "fp16")))
@pytest.mark.parametrize("name", [name for name in CASES if name not in WITH_PRODUCTS])
def test_gpu_kernels(name, backend):
    check(CASES[name], backend)


@each(*(Backend(vectors=name, tiles=tiles) for name in VECTORS for tiles in (True, False)), Backend("cuda"))
@pytest.mark.parametrize("name", ["fc-many-outputs", "local-gaps", "batchnorm-vector", "conv-groups"])
def test_minibatch_of_many_blocks(name, backend):
    check(CASES[name], backend, mini=401)


BORROWED = Case(
    "[flat] type=fc inputs=in outputs=18 initW=0.1 [owner] type=fc inputs=in outputs=5 initW=0.1 "
    "[borrower] type=fc inputs=flat outputs=5 initW=0.1 weightSource=owner [x] type=eltsum inputs=owner,borrower",
    image=Shape(2, 3, 3),
)
WEIGHTED = {name: case for name, case in CASES.items() if name.startswith(("fc", "local", "conv-3x3", "conv-groups"))}


@pytest.mark.parametrize("case", [*WEIGHTED.values(), BORROWED], ids=[*WEIGHTED, "borrowed"])
def test_weights_without_a_bf16_copy(case, monkeypatch):
    net = case.net()
    layers = busy_state(net)
    for weights in arrays_of(layers).values():  # so that it does not matter whether a kernel rounds them
        weights.view(np.uint32)[...] &= BF16_BITS
    arguments = net, layers, [case.matrices(MINI, seed=1)], MINI
    expected = observe(PLAIN.but(precision="bf16"), *arguments)
    monkeypatch.setattr(state, "MOST_COPIED_WEIGHTS", 0)
    for vectors, tiles in itertools.product(VECTORS, (True, False)):
        backend = Backend(vectors=vectors, method="patches", precision="bf16", tiles=tiles)
        plan = backend.engine(net, layers, MINI).plan(GRADIENTS)
        assert {op.reads["w"].type for op in plan.ops if op.kind == "conv"} == {"f32"}
        for got, wanted in zip(observe(backend, *arguments), expected, strict=True):
            assert_close(got, wanted, 0.01, "bf16", f"with {backend}")


@pytest.mark.parametrize("name", [name for name in CASES if suits_winograd(name)])
def test_the_method_that_is_asked_for_runs(name):
    for method in "patches", "winograd":
        found = kernels(Backend(method=method), CASES[name])
        assert [found[kind].replace("banks", "patches") for kind in PRODUCTS] == [method] * 3


@pytest.mark.parametrize(("tiles", "name"), [(False, "fc-deep"), (True, "local-gaps")])
def test_weights_that_a_case_uses_once_are_not_packed_beforehand(tiles, name):
    found = kernels(Backend(method="patches", tiles=tiles), CASES[name])
    assert [found[kind] for kind in PRODUCTS] == ["banks"] * 3


def test_the_weight_gradient_of_an_fc_layer_waits_for_all_tiles():
    found = kernels(Backend(method="patches"), CASES["fc-deep"])
    assert [found[kind] for kind in PRODUCTS] == ["patches", "patches", "banks"]


def test_a_large_input_is_not_kept_for_the_gradient_of_few_weights():
    case = Case("[x] type=fc inputs=in outputs=2 initW=0.1", image=Shape(16, 32, 32))
    assert kernels(Backend(method="patches"), case, mini=128)["conv_grad_weights"] == "patches"


@pytest.mark.skipif(not HAS_LIBRARY, reason="built without oneDNN")
@pytest.mark.parametrize("name", ["fc-deep", "conv-3x3-17-to-33", "conv-11x11-strided", "conv-groups-17"])
def test_onednn_runs_when_asked_for(name):
    found = kernels(Backend(method="library"), CASES[name])
    assert all(found[kind].startswith("oneDNN") for kind in PRODUCTS), found


@pytest.mark.parametrize(
    "name", ["batchnorm-large", "pool-max-16-places", "pool-avg-large", "cmrnorm-large", "dropout", "concat-17-and-3"]
)
def test_plain_means_plain_and_tuned_means_tuned(name):
    assert set(kernels(PLAIN, CASES[name]).values()) == {"plain"}
    assert "plain" not in kernels(Backend(), CASES[name]).values()


@pytest.mark.parametrize("vectors", VECTORS)
def test_the_instruction_set_that_is_asked_for_runs(vectors):
    assert Backend(vectors=vectors).open().vectors == vectors


@pytest.mark.parametrize("seed", range(42))
def test_random_windows(seed):
    threads, tiles = 1 + seed % 3, seed % 7 < 4
    for vectors, method in itertools.product(VECTORS, ("patches", "winograd")):
        backend = Backend(vectors=vectors, method=method, threads=threads, tiles=tiles)
        check(random_window_case(seed), backend, mini=1 + seed % 5)


@pytest.mark.parametrize(
    ("image", "keys"),
    [
        ((34, 5, 5), "filters=81"),
        ((17, 19, 15), "filters=24 neuron=relu"),
        ((300, 3, 9), "filters=270"),
        ((18, 7, 2), "filters=10 groups=3"),
        ((10, 4, 7), "filters=7 groups=2"),
    ],
)
def test_pointwise_filters(image, keys):
    case = conv(image, f"{keys} filterSize=1")
    for vectors, (precision, threads, tiles) in itertools.product(VECTORS, SETTINGS):
        check(case, Backend(vectors=vectors, method="patches", precision=precision, threads=threads, tiles=tiles), 3)


@pytest.mark.parametrize("seed", range(32))
def test_random_depthwise_windows(seed):
    """Images of up to three bands of rows, and of whole and partial strips."""
    random = np.random.default_rng(seed)
    choices = [1, 2, 3, 5, 7], [1, 3, 4, 7], [1, 1, 2, 2, 3, 9], [1, 1, 2, 5], [2, 16, 19, 40]
    width, height, stride, dilation, channels = (int(random.choice(values)) for values in choices)
    padding = "same" if seed % 2 else max(width, height) // 2 * dilation + seed % 3 * 4
    keys = f"depthwise=true filterSize={height}x{width} stride={stride} dilation={dilation}"
    case = conv(
        (channels, *map(int, random.integers(1, [40, 18]))), f"{keys} padding={padding} sharedBiases={seed % 5 > 0}"
    )
    for vectors, precision in itertools.product(VECTORS, PRECISIONS):
        backend = Backend(
            vectors=vectors, method="patches", precision=precision, threads=1 + seed % 3, tiles=seed % 4 < 2
        )
        check(case, backend, mini=1 + seed % 4)


@pytest.mark.parametrize("seed", range(24))
def test_random_windows_that_lie_far_apart(seed):
    random = np.random.default_rng(seed)
    size, stride, dilation = (int(random.choice(values)) for values in ([1, 2, 3], [1, 2, 4], [1, 2, 7]))
    channels, filters = (int(random.choice([1, 3, 6, 67])) for _ in range(2))
    image = channels, *(int(side) for side in random.integers(1, 12, size=2))
    kind = "local" if seed % 3 == 0 else "conv"
    keys = f"filters={filters} filterSize={size} stride={stride} dilation={dilation} padding={(size - 1) * dilation}"
    for vectors, precision in itertools.product(VECTORS, PRECISIONS):
        backend = Backend(vectors=vectors, method="patches", precision=precision, tiles=seed % 2 == 0)
        check(conv(image, keys, kind), backend, mini=1 + seed % 5)
