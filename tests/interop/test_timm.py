import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.commands import main
from providers import save_pickle
from providers.recipe import load_image
from tests.helpers.running import run, write_data
from tests.interop.timm_models import NAMES, logits, pattern, random_tensors, save_model

RESNET18 = "timm/resnet18.a1_in1k"
# From timm 1.0.32, with its own transform, for pattern(301, 427): the logits of the classes 0, 125, 250 and so on.
TIMM_LOGITS = [-9.6818, -8.2441, -8.9241, -8.6314, -8.5612, -9.8887, -6.8509, -8.6958]
PIXELS = np.random.default_rng(1).integers(256, size=(3, 40, 40, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(tensors, **config):
    save_model(Path("timm"), tensors, **config)
    assert main(["import", "timm", "--out", "net"]) == 0
    return gpumodel.load("net", device="cpu", threads=1)


def refusal(name, capsys):
    assert main(["import", name, "--out", "net"]) == 1
    assert not Path("net").exists()
    return capsys.readouterr().err


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("bottlenecks", "dtype"), [(False, np.float32), (True, np.float32), (False, np.float16)])
def test_logits_are_those_of_a_plain_forward_pass(bottlenecks, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in random_tensors(bottlenecks).items()}
    expected = logits({name: tensor.astype(float) for name, tensor in tensors.items()}, PIXELS)
    assert expected.std(axis=0).min() > 0.003  # they depend on the image
    np.testing.assert_allclose(imported(tensors).features(PIXELS, "fc"), expected, atol=5e-5)


@pytest.mark.parametrize("resampling", ["bicubic", "bilinear"])
def test_predict_resizes_and_crops_a_jpeg_as_timm_does(resampling, capsys):
    tensors = random_tensors(bottlenecks=False)
    imported(tensors, preprocessing={"interpolation": resampling})
    Image.fromarray(pattern(200, 307)).save("photo.jpg")
    with Image.open("photo.jpg") as photo:
        crop = np.array(photo.resize((67, 44), Image.Resampling[resampling.upper()]))[2:42, 14:54]
    [expected] = softmax(logits(tensors, crop[None]))
    capsys.readouterr()
    assert main(["predict", "net", "photo.jpg", "--device", "cpu"]) == 0
    [_, row] = csv.reader(io.StringIO(capsys.readouterr().out))
    assert row[:2] == ["photo.jpg", NAMES[expected.argmax()]]
    [(_, prediction)] = gpumodel.load("net", device="cpu").predict_files("photo.jpg")
    np.testing.assert_allclose(prediction.values[0], expected, atol=1e-5)


def test_an_export_has_the_normalisation_inside():
    onnxruntime = pytest.importorskip("onnxruntime")
    tensors = random_tensors(bottlenecks=True)
    imported(tensors)
    assert main(["export", "net", "--out", "net.onnx"]) == 0
    [probabilities] = onnxruntime.InferenceSession("net.onnx").run(None, {"images": PIXELS})
    np.testing.assert_allclose(probabilities, softmax(logits(tensors, PIXELS)), atol=1e-5)


def test_its_filters_can_be_shown():
    imported(random_tensors(bottlenecks=False))
    assert main(["show", "--load-file", "net", "--show-filters", "conv1", "--out", "filters.png"]) == 0
    assert Path("filters.png").read_bytes().startswith(b"\x89PNG")


def test_it_can_be_tested_on_a_batch_folder(capsys):
    tensors = random_tensors(bottlenecks=False)
    imported(tensors)
    assert main(["train", "--load-file", "net", "--test-only"]) == 1
    assert "names no data folder. Give one with --data-path" in capsys.readouterr().err

    Path("data").mkdir()
    save_pickle("data/batches.meta", {"label_names": NAMES, "data_mean": np.zeros((4800, 1), np.float32)})
    save_pickle("data/data_batch_1", {"data": PIXELS.transpose(3, 1, 2, 0).reshape(-1, 3), "labels": [0, 1, 2]})
    [(costs, _)] = run("--load-file net --test-only --data-path data --test-range 1").test_outputs
    assert costs["logprob"][0] == pytest.approx(-np.log(softmax(logits(tensors, PIXELS)).diagonal()).sum(), rel=1e-4)
    assert "is gone" not in capsys.readouterr().out


def test_its_files_fine_tune_it_on_other_sizes_and_classes(capsys):
    source = imported(random_tensors(bottlenecks=False))
    write_data()
    files = "--layer-def net/layers.cfg --layer-params net/params.cfg --set fc.outputs=3"
    line = f"--init-from net {files} --data-path data --train-range 1 --test-range 2 --epochs 1 --save-file run"
    run(line)
    assert "  new:     fc\n" in capsys.readouterr().out
    tuned = gpumodel.load("run")
    kept = [name for name in source.net.trainable if np.array_equal(source.weights(name), tuned.weights(name))]
    assert kept == [name for name in source.net.trainable if not name.startswith(("layer3", "layer4", "fc"))]
    assert tuned.trained.preprocessing.normalisation == source.trained.preprocessing.normalisation
    assert tuned.class_names == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("classes", "config", "ends"),
    [
        (1000, {"label_names": None}, ["tench, Tinca tinca", "toilet tissue, toilet paper, bathroom tissue"]),
        (7, {"label_names": None, "model_args": {"num_classes": 7, "in_chans": 3, "global_pool": "avg"}}, ["0", "6"]),
        (7, {"label_names": {"6": "gnu"}}, ["0", "gnu"]),
        (5, {"label_descriptions": {"ant": "An ant"}}, ["An ant", "eel"]),
    ],
)
def test_class_names(classes, config, ends):
    names = imported(random_tensors(False, classes), **config).class_names
    assert [names[0], names[-1]] == ends and len(set(names)) == classes


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnet50d"}, "describes a 'resnet50d'. Only these of timm's can be imported: resnet18,"),
        ({"architecture": "efficientnet_b0_gn"}, "describes a 'efficientnet_b0_gn'"),
        ({"architecture": "convnext_atto_rms"}, "describes a 'convnext_atto_rms'"),
        ({"architecture": "repvit_m1"}, "describes a 'repvit_m1'"),
        ({"architecture": "vit_tiny_patch16_224"}, "describes a transformer ('vit_tiny_patch16_224')"),
        ({"architecture": None, "model_type": "swin"}, "describes a transformer ('swin')"),
        ({"architecture": 7}, "config.json is not a config as timm writes it"),
        ({"architecture": None}, "not a model of timm's"),
        ({"model_args": {"act_layer": "silu", "num_classes": 5}}, "alters resnet18 by 'act_layer'."),
        ({"global_pool": "max"}, "alters resnet18 by 'global_pool'"),
        ({"pretrained_cfg": []}, "config.json is not a config as timm writes it"),
        ({"preprocessing": {"std": [1, 0, 1]}}, "each 'std' must be above 0"),
        ({"preprocessing": {"input_size": [3, 9000, 9000]}}, "at most 2048"),
        ({"preprocessing": {"crop_mode": "squash"}}, "'crop_mode' must be center"),
    ],
)
def test_other_models_are_refused(config, message, capsys):
    save_model(Path("timm"), random_tensors(False), **config)
    assert message in refusal("timm", capsys)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("fc.weight", None, "the tensor 'fc.weight' is missing"),
        ("layer3.1.bn2.running_var", None, "the tensor 'layer3.1.bn2.running_var' is missing"),
        ("layer1.0.se.fc1.weight", np.ones(3), "no place for the tensor 'layer1.0.se.fc1.weight'"),
        ("conv1.weight", np.ones((4, 3, 3, 3)), "conv1.weight has the shape (4, 3, 3, 3), not (4, 3, 7, 7)"),
        ("fc.bias", np.full(5, np.nan), "fc/biases is NaN"),
    ],
)
def test_other_weights_are_refused(name, tensor, message, capsys):
    tensors = random_tensors(False) | {name: tensor}
    save_model(Path("timm"), {name: tensor for name, tensor in tensors.items() if tensor is not None})
    assert message in refusal("timm", capsys)


def test_damaged_and_pickled_weights_are_refused(capsys):
    save_model(Path("timm"), random_tensors(False))
    weights = Path("timm/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "model.safetensors cannot be read" in refusal("timm", capsys)
    weights.rename("timm/pytorch_model.bin")
    assert "Pickled weights (.bin, .pth) are not read" in refusal("timm", capsys)
    assert "is no folder, and no name on the hub" in refusal("timm/pytorch_model.bin", capsys)


def test_nothing_is_overwritten(capsys):
    imported(random_tensors(False))
    Path("net/layers.cfg").write_text("edited")
    assert main(["import", "timm", "--out", "net"]) == 1
    assert "not empty" in capsys.readouterr().err and Path("net/layers.cfg").read_text() == "edited"


@pytest.mark.slow  # it downloads
def test_the_real_resnet18_gives_timms_logits():
    hub = pytest.importorskip("huggingface_hub")
    try:
        for file in ("config.json", "model.safetensors"):
            hub.hf_hub_download(RESNET18, file)
    except hub.errors.LocalEntryNotFoundError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    assert main(["import", RESNET18, "--out", "net"]) == 0
    model = gpumodel.load("net", device="cpu", threads=1)
    Image.fromarray(pattern(301, 427)).save("pattern.png")
    scores = model.features(load_image("pattern.png", model.preprocessor.recipe)[None], "fc")
    np.testing.assert_allclose(scores[0, ::125], TIMM_LOGITS, atol=1e-3)
    assert model.class_names[scores.argmax()] == "balloon"
