import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpumodel import ConvNet
from gpumodel.checkpoint import RunFolder
from gpumodel.commands import main
from gpumodel.inference import hardware
from gpumodel.show import filter_sheet
from providers import load_pickle
from shownet import ShowConvNet, ShowNetError
from tests.helpers.old_pickles import old_checkpoint
from tests.show.showing import CASES, batch, model, refusal, show, train_run, write_data

ROOT = Path(__file__).resolve().parents[2]


def contents(folder):
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_several_pictures_get_a_file_each_and_the_run_stays_as_it_was(trained, capsys):
    before = contents(trained)
    show(trained, "--show-cost logprob --show-filters conv --show-preds probs --out new/a.b.PNG")
    names = [f"new/a.b-{kind}.PNG" for kind in ("cost", "filters", "preds")]
    assert capsys.readouterr().out.splitlines()[-3:] == [f"Wrote {name}" for name in names]
    assert sorted(map(str, Path("new").iterdir())) == names
    assert (255, 0, 0, 255) in {colour for _, colour in Image.open(names[0]).getcolors(1 << 16)}
    assert contents(trained) == before


@pytest.mark.parametrize(("name", "start"), [("a.svg", b"<?xml"), ("a.pdf", b"%PDF"), ("a.jpg", b"\xff\xd8")])
def test_one_picture_goes_to_the_file_named_in_its_format(trained, name, start):
    show(trained, f"--show-filters conv --out {name}")
    assert {path.name: path.read_bytes()[: len(start)] for path in Path().iterdir()} == {name: start}


def test_a_run_folder_gives_its_best_weights_and_all_its_costs(tmp_path, capsys):
    run = train_run(tmp_path)
    (run / "best").symlink_to("2.2")
    shower, best = model(run, "--show-filters conv"), ConvNet.load_checkpoint(run / "2.2")["model_state"]
    np.testing.assert_array_equal(shower.layers["out"]["biases"], best["layers"]["out"]["biases"])
    assert (len(best["train_outputs"]), len(shower.train_outputs)) == (4, 6)
    show(run, "--show-preds probs --out preds.png")
    assert f"Taking {run / '2.2'} (the run's best checkpoint)." in capsys.readouterr().out


def test_costs_and_filters_need_no_data_no_cfg_files_no_device_and_no_lock(tmp_path, monkeypatch):
    run = train_run(tmp_path)
    shutil.rmtree("data")
    for path in tmp_path.glob("*.cfg"):
        path.unlink()
    monkeypatch.delattr(hardware, "open_device")
    training = RunFolder(run)
    try:
        before = contents(run)
        show(run, "--show-cost logprob --show-filters conv --out a.svg --gpu 7")
        assert contents(run) == before
    finally:
        training.close()
    assert sorted(path.name for path in Path().iterdir()) == ["a-cost.svg", "a-filters.svg", "run"]


def test_features_cover_the_test_range_after_predictions_and_read_no_cfg_file(tmp_path, capsys):
    run = train_run(tmp_path)
    Path("params.cfg").write_text("half edited")
    show(run, "--show-preds probs --save-preds tars --write-features conv --feature-path features")
    assert "cfg" not in "".join(capsys.readouterr()).split("To evaluate")[1]
    layer = ConvNet.load_checkpoint(run)["model_state"]["layers"]["conv"]
    for number in 3, 4:
        images, labels = batch(number)
        corner = (images[:, :, :3, :3].reshape(CASES, -1) - 110.0) @ layer["weights"][0] + layer["biases"].T
        written = load_pickle(f"features/data_batch_{number}")
        np.testing.assert_allclose(written["data"][:, ::16], corner, atol=1e-3)
        np.testing.assert_array_equal(written["labels"], [labels])
    assert load_pickle("features/batches.meta")["num_vis"] == 64


def old_run(version):
    """An fc net whose stored modes would write, if they came back."""
    weights = np.asfortranarray(np.random.default_rng(0).normal(0, 0.001, (108, 2)), np.float32)
    zeros = np.zeros((1, 2), np.float32)
    arrays = {"weights": [weights], "weightsInc": [0 * weights], "biases": zeros, "biasesInc": zeros}
    rates = {"epsW": [0.1], "epsB": 0.1, "momW": [0.9], "momB": 0.9, "wc": [0.0]}
    layers = [
        {"name": "data", "type": "data", "dataIdx": 0, "outputs": 108},
        {"name": "labels", "type": "data", "dataIdx": 1, "outputs": 1},
        {"name": "fc", "type": "fc", "inputs": [0], "outputs": 2, **arrays, **rates},
        {"name": "probs", "type": "softmax", "inputs": [2], "outputs": 2},
        {"name": "logprob", "type": "cost.logreg", "inputs": [1, 3], "outputs": 0, "coeff": 1},
    ]
    cases = 1 if version == 1 else CASES  # version 1 stores means
    if version == 2:
        for position, layer in enumerate(layers):
            layer |= {"id": position, "inputs": [layers[source]["name"] for source in layer.get("inputs", [])]}
        layers = {layer["name"]: layer for layer in layers}
    train, test = ([({"logprob": [cases * x, 0]}, CASES) for x in means] for means in ([3, 2], [2.5]))
    state = {"epoch": 1, "batchnum": 2, "layers": layers, "train_outputs": train, "test_outputs": test}
    options = {"data_path": "data", "dp_type": "cifar", "train_batch_range": [1, 2], "test_batch_range": [3]}
    options |= {"testing_freq": 2, "layer_def": "gone.cfg", "layer_params": "gone.cfg"}
    options |= {"force_save": 1, "test_out": "stale", "write_features": "fc", "feature_path": "stale"}
    Path("old").mkdir()
    Path("old/1.2").write_bytes(old_checkpoint(version, state, options))
    return Path("old"), weights


@pytest.mark.parametrize("version", [1, 2])
def test_checkpoints_of_cuda_convnet(version, tmp_path):
    run, weights = old_run(version)
    before = contents(run)
    shower = model(run, "--show-cost logprob --show-filters fc --channels 3")
    assert [line.get_ydata().tolist() for line in shower.plot_cost().axes[0].lines] == [[3, 2], [2.5, 2.5]]
    first = np.dstack(weights[:, 0].reshape(3, 6, 6))
    pixels = filter_sheet(shower.net, shower.layers, "fc", channels=3).pixels
    np.testing.assert_allclose(pixels[1:7, 1:7], (first - weights.min()) / np.ptp(weights), atol=1e-6)
    np.testing.assert_array_equal(shower.plot_filters().axes[0].images[0].get_array(), pixels)

    write_data(tmp_path / "data")
    show(run, "--show-preds probs --save-preds . --write-features fc --feature-path features")
    inputs = batch(3)[0].reshape(CASES, -1) - 110.0 + (version == 2)
    np.testing.assert_allclose(load_pickle("features/data_batch_3")["data"], inputs @ weights, atol=1e-4)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "features", "old", "old_predictions_batch_3.tar"]
    assert contents(run) == before


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("--show-cost probs", "'probs' is no reported cost. Choose from: logprob\n"),
        ("--show-cost logprob --show-filters conv1 --out a.png", "Choose from: conv, out\n"),
        ("--show-preds out", "Choose from: probs\n"),
        ("--show-cost logprob --cost-idx 2", "Give 0 to 1."),
        ("--show-filters conv --input-idx 1", "Give 0."),
        ("--show-cost logprob --only-errors 1", "requires --show-preds"),
        ("--write-features conv", "requires --feature-path"),
        ("--show-preds probs --multiview-test 1", "serves one view"),
        ("--show-preds probs --data-path moved", "moved"),
        ("--show-cost logprob --out 3.2", "End it with one of: .png"),
        (f"--show-cost logprob --out {os.devnull}/a.svg", "a.svg cannot be written"),
        ("--show-cost logprob --force-save 1", "Unknown option --force-save"),
        ("", "Say what to show"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(trained, line, text, capsys):
    assert text in refusal(trained, f"--out a.png {line}", capsys)
    assert list(Path().iterdir()) == []


def test_a_checkpoint_is_required(capsys):
    assert main(["show", "--show-cost", "logprob"]) == 1
    assert capsys.readouterr().err.startswith("Error: Option --load-file (")
    with pytest.raises(ShowNetError, match="--load-file"):
        ShowConvNet(*ShowConvNet.parse_options(ShowConvNet.get_options_parser(), ["--load-file", ""]))


def run_script(*words, backend=""):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY")
    environment = {key: value for key, value in os.environ.items() if key not in hidden}
    environment |= {"MPLBACKEND": backend, "PYTHONPATH": os.pathsep.join([str(ROOT), "."])}
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, env=environment)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
@pytest.mark.parametrize("backend", ["", "tkagg"])
def test_without_a_display_the_script_asks_for_out(trained, backend):
    done = run_script(ROOT / "shownet.py", "-f", trained, "--show-cost=logprob", backend=backend)
    assert (done.returncode, done.stderr.count("\n"), "Add --out FILE" in done.stderr) == (1, 1, True)


WINDOWS = """
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvas

def show():
    print(*(pyplot.figure(number).axes[0].get_title() for number in pyplot.get_fignums()), sep="|")
"""


def test_with_a_display_each_picture_gets_a_window(trained):
    Path("windows.py").write_text(WINDOWS)
    line = ROOT / "shownet.py", "-f", trained, "--show-cost=logprob", "--show-filters=conv"
    done = run_script(*line, backend="module://windows")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "logprob[0]|Layer conv 3x3 filters 0-3")


def test_files_are_written_without_pyplot_and_importing_needs_no_matplotlib(trained):
    program = (
        "import sys, shownet; assert 'matplotlib' not in sys.modules; "
        "assert shownet.main(sys.argv[1:]) == 0; assert 'matplotlib.pyplot' not in sys.modules"
    )
    done = run_script("-c", program, "show", "-f", trained, "--show-cost=logprob", "--out=a.svg")
    assert (done.returncode, done.stderr) == (0, "")
