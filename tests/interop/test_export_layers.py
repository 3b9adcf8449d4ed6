"""Every case of the table, in every format's runtime, against the native engine in fp32."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from gpumodel.inference.head import needed_for
from gpumodel.interop.export import Destination, Exportable, Input
from gpumodel.net import DataSpec, Shape
from gpumodel.plan import Purpose
from tests.helpers.backends import Backend, run
from tests.helpers.cases import CASES, Case, busy_state, one
from tests.helpers.net_files import around, net_from
from tests.helpers.runtimes import FILES, load, require

MORE_CASES = {
    "data-rows": Case("[rows] type=data dataIdx=0 start=35 end=100 [x] type=concat inputs=in,rows"),
    "pool-far-above-the-image": one("type=pool pool=avg sizeX=2000 stride=1"),
    "pool-max-of-negatives": Case(
        "[n] type=neuron inputs=in neuron=linear[1,-9] [x] type=pool inputs=n pool=max sizeX=4 stride=3 start=-2"
    ),
    "pool-avg-same-size": one("type=pool pool=avg sizeX=3 stride=1 start=-1 outputsX=5", image=Shape(8, 5, 5)),
    "pool-one-place": one("type=pool pool=max sizeX=1 stride=2"),
    "conv-all-padding": one("type=conv filters=2 filterSize=2 padding=4 modulesX=2 initW=0.2"),
    "conv-relu-batchnorm": Case(
        "[c] type=conv inputs=in filters=16 filterSize=3 padding=1 initW=0.2 [b] type=batchnorm inputs=c neuron=relu"
        " [x] type=pool inputs=b pool=max sizeX=3 stride=2"
    ),
    "pool-max-of-negative-channels": Case(
        "[n] type=neuron inputs=in neuron=linear[1,-9] [x] type=cmpool inputs=n pool=max size=2 stride=2 start=-1"
    ),
    **{
        f"batchnorm-after-{name}": Case(f"[c] {product} initW=0.2 [x] type=batchnorm inputs=c")
        for name, product in {
            "fc": "type=fc inputs=in outputs=6",
            "fc-without-bias": "type=fc inputs=in outputs=6 useBias=0",
            "sfc": "type=sfc inputs=in outputs=2 parts=3",
            "two-inputs": "type=conv inputs=in,in filters=2 filterSize=3 padding=1",
            "groups": "type=conv inputs=in filters=2 groups=3 filterSize=2",
            "unshared-biases": "type=conv inputs=in filters=2 filterSize=2 sharedBiases=0",
            "local": "type=local inputs=in filters=2 filterSize=2",
        }.items()
    },
    "batchnorm-beside-another-reader": Case(
        "[c] type=fc inputs=in outputs=6 initW=0.2 [b] type=batchnorm inputs=c [x] type=concat inputs=b,c"
    ),
    "batchnorm-of-other-channels": Case(
        "[c] type=fc inputs=in outputs=8 initW=0.2 [x] type=batchnorm inputs=c channels=2"
    ),
    "batchnorm-after-shared-weights": Case(
        "[c] type=fc inputs=in outputs=6 initW=0.2 [d] type=fc inputs=in outputs=6 initW=0.2 weightSource=c"
        " [b] type=batchnorm inputs=c [x] type=concat inputs=b,d"
    ),
    "conv-depth-multiplier": one("type=conv filters=2 groups=3 filterSize=2 stride=2 initW=0.2"),
}
ALL_CASES = CASES | MORE_CASES
BATCH_SIZES = (1, 5)


@cache
def trial(name):
    """The case's model, its input, and the engine's values of its last layer."""
    case = ALL_CASES[name]
    net, matrices = case.net(), case.matrices(max(BATCH_SIZES))
    state = busy_state(net)
    layer = net.costs["x"].inputs[-1] if "x" in net.costs else net.inline_neurons.get("x", "x")
    expected = run(Backend(threads=1).engine(net, state, 8), matrices, Purpose(False, features=(layer,)))
    label = f"case{list(ALL_CASES).index(name)}"
    given = Input(f"{label}_in", case.image)
    model = Exportable(needed_for(net, [layer]), state, {0: given}, {label: layer})
    images = matrices[0].reshape(case.image.channels, case.image.pixels, -1).T.reshape(-1, *given.sides)
    inputs = {given.name: np.ascontiguousarray(images)}
    return SimpleNamespace(model=model, label=label, inputs=inputs, expected=expected.features[layer])


class SideBySide:
    """Many models as one, since each conversion has a fixed cost."""

    rounding = None

    def __init__(self, models):
        self.models = {name: model for model in models for name in model.outputs}
        self.inputs = dict(enumerate(model.inputs[0] for model in models))

    def compute(self, ops, tensors):
        return {name: model.compute(ops, tensors)[name] for name, model in self.models.items()}

    def shape_of(self, output):
        return self.models[output].shape_of(output)

    def description(self):
        return "{}"


@pytest.fixture(scope="module", params=FILES)
def outputs(request, tmp_path_factory):
    """By batch size."""
    require(request.param)
    trials = [trial(name) for name in ALL_CASES]
    path = tmp_path_factory.mktemp("export") / FILES[request.param]
    Destination(path).write(SideBySide([each.model for each in trials]))
    loaded = load(path)
    inputs = {name: images for each in trials for name, images in each.inputs.items()}
    return {size: loaded.run(**{name: images[:size] for name, images in inputs.items()}) for size in BATCH_SIZES}


@pytest.mark.parametrize("name", ALL_CASES)
def test_the_export_matches_the_engine(outputs, name):
    expected = trial(name).expected
    assert np.isfinite(expected).all() and expected.any()
    for size in BATCH_SIZES:
        np.testing.assert_allclose(outputs[size][trial(name).label], expected[:size], rtol=0, atol=1e-4, strict=True)


def test_of_opposite_values_maxabs_takes_the_last(tmp_path):
    require("onnx")
    image = Shape(1, 2, 2)
    net = net_from(around("[x] type=pool inputs=data pool=maxabs sizeX=2 stride=2"), data=DataSpec({0: 4}, {0: image}))
    Destination(tmp_path / "x.onnx").write(
        Exportable(needed_for(net, "x"), {}, {0: Input("images", image)}, {"x": "x"})
    )
    images = np.array([[2, -2, 1, 0], [-2, 0, 2, 1], [0, 2, -2, 1]], np.float32)
    assert load(tmp_path / "x.onnx").run(images=images.reshape(-1, 2, 2, 1))["x"].tolist() == [[-2], [2], [-2]]
