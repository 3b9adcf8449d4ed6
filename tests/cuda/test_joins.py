"""Kernels that take several ops, against the plain ones, at awkward sizes."""

import numpy as np
import pytest

from gpumodel.engine import TRAIN, Device, DeviceSettings, Engine, Supervisor, target_for
from gpumodel.engine.reference import _picks_near_ties
from gpumodel.net import DataSpec, Shape
from gpumodel.plan.graph import Op
from gpumodel.plan.listing import JOINED
from tests.helpers.backends import GRADIENTS, PLAIN, Backend, arrays_of, features, need_capability_8, run, state_of
from tests.helpers.cases import Case, busy_state
from tests.helpers.compare import assert_close
from tests.helpers.net_files import RATES, net_from
from tests.helpers.tuned_kernels import TOLERANCES, check, observe

pytestmark = pytest.mark.usefixtures("card")
PRECISIONS = "fp32", "bf16", "fp16"
IMAGE = Shape(128, 2, 2)
NORMS = "scale=2 pow=0.75 minDiv=1.5"


def conv(filters, keys=""):
    """In narrow groups, which our own convolutions leave to the libraries."""
    return f"[c] type=conv inputs=in filters={filters // 3} groups=3 filterSize=1 initW=0.3 {keys}"


def block(layers, image, parameters=""):
    """Renames the last layer x, which a case's net goes on from."""
    others, _, last = layers.rpartition("[")
    return Case(f"{others}[x]{last.partition(']')[2]}", parameters, image)


def pool(below, keys):
    return f"[p] type=pool inputs={below} {keys}"


NORM = "[n] type=batchnorm inputs=in"
# The net, and the ops that one kernel each must take.
JOINS = {
    "bias-max": (
        block(f"{conv(24)} {pool('c', 'pool=max sizeX=3 stride=2 neuron=relu')}", Shape(3, 8, 7)),
        ["conv+pool", "pool_grad+sum_rows"],
    ),
    "relu-average": (
        block(f"{conv(72, 'neuron=relu')} {pool('c', 'pool=avg sizeX=4 stride=1 start=-1')}", Shape(3, 5, 6)),
        ["conv+pool", "pool_grad+neuron_grad+sum_rows"],
    ),
    "relu-norm-max": (
        block(
            f"{conv(72, 'neuron=relu')} [n] type=cmrnorm inputs=c size=9 {pool('n', 'pool=max sizeX=3 stride=2')}",
            Shape(3, 18, 5),
            f"[n] {NORMS}",
        ),
        ["conv+cross_norm+pool", "pool_grad+cross_norm_grad+neuron_grad+sum_rows"],
    ),
    "norm-average": (
        block(
            f"[n] type=cmrnorm inputs=in size=4 {pool('n', 'pool=avg sizeX=2 stride=2')}",
            Shape(16, 3, 35),
            f"[n] {NORMS}",
        ),
        ["cross_norm+pool", "pool_grad+cross_norm_grad"],
    ),
    "gelu": (
        block(f"{conv(24)} [g] type=neuron inputs=c neuron=gelu", Shape(3, 4, 3)),
        ["conv+neuron", "neuron_grad+sum_rows"],
    ),
    "narrow-relu": (block(conv(15, "neuron=relu"), Shape(3, 9, 7)), ["neuron_grad+sum_rows"]),
    "dropout": (
        block("[c] type=fc inputs=in outputs=136 initW=0.3 neuron=relu [d] type=dropout2 inputs=c", Shape(3, 2, 2)),
        ["conv+dropout", "dropout+neuron_grad+sum_rows"],
    ),
    "batchnorm-max": (
        block(f"{NORM} neuron=relu {pool('n', 'pool=max sizeX=2 stride=2 outputsX=3')}", Shape(72, 7, 7)),
        ["batch_norm+pool", "pool_grad+batch_norm_sums+batch_norm_grad"],
    ),
    "batchnorm-relu-average": (
        block(f"{NORM} neuron=relu {pool('n', 'pool=avg sizeX=3 stride=3')}", Shape(8, 7, 5)),
        ["batch_norm+pool", "pool_grad+batch_norm_sums+batch_norm_grad"],
    ),
    "batchnorm-overlapping": (
        block(f"{NORM} {pool('n', 'pool=max sizeX=3 stride=2')}", Shape(8, 6, 5)),
        ["batch_norm+pool"],
    ),
    "skip": (block(f"{NORM} neuron=relu [s] type=eltsum inputs=in,n", Shape(24, 3, 5)), ["batch_norm+combine"]),
    "residual-twice": (
        block(
            f"{NORM} [s] type=eltsum inputs=in,n neuron=relu [m] type=batchnorm inputs=s [t] type=eltsum inputs=s,m",
            Shape(24, 3, 5),
        ),
        ["combine+neuron_grad+batch_norm_sums"],
    ),
    "global-average": (block(pool("in", "pool=avg global=true"), Shape(72, 9, 7)), []),
}


@pytest.fixture(autouse=True)
def _own_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def taken_together(engine, purpose):
    """The kinds of the ops of each kernel."""
    kernels = []
    for op, (name, _) in zip(engine.plan(purpose).ops, engine.timings(purpose), strict=True):
        if name != JOINED:
            kernels.append([])
        kernels[-1].append(op.kind)
    return {"+".join(dict.fromkeys(kinds)) for kinds in kernels}


class Strict(Supervisor):
    def tell(self, note):
        assert not note.warning, note.text


def checked_engine(net, precision, mini, state=None):
    device = Device("cuda", DeviceSettings(self_check="afresh", threads=1))
    if precision == "bf16":
        need_capability_8(device)
    engine = Engine(device, net, state or busy_state(net), target_for(device, precision), mini, seed=1)
    engine.supervisor = Strict()
    return engine


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", JOINS)
def test_one_kernel_takes_the_ops_and_agrees_with_the_cpu(name, precision):
    case, expected = JOINS[name]
    net, backend = case.net(), Backend("cuda", precision=precision)
    assert set(expected) <= taken_together(backend.engine(net, busy_state(net), 5), GRADIENTS)
    run(checked_engine(net, precision, 5), case.matrices(5), GRADIENTS)
    # In 16 bits cuDNN rounds before the bias is added, which tips ReLUs and pools. The self-check allows for that.
    if precision == "fp32" or "type=conv" not in case.layers:
        check(case, backend, mini=5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    ("image", "keys"),
    [
        (Shape(72, 7, 5), "sizeX=2 stride=2 neuron=relu"),
        (Shape(8, 7, 9), "sizeX=3 stride=3 start=-1"),
        (Shape(16, 4, 4), "sizeX=4 stride=4 neuron=relu"),
    ],
)
def test_a_max_pool_changes_places_with_its_batch_norm(image, keys, precision):
    """The values are equal or far apart, so that the CPU, which rounds before it pools, picks the same places."""
    layers = (
        f"[data] type=data dataIdx=0 [in] type=local inputs=data filters=1 groups={image.channels} filterSize=1"
        f" initW=1 useBias=0 {NORM} {pool('n', f'pool=max {keys}')} [out] type=fc inputs=p outputs=2 initW=0.1"
        " [cost] type=cost.sum2 inputs=out"
    )
    net = net_from(layers, RATES, DataSpec({0: image.size}, {0: image}))
    state = busy_state(net)
    state["in"]["weights"][0][...] = 1
    state["n"]["weights"][0][::3] *= -1
    batches = [[np.random.default_rng(n).integers(-4, 5, (image.size, n)).astype(np.float32)] for n in (5, 8)]
    wanted = observe(PLAIN.but(precision=precision), net, state, batches, 5)
    backend = Backend("cuda", precision=precision)
    for other in backend, backend.but(plain=True):
        for got, expected in zip(observe(other, net, state, batches, 5), wanted, strict=True):
            assert_close(got, expected, TOLERANCES[precision], precision)
    kernels = taken_together(backend.engine(net, state, 5), TRAIN)
    assert {"extremes+moments+track_moments", "extremes_grad+batch_norm_grad"} <= kernels
    run(checked_engine(net, precision, 5, state), batches[0])


def classifier(hidden, classes):
    layers = (
        f"[data] type=data dataIdx=0 [labels] type=data dataIdx=1 [x] inputs=data initW=0.1 {hidden}"
        f" [scores] type=fc inputs=x outputs={classes} initW=0.1 [p] type=softmax inputs=scores"
        " [cost] type=cost.logreg inputs=labels,p"
    )
    return net_from(layers, RATES, DataSpec({0: IMAGE.size, 1: 1}, {0: IMAGE}))


def labelled(cases, classes):
    random = np.random.default_rng(0)
    return [
        random.standard_normal((IMAGE.size, cases), np.float32),
        random.integers(classes, size=(1, cases)).astype(np.float32),
    ]


@pytest.mark.parametrize(
    ("inputs", "classes", "precision", "expected"),
    [
        (7, 2, "fp32", "conv+softmax+cost+cost_grad+conv_grad_input"),
        (264, 32, "bf16", "conv+softmax+cost+cost_grad+combine+conv_grad_input"),
        (33, 10, "fp16", "conv+softmax+cost+cost_grad+rescale+combine+conv_grad_input"),
        (8, 300, "bf16", "softmax+cost+cost_grad+combine"),
    ],
)
def test_the_head_of_a_classifier(inputs, classes, precision, expected):
    net = classifier(f"type=fc outputs={inputs}", classes)
    engines = (
        Backend("cuda", precision=precision).engine(net, busy_state(net), 4),
        PLAIN.but(precision=precision).engine(net, busy_state(net), 4),
    )
    got, wanted = (run(engine, labelled(7, classes)).costs | arrays_of(state_of(engine, net)) for engine in engines)
    assert_close(got, wanted, 1e-4 if precision == "fp32" else 0.01, precision)
    assert {expected, "update"} <= taken_together(engines[0], TRAIN)
    run(checked_engine(net, precision, 4), labelled(4, classes))


def test_a_large_gradient_goes_from_the_library_straight_into_its_update():
    net = classifier("type=conv filters=264 filterSize=2", 3)
    run(checked_engine(net, "bf16", 2), labelled(2, 3))
    assert "conv_grad_weights+update" in taken_together(
        Backend("cuda", precision="bf16").engine(net, busy_state(net), 2), TRAIN
    )


def test_more_small_arrays_than_one_launch_takes():
    layers = " ".join(
        f"[n{i + 1}] type=fc inputs={f'n{i}' if i else 'data'} outputs={3 + i % 7} initW=0.4" for i in range(26)
    )
    text = f"[data] type=data dataIdx=0 {layers} [cost] type=cost.sum2 inputs=n26"
    net = net_from(text, f"{RATES} optimizer=adamw", DataSpec({0: 5}, {}))
    matrices = [np.random.default_rng(0).standard_normal((5, 4), np.float32)]
    engines = [backend.engine(net, busy_state(net), 4) for backend in (Backend("cuda"), PLAIN)]
    got, wanted = (run(engine, matrices).costs | arrays_of(state_of(engine, net)) for engine in engines)
    assert_close(got, wanted, 1e-4)
    names = [
        name
        for op, (name, _) in zip(engines[0].plan(TRAIN).ops, engines[0].timings(TRAIN), strict=True)
        if op.kind == "update"
    ]
    assert (len(names), len(names) - names.count(JOINED)) == (52, 2)


@pytest.mark.parametrize("channels", [3, 8, 136])
def test_column_sums_through_both_levels_of_their_tree(channels):
    """Twice, since the first launch must leave its tickets as it found them."""
    image = Shape(channels, 96 if channels > 8 else 256, 4)
    layers = "[data] type=data dataIdx=0 [x] type=batchnorm inputs=data [cost] type=cost.sum2 inputs=x"
    net, cases = net_from(layers, RATES, DataSpec({0: image.size}, {0: image})), 15 if channels > 8 else 35
    matrices = [np.random.default_rng(0).normal(1, 2, (image.size, 2 * cases)).astype(np.float32)]
    got, wanted = (
        features(x.engine(net, busy_state(net), cases), matrices, "x", training=True) for x in (Backend("cuda"), PLAIN)
    )
    assert_close({"x": got}, {"x": wanted}, 1e-5)


@pytest.mark.parametrize(
    ("window", "winners", "is_fair"),
    [
        ([1, 0.99, 0, 0], 0b0010, True),
        ([1, 0.9, 0, 0], 0b0010, False),
        ([1, 1, 0, 0], 0b0011, False),
        ([1, 0.5, 0, 0], 0, False),
        ([0.001, -1, -1, -1], 0, True),
        ([-1, -2, -2, -2], 0b0100, False),
    ],
)
def test_the_self_check_allows_other_winners_only_at_a_near_tie(window, winners, is_fair):
    axis = {"extent": 2, "size": 2, "stride": 2, "start": 0, "count": 1}
    op = Op("pool", "", {}, {}, {"rows": axis, "columns": axis, "channels": 1, "relu": True, "one_winner": True})
    got, wanted = np.array([winners], np.uint16), np.array([1], np.uint16)
    assert _picks_near_ties(op, np.array(window, np.float32), got, wanted, 0.03) == is_fair
