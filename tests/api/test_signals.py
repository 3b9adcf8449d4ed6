"""Arrays of signals, and pictures that are not square."""

import csv
import shlex

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.commands import main
from providers.datasets.layouts import layout_of_three_axes
from tests.helpers.running import DEVICE
from tests.helpers.verbs import printed, refusal, verb


def waves(cases, channels, seed):
    """Three frequencies, at any phase, in noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=cases)
    turns = np.array([3, 5, 8])[labels, None, None] * np.linspace(0, 1, 128)[:, None] + rng.random((cases, 1, channels))
    return (np.sin(2 * np.pi * turns) + rng.normal(0, 0.5, turns.shape)).astype(np.float32), labels


def test_three_frequencies_are_learnt_from_arrays():
    model, (x, y) = gpumodel.train(*waves(150, 2, seed=0), epochs=10, device="cpu"), waves(100, 2, seed=1)
    assert (model.input_shape, model.evaluate(x, y).accuracy > 0.95) == ((128, 2), True)
    np.testing.assert_array_equal(model.predict(x).values, model.predict(x.transpose(0, 2, 1)).values)


def test_three_frequencies_are_learnt_through_the_commands(capsys):
    (x, y), (test_x, test_y) = waves(200, 1, seed=0), waves(50, 1, seed=1)
    np.savez("waves.npz", x=x, y=y)
    np.save("new.npy", test_x)
    assert main(shlex.split("make-data arrays --src waves.npz --out waves")) == 0
    assert "read as signals of 128 steps with 1 channel" in capsys.readouterr().err
    verb("train waves --epochs 10 --save-file run")
    _, *rows = csv.reader(printed("predict run new.npy", capsys).splitlines())
    assert np.mean([int(row[1]) for row in rows] == test_y) > 0.95
    assert len(printed("predict run waves.npz", capsys).splitlines()) == 1 + len(x)  # its y is passed over
    assert "vectors or signals" in refusal("train waves --flip on --save-file flipped", capsys)
    assert main(shlex.split("make-data arrays --src waves.npz --out mirrored --mirror")) == 1


@pytest.mark.parametrize(
    ("sides", "dtype", "axes"),
    [
        ((128, 9), "f", "nlc"),
        ((12, 1000), "f", "ncl"),
        ((200, 4), "B", "nlc"),
        ((28, 28), "f", "nhw"),
        ((32, 128), "f", "nhw"),
        ((16, 64), "B", "nhw"),
    ],
)
def test_what_three_axes_mean(sides, dtype, axes):
    assert layout_of_three_axes(np.full((2, *sides), 9, dtype), "{}").axes == axes


@pytest.mark.parametrize(
    ("size", "layout", "shape"), [("3", None, (128, 3, 1)), ("1x3", None, (128, 3)), ("1", "nlc", (128, 3))]
)
def test_an_own_net_for_images_still_gets_images(size, layout, shape):
    layers = f"[x] type=data dataIdx=0 [y] type=data dataIdx=1 [c] type=conv inputs=x filters=2 filterSize={size}"
    layers += " [s] type=fc outputs=3 [p] type=softmax [cost] type=cost.logreg inputs=y,p"
    texts = (text.replace(" ", "\n") for text in (layers, "[DEFAULT] epsW=0 epsB=0 coeff=1"))
    assert gpumodel.train(*waves(9, 3, seed=0), *texts, layout=layout, epochs=1, device="cpu").input_shape == shape


def write_photos(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(100, size=(30, 50, 3), dtype=np.uint8) + np.uint8(150 * (number % 2))
        Image.fromarray(pixels).save(folder / f"{number}.png")


@pytest.mark.parametrize(("size", "crop"), [("24x48", "20x40"), ("96x200", "90x180")], ids=["pixels", "jpegs"])
def test_pictures_of_any_shape(tmp_path, capsys, size, crop):
    write_photos(tmp_path)
    assert main(shlex.split(f"make-data images --src photos --out made --size {size}")) == 0
    command = capsys.readouterr().out.splitlines()[-1].partition(" train ")[2]
    assert main(shlex.split(f"train {command} --epochs 1 {DEVICE}")) == 0
    verb(f"train photos --model scratch --size {size} --inner-size {crop} --epochs 1 --save-file run")
    model = gpumodel.load("run")
    verb("train --load-file run --epochs 2")
    assert model.input_shape == (*map(int, size.split("x")), 3)
    assert model.trained.preprocessing.crop_shape == [3, *map(int, crop.split("x"))]
    assert len(printed("predict run photos --multiview --explain maps", capsys).splitlines()) == 25
    verb("evaluate run")


def test_an_oblong_backbone_gets_pictures_of_its_own_shape(tmp_path):
    write_photos(tmp_path)
    verb("train photos --model scratch --size 8x16 --epochs 1 --save-file first")
    verb("train photos --model first --epochs 1 --save-file second")
    assert gpumodel.load("second").input_shape == (8, 16, 3)
