"""The tuned kernels against the plain ones, on every case of the table. Needs neither TensorFlow nor oneDNN."""

import functools
import itertools
import re

import numpy as np
import pytest

from gpumodel.net import Shape
from gpumodel.plan import Purpose, state
from tests.engine.backends import GRADIENTS, PLAIN, VECTORS, Backend, arrays_of, each, run
from tests.engine.compare import assert_close
from tests.net.cases import CASES, Case, busy_state, conv

MINI = 7
PRECISIONS = "fp32", "bf16"
# In 16 bits, another order of summing can move a rounding; fp16 has three more bits than bf16. The CPU knows no TF32,
# so there every factor differs, by up to 2^-10, which cancellation in a minibatch of one case magnifies.
TOLERANCES = {"fp32": 5e-5, "bf16": 0.01, "fp16": 0.002, "tf32": 0.02}
WINOGRAD_TOLERANCE = 2e-4  # its transforms magnify rounding errors, and cuDNN too chooses it for some fp32 layers
# A rounding that the CPU does not make tips a few values over a ReLU's kink, which changes their whole gradient.
TIPPED_TOLERANCE = 0.1
ALL_BITS, BF16_BITS = 0xFFFFFFFF, 0xFFFF0000
HAS_LIBRARY = Backend().open().has_library
# Precision, threads, and whether in tiles. With three threads, some have no case of a short minibatch.
SETTINGS = [("fp32", 1, True), ("fp32", 2, False), ("fp32", 3, True), ("bf16", 2, True), ("bf16", 3, False)]


def observe(backend, net, state, batches, mini):
    """One program runs all the batches, so what one leaves in the kernels' memory must not show in the next."""
    engine = backend.engine(net, state, mini)
    purpose = Purpose(True, "gradients", features=net.layers["out"].inputs if "out" in net.layers else ())
    results = [run(engine, matrices, purpose) for matrices in batches]
    return [part for result in results for part in (result.features, result.costs, result.gradients) if part]


@functools.lru_cache(maxsize=len(PRECISIONS))
def reference(case, precision, mini, bias_mask):
    net = case.net()
    layers = busy_state(net)
    for name, array in arrays_of(layers).items():
        if ".biases[" in name:
            array.view(np.uint32)[...] &= bias_mask
    # A whole minibatch, a short last one, and a single case.
    arguments = net, layers, [case.matrices(cases, seed=1) for cases in (mini, mini + 3, 1)], mini
    return arguments, observe(PLAIN.but(precision=precision), *arguments)


def check(case, backend, mini=MINI):
    def compare(tolerance, bias_mask=ALL_BITS):
        arguments, expected = reference(case, backend.precision, mini, bias_mask)
        for got, wanted in zip(observe(backend, *arguments), expected, strict=True):
            assert_close(got, wanted, tolerance, backend.precision, f"with {backend}")

    tolerance = TOLERANCES[backend.precision]
    on_cudnn = backend.device == "cuda" and backend.method != "patches" and "type=conv" in case.layers
    if backend.precision == "fp32":
        compare(WINOGRAD_TOLERANCE if backend.method == "winograd" or on_cudnn else tolerance)
    elif backend.precision == "tf32":
        compare(TIPPED_TOLERANCE if "relu" in case.layers else tolerance)
    elif not on_cudnn:
        compare(tolerance)
    elif re.match("cuDNN.*finish", kernels(backend, case, mini).get("conv", "")):
        # cuDNN rounds the sum before we add the bias. Only without one is that the CPU's single rounding.
        compare(tolerance, bias_mask=0)
        compare(TIPPED_TOLERANCE)
    else:
        # cuDNN takes its bias in 16 bits, so it gets one that loses nothing by that.
        compare(tolerance, BF16_BITS)


def kernels(backend, case, mini=MINI):
    """The names of the kernels that run the layer x, by the op's kind."""
    net = case.net()
    engine = backend.engine(net, busy_state(net), mini)
    ops = zip(engine.plan(GRADIENTS).ops, engine.timings(GRADIENTS), strict=True)
    return {op.kind: name for op, (name, _) in ops if op.layer == "x" and op.kind != "store"}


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


PRODUCTS = "conv", "conv_grad_input", "conv_grad_weights"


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


def random_window_case(seed):
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    size, groups = pick(1, 2, 3, 3, 3, 4, 5, 5), pick(1, 1, 1, 2, 3)
    image = groups * pick(1, 3, 4, 5, 8, 16, 17, 33), *(int(side) for side in random.integers(size, 14, size=2))
    if seed % 4:
        keys = f"filters={pick(1, 3, 8, 15, 16, 17, 33, 65)} groups={groups} filterSize={size}"
        keys += f" stride={pick(1, 1, 1, 2, 3)} padding={pick(0, 0, 1, 2, 5)}"
        return conv(image, keys, "local" if seed % 4 == 1 and image[0] < 16 else "conv")
    keys = f"pool={pick('max', 'avg')} sizeX={size} stride={random.integers(size) + 1} start={-random.integers(size)}"
    return Case(f"[x] type=pool inputs=in {keys}", image=Shape(*image))


@pytest.mark.parametrize("seed", range(42))
def test_random_windows(seed):
    threads, tiles = 1 + seed % 3, seed % 7 < 4
    for vectors, method in itertools.product(VECTORS, ("patches", "winograd")):
        backend = Backend(vectors=vectors, method=method, threads=threads, tiles=tiles)
        check(random_window_case(seed), backend, mini=1 + seed % 5)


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
