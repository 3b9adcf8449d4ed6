"""`export --int8`: small files that answer as the float model does, or none at all."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel.commands import main
from gpumodel.interop.export import ExportError
from gpumodel.interop.export.comparison import Outcome, OutputChange
from tests.helpers.image_files import save
from tests.helpers.running import INPUTS, run, write_net
from tests.helpers.runtimes import FILES, export, load, require
from tests.helpers.small_nets import DEVICE, TAILS, cfg, images, linear_net, rates

each_format = pytest.mark.parametrize("kind", ["onnx", "litert"])

NET = f"""{INPUTS}
    [conv] type=conv inputs=data filters=16 filterSize=3 padding=1 initW=0.01 useBias=0
    [norm] type=batchnorm inputs=conv neuron=relu
    [pool] type=pool pool=max sizeX=3 stride=2 inputs=norm
    [depthwise] type=conv inputs=pool filters=1 groups=16 filterSize=3 padding=1 initW=0.3 neuron=relu
    [wide] type=fc inputs=depthwise outputs=256 initW=0.05 neuron=relu
    [out] type=fc inputs=wide outputs=3 initW=0.01 {TAILS["classes"]}"""
ADAM = "[DEFAULT] optimizer=adamw epsW=0.002 epsB=0.002 coeff=1"
NAMES = ["blue", "green", "red"]


def write_photos(folder, cases, seed):
    for number, (image, label) in enumerate(zip(*images(cases, seed), strict=True)):
        save(Path(folder, NAMES[label], f"{number}.png"), image)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with photos/, their batches in data/, and run/."""
    require("onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("trained"))
        write_photos("photos/train", 300, seed=0)
        write_photos("photos/test", 100, seed=1)
        assert main(["make-data", "images", "--src", "photos", "--out", "data", "--size", "8"]) == 0
        write_net(NET, ADAM)
        files = "--data-path data --layer-def layers.cfg --layer-params params.cfg"
        run(f"{files} --train-range 1 --test-range 2 --mini 20 --epochs 4 --seed 1 --precision fp32 --save-file run")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(trained, tmp_path, monkeypatch):
    shutil.copytree(trained / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)


def accuracies(printed):
    return list(map(float, re.search(r"  accuracy +([\d.]+) before, ([\d.]+) after", printed).groups()))


def accuracy(path):
    x, y = images(100, seed=1)
    return (load(Path(path)).run(images=x)["probs"].argmax(axis=1) == y).mean()


@each_format
def test_the_file_is_small_and_has_the_printed_accuracy_and_the_same_ports(kind, capsys):
    require(kind)
    whole, small = Path(FILES[kind]), Path(f"small-{FILES[kind]}")
    export(f"run --out {whole}", capsys)
    printed = export(f"run --out {small} --int8", capsys)
    assert "200 cases of batch 1 of" in printed and "On 100 cases of batch 2 of" in printed
    assert "4 of 4 products compute in integers" in printed
    assert accuracies(printed) == pytest.approx([accuracy(whole), accuracy(small)])
    assert accuracy(small) >= accuracy(whole) - 0.01 > 0.9
    assert small.stat().st_size < 0.35 * whole.stat().st_size
    assert load(small).description == load(whole).description
    assert load(small).run(images=images(3)[0])["probs"].dtype == np.float32


@each_format
def test_channels_of_very_different_ranges_stay_in_floats(kind):
    require(kind)
    model, x = gpumodel.load("run", **DEVICE), images(100, seed=1)[0]
    expected = model.predict(x).values
    factors = np.where(np.arange(256) == 0, 3000, 1).astype(np.float32)  # the next layer undoes them
    model.set_weights("wide", model.weights("wide") * factors)
    model.set_biases("wide", (model.biases("wide") + 5 * (factors > 1)) * factors)
    model.set_weights("out", model.weights("out") * (factors == 1)[:, None])
    report = model.export(FILES[kind], int8=True)
    assert 0 < report.in_floats < report.products
    assert report.file_bytes < 0.35 * 4 * model.weights("wide").size + 10_000
    assert np.abs(load(Path(FILES[kind])).run(images=x)["probs"] - expected).mean() < 0.01


@each_format
def test_a_ruined_model_is_refused_and_replaces_nothing(kind, capsys):
    require(kind)
    model = gpumodel.load("run", **DEVICE)
    weights = model.weights("out")
    weights[0] = 1e3  # the same for each class, so the softmax drops it; but it leaves the other weights no step
    model.set_weights("out", weights)
    model.save("spiky")
    export(f"spiky --out {FILES[kind]}", capsys)
    before = Path(FILES[kind]).read_bytes()
    printed = export(f"spiky --out {FILES[kind]} --int8", capsys, status=1)
    assert "8 bits ruin this model" in printed and "without --int8" in printed
    assert accuracies(printed)[0] > 0.9 and accuracies(printed)[1] < 0.5
    assert Path(FILES[kind]).read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == [FILES[kind], "run", "spiky"]


@pytest.mark.parametrize(
    ("drop", "error", "change", "ruined"),
    [(0.01, 0.001, 0.02, False), (0.05, 0.005, 0.1, True), (0.05, 0.05, 0.1, False), (0, 0, 1, True)],
)
def test_a_drop_counts_beyond_its_noise_and_other_answers_count_anyway(drop, error, change, ruined):
    assert Outcome(20, {"accuracy": 0.9}, {"accuracy": 0.9 - drop}, error, 0.9, change).is_ruined == ruined


def test_a_constant_answer_changes_the_outputs_by_their_whole_variance():
    exact = 1e6 + np.random.default_rng(0).normal(size=(50, 3))
    mean = np.broadcast_to(exact.mean(axis=0), exact.shape)
    assert OutputChange().add(exact[:20], mean[:20]).add(exact[20:], mean[20:]).share == pytest.approx(1)
    assert OutputChange().add(exact, exact).share == 0 and OutputChange().add(exact, exact * np.nan).share == np.inf


def test_data_that_has_moved_and_photos_in_its_place(trained, capsys):
    own = accuracies(export("run --out a.onnx --int8", capsys))
    shutil.move(trained / "data", "moved")
    try:
        assert "Give --data-path" in export("run --out b.onnx --int8", capsys, status=1)
        assert accuracies(export("run --out b.onnx --int8 --data-path moved", capsys)) == own
    finally:
        shutil.move("moved", trained / "data")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    printed = export(f"run --out c.onnx --int8 --data-path {trained}/photos", capsys)
    assert "On 100 cases of the test part" in printed and accuracies(printed)[0] == own[0]
    printed = export(f"run --out d.onnx --int8 --data-path {trained}/photos/train", capsys)
    assert "for want of any to test on" in printed and "accuracy" not in printed


def test_photos_without_labels_give_the_agreement(capsys):
    for number, image in enumerate(images(60, seed=2)[0]):
        save(Path(f"loose/{number}.png"), image)
    printed = export("run --out a.onnx --int8 --data-path loose", capsys)
    assert "calibrated on 30 cases of loose" in printed and "On 30 cases" in printed and "accuracy" not in printed
    assert float(re.search(r"same answer +([\d.]+)", printed)[1]) > 0.9
    for number in range(10, 60):
        Path(f"loose/{number}.png").unlink()
    assert "gives 5 cases to calibrate on" in export("run --out b.onnx --int8 --data-path loose", capsys, status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [("--out folder", "for ONNX and LiteRT"), ("--out a.onnx --outputs data", "nothing to quantise")],
)
def test_what_cannot_be_quantised(line, message, capsys):
    assert message in export(f"run --int8 {line}", capsys, status=1)


@pytest.mark.parametrize(("task", "score"), [("regression", "r2"), ("labels", "accuracy")])
def test_other_tasks_have_their_own_score(task, score, capsys):
    x = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    y = np.stack([1e5 + 50 * x[:, 0], 0.01 * x[:, 1]], axis=1) if task == "regression" else (x[:, :2] > 0) * 1
    np.savez("cases.npz", x=x, y=y)
    assert main(["make-data", "arrays", "--src", "cases.npz", "--out", "data", "--task", task]) == 0
    write_net(linear_net(task, 2), rates(0.02))
    files = "--data-path data --layer-def layers.cfg --layer-params params.cfg"
    run(f"{files} --train-range 1 --test-range 2 --mini 16 --epochs 10 --seed 1 --save-file other")
    printed = export("other --out a.onnx --int8", capsys)
    before, after = map(float, re.search(rf"  {score} +([\d.]+) before, ([\d.]+) after", printed).groups())
    assert before > 0.9 and after == pytest.approx(before, abs=0.021)


@each_format
@pytest.mark.parametrize("window", ["global=true", "sizeX=4 stride=4"])
def test_an_average_keeps_the_peaks_that_lie_beyond_its_own_range(kind, window):
    require(kind)
    rng = np.random.default_rng(0)
    x, y = np.zeros((200, 8, 8, 1), np.float32), rng.uniform(1, 9, size=(200, 1))
    x[np.arange(200), rng.integers(8, size=200), rng.integers(8, size=200)] = y
    layers = f"""{INPUTS} [size] type=neuron neuron=square inputs=data [pool] type=pool pool=avg {window} inputs=size
        [out] type=fc inputs=pool outputs=1 initW=0.1 {TAILS["regression"]}"""
    model = gpumodel.train(x, y, cfg(layers), rates(0.001), task="regression", epochs=1, **DEVICE)
    assert (report := model.export(FILES[kind], int8=True, data=x)).in_floats == 0
    assert report.outcome.change < 0.005


def test_a_net_of_arrays_is_calibrated_on_the_arrays_given():
    x, y = images(200)
    model = gpumodel.train(x, y, cfg(NET), cfg(ADAM), epochs=4, minibatch=20, **DEVICE)
    report = model.export("a.onnx", int8=True, data=x)
    assert (report.calibration_cases, report.outcome.cases) == (100, 100) and report.outcome.same_answers > 0.97
    with pytest.raises(ExportError, match="needs 8"):
        model.export("b.onnx", int8=True, data=x[:4])
