"""The commands that use a trained net take the run's best checkpoint, and replace only what they wrote."""

from pathlib import Path

import pytest

from gpumodel.checkpoint import mark_best
from tests.helpers.photos import command, refusal, train, write_photos
from tests.helpers.running import DEVICE
from tests.helpers.runtimes import require

WRITERS = {
    "mine.csv": f"predict {{}} photos --out mine.csv {DEVICE}",
    "results/outputs.npy": f"evaluate {{}} --out results {DEVICE}",
    "mine.onnx": "export {} --out mine.onnx",
    "mine.png": "show -f {} --show-filters out --out mine.png",
    "tars/run_predictions_batch_2.tar": f"show -f {{}} --show-preds probs --save-preds tars {DEVICE}",
}


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(each=4)
    train(options="--test-freq 1 --keep-last 3")
    Path("run/best").unlink(missing_ok=True)
    mark_best(Path("run/1.1"))


def writer(name):
    if name.endswith(".onnx"):
        require("onnx")
    Path(name).parent.mkdir(exist_ok=True)
    return Path(name), WRITERS[name]


@pytest.mark.parametrize("name", list(WRITERS)[:3])
def test_a_run_folder_means_its_best_checkpoint(name, capsys):
    out, line = writer(name)
    results = {}
    for source in "run/1.1", "run/3.1", "run":
        capsys.readouterr()
        command(line.format(source))
        results[source] = out.read_bytes()
        assert ("run/1.1 (the run's best checkpoint)" in "".join(capsys.readouterr())) == (source == "run")
    assert results["run"] == results["run/1.1"] != results["run/3.1"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_users_file_takes_force_and_a_checkpoint_is_never_replaced(name, capsys):
    out, line = writer(name)
    line = line.format("run/3.1")
    out.write_text("mine")
    assert "--force" in refusal(line, capsys)
    assert (out.read_text(), list(out.parent.glob("*.csv"))) == ("mine", [out] * name.endswith(".csv"))
    command(f"{line} --force")
    assert out.read_bytes() != b"mine"
    command(line)

    best = Path("run/best").read_bytes()
    out.unlink()
    out.symlink_to(Path("run/best").absolute())
    assert "never replaced" in refusal(f"{line} --force", capsys)
    assert Path("run/1.1").read_bytes() == best


def test_an_export_does_not_go_through_the_link_to_the_best(capsys):
    require("onnx")
    assert "a checkpoint" in refusal("export run/3.1 --out run/best --format onnx --force", capsys)
    assert Path("run/best").is_symlink()
