import gzip
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import pytest

from gpumodel.checkpoint import take_snapshot
from gpumodel.options import OptionsParser
from providers.outputs import OutputError, OutputPath

STATE = {"epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": []}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def write(path, content=b"new", command="predict", **more):
    with OutputPath(path, command, **more).open() as file:
        file.write(content)


def write_folder(path, names=("graph", "variables/0"), **more):
    with OutputPath(path, "export", is_folder=True, **more).stage() as folder:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("new")


def test_a_command_replaces_its_own_output_and_leaves_nothing_beside_it():
    write("made/a.csv", b"first")
    write("made/a.csv", b"second")
    assert {path.name: path.read_bytes() for path in Path("made").iterdir()} == {"a.csv": b"second"}


@pytest.mark.parametrize("origin", ["user", "edited", "other command", "moved here", "later version"])
def test_anything_else_takes_force(origin, tmp_path):
    if origin == "moved here":
        write("b.csv", b"old")
        Path("b.csv").rename("a.csv")
    elif origin != "user":
        write("a.csv", b"odd" if origin == "edited" else b"old", "evaluate" if origin == "other command" else "predict")
    if origin == "later version":
        (receipt,) = tmp_path.glob("state/gpumodel/receipts/*")
        receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"version": 2}))
    Path("a.csv").write_bytes(b"old")
    with pytest.raises(OutputError, match=r"a\.csv exists.*--force"):
        OutputPath("a.csv", "predict")
    write("a.csv", force=True)
    assert Path("a.csv").read_bytes() == b"new"


def checkpoints():
    ours, zipped = io.BytesIO(), io.BytesIO()
    take_snapshot(STATE, OptionsParser(), {}).write(ours)
    legacy = pickle.dumps({"model_state": STATE, "op": None}, 2)
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", legacy)
    return {"ours": ours.getvalue(), "plain": legacy, "gzip": gzip.compress(legacy), "zip": zipped.getvalue()}


@pytest.mark.parametrize("kind", checkpoints())
@pytest.mark.parametrize("name", ["run/kept", "run/best", "linked/best"])
def test_a_checkpoint_is_never_replaced(kind, name):
    Path("run").mkdir()
    Path("run/kept").write_bytes(checkpoints()[kind])
    Path("run/best").symlink_to("kept")
    Path("linked").symlink_to("run")
    with pytest.raises(OutputError, match="a checkpoint, which is never replaced"):
        write(name, force=True)
    with pytest.raises(OutputError, match="holds a checkpoint"):
        write_folder("linked", force=True)


@pytest.mark.parametrize("name", ["data/labels.csv", "soft.csv", "data/../data/labels.csv"])
@pytest.mark.parametrize("given", ["data", "data/labels.csv", "hard.csv", "soft.csv"])
def test_an_input_is_never_replaced(name, given):
    Path("data").mkdir()
    Path("data/labels.csv").write_text("mine")
    Path("soft.csv").symlink_to("data/labels.csv")
    os.link("data/labels.csv", "hard.csv")
    with pytest.raises(OutputError, match="an input"):
        write(name, force=True, inputs=[given])


def test_its_own_output_may_lie_in_a_folder_that_it_reads_but_may_not_be_read():
    write("photos/a.csv", b"first", inputs=["photos"])
    write("photos/a.csv", inputs=["photos"])
    with pytest.raises(OutputError, match="an input"):
        write("photos/a.csv", inputs=["photos/a.csv"])


def test_a_link_and_permissions_stay_and_an_empty_file_is_free():
    Path("private.csv").touch(0o600)
    Path("a.csv").symlink_to("private.csv")
    write("a.csv")
    assert (Path("private.csv").read_bytes(), Path("private.csv").stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_file_that_appears_meanwhile_stays():
    with pytest.raises(OutputError, match="--force"), OutputPath("a.csv", "predict").open():
        Path("a.csv").write_text("mine")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.csv": "mine"}


def test_what_is_no_plain_file_is_refused():
    os.mkfifo("pipe")
    Path("loop").symlink_to("loop")
    for name in "pipe", ".", "loop", "pipe/a.csv":
        with pytest.raises(OutputError, match=r"no file|cannot be written"):
            write(name, force=True)


def test_a_folder_follows_the_same_rule_and_force_deletes_nothing_of_another_kind():
    write_folder("model", ["graph", "earlier"])
    write_folder("model")
    assert sorted(path.name for path in Path("model").iterdir()) == ["graph", "variables"]
    Path("model/variables/0").write_text("edited")
    with pytest.raises(OutputError, match="--force"):
        write_folder("model")
    write_folder("model", force=True)
    Path("model/notes.txt").write_text("mine")
    with pytest.raises(OutputError, match=r"notes\.txt"):
        write_folder("model", force=True)
    assert Path("model/notes.txt").read_text() == "mine"


def test_a_home_that_cannot_be_written_costs_only_the_receipt(tmp_path):
    (tmp_path / "state").touch()
    write("a.csv")
    with pytest.raises(OutputError, match="--force"):
        write("a.csv")


def test_the_bytes_are_synced_before_the_rename_and_the_name_after_it(monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append((os.fstat(descriptor), Path("a.csv").exists())))
    with OutputPath("a.csv", "predict").open() as file, io.TextIOWrapper(file, "utf-8") as text:
        text.write("new")
    synced = [(status.st_ino, is_there) for status, is_there in seen[:2]]
    assert (synced, seen[0][0].st_size) == ([(Path("a.csv").stat().st_ino, False), (Path().stat().st_ino, True)], 3)
