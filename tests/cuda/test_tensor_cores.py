"""Every tiling of our own convolutions against the plain kernels, at awkward sizes."""

from dataclasses import replace

import numpy as np
import pytest

from gpumodel.engine import TRAIN
from gpumodel.net import DataSpec, Shape
from gpumodel.plan import Purpose
from gpumodel.plan.thin_layers import MOST_CROP_CHANNELS, MOST_THIN_PAIRS, is_thin
from providers.pixels import PixelBatch
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, arrays_of, need_capability_8, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_close
from tests.helpers.net_files import RATES, net_from

GPU = Backend("cuda", precision="bf16")
OBSERVED = Purpose(True, "gradients", features=("top",))
# With few multiprocessors a block takes tile after tile; with many, the images are cut up.
CARDS = "Small 89 1", "Middling 80 5", "Large 90 40"


def net_of(image, layers, parameters=""):
    """`layers` read `data` and end in `top`."""
    head = "[out] type=fc inputs=top outputs=2 [cost] type=cost.sum2 inputs=out"
    layers = f"[data] type=data dataIdx=0 {layers} {head}"
    return net_from(layers, f"{RATES} {parameters}", DataSpec({0: image.size}, {0: image}))


def coarse_state(net):
    """Sums of such weights are all but exact in any order, so a single wrong term shows. They also make many ties."""
    state, random = busy_state(net), np.random.default_rng(0)
    for name, array in arrays_of(state).items():
        if ".weights[" in name or ".biases[" in name:
            array[...] = random.integers(-2, 3, array.shape) / 16
    return state


def coarse_images(image, cases):
    return [np.random.default_rng(cases).integers(-3, 4, (image.size, cases)).astype(np.float32)]


def own_runs(engine, matrices, purpose=OBSERVED, state=None):
    """Gives every op its first kernel of ours, then its second, and so on, or else the plain one.

    Yields the names of ours, and the result. Each run starts from `state`, if that is given.
    """
    ops, program, cases = engine.plan(purpose).ops, engine._program(purpose).identity, matrices[0].shape[1]
    run(engine, matrices, purpose)  # the engine makes its own choice only once
    offered = [engine.device.candidates(program, cases, op) for op in range(len(ops))]
    own = [[place for place, candidate in enumerate(listed) if "mma" in candidate.name] for listed in offered]
    for turn in range(max(map(len, own))):
        firsts = [places[turn % len(places)] if places else len(x) - 1 for places, x in zip(own, offered, strict=True)]
        names = [kernel.name for kernel in engine.device.choose_kernels(program, cases, firsts, in_order=False)]
        if state:
            engine.write_state(state)
        result = run(engine, matrices, purpose)
        assert [name for name, _ in engine.timings(purpose)] == names
        yield {(op.layer, op.kind): name for op, name in zip(ops, names, strict=True) if "mma" in name}, result


def check_tilings(net, matrices, precision="bf16"):
    """Gives the first choices."""
    state, cases = coarse_state(net), matrices[0].shape[1]
    expected = run(PLAIN.but(precision=precision).engine(net, state, cases), matrices, OBSERVED)
    runs = list(own_runs(GPU.but(precision=precision).engine(net, state, cases), matrices))
    for chosen, got in runs:
        assert_close(got.features, expected.features, 1e-5, context=str(chosen))
        assert_close(got.gradients, expected.gradients, 1e-4, context=str(chosen))
    return runs[0][0]


def fused_parts(chosen, layer):
    """What each kernel of the layer takes, as in "conv_grad_input + pool"."""
    return {" + ".join([kind, *name.split(" + ")[1:]]) for (of, kind), name in chosen.items() if of == layer}


def load_of(chosen):
    [name] = [name for (_, kind), name in chosen.items() if kind == "load"]
    return name


def first(filters, keys="", name="in"):
    return f"[{name}] type=conv inputs=data filters={filters} filterSize=1 {keys}"


def top(keys, below="in", kind="conv"):
    return f"[top] type={kind} inputs={below} {keys}"


# An image, and the keys of a layer that reads it.
SHAPES = {
    "5x5": (Shape(8, 7, 9), "type=conv filters=40 filterSize=5 padding=2 neuron=relu"),
    "odd-depth": (Shape(24, 5, 6), "type=conv filters=8 filterSize=3 padding=1"),
    "pointwise": (Shape(72, 3, 4), "type=conv filters=16 filterSize=1 useBias=0"),
    "strided": (Shape(16, 11, 10), "type=conv filters=8 filterSize=4 stride=2 padding=1"),
    "gaps": (Shape(8, 9, 11), "type=conv filters=16 filterSize=2 stride=3 padding=3"),
    "dilated": (Shape(8, 9, 8), "type=conv filters=8 filterSize=3 dilation=2 stride=3 padding=2"),
    "rectangular": (Shape(8, 4, 13), "type=conv filters=8 filterSize=2x5 stride=1x2 padding=0x3"),
    "two-dilations": (Shape(8, 8, 7), "type=conv filters=8 filterSize=3x2 stride=2x1 dilation=1x3 padding=1"),
    "groups": (Shape(48, 4, 5), "type=conv filters=40 groups=2 filterSize=2 padding=1"),
    "unshared-biases": (Shape(8, 5, 4), "type=conv filters=8 filterSize=2 sharedBiases=0"),
    "thick": (Shape(72, 3, 3), "type=conv filters=72 filterSize=2"),
    "local": (Shape(16, 4, 3), "type=local filters=40 filterSize=3 padding=1 neuron=relu"),
    "local-strided-groups": (Shape(16, 5, 4), "type=local filters=8 groups=2 filterSize=3 stride=2 padding=1"),
}
NARROW_SHAPES = {
    "3-channels": (Shape(3, 9, 10), "type=conv filters=40 filterSize=5 padding=2"),
    "1-channel": (Shape(1, 6, 7), "type=conv filters=8 filterSize=3 padding=3"),
    "13-channels": (Shape(13, 5, 4), "type=conv filters=16 filterSize=2"),
    "11x11": (Shape(3, 23, 21), "type=conv filters=8 filterSize=11 stride=4"),
    "local-narrow": (Shape(3, 4, 4), "type=local filters=8 filterSize=3 stride=2 padding=1"),
}


@pytest.fixture
def counted(emulator):
    """No access to shared memory in the test may meet a bank conflict."""
    emulator.set(banks=1)
    phases, conflicts = emulator.count("shared phases"), emulator.count("bank conflicts")
    yield emulator
    assert emulator.count("shared phases") > phases and emulator.count("bank conflicts") == conflicts


@pytest.fixture
def recent_card(card):
    need_capability_8(GPU.open())


@pytest.fixture(params=range(len(CARDS)))
def precision(request, recent_card, monkeypatch):
    """And the kind of card, if it is emulated."""
    monkeypatch.setenv("EMULATED_CARDS", CARDS[request.param])
    return "fp16" if request.param == 1 else "bf16"


@pytest.mark.parametrize("name", SHAPES | NARROW_SHAPES)
def test_each_direction(precision, name):
    image, keys = (SHAPES | NARROW_SHAPES)[name]
    net = net_of(image, f"{first(image.channels)} [top] inputs=in {keys}")
    parts = fused_parts(check_tilings(net, coarse_images(image, 3), precision), "top")
    unsummed = name in ("pointwise", "unshared-biases", "thick")
    assert {"conv", "conv_grad_weights" if unsummed else "sum_rows + bias"} <= parts
    assert ("conv_grad_input" in parts) == (name in SHAPES)


POOLS = {
    "max": ("", "pool=max sizeX=3 stride=2 neuron=relu"),
    "average": ("neuron=relu", "pool=avg sizeX=3 stride=2"),
    "max-apart": ("", "pool=max sizeX=2 stride=2"),
    "max-padded": ("", "pool=max sizeX=4 stride=1 start=-2"),
    "max-gaps": ("", "pool=max sizeX=2 stride=3"),
    "wide-average": ("neuron=relu", "pool=avg sizeX=5 stride=4 start=-1"),
}


def pooled_net(image, neuron, pool, below="data"):
    layers = f"[c] type=conv inputs={below} filters=40 filterSize=3 padding=1 {neuron} [p] type=pool inputs=c {pool}"
    if below != "data":
        layers = f"{first(8, name=below)} {layers}"
    return net_of(image, f"{layers} {top('filters=8 filterSize=2 padding=1', 'p')}")


@pytest.mark.parametrize("name", POOLS)
def test_a_pool_and_its_gradient_join_the_convolutions(precision, name):
    image, (neuron, pool) = Shape(3, 11, 14), POOLS[name]
    chosen = check_tilings(pooled_net(image, neuron, pool, "in"), coarse_images(image, 2), precision)
    assert chosen["c", "conv"].endswith("+ pool")
    assert "conv_grad_input + pool" + " + relu" * bool(neuron) in fused_parts(chosen, "top")


@pytest.mark.parametrize("name", ["max", "average", "max-padded", "max-gaps"])
def test_a_first_layer_s_pool_joins_its_load_and_its_weight_gradient(precision, name):
    image = Shape(3, 10, 8)
    net = pooled_net(image, "useBias=0" * (name == "max-gaps"), POOLS[name][1])
    chosen = check_tilings(net, coarse_images(image, 2), precision)
    assert load_of(chosen).endswith("+ pool")
    assert fused_parts(chosen, "p") == {"pool_grad + pool" + " + bias" * (name != "max-gaps")}


def running_moments(engine, net):
    return [state_of(engine, net)["top"][key] for key in ("mean", "variance")]


@pytest.mark.parametrize(("image", "cases"), [(Shape(3, 13, 11), 2), (Shape(8, 2, 3), 7)], ids=["cut", "grouped"])
def test_moments_join_the_convolution_and_survive_a_large_mean(precision, image, cases):
    net = net_of(image, f"{first(40)} [top] type=batchnorm inputs=in")
    state, matrices = coarse_state(net), coarse_images(image, cases)
    state["in"]["biases"][::2] = 500 if precision == "fp16" else 50
    run(plain := PLAIN.but(precision=precision).engine(net, state, cases), matrices)
    expected, engine, names = running_moments(plain, net), GPU.but(precision=precision).engine(net, state, cases), set()
    for chosen, _ in own_runs(engine, matrices, TRAIN, state):
        names |= set(chosen.values())
        np.testing.assert_allclose(running_moments(engine, net), expected, rtol=2e-5, atol=1e-6, err_msg=str(chosen))
    assert any(name.endswith("+ moments + tracking") for name in names)


def test_a_relu_s_gradient_joins_the_input_gradient_of_many_cases(precision):
    image = Shape(8, 2, 3)
    net = net_of(image, f"{first(16, 'neuron=relu')} {top('filters=8 filterSize=2', kind='local')}")
    assert "conv_grad_input + relu" in fused_parts(check_tilings(net, coarse_images(image, 75), precision), "top")


def crops(image, cases, **changes):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(4, image.height + 2, image.width + 3, image.channels), dtype=np.uint8)
    placements = random.integers((4, 3, 4, 2), size=(cases, 4), dtype=np.int32)
    mean = random.integers(100, 150, (image.height, image.width, image.channels)).astype(np.float32)
    batch = PixelBatch(pixels, placements, mean, scale=np.float32(2.0 ** -np.arange(5, 5 + image.channels)))
    if "border" in changes:
        batch.placements[:, 1:3] += random.choice([-2, 2], (cases, 2))
    return [replace(batch, **changes)]


AUGMENTATIONS = {
    "plain": {},
    "zeros": {"border": "zeros", "tint": np.arange(9, dtype=np.float32).reshape(3, 3)},
    "reflect": {"border": "reflect", "cutouts": np.int32([[0, 0, 3, 4], [5, 6, 11, 9], [0, 0, 0, 0]])},
    "colours": {"colours": np.tile(np.float32(np.eye(3, 4)[::-1]), (3, 1, 1))},
    "blends": {"blends": np.int32([[0, 1, 2, 2, 8, 9], [1, 2, 0, 0, 5, 5], [2, 0, 0, 0, 0, 0]]),
               "opacities": np.float32([1, 0.5, 0])},
}  # fmt: skip


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_a_first_layer_reads_the_8_bit_images(precision, name):
    image = Shape(3, 11, 13)
    net = net_of(image, top("filters=8 filterSize=3 stride=2 padding=1", "data"))
    assert load_of(check_tilings(net, crops(image, 3, **AUGMENTATIONS[name]), precision))


def test_a_first_layer_loads_the_pixels_that_it_skips(precision):
    image = Shape(MOST_CROP_CHANNELS, 14, 11)
    net = net_of(image, f"{first(8, 'stride=4')} [top] type=concat inputs=in,data")
    assert load_of(check_tilings(net, crops(image, 3), precision))


@pytest.mark.parametrize("pool", ["max", "avg"])
def test_a_nan_passes_the_relu_and_the_pool(recent_card, pool):
    image = Shape(8, 4, 4)
    net = net_of(image, f"{first(8, 'neuron=relu')} [top] type=pool inputs=in pool={pool} sizeX=2 stride=2")
    engine, matrices = GPU.engine(net, coarse_state(net), 2), coarse_images(image, 2)
    matrices[0][5, 1] = np.nan  # of the pixel at (1, 1)
    runs = list(own_runs(engine, matrices))
    assert runs
    for chosen, result in runs:
        outputs = result.features["top"].reshape(2, 8, 4)
        assert ("in", "conv") in chosen and np.isnan(outputs[1, :, 0]).all() and np.isnan(outputs).sum() == 8


# An image, a layer with a large array, its parameters, the count of cases, and the kernel.
UPDATED = {
    "fc": (Shape(8, 7, 7), "type=fc outputs=344", "", 5, "mma + update"),
    "fc-adamw": (Shape(8, 7, 7), "type=fc outputs=344", "optimizer=adamw", 150, "mma + update"),
    "local": (Shape(16, 4, 3), "type=local filters=80 filterSize=3 padding=1", "", 19, "mma + bias + update"),
    "local-strided-groups": (
        Shape(48, 7, 6),
        "type=local filters=72 groups=2 filterSize=2x3 stride=2 padding=1",
        "",
        3,
        "mma + bias + update",
    ),
}


def updated_engine(name, backend=GPU):
    image, keys, parameters, cases, _ = UPDATED[name]
    net = net_of(image, f"[top] inputs=data {keys}", f"[top] {parameters}")
    run(engine := backend.engine(net, coarse_state(net), cases), coarse_images(image, cases))
    return engine, arrays_of(state_of(engine, net))


@pytest.mark.parametrize("name", UPDATED)
def test_a_large_weight_gradient_goes_straight_into_its_update(recent_card, name):
    engine, state = updated_engine(name)
    assert UPDATED[name][-1] in [name for name, _ in engine.timings(TRAIN)]
    assert_close(state, updated_engine(name, PLAIN.but(precision="bf16"))[1], 1e-4)


@pytest.mark.parametrize("cards", CARDS[::2])
@pytest.mark.parametrize("name", ["5x5", "strided", "dilated", "local", "3-channels", "11x11"])
def test_no_shape_has_bank_conflicts(counted, cards, name):
    counted.set(cards=cards)
    image, keys = (SHAPES | NARROW_SHAPES)[name]
    check_tilings(net_of(image, f"{first(image.channels)} [top] inputs=in {keys}"), coarse_images(image, 2))


@pytest.mark.parametrize("name", POOLS)
def test_no_pool_has_bank_conflicts(counted, name):
    counted.set(cards=CARDS[1])
    image = Shape(3, 11, 8)
    check_tilings(pooled_net(image, *POOLS[name], "in"), coarse_images(image, 1))


def test_nor_have_the_moments_or_a_first_layer_s_pool(counted):
    counted.set(cards=CARDS[1])
    image = Shape(3, 9, 8)
    for net in net_of(image, f"{first(40)} [top] type=batchnorm inputs=in"), pooled_net(image, *POOLS["max"]):
        run(GPU.engine(net, coarse_state(net), 2), coarse_images(image, 2))


def test_the_update_has_no_bank_conflicts(counted):
    updated_engine("fc")


@pytest.mark.parametrize(
    ("cards", "precision", "keys"),
    [
        ("T4 75 40", "fp16", "filters=8 filterSize=3"),
        (CARDS[2], "tf32", "filters=8 filterSize=3"),
        (CARDS[2], "bf16", "filters=1 groups=8 filterSize=3"),
    ],
)
def test_what_they_do_not_take(emulator, cards, precision, keys):
    emulator.set(cards=cards)
    net = net_of(image := Shape(8, 4, 4), top(keys, "data"))
    assert not list(own_runs(GPU.but(precision=precision).engine(net, busy_state(net), 2), coarse_images(image, 2)))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("beyond", [0, 1, 8])
def test_ours_come_before_cudnn_for_just_the_layers_that_the_planner_calls_thin(emulator, beyond, stride):
    image = Shape(MOST_THIN_PAIRS // 8 + beyond, 3, 3)
    net = net_of(image, f"[in] type=batchnorm inputs=data {top(f'filters=8 filterSize=2 stride={stride}')}")
    engine = GPU.engine(net, busy_state(net), 2)
    ops, program = engine.plan(GRADIENTS).ops, engine._program(GRADIENTS).identity
    products = {place: op for place, op in enumerate(ops) if op.layer == "top" and op.kind.startswith("conv")}
    ours = [op.kind for place, op in products.items() if "mma" in engine.device.candidates(program, 2, place)[0].name]
    assert len(products) == 3 and ours == [op.kind for op in products.values() if is_thin(op)]
    assert len(ours) == (0 if beyond else 3 if stride == 1 else 2)
