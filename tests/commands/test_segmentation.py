"""`train --masks`, and `predict`, `evaluate` and `export` on its net, with drawn boxes whose colour gives the class."""

import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.commands import main
from gpumodel.driver.signals import StopRequested
from gpumodel.model import ConvNet
from gpumodel.runs import find_runs
from tests.helpers import runtimes
from tests.helpers.photos import read_rows
from tests.helpers.shapes import TINTS, boxes, picture_of, read, write, write_boxes
from tests.helpers.verbs import assert_same_training, printed, refusal, verb
from tests.interop import timm_models

VALUES = 0, 128, 255
SCRATCH = "images --masks masks --model scratch --size 32"
NEW_SIZES = [(32, 32), (21, 27), (100, 75), (33, 150)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("segmentation"))
        write_boxes("images", "masks", [(40, 48)] * 12, values=VALUES)
        write_boxes("new", "new-masks", NEW_SIZES, seed=1, values=VALUES)
        verb(f"train {SCRATCH} --epochs 10 --class-names floor,red,blue --save-file {folder / 'run'}")
    return folder


@pytest.fixture(autouse=True)
def run(project, tmp_path, monkeypatch):
    """The pictures are copied into the working directory."""
    shutil.copytree(project, tmp_path / "own", ignore=shutil.ignore_patterns("run"))
    monkeypatch.chdir(tmp_path / "own")
    return project / "run"


def classes_in(path):
    return np.searchsorted(VALUES, read(path))


def overlaps(guesses, truths, number):
    """Dice and IoU."""
    guess, truth = (np.concatenate([mask.ravel() for mask in masks]) == number for masks in (guesses, truths))
    return 2 * (guess & truth).sum() / (guess.sum() + truth.sum()), (guess & truth).sum() / (guess | truth).sum()


def test_predictions_have_each_pictures_size_and_evaluate_scores_them(run):
    verb(f"predict {run} new --out found")
    guesses = [read(f"found/{number}.png") for number in range(len(NEW_SIZES))]
    truths = [classes_in(f"new-masks/{number}.png") for number in range(len(NEW_SIZES))]
    assert [guess.shape for guess in guesses] == NEW_SIZES

    verb(f"evaluate {run} new --masks new-masks --worst 2")
    rows = read_rows("evaluation/scores.csv")
    assert [row["class"] for row in rows] == ["floor", "red", "blue"]
    for number, row in enumerate(rows):
        assert [float(row["dice"]), float(row["iou"])] == pytest.approx(overlaps(guesses, truths, number), abs=1e-4)
        assert float(row["iou"]) > 0.85
    ranked = sorted(read_rows("evaluation/pictures.csv"), key=lambda row: float(row["iou"]))
    wanted = [f"{rank:03}-{Path(row['file']).name}" for rank, row in enumerate(ranked[:2], start=1)]
    assert sorted(path.name for path in Path("evaluation/overlays").iterdir()) == wanted
    assert Path("evaluation/report.html").read_text().count("<img") == 8


def test_the_styles_show_the_same_mask(run):
    for style in "numbers", "colours", "overlay":
        verb(f"predict {run} new/2.png --out {style} --style {style}")
    mask = read("numbers/2.png")
    np.testing.assert_array_equal(read("colours/2.png"), mask)
    np.testing.assert_array_equal(np.ptp(read("overlay/2.png"), axis=2) > 0, mask > 0)


def test_evaluate_leaves_out_what_the_run_trained_on(run, capsys):
    assert "Pictures: 2\n" in printed(f"evaluate {run}", capsys)
    assert "without the 10 of 12 pictures" in printed(f"evaluate {run} images --masks masks", capsys)
    assert "Pictures: 12\n" in printed(f"evaluate {run} images --masks masks --include-training", capsys)


@pytest.mark.parametrize("line", [f"train {SCRATCH} --epochs 1", "evaluate {} images --masks masks --include-training"])
def test_files_that_do_not_pair_are_named(run, capsys, line):
    write("masks/3.png", read("masks/3.png")[:, :40])
    Path("masks/4.png").rename("masks/stray.png")
    Path("images/5.png").write_bytes(b"no picture")
    verb(line.format(run))
    said = " ".join(capsys.readouterr().err.split())
    for reason in (
        "masks/3.png: is 40x40, but images/3.png is 40x48 (height x width)",
        "images/4.png: has no mask",
        "masks/stray.png: has no picture",
        "images/5.png",
    ):
        assert reason in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train masks --masks images --model scratch", "look like pictures"),
        ("train images --masks absent --model scratch", "absent"),
        ("train images --masks masks --task denoise", "different nets"),
        ("train images --ignore 255", "is for masks"),
        ("train images", "--masks"),
        (f"train {SCRATCH} --class-names a,b", "for 3 classes"),
        (f"train {SCRATCH} --mixup 0.2", "blend"),
        ("predict {} new", "Name a folder"),
        ("predict {} new --out new", "among the pictures"),
        ("predict {} new --out new-masks", "--force"),
        ("predict {} new --out found --top 2", "does not apply"),
        ("evaluate {} new", "with --masks"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(run, capsys, line, message):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert message in refusal(line.format(run), capsys)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_the_same_command_resumes_exactly(monkeypatch):
    verb(f"train {SCRATCH} --epochs 3 --save-file whole")
    start_batch = ConvNet.start_batch

    def stop(self, batch, train=True):
        if train and self.epoch == 2:
            raise StopRequested(signal.SIGTERM)
        start_batch(self, batch, train)

    with monkeypatch.context() as patch:
        patch.setattr(ConvNet, "start_batch", stop)
        verb(f"train {SCRATCH} --epochs 3", status=143)
    verb(f"train {SCRATCH} --epochs 3")
    assert_same_training("whole", "runs/images")


def test_a_pretrained_net_is_the_encoder(capsys):
    timm_models.save_model(Path("net"), timm_models.random_tensors(bottlenecks=False))
    verb("train images --masks masks --model net --size 32x48 --epochs 6 --set conv1.epsW=0")
    assert "in patches of 32x48 (height x width)" in capsys.readouterr().out
    model, backbone = gpumodel.load("runs/images", device="cpu"), gpumodel.load("runs/images/backbone")
    np.testing.assert_array_equal(model.weights("conv1"), backbone.weights("conv1"))
    assert {name.split(".")[0] for name in model.layer_names} & {"layer3", "layer4", "fc"} == {"layer3"}
    assert model.input_shape == (32, 48, 3) and model.evaluate("new", "new-masks").iou > 0.85


def test_a_run_can_start_another_with_other_classes(run):
    for path in Path("masks").iterdir():
        write(path, read(path) > 0)
    verb(f"train images --masks masks --model {run} --size 32 --epochs 1 --set encoder.2.conv1.epsW=0")
    first, second = (gpumodel.load(folder, device="cpu") for folder in (run, "runs/images"))
    np.testing.assert_array_equal(first.weights("encoder.2.conv1"), second.weights("encoder.2.conv1"))
    assert second.class_names == ["black", "white"]


def test_a_rare_class_is_learnt_by_default():
    rng = np.random.default_rng(0)
    for number in range(16):
        mask, (top, left) = np.zeros((96, 96), np.uint8), rng.integers(90, size=2)
        mask[top : top + 6, left : left + 6] = number % 2  # 0.2% of all pixels
        write(f"rare/{number}.png", picture_of(rng, mask))
        write(f"rare/{number}_mask.png", 255 * mask)
    verb("train rare --masks rare --model scratch --size 32 --epochs 6 --test-share 0.25")
    assert find_runs([Path("runs/rare")])[0].best.metric == "iou"
    assert gpumodel.load("runs/rare", device="cpu").evaluate().by_name["white"]["dice"] > 0.8


@runtimes.each_format
def test_an_export_gives_a_tiles_probabilities(run, capsys, kind):
    runtimes.require(kind)
    assert "Cover it with tiles 32 high" in runtimes.export(
        f"{run} --out {runtimes.FILES[kind]} --format {kind}", capsys
    )
    pictures, _ = boxes(2)
    loaded = runtimes.load(Path(runtimes.FILES[kind]))
    wanted = gpumodel.load(run, device="cpu", precision="fp32").predict(pictures).values.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(loaded.run(images=pictures)["probs"].reshape(wanted.shape), wanted, atol=1e-4)
    assert loaded.description["photo"]["class_numbers"] == [0, 1, 2]


@pytest.mark.parametrize("data", ["", "--data-path images"])
def test_an_export_in_8_bits_finds_the_boxes(run, capsys, data):
    runtimes.require("onnx")
    runtimes.export(f"{run} --out model.onnx --int8 {data}", capsys)
    pictures, masks = boxes(4)
    found = runtimes.load(Path("model.onnx")).run(images=pictures)["probs"].reshape(4, 3, 32, 32).argmax(axis=1)
    assert overlaps(found, masks, 1)[1] > 0.85


def test_an_export_is_not_imported_as_a_classifier(run, capsys):
    runtimes.require("onnx")
    runtimes.export(f"{run} --out model.onnx", capsys)
    assert main(shlex.split("import model.onnx --out again")) == 1
    assert "predicts each pixel" in capsys.readouterr().err


def test_a_denoiser_needs_only_pictures(capsys):
    for number, picture in enumerate(smooth := TINTS[boxes(12)[1]].astype(np.uint8)):
        write(f"clean/{number}.png", picture)
    verb("train clean --task denoise --noise 30 --epochs 15 --mini 4")
    noisy = (smooth[0] + np.random.default_rng(0).normal(0, 30, smooth[0].shape)).clip(0, 255).astype(np.uint8)
    verb(f"predict runs/clean {write('noisy.png', noisy)} --out cleaned")
    before, after = (np.abs(picture.astype(int) - smooth[0]).mean() for picture in (noisy, read("cleaned/noisy.png")))
    assert after < 0.6 * before
    assert "PSNR of the inputs: 1" in printed("evaluate runs/clean", capsys)
