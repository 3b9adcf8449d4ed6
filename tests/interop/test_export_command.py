"""`gpumodel export` on real checkpoints. What is the same in all formats is tested in ONNX, the quickest."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpumodel.commands import main
from providers import load_pickle, save_pickle
from tests.helpers.batch_folders import decoded, encode
from tests.helpers.old_pickles import OLD_RUNS, write_old_checkpoint
from tests.helpers.running import CONV, COST, HEAD, INPUTS, NEW_RUN, RATES, edit_batch, run, write_net
from tests.helpers.runtimes import (
    FILES,
    assert_matches,
    each_format,
    engine_features,
    export,
    load,
    require,
    stored_images,
)

pytestmark = pytest.mark.usefixtures("project")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def onnx():
    require("onnx")


def edit_meta(**entries):
    save_pickle("data/batches.meta", load_pickle("data/batches.meta") | entries)


def uneven_mean():
    edit_meta(data_mean=np.random.default_rng(0).uniform(60, 160, (192, 1)).astype(np.float32))


@each_format
def test_stored_images_give_the_engines_predictions(kind, capsys):
    require(kind)
    uneven_mean()
    edit_meta(label_names=["red", "grün", '"=blue\n'])
    run(f"{NEW_RUN} --inner-size 5 --scalar-mean 7")
    expected, images = engine_features("--load-file run"), stored_images()
    shutil.rmtree("data")

    printed = export(f"run --out out/{FILES[kind]}", capsys)
    assert "images: uint8 (cases, 8, 8, 3); the model cuts the centre 5x5" in printed and "Warning" not in printed
    assert [path.name for path in Path("out").iterdir()] == [FILES[kind]]
    model = load(Path("out", FILES[kind]))
    for cases in (100, 1, 7):
        np.testing.assert_allclose(model.run(images=images[:cases])["probs"], expected[:cases], rtol=0, atol=1e-4)
    assert_matches(model.run(images=images)["probs"], expected)
    assert model.description["class_names"] == ["red", "grün", '"=blue\n']
    assert model.description["inputs"] == {"images": {"dtype": "uint8", "shape": [None, 8, 8, 3], "preprocessed": True}}


def test_outputs_are_those_of_write_features(capsys):
    run(NEW_RUN)
    export("run --out m.onnx --outputs 'conv, data' --input-type float32", capsys)
    outputs = load(Path("m.onnx")).run(images=stored_images().astype(np.float32))
    assert list(outputs) == ["conv", "data"]
    for layer, values in outputs.items():
        np.testing.assert_allclose(values, engine_features("--load-file run", layer), rtol=0, atol=1e-4)
    assert "did you mean 'probs'" in export("run --out n.onnx --outputs prbs", capsys, 1)


@pytest.mark.parametrize(("scale", "keep_data"), [(1.0, False), (1 / 255, True)])
def test_float_data_gives_a_float_input(scale, keep_data, capsys):
    for number in range(1, 5):
        edit_batch(number, data=lambda data: (data * scale).astype(np.float32))
    edit_meta(data_mean=np.full((192, 1), 110 * scale, np.float32))
    run(NEW_RUN)
    expected, images = engine_features("--load-file run"), stored_images()
    if not keep_data:
        shutil.rmtree("data")
    export("run --out m.onnx", capsys)
    np.testing.assert_allclose(load(Path("m.onnx")).run(images=images)["probs"], expected, rtol=0, atol=1e-6)


def test_a_regression_gives_its_prediction_and_needs_no_target(capsys):
    matrices = [np.random.default_rng(0).standard_normal((rows, 20)).astype(np.float32) for rows in (4, 1)]
    save_pickle("data/batches.meta", {"dims": [4, 1]})
    for number in range(1, 5):
        save_pickle(f"data/data_batch_{number}", {"matrices": matrices})
    write_net(
        f"{INPUTS} [guess] type=fc inputs=data outputs=1 initW=1 [miss] type=eltsum inputs=guess,labels coeffs=1,-1"
        " [cost] type=cost.sum2 inputs=miss"
    )
    run(NEW_RUN)
    export("run --out m.onnx", capsys)
    expected = engine_features("--load-file run --test-range 3", "guess")
    assert_matches(load(Path("m.onnx")).run(matrix0=matrices[0].T.copy())["guess"], expected)

    export("run --out both.onnx --outputs miss", capsys)
    misses = load(Path("both.onnx")).run(matrix0=matrices[0].T.copy(), matrix1=matrices[1].T.copy())["miss"]
    assert_matches(misses, expected - matrices[1].T)


def test_scaled_targets_come_back_in_their_own_units(capsys):
    edit_meta(task="regression", label_names=["width", "height"], target_mean=[20, -7], target_std=[10, 0.5])
    for number in range(1, 5):
        edit_batch(number, labels=lambda classes: np.stack([classes * 10.0, -classes], axis=1))
    write_net(
        f"{INPUTS} [guess] type=fc inputs=data outputs=2 initW=0.001 [miss] type=eltsum inputs=guess,labels"
        " coeffs=1,-1 [cost] type=cost.sum2 inputs=miss",
        "[DEFAULT] epsW=1e-8 epsB=1e-8 momW=0 momB=0 coeff=1",
    )
    run(NEW_RUN)
    assert "in the targets' own units" in export("run --out m.onnx", capsys)
    expected = engine_features("--load-file run", "guess") * np.float32([10, 0.5]) + np.float32([20, -7])
    assert_matches(load(Path("m.onnx")).run(images=stored_images())["guess"], expected)


def test_a_provider_of_the_users_is_never_run_and_its_work_is_not_guessed(capsys):
    shutil.copy(ROOT / "examples" / "custom_provider.py", "own.py")
    edit_meta(num_vis=192)
    write_net(Path("layers.cfg").read_text().replace("type=conv", "type=conv channels=3"))
    run(f"{NEW_RUN} --data-provider own.py:NoisyProvider")
    expected = engine_features("--load-file run --data-provider own.py:NoisyProvider")
    Path("own.py").unlink()
    assert "is not recorded, so the model does none of it" in export("run --out m.onnx", capsys)
    served = stored_images().transpose(0, 3, 1, 2).reshape(-1, 192) - np.float32(110)
    assert_matches(load(Path("m.onnx")).run(matrix0=served)["probs"], expected)


# cuda-convnet's checkpoints


@pytest.mark.parametrize(("version", "side", "options"), OLD_RUNS)
def test_an_old_checkpoint_takes_its_mean_from_the_data(version, side, options, capsys):
    uneven_mean()
    write_old_checkpoint(version, side, **options)
    expected, images = engine_features("--load-file old"), stored_images()
    assert "Warning" not in export("old --out m.onnx", capsys)
    Path("meta-only").mkdir()
    shutil.move("data/batches.meta", "meta-only")
    assert "Warning" not in export("old --out moved.onnx --data-path meta-only", capsys)
    for model in map(load, (Path("m.onnx"), Path("moved.onnx"))):
        assert_matches(model.run(images=images)["probs"], expected)
        assert model.description["class_names"] == ["red", "green", "blue"]


@pytest.mark.parametrize("scalar_mean", [-1.0, 100.0])
def test_an_old_checkpoint_of_jpeg_batches(scalar_mean, capsys):
    uneven_mean()
    edit_meta(num_vis=192)
    jpegs = [encode(image) for image in stored_images()]
    for number, part in (3, jpegs[:50]), (4, jpegs[50:]):
        save_pickle(f"data/data_batch_{number}", {"data": part, "labels": [[0]] * 50})
    write_old_checkpoint(2, 5, dp_type="image", inner_size=5, scalar_mean=scalar_mean)
    export("old --out m.onnx", capsys)
    images = np.stack([decoded(jpeg).transpose(1, 2, 0) for jpeg in jpegs])
    assert_matches(load(Path("m.onnx")).run(images=images)["probs"], engine_features("--load-file old"))


def test_without_the_data_an_old_checkpoint_says_what_it_expects(capsys):
    write_old_checkpoint(2, 5, **OLD_RUNS[2][2])
    expected, images = engine_features("--load-file old"), stored_images()
    shutil.rmtree("data")
    assert "give --input-type float32" in export("old --out m.onnx", capsys, 1)
    printed = export("old --out m.onnx --input-type float32", capsys)
    assert "the centre crop of each image, minus that of the mean image, plus 1." in printed
    assert "images: float32 (cases, 5, 5, 3), which the net reads as it is" in printed
    assert_matches(load(Path("m.onnx")).run(images=images[:, 1:6, 1:6] - np.float32(109))["probs"], expected)


def test_other_data_is_refused_and_a_file_that_a_checkpoint_names_is_not_run(capsys):
    write_old_checkpoint(1, 6, dp_type="cifar")
    assert "192 values for each case, but the net reads 108" in export("old --out m.onnx --data-path data", capsys, 1)
    Path("own.py").write_text("open('ran', 'w')")
    write_old_checkpoint(1, 6, dp_type="own.py:Own", crop_border=1)
    assert "is not built in" in export("old --out m.onnx", capsys)
    assert not Path("ran").exists()
    assert "uint8 (cases, 8, 8, 3)" in export("old --out n.onnx --data-provider cifar-cropped", capsys)


# The user's files


def test_a_file_is_replaced_only_when_asked(capsys):
    run(NEW_RUN)
    Path("m.onnx").write_text("mine")
    assert "--force" in export("run --out m.onnx", capsys, 1)
    assert Path("m.onnx").read_text() == "mine"
    export("run --out m.onnx --force", capsys)
    assert list(load(Path("m.onnx")).description["outputs"]) == ["probs"]
    assert "never replaced" in export("run --out run/1.2 --format onnx --force", capsys, 1)
    assert "names no format" in export("run --out m.h5", capsys, 1)
    assert "cannot be written" in export("run --out layers.cfg/m.onnx", capsys, 1)


def test_only_a_savedmodel_folder_is_ever_replaced(capsys):
    require("savedmodel")
    run(NEW_RUN)
    Path("model").mkdir()
    export("run --out model", capsys)
    Path("model/assets.extra/gpumodel.json").write_text("edited")
    assert "--force" in export("run --out model --outputs out", capsys, 1)
    export("run --out model --outputs out --force", capsys)
    assert list(load(Path("model")).run(images=stored_images())) == ["out"]
    Path("model/notes.txt").write_text("mine")
    for folder, message in {"model": "other files", "data": "other files", ".": "never replaced"}.items():
        assert message in export(f"run --out {folder} --force", capsys, 1)
    assert "is no folder" in export("run --out layers.cfg --format savedmodel --force", capsys, 1)


@pytest.mark.parametrize(("failure", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt, 130)])
def test_a_failed_write_leaves_all_as_it_was(failure, status, monkeypatch):
    def write_half(model, path):
        path.write_text("half")
        raise failure

    run(NEW_RUN)
    Path("m.onnx").write_text("earlier")
    before = set(Path().iterdir())
    monkeypatch.setattr("gpumodel.interop.export.onnx_format.write_onnx", write_half)
    assert main(["export", "run", "--out", "m.onnx", "--force"]) == status
    assert set(Path().iterdir()) == before and Path("m.onnx").read_text() == "earlier"


WITHOUT_EXTRAS = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from gpumodel.commands import main
assert main("train {NEW_RUN} --threads 1".split()) == 0
assert not {{"tensorflow", "onnx"}} & set(sys.modules)
sys.modules["tensorflow"] = sys.modules["onnx"] = None
for line in ("export run --out m", "export run --out m.tflite", "export run --out m.onnx",
             "train {NEW_RUN}2 --data-provider tfrecord", "train {NEW_RUN}2 --data-provider own.py:Own"):
    assert main(line.split()) == 1
"""


def test_training_needs_no_extra_and_the_rest_says_what_to_install():
    Path("own.py").write_text("from providers.tensorflow_dataset import TFDatasetProvider")
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    extras = [line.partition("pip install ")[2] for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert extras == ["tensorflow", "tensorflow", "onnx", "tensorflow", "tensorflow"]


def test_a_net_that_averages_its_weights_exports_the_averages(capsys):
    layers = f"{INPUTS} [conv] {CONV} inputs=data [norm] type=batchnorm inputs=conv {HEAD.format('norm')} {COST}"
    write_net(layers, f"{RATES} epsW=0.01 average=0.9")
    run(NEW_RUN)
    export("run --out m.onnx", capsys)
    assert_matches(load(Path("m.onnx")).run(images=stored_images())["probs"], engine_features("--load-file run"))


def test_a_carried_state_is_an_input_and_an_output(capsys):
    recurrent = "[flag] type=neuron inputs=labels neuron=brelu[1] [rnn] type=lstm inputs=data,flag steps=4 outputs=5"
    write_net(f"{INPUTS} {recurrent} {HEAD.format('rnn')} {COST}")
    run(f"{NEW_RUN} --shuffle 0")
    printed = export("run --out m.onnx", capsys)
    assert "input   rnn_state: float32 (cases, 10)" in printed
    assert "output  rnn_state_next: float32 (cases, 10)" in printed
    assert list(load(Path("m.onnx")).description["inputs"]) == ["images", "matrix1", "rnn_state"]
