"""`gpumodel train PHOTOS`, on a small ResNet in timm's form and on pictures whose colour gives the label."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest

import gpumodel
from gpumodel.checkpoint import load_checkpoint
from gpumodel.commands import main
from gpumodel.driver.signals import StopRequested
from gpumodel.experiments.transfer.pretrained import open_backbone
from gpumodel.experiments.transfer.recipe import Budget, choose_side
from gpumodel.model import ConvNet
from providers.datasets.splitting import Division, divide
from tests.helpers.image_files import meta_of, save, stored
from tests.helpers.photos import write_rows
from tests.helpers.running import DEVICE
from tests.helpers.verbs import assert_same_training
from tests.interop import timm_models

COLOURS = "red", "green", "blue"
QUICK = "--model net --epochs 2 --seed 1"


def picture(rng, tint):
    return rng.integers(100, size=(*rng.integers(20, 30, size=2), 3)) + 150 * np.asarray(tint)


def write_photos(folder, counts=(20, 20, 20), seed=0):
    rng = np.random.default_rng(seed)
    for number, count in enumerate(counts):
        for index in range(count):
            save(Path(folder, COLOURS[number], f"{index}.png"), picture(rng, np.eye(3)[number]))


@pytest.fixture(autouse=True)
def photos_and_net(tmp_path, monkeypatch):
    (tmp_path / "transfer").mkdir()
    monkeypatch.chdir(tmp_path / "transfer")
    write_photos("photos")
    timm_models.save_model(Path("net"), timm_models.random_tensors(bottlenecks=True))


def train(line, status=0):
    assert main(shlex.split(f"train {line} {DEVICE}")) == status


def refusal(line, capsys):
    capsys.readouterr()
    train(line, status=1)
    return capsys.readouterr().err


def model_of(run):
    return gpumodel.load(Path(run, "best").resolve(), device="cpu")


def accuracy_on_new_photos(run):
    write_photos("new", seed=1)
    [(files, prediction)] = model_of(run).predict_files("new")
    return np.mean([file.parent.name == name for file, name in zip(files, prediction.class_names, strict=True)])


def measurements(run, kind):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line.get("kind") == kind]


def test_one_command_gives_a_model_and_files_to_edit(capsys):
    train(f"photos {QUICK}")
    assert accuracy_on_new_photos("runs/photos") == 1
    assert "9 of 9" in capsys.readouterr().out
    assert "type=stage" in Path("runs/photos/layers.cfg").read_text()  # the backbone's blocks are kept

    options = load_checkpoint("runs/photos").op
    assert [options.get_value(f"{part}_batch_range") for part in ("train", "valid", "test")] == [[1], [2], [3]]
    paths = [set(stored("runs/photos/data", part, "paths")) for part in ("train", "test", "held-out")]
    assert list(map(len, paths)) == [42, 9, 9] and len(set.union(*paths)) == 60


def test_the_fitted_head_is_kept_if_fine_tuning_does_harm():
    train(f"photos {QUICK} --set *.epsW=0.3")
    assert Path("runs/photos/best").readlink().name == "0.1"
    assert accuracy_on_new_photos("runs/photos") == 1
    first, backbone = model_of("runs/photos"), gpumodel.load("runs/photos/backbone")
    np.testing.assert_array_equal(first.weights("conv1"), backbone.weights("conv1"))


def test_the_fine_tuned_net_is_kept_if_it_is_better():
    train("photos --model net --epochs 6 --seed 1 --precision fp32")
    skills = [line["values"]["brier-skill"] for line in measurements("runs/photos", "valid")]
    assert len(skills) == 7 and min(max(skills[1:6]), skills[6]) > skills[0]
    assert [line["epoch"] for line in measurements("runs/photos", "best")] == [
        0,
        6,
    ]  # the epochs between do not compete
    assert Path("runs/photos/best").readlink().name == "6.1"


@pytest.mark.parametrize("stops_in", [1, 2])
def test_the_same_command_resumes_exactly(monkeypatch, stops_in):
    train(f"photos {QUICK} --save-file whole")
    start_batch = ConvNet.start_batch

    def stop(self, batch, train=True):
        if train and self.epoch == stops_in:
            raise StopRequested(signal.SIGTERM)
        start_batch(self, batch, train)

    with monkeypatch.context() as patch:
        patch.setattr(ConvNet, "start_batch", stop)
        train(f"photos {QUICK}", status=143)
    shutil.rmtree("net")
    train(f"photos {QUICK}")
    assert_same_training("whole", "runs/photos")
    assert [line["values"] for line in measurements("whole", "valid")] == [
        line["values"] for line in measurements("runs/photos", "valid")
    ]


def test_other_photos_or_options_start_another_run(capsys):
    train(f"photos {QUICK}")
    train(f"photos {QUICK} --threads 1")
    assert [path.name for path in Path("runs").iterdir()] == ["photos"]
    train(f"photos {QUICK} --mini 8")
    Path("photos/red/0.png").rename("photos/blue/moved.png")
    train(f"photos {QUICK}")
    assert sorted(path.name for path in Path("runs").iterdir()) == ["photos", "photos-2", "photos-3"]
    assert "other pictures" in refusal(f"photos {QUICK} --save-file runs/photos", capsys)


def test_a_model_that_has_changed_in_place_starts_another_run_and_one_that_is_gone_does_not(capsys):
    train(f"photos {QUICK}")
    tensors = timm_models.random_tensors(bottlenecks=True)
    shutil.rmtree("net")
    timm_models.save_model(Path("net"), tensors | {"conv1.weight": -tensors["conv1.weight"]})
    assert "a changed --model" in refusal(f"photos {QUICK} --save-file runs/photos", capsys)
    train(f"photos {QUICK}")
    first, second = (gpumodel.load(f"runs/{name}/backbone").weights("conv1") for name in ("photos", "photos-2"))
    np.testing.assert_array_equal(first, -second)
    shutil.rmtree("net")
    train(f"photos {QUICK}")
    assert not Path("runs/photos-3").exists()


def test_a_pruned_epoch_0_is_not_called_the_fitted_head(capsys):
    train(f"photos {QUICK} --set *.epsW=0.3")
    assert "fitted head" in capsys.readouterr().out
    assert main(shlex.split(f"prune runs/photos --sparsity 0.5 --out pruned {DEVICE}")) == 0
    said = capsys.readouterr().out
    assert "Kept checkpoint 0.1" in said and "fitted head" not in said


def test_a_moved_run_keeps_its_own_data_and_rates(capsys):
    train(f"photos {QUICK}")
    Path("runs/photos").rename("kept")
    shutil.rmtree("photos/blue")
    train(f"photos {QUICK}")  # which takes the old name
    train("-f kept --epochs 3")
    options = load_checkpoint("kept").op
    assert [Path(options.get_value(name)) for name in ("data_path", "layer_params")] == [
        Path("kept", name).absolute() for name in ("data", "params.cfg")
    ]
    assert main(shlex.split(f"evaluate kept {DEVICE}")) == 0
    assert "of 9)" in capsys.readouterr().out


def test_the_run_folder_stays_out_of_the_photos(monkeypatch):
    monkeypatch.chdir("photos")
    train(". --model ../net --epochs 1")
    assert sorted(path.name for path in Path().iterdir()) == sorted(COLOURS)
    assert Path("../runs/photos/best").exists()


def test_edited_files_start_a_new_run():
    train(f"photos {QUICK}")
    params = Path("runs/photos/params.cfg")
    params.write_text(params.read_text() + "\n[conv1]\nfrozen=true\n")
    train(f"photos {QUICK} --layer-def runs/photos/layers.cfg --layer-params {params} --save-file second")
    last, backbone = (load_checkpoint(run).model_state["layers"] for run in ("second", "second/backbone"))
    assert np.array_equal(last["conv1"]["weights"][0], backbone["conv1"]["weights"][0])
    assert not np.array_equal(last["layer1.0.conv1"]["weights"][0], backbone["layer1.0.conv1"]["weights"][0])


def test_a_table_of_labels_gets_a_head_for_each():
    rng = np.random.default_rng(0)
    tints = rng.integers(2, size=(90, 3))
    files = [save(Path("flat", f"{index}.png"), picture(rng, tint)) for index, tint in enumerate(tints)]
    write_rows("tags.csv", [["file", *COLOURS], *([file, *tint] for file, tint in zip(files, tints, strict=True))])
    train(f"tags.csv {QUICK}")
    model = model_of("runs/tags")
    [(found, prediction)] = model.predict_files(files)
    assert (model.task, model.class_names) == ("labels", list(COLOURS))
    assert np.mean((prediction.values > 0.5) == tints[[int(file.stem) for file in found]]) > 0.95


def test_a_table_of_numbers_gets_a_regression():
    rng = np.random.default_rng(0)
    shades = rng.random(90)
    files = [save(Path("flat", f"{index}.png"), picture(rng, [shade] * 3)) for index, shade in enumerate(shades)]
    write_rows("lux.csv", [["file", "lux"], *zip(files, 500 + 100 * shades, strict=True)])
    train(f"lux.csv {QUICK}")
    [(found, prediction)] = model_of("runs/lux").predict_files(files)
    truth = 500 + 100 * shades[[int(file.stem) for file in found]]
    assert np.abs(prediction.values[:, 0] - truth).mean() < 5  # guessing the mean would be off by 25


def test_uneven_classes_are_balanced():
    write_photos("uneven", counts=(60, 8))
    train(f"uneven {QUICK}")
    assert "classWeights=balanced" in Path("runs/uneven/params.cfg").read_text()
    assert measurements("runs/uneven", "test")[0]["values"]["balanced-accuracy"] == 1


def test_a_model_from_scratch_needs_no_backbone():
    train("photos --model scratch --size 16 --epochs 20 --seed 1")
    assert accuracy_on_new_photos("runs/photos") == 1
    assert not Path("runs/photos/backbone").exists()


def test_a_run_of_any_net_can_be_the_model():
    train("photos --model scratch --size 16 --epochs 5 --seed 1 --save-file first")
    shutil.copy(Path("first/best").resolve(), "alone.ckpt")  # so that the definition must come from the checkpoint
    shutil.rmtree("photos/blue")
    train("photos --model alone.ckpt --epochs 1 --save-file second")
    first, second = gpumodel.load("alone.ckpt"), gpumodel.load("second/0.1")
    assert second.class_names == ["green", "red"]
    np.testing.assert_array_equal(first.weights("conv1a"), second.weights("conv1a"))


def test_a_checkpoint_cannot_bring_code_into_the_new_definition():
    train("photos --model scratch --size 16 --epochs 1 --save-file first")
    Path("planted.py").write_text(
        "import numpy\ndef ones(name, idx, shape, params=None):\n return numpy.ones(shape, 'f')\n"
    )
    layers = Path("first/layers.cfg")
    layers.write_text(layers.read_text().replace("initW=0.05", "initWFunc=planted.ones()", 1))
    train(f"photos --model scratch --size 16 --epochs 1 --layer-def {layers} --layer-params first/params.cfg")
    shutil.copy(layers, "runs/photos")
    shutil.copy("first/params.cfg", "runs/photos")
    train("photos --model runs/photos --epochs 1 --save-file second")
    assert "planted" not in Path("second/layers.cfg").read_text()


def test_init_from_alone_brings_its_net_and_fits_it_to_small_grey_images():
    assert main(shlex.split("import net --out imported")) == 0
    assert main(shlex.split("make-data images --src photos --out data --size 10 --channels 1")) == 0
    train("--init-from imported --data-path data --epochs 1 --save-file run")
    net = model_of("run").net
    assert (net.layers["images"].shape.channels, net.layers["images"].shape.height) == (3, 40)
    assert model_of("run").input_shape == (10, 10, 1)
    assert load_checkpoint("run").op.get_value("test_batch_range") == list(meta_of("data")["parts"]["test"])


def test_ranges_default_to_the_parts_of_the_data():
    assert main(shlex.split("make-data images --src photos --out data --size 10 --per-batch 12")) == 0
    files = "--data-path data --layer-def data/layers.cfg --layer-params data/params.cfg --mini 6"
    train(f"{files} --epochs 1 --save-file all")
    train(f"{files} --epochs 1 --save-file some --valid-range 4")
    train(f"{files} --epochs 2 --save-file some")
    for run, expected in ("all", [1, 2, 3, 4]), ("some", [1, 2, 3]):
        options = load_checkpoint(run).op
        assert (options.get_value("train_batch_range"), options.get_value("test_batch_range")) == (expected, [5])


def test_the_sources_own_test_part_is_the_one_that_is_held_out():
    parts = divide([0, 1] * 15, ["train"] * 20 + ["val"] * 10, "classes", Division(holds_out=True))
    assert sorted(parts["held-out"]) == list(range(20, 30))
    assert sorted(parts["train"] + parts["test"]) == list(range(20)) and len(parts["test"]) == 4


def test_the_side_follows_the_pictures_and_the_device():
    timm_models.save_model(Path("large"), timm_models.random_tensors(False), {"input_size": [3, 224, 224]})
    backbone, _ = open_backbone("large", Path("imported"), print)
    ample = Budget(1e12)
    assert [choose_side(backbone, own, 400, ample) for own in (28, 90, 3000)] == [128, 192, 224]
    assert choose_side(backbone, 3000, 10**9, ample) == 128


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nowhere", "nowhere: no such file or folder"),
        ("photos net", "Unexpected word 'net'"),
        ("photos --model net --init-from net", "Give one of them"),
        ("photos --model net --load-file run", "give --model"),
        ("photos --model net --data-path data", "both name the data"),
        ("photos --model net --test-only", "No run has trained"),
        ("photos --model net --set nothing.wc=1", "nothing"),
        ("photos --model net --layer-def layers.cfg", "--layer-params"),
        ("photos --model net --save-file photos/run", "lies in photos"),
        ("photos --model photos", "config.json"),
        ("--model net", "No data is named"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(line, words, capsys):
    assert words in refusal(line, capsys)
    assert not list(Path().glob("runs/*"))


def test_offline_it_says_so_and_names_the_option(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty cache"))
    message = refusal("photos", capsys)
    assert "offline" in message and "--model scratch" in message
    assert not list(Path().glob("runs/*"))


def test_a_users_files_in_the_run_folder_stay(capsys):
    Path("mine/data").mkdir(parents=True)
    assert "mine/data is in this run's way" in refusal(f"photos {QUICK} --save-file mine", capsys)
    Path("mine/data").rmdir()
    Path("mine/layers.cfg").write_text("mine")
    assert "--force" in refusal(f"photos {QUICK} --save-file mine", capsys)
    assert Path("mine/layers.cfg").read_text() == "mine"


def test_data_that_the_user_makes_after_a_failed_start_stays(capsys):
    Path("mine").mkdir()
    refusal(f"photos {QUICK} --save-file mine --set nothing.wc=1", capsys)
    assert not any(Path("mine", name).exists() for name in ("transfer.json", "data", "backbone"))

    record = {"version": 1, "start": {}, "options": {}}  # as a start that was killed leaves it
    Path("mine/transfer.json").write_text(json.dumps(record))
    write_photos("mine/data")
    assert "mine/data is in this run's way" in refusal(f"mine/data {QUICK} --save-file mine", capsys)
    assert len(list(Path("mine/data").rglob("*.png"))) == 60


@pytest.mark.parametrize("storage", ["", "--size 32 --fit pad"])
def test_pictures_that_the_model_has_trained_on_are_known_at_any_size(storage, capsys):
    train(f"photos {QUICK} --save-file first")
    for share, is_seen in (0.15, False), (0.4, True):
        capsys.readouterr()
        train(f"photos --model first --epochs 1 --test-share {share} {storage}")
        assert ("No choice was made on them" in " ".join(capsys.readouterr().out.split())) != is_seen


def test_normalize_none_gives_an_onnx_model_the_pixels_as_they_are():
    from tests.interop.onnx_models import Graph, onnx

    graph = Graph(sides=(3, 8, 8))
    onnx.save(graph.model(graph.classify(graph.Relu(graph.conv("x", channels=3)))), "net.onnx")
    for epochs in 1, 2:  # the second resumes
        train(f"photos --model net.onnx --normalize none --epochs {epochs} --save-file run")
    pixels = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    first, backbone = (gpumodel.load(path, device="cpu", precision="fp32") for path in ("run/0.1", "run/backbone"))
    layer = next(iter(backbone.net.trainable))
    expected = backbone.features(pixels.astype(np.float32), layer)
    np.testing.assert_allclose(first.features(pixels, layer), expected, rtol=1e-4, atol=1e-3)


def test_a_run_that_is_stopped_early_keeps_its_fine_tuned_net_if_that_is_better():
    settings = {"model": "net", "epochs": 8, "seed": 1, "run_folder": "run", "device": "cpu"}
    model = gpumodel.train("photos", callbacks=[lambda epoch: epoch.number == 6 and epoch.stop()], **settings)
    skills = [line["values"]["brier-skill"] for line in measurements("run", "valid")]
    assert skills[6] > skills[0] and model.checkpoint.name == "6.1"
