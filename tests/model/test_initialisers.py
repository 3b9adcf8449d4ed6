from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet, train
from gpumodel.commands import main
from gpumodel.net import DataSpec, LayerParsingError, Shape, initial_state, restore_net
from gpumodel.net.float64 import Float64Builder
from providers import load_pickle
from tests.helpers.net_files import IMAGE, around, net_from
from tests.helpers.running import COST, FILES, HEAD, INPUTS, NEW_RUN, edit_batch, make, refusal, run, saved, write_net

WIDE = DataSpec({0: 12 * 36}, {0: Shape(12, 6, 6)})
CONV = "type=conv inputs=data filterSize=3 padding=1"


def first_weights(keys, data=WIDE):
    return initial_state(net_from(around(f"[x] {keys}"), data=data), 3)["x"]["weights"][0]


@pytest.mark.parametrize(
    ("keys", "deviation"),
    [
        ("type=fc inputs=data outputs=50 initWFunc=he()", (2 / 432) ** 0.5),
        ("type=fc inputs=data,data outputs=50 initWFunc=He", (2 / 864) ** 0.5),
        ("type=sfc inputs=data parts=4 outputs=50 initWFunc=he(0.5)", 0.5 * (2 / 108) ** 0.5),
        (f"{CONV} filters=200 groups=3 initWFunc=he()", (2 / 36) ** 0.5),
        ("type=local inputs=data filterSize=2 filters=20 initWFunc=he(3)", 3 * (2 / 48) ** 0.5),
    ],
)
def test_he_follows_the_values_that_an_output_sums(keys, deviation):
    assert first_weights(keys).std() == pytest.approx(deviation, rel=0.02)


@pytest.mark.parametrize(
    ("keys", "outputs", "inputs"),
    [
        (f"{CONV} filters=20", range(12), range(12)),
        (f"{CONV} filters=5", range(5), range(5)),
        (f"{CONV} filters=3 groups=2", range(6), [0, 1, 2, 6, 7, 8]),
        ("type=local inputs=data filterSize=3 padding=1 filters=13", range(12), range(12)),
        ("type=fc inputs=data outputs=72", range(2), range(2)),
        ("type=sfc inputs=data parts=2 outputs=36", range(2), [0, 6]),
    ],
)
def test_identity_copies_channels(keys, outputs, inputs):
    net = net_from(around(f"[x] {keys} initWFunc=identity()"), data=WIDE)
    x = np.random.default_rng(0).normal(size=(432, 2))
    y = net.emit(Float64Builder(initial_state(net, 0), [x]))["x"].array
    np.testing.assert_allclose(y.reshape(2, -1, 36)[:, outputs], x.T.reshape(2, 12, 36)[:, inputs])


def test_identity_draws_the_spare_filters():
    spare = first_weights(f"{CONV} filters=200 initWFunc=identity(2)")[:, 12:]
    bound = 2 / 108**0.5
    assert (np.abs(spare).max(), spare.std()) == pytest.approx((bound, bound / 3**0.5), rel=0.02)


def test_calls_survive_a_checkpoint():
    net = net_from(around(f"[a] {CONV} filters=27 initWFunc=whiten(0.1,9) [x] type=fc inputs=a outputs=2 initWFunc=he"))
    layers = restore_net(net.describe()).layers
    assert [str(layers[name].weight_function) for name in "ax"] == ["whiten(0.1,9)", "he()"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"{CONV} filters=2 initWFunc=xavier()", r"he\(\), identity\(\), whiten\(\)"),
        (f"{CONV} filters=2 initWFunc=he(-1)", r"layers.cfg:10: .* gain of he\(\) is '-1'; give a number, at least 0"),
        (f"{CONV} filters=2 initWFunc=he(1,2)", r"at most he\(gain\)"),
        (f"{CONV} filters=2 initBFunc=he()", "give it to initWFunc"),
        (f"{CONV} filters=2 initWFunc=whiten()", "set filters to 27 or 54, not 2"),
        (f"{CONV} filters=3 groups=3 initWFunc=whiten()", "remove groups"),
        ("type=conv inputs=data filterSize=9 padding=1 filters=243 initWFunc=whiten()", "fit inside the image"),
        ("type=pass inputs=data [y] type=conv inputs=x filterSize=1 filters=3 initWFunc=whiten()", "itself, not 'x'"),
        ("type=fc inputs=data outputs=192 initWFunc=whiten()", "for conv layers, not fc"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(LayerParsingError, match=message):
        initial_state(net_from(around(f"[x] {keys}", "y" if "[y]" in keys else "x")), 0)


def write_whitening_net(function):
    conv = f"[conv] type=conv inputs=data filters=24 filterSize=2 initWFunc={function}"
    write_net(f"{INPUTS} {conv} {HEAD.format('conv')} {COST}")


def patches_of_first(count):
    """(values, patches), in the order of a filter's weights."""
    stored = np.hstack([load_pickle(f"data/data_batch_{number}")["data"] for number in (1, 2)])
    images = stored[:, :count].reshape(IMAGE.channels, 8, 8, count) - 110.0
    return np.array([images[c, y : y + 7, x : x + 7].ravel() for c in range(3) for y in (0, 1) for x in (0, 1)])


@pytest.mark.parametrize(("images", "used"), [(70, 70), (5000, 100)])
def test_whitened_patches_of_the_first_training_images_are_white(images, used):
    write_whitening_net(f"whiten(1e-9,{images})")
    filters = make(NEW_RUN).layers["conv"]["weights"][0]
    outputs = filters[:, :12].T @ patches_of_first(used)
    np.testing.assert_allclose(outputs @ outputs.T / outputs.shape[1], np.eye(12), atol=1e-5)
    assert np.array_equal(filters[:, 12:], -filters[:, :12])
    assert (np.diff(np.linalg.norm(filters[:, :12], axis=0)) > 0).all()


def test_epsilon_is_relative_to_the_datas_scale():
    write_whitening_net("whiten(0.5)")
    patches = patches_of_first(100)
    eigenvalues = np.linalg.eigvalsh(patches @ patches.T / patches.shape[1])[::-1]
    norms = np.linalg.norm(make(NEW_RUN).layers["conv"]["weights"][0][:, :12], axis=0)
    np.testing.assert_allclose(norms, (eigenvalues + 0.5 * np.mean(patches**2)) ** -0.5, rtol=1e-5)


def test_whitening_ignores_the_seed_and_leaves_the_runs_batches_alone():
    cropped = f"{NEW_RUN} --data-provider cifar-cropped --crop-border 1"
    write_whitening_net("whiten()")
    np.save("filters.npy", make(f"{cropped} --seed 99").layers["conv"]["weights"][0])
    run(cropped)
    Path("stored.py").write_text("import numpy\ndef filters(*_, params): return numpy.load('filters.npy')")
    write_whitening_net("stored.filters")
    run(f"{cropped} --save-file other")
    np.testing.assert_equal(saved("run")["layers"], saved("other")["layers"])


def test_whitening_sees_normalised_images_without_their_augmentation():
    write_whitening_net("whiten(1e-9)")
    model = make(f"{NEW_RUN} --normalize data --cutout 3 --mixup 0.2 --tta six")
    mean, std = (np.repeat(model.preprocessing["normalisation"][key], 4)[:, None] for key in ("mean", "std"))
    outputs = model.layers["conv"]["weights"][0][:, :12].T @ ((patches_of_first(100) + 110 - mean) / std)
    np.testing.assert_allclose(outputs @ outputs.T / outputs.shape[1], np.eye(12), atol=1e-5)


def test_whitening_sees_a_scripts_edits():
    class Halving(ConvNet):
        def parse_batch_data(self, batch_data, train=True):
            epoch, number, (images, labels) = batch_data
            return epoch, number, [images / 2, labels]

    write_whitening_net("whiten()")
    plain, halved = (make(NEW_RUN, model).layers["conv"]["weights"][0] for model in (ConvNet, Halving))
    np.testing.assert_allclose(halved, 2 * plain, rtol=1e-5)


def test_whitening_reads_the_arrays_of_the_python_api():
    x = np.random.default_rng(0).integers(256, size=(60, 5, 5, 2), dtype=np.uint8)
    write_net(f"{INPUTS} [w] type=conv inputs=data filters=8 filterSize=2 initWFunc=whiten() {HEAD.format('w')} {COST}")
    options = {"normalize": "data", "tta": "six", "set": "w.frozen=true"}
    model = train(x, np.arange(60) % 3, "layers.cfg", "params.cfg", epochs=1, threads=1, options=options)
    outputs = model.features(x, "w").reshape(60, 8, -1).transpose(1, 0, 2).reshape(8, -1)
    np.testing.assert_allclose(outputs @ outputs.T / outputs.shape[1], np.eye(8), atol=0.02)


def test_blank_images_cannot_be_whitened(capsys):
    write_whitening_net("whiten(0.1,50)")
    edit_batch(1, data=lambda images: np.full_like(images, 110))
    assert "first training images all zero" in refusal(NEW_RUN, capsys)


def test_whitening_without_data(capsys):
    write_whitening_net("whiten()")
    layer_files = FILES.split()[2:]
    assert main(["summary", *layer_files, "--input-shape", "3x8x8"]) == 0
    assert "312" in capsys.readouterr().out
    dummy = ["--data-provider", "dummy-cn-192", "--set", "conv.channels=3", "--set", "out.outputs=10", "--mini", "4"]
    assert main(["train", *layer_files, *dummy, "--check-grads", "--device", "cpu"]) == 0
    assert "(PASS) conv weights[0]" in capsys.readouterr().out
