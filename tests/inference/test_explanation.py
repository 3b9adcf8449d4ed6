"""Grad-CAM against finite differences in float64, and on pictures with a known place."""

from dataclasses import replace

import numpy as np
import pytest

import gpumodel
from gpumodel.inference.explanation import Explainer, NoExplanation
from gpumodel.net import for_testing
from gpumodel.net.float64 import Activations, Float64Builder
from tests.helpers.running import INPUTS
from tests.helpers.small_nets import DEVICE, TAILS, cfg, images, rates

BODY = """[c1] type=conv inputs=data filters=6 filterSize=3 padding=1 initW=0.002 neuron=relu
    [c2] type=conv inputs=c1 filters=6 filterSize=3 padding=1 initW=0.2
    [map] type=eltsum inputs=c1_neuron,c2 neuron=silu"""
POOL = "[pool] type=pool pool=avg global=true inputs=map"
HEADS = {
    "pool": POOL,
    "flatten": "[pool] type=fc inputs=map outputs=9 initW=0.1 neuron=tanh[1,1]",
    "layernorm": f"{POOL.replace('[pool]', '[mean]')} [pool] type=layernorm inputs=mean",
    "conv": f"""{POOL.replace("[pool]", "[mean]")}
        [pool] type=conv inputs=mean filters=9 filterSize=1 initW=1 neuron=gelu""",
    "two pools": f"""{POOL.replace("[pool]", "[mean]")} [most] type=pool pool=max global=true inputs=map
        [pool] type=concat inputs=mean,most""",
}
X, Y = images(24)


def trained(layers, task="classes", x=X, y=Y, outputs=3, params=""):
    net = cfg(f"{INPUTS} {layers} [out] type=fc inputs=pool outputs={outputs} initW=0.5 {TAILS[task]}")
    settings = {"epochs": 1, "minibatch": 8, "precision": "fp32", **DEVICE}
    return gpumodel.train(x, y, net, rates(1e-4) + cfg(params), **settings)


def finite_grad_cam(model, x, outputs, name="map_neuron", step=1e-6):
    """A channel's weight is the slope of the score when all its cells rise, for each cell."""
    net, names = model.net, list(model.net.layers)
    builder = Float64Builder(
        for_testing(net, model.trained.layers), [model.features(x, "data").T, np.zeros((1, len(x)))]
    )
    below = replace(net, layers={key: net.layers[key] for key in names[: names.index(name) + 1]}).emit(builder)
    above = replace(net, layers={key: net.layers[key] for key in names[names.index(name) + 1 : names.index("out") + 1]})
    maps = below[name].array

    def scores(shift):
        values = above.emit(builder, below | {name: Activations(maps + shift[:, None, None])})
        return values["out"].flat[range(len(x)), outputs]

    slopes = [(scores(shift) - scores(-shift)) / (2 * step) for shift in step * np.eye(maps.shape[1])]
    return np.einsum("cn,nchw->nhw", np.array(slopes) / maps[0, 0].size, maps)


@pytest.mark.parametrize("head", HEADS)
def test_grad_cam_of_the_score_before_the_softmax(head):
    model, x, outputs = trained(f"{BODY} {HEADS[head]}"), X[:11], np.arange(11) % 3
    explainer, expected = Explainer(model), finite_grad_cam(model, x, outputs).clip(0)
    assert explainer.layer.name == "map_neuron" and expected.max() > 0
    np.testing.assert_allclose(explainer.relevance(x, outputs), expected, atol=1e-4 * expected.max())


def test_it_uses_the_averaged_weights_that_predict():
    model = trained(f"{BODY} {POOL}", params="[out] epsW=0.5 average=0.9")
    expected = finite_grad_cam(model, X, Y).clip(0)
    assert not np.allclose(
        model.weights("out"), for_testing(model.net, model.trained.layers)["out"]["weights"][0], atol=1e-3
    )
    np.testing.assert_allclose(Explainer(model).relevance(X, Y), expected, atol=1e-4 * expected.max())


def test_a_single_logistic_output_explains_both_classes():
    model = trained(f"{BODY} {POOL}", "labels", y=Y > 0, outputs=1)
    signed, explainer = finite_grad_cam(model, X, [0] * len(X)), Explainer(model)
    both = [explainer.relevance(X, [number] * len(X)) for number in (0, 1)]
    np.testing.assert_allclose(both[1] - both[0], signed, atol=1e-4 * abs(signed).max())


@pytest.mark.parametrize(
    ("before", "conv"),
    [
        ("type=pass", "filterSize=4 stride=4"),
        ("type=pass", "filterSize=9 stride=2"),
        ("type=href", "filterSize=4 stride=2"),
        ("type=crop startX=12 startY=2 sizeX=16", "filterSize=3 padding=1"),
        ("type=resize scale=2", "filterSize=3"),
        ("type=pool pool=avg sizeX=5 stride=3", "filterSize=1"),
    ],
)
def test_the_map_lies_over_the_place_in_the_crop(before, conv):
    """The filters add up brightness, so the map's centre of mass is that of a bright square."""
    summing = "initW=0 initB=0 initWFunc=summing.ones()"
    with open("summing.py", "w") as file:  # noqa: PTH123
        file.write("import numpy\ndef ones(name, idx, shape, params=None): return numpy.ones(shape, 'f')")
    layers = f"""{INPUTS} [in] {before} inputs=data [map] type=conv inputs=in filters=1 {conv} {summing} {POOL}
        [out] type=fc inputs=pool outputs=2 {summing} {TAILS["classes"]}"""
    dark, options = np.zeros((8, 40, 40), np.uint8), {"data-provider": "cifar-cropped", "crop-border": 4}
    model = gpumodel.train(dark, [0, 1] * 4, cfg(layers), rates(0), epochs=1, options=options, **DEVICE)
    image = np.zeros((1, 40, 40, 1), np.uint8)
    image[0, 12:16, 20:28] = 255
    (heat,) = Explainer(model).relevance(image, [0])
    assert heat.shape == (32, 32)
    centre = [np.average(np.arange(32), weights=heat.sum(axis=axis)) for axis in (1, 0)]
    np.testing.assert_allclose(centre, [13.5 - 4, 23.5 - 4], atol=0.6)


@pytest.mark.parametrize("x", [X, X.reshape(24, -1)[:, :7] / 100])
def test_without_a_convolution_each_value_gets_its_share_of_a_linear_score(x):
    model = trained("[pool] type=pass inputs=data", x=x)
    shares = (model.features(x, "data") * model.weights("out").T[Y]).reshape(24, -1, *x.shape[1:3])
    found = Explainer(model).relevance(model.preprocessor.images(x), Y)
    np.testing.assert_allclose(found, shares.sum(axis=1), atol=1e-3)


def test_a_recurrent_net_gets_the_gradient_of_each_step():
    x = np.random.default_rng(0).normal(size=(24, 8))
    model = trained("[pool] type=lstm inputs=data outputs=4 steps=4 initW=0.5", x=x)
    moved = (model.features(x[:1] + step * np.eye(8), "out")[:, 0] for step in (0.01, -0.01))
    expected = np.subtract(*moved) / 0.02 * model.features(x[:1], "data")
    np.testing.assert_allclose(model.explain(x[:1], 0), expected, atol=1e-2 * abs(expected).max())


def test_an_output_for_each_pixel_is_not_explained():
    net = cfg(f"{INPUTS} [out] type=conv inputs=data filters=1 filterSize=1 {TAILS['regression']}")
    model = gpumodel.train(X, X[..., 0].reshape(24, -1) / 2, net, rates(0), task="regression", epochs=1, **DEVICE)
    with pytest.raises(NoExplanation, match="for each pixel"):
        Explainer(model)
