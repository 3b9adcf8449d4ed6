"""timm's families in, and their weights out again: against NumPy, and where a Python has it, against timm itself."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

import gpumodel
from gpumodel.commands import main
from providers import save_pickle
from providers.recipe import load_image
from tests.helpers.running import run
from tests.interop import timm_models
from tests.interop.timm_families import FORWARDS, tensors_and_logits
from tests.interop.timm_models import MEAN, NAMES, STD, pattern, random_tensors, save_model

PIXELS = (
    np.random.default_rng(1).integers(256, size=(3, 40, 40, 3), dtype=np.uint8)
    // np.uint8([1, 2, 5])[:, None, None, None]
)
LARGER = np.random.default_rng(2).integers(256, size=(8, 67, 67, 3), dtype=np.uint8)
TIMM_PYTHON = os.environ.get("GPUMODEL_TIMM_PYTHON") or (find_spec("timm") and sys.executable)
needs_timm = pytest.mark.skipif(not TIMM_PYTHON, reason="GPUMODEL_TIMM_PYTHON names no Python that has timm")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reference(architecture, pixels, tensors=None):
    if architecture in FORWARDS:
        return tensors_and_logits(architecture, pixels, tensors)
    tensors = tensors or random_tensors(bottlenecks=True)
    return tensors, timm_models.logits(tensors, pixels)


def imported(architecture, **config):
    tensors, logits = reference(architecture, PIXELS)
    save_model(Path("timm"), tensors, architecture=architecture, **config)
    assert main(["import", "timm", "--out", "net"]) == 0
    return tensors, logits


def our_logits(folder, pixels):
    return gpumodel.load(folder, device="cpu", threads=1, precision="fp32").features(pixels, "fc")


def fine_tune(classes=3):
    """Trains `net` on LARGER into `run`, and exports that."""
    Path("data").mkdir()
    meta = {"label_names": NAMES[:classes], "data_mean": np.zeros((LARGER[0].size, 1), np.float32)}
    save_pickle("data/batches.meta", meta)
    for number in (1, 2):
        batch = {"data": LARGER.transpose(3, 1, 2, 0).reshape(-1, 8), "labels": [n % classes for n in range(8)]}
        save_pickle(f"data/data_batch_{number}", batch)
    files = f"--layer-def net/layers.cfg --layer-params net/params.cfg --set fc.outputs={classes}"
    run(f"--init-from net {files} --data-path data --train-range 1 --test-range 2 --epochs 2 --save-file run")
    assert main(["export", "run", "--out", "model.safetensors"]) == 0


def ask_timm(verb, architecture, inputs):
    np.save("inputs.npy", inputs.transpose(0, 3, 1, 2))
    subprocess.run([TIMM_PYTHON, Path(__file__).with_name("timm_peer.py"), verb, ".", architecture], check=True)


@pytest.mark.parametrize("architecture", FORWARDS)
def test_logits_are_those_of_a_plain_forward_pass(architecture, capsys):
    _, expected = imported(architecture)
    assert expected.std(axis=0).max() > 0.003  # they depend on the image
    np.testing.assert_allclose(our_logits("net", PIXELS), expected, atol=5e-5)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("architecture", [*FORWARDS, "resnet50"])
def test_an_import_exports_the_tensors_that_came_in(architecture, capsys):
    tensors, _ = imported(architecture)
    assert main(["export", "net", "--out", "model.safetensors"]) == 0
    assert "under timm's names" in capsys.readouterr().out
    counts = {name: np.array(0) for name in tensors if name.endswith("num_batches_tracked")}
    exported = load_file("model.safetensors")
    assert {name: tensor.shape for name, tensor in exported.items()} == {n: t.shape for n, t in tensors.items()}
    np.testing.assert_equal(exported, tensors | counts)


@pytest.mark.parametrize(
    "architecture", ["tf_efficientnetv2_s", "mobilenetv3_small_100", "convnextv2_tiny", "resnet50"]
)
def test_fine_tuned_on_another_size_it_keeps_timms_names(architecture):
    before, _ = imported(architecture)
    fine_tune()
    after = load_file("model.safetensors")
    assert after.keys() == before.keys()
    changed = [name for name in before if "tracked" not in name and not np.array_equal(after[name], before[name])]
    assert len(before) / 4 < len(changed) < len(before) * 0.9  # the early layers are frozen
    np.testing.assert_allclose(our_logits("run", LARGER), reference(architecture, LARGER, after)[1], atol=5e-5)


def test_the_metadata_has_what_the_weights_lack():
    imported("efficientnet_b0")
    assert main(["export", "net", "--out", "model.safetensors"]) == 0
    with safe_open("model.safetensors", "np") as file:
        described = json.loads(file.metadata()["gpumodel"])
    assert described["class_names"] == NAMES
    np.testing.assert_allclose(described["normalisation"]["mean"], np.multiply(MEAN, 255), rtol=1e-6)
    np.testing.assert_allclose(described["normalisation"]["std"], np.multiply(STD, 255), rtol=1e-6)


def test_a_squashing_model_sees_the_whole_picture():
    imported("convnextv2_tiny", preprocessing={"crop_mode": "squash", "crop_pct": 1.0})
    picture = Image.fromarray(pattern(90, 200))
    picture.save("photo.png")
    pixels = load_image("photo.png", gpumodel.load("net", device="cpu").preprocessor.recipe)
    np.testing.assert_array_equal(pixels, picture.resize((40, 40), Image.Resampling.BICUBIC))


@pytest.mark.parametrize(
    ("architecture", "prefix", "message"),
    [
        ("efficientnet_b0", "blocks.6.", "the convolutions of blocks.6.0 are missing"),
        ("efficientnet_b0", "blocks.1.1.", "it has no place for the tensor 'blocks.1.2."),
        ("convnext_atto_ols", "stages.2.blocks.1.gamma", "the tensor 'stages.2.blocks.1.gamma' is missing"),
        ("convnext_atto_ols", "head.fc", "the tensor 'head.fc.weight' is missing"),
    ],
)
def test_missing_weights_are_refused(architecture, prefix, message, capsys):
    tensors = {name: each for name, each in reference(architecture, PIXELS)[0].items() if not name.startswith(prefix)}
    save_model(Path("timm"), tensors, architecture=architecture)
    assert main(["import", "timm", "--out", "net"]) == 1
    assert message in capsys.readouterr().err


@needs_timm
@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["resnet18", "tf_efficientnet_b0", "mobilenetv3_small_100", "convnext_atto"])
def test_from_timm_and_back_to_it(architecture):
    inputs = (LARGER / 255 - 0.5) / 0.25
    ask_timm("make", architecture, inputs)
    assert main(["import", architecture, "--out", "net"]) == 0
    np.testing.assert_allclose(our_logits("net", LARGER), np.load(f"{architecture}/logits.npy"), atol=1e-3)
    fine_tune()
    ask_timm("load", architecture, inputs)
    np.testing.assert_allclose(our_logits("run", LARGER), np.load("logits.npy"), atol=1e-4)
