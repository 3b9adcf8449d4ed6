import errno
import fcntl
import gzip
import hashlib
import pickle
import shlex
import struct
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from gpumodel.experiments import batch_folders
from providers.datasets.published import PUBLISHED, Download
from providers.datasets.splitting import TEST, TRAIN
from providers.datasets.writer import STAGING, new_batch_folder
from providers.errors import UserError
from providers.folder import recorded_parts
from tests.helpers.batch_folders import columns, provider
from tests.providers.making import make, tar_of

DIGITS = np.random.default_rng(0).integers(256, size=(13, 4, 6), dtype=np.uint8)
PHOTOS = np.random.default_rng(0).integers(256, size=(12, 3072), dtype=np.uint8)
COMPLETE = ["batches.meta", *(f"data_batch_{number}" for number in range(1, 7)), "layers.cfg", "params.cfg"]


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def assert_holds(out, images, train):
    served = provider(out, "", range(1, 7))
    batches = [served.get_next_batch()[2] for _ in range(6)]
    data, labels = (np.hstack(matrices) for matrices in zip(*batches, strict=True))
    np.testing.assert_allclose(data, columns(images - images[:train].mean(axis=0)), atol=1e-4)
    assert labels.tolist() == [list(range(len(images)))]
    assert batches[5][1].size == len(images) - train
    assert names(out) == COMPLETE
    return served


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my data"


@pytest.fixture
def idx(tmp_path):
    folder = tmp_path / "idx"
    folder.mkdir()
    for split, part in (("train", slice(11)), ("t10k", slice(11, 13))):
        for kind, array in (("images-idx3", DIGITS[part]), ("labels-idx1", np.arange(13, dtype=np.uint8)[part])):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


@pytest.fixture
def served_idx(idx, monkeypatch):
    """Points the mnist entry at a server of our own."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=idx)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        downloads = tuple(
            Download(f"http://127.0.0.1:{server.server_port}/{file.name}", hashlib.md5(file.read_bytes()).hexdigest())
            for file in idx.iterdir()
        )
        monkeypatch.setitem(PUBLISHED, "mnist", replace(PUBLISHED["mnist"], downloads=downloads))
        yield idx
        server.shutdown()


def test_idx_files_packed_or_not(idx, out, capsys):
    packed = idx / "train-images-idx3-ubyte.gz"
    (idx / "train-images.idx3-ubyte").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    make("fashion-mnist", "--src", idx, "--out", out)
    served = assert_holds(out, DIGITS, train=11)
    assert served.get_data_shape(0) == (1, 4, 6)
    assert (served.batch_meta["gpumodel_version"], served.batch_meta["label_names"][9]) == (1, "Ankle boot")
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command[2:7] == ["gpumodel", "train", "--data-path", str(out), "--layer-def"]
    assert recorded_parts(served.batch_meta) == {TRAIN: [1, 2, 3, 4, 5], TEST: [6]}


def test_a_sorted_source_is_mixed_before_a_subset_is_taken(idx, out):
    labels = np.repeat(np.arange(2, dtype=np.uint8), 100)
    for kind, array in ("images-idx3", np.tile(labels[:, None, None], (1, 4, 6))), ("labels-idx1", labels):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        (idx / f"train-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    make("mnist", "--src", idx, "--out", out, "--per-batch", 16)
    for number in range(1, 6):
        batch = pickle.loads((out / f"data_batch_{number}").read_bytes())
        assert set(batch["labels"]) == {0, 1} and batch["data"][0].tolist() == batch["labels"]


def test_a_file_system_without_locks(idx, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    make("mnist", "--src", idx, "--out", out)
    assert names(out) == COMPLETE


def test_a_compressed_subset(idx, out):
    make("mnist", "--src", idx, "--out", out, "--per-batch", 1, "--compress")
    batch = pickle.loads(gzip.decompress((out / "data_batch_5").read_bytes()))
    np.testing.assert_equal(batch, {"data": DIGITS[4].reshape(-1, 1), "labels": [4]})


@pytest.mark.parametrize("source", ["archive", "folder", "parent"])
@pytest.mark.parametrize("classes", [10, 100])
def test_cifar(tmp_path, out, source, classes):
    def batch(start, end, key):
        return {b"data": PHOTOS[start:end], key: list(range(start, end))}

    if classes == 10:
        folder = "cifar-10-batches-py"
        files = {f"data_batch_{n + 1}": batch(2 * n, 2 * n + 2, b"labels") for n in range(5)}
        files |= {"test_batch": batch(10, 12, b"labels"), "batches.meta": {b"label_names": [b"cat"]}}
    else:
        folder = "cifar-100-python"
        files = {"train": batch(0, 10, b"fine_labels"), "test": batch(10, 12, b"fine_labels")}
        files["meta"] = {b"fine_label_names": [b"cat"]}
    contents = {f"{folder}/{name}": pickle.dumps(value, 2) for name, value in files.items()}
    (tmp_path / "download.tar.gz").write_bytes(tar_of(contents, "w:gz"))
    (tmp_path / folder).mkdir()
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    src = tmp_path / {"archive": "download.tar.gz", "folder": folder, "parent": ""}[source]
    make(f"cifar{classes}", "--src", src, "--out", out)
    assert assert_holds(out, PHOTOS, train=10).batch_meta["label_names"] == ["cat"]


def test_download(served_idx, out):
    make("mnist", "--out", out)
    assert not assert_holds(out, DIGITS, train=11).mirrors


@pytest.mark.parametrize(("content", "message"), [(b"other", "the MD5 checksum is"), (None, "failed.*404")])
def test_a_bad_download_leaves_nothing(served_idx, out, content, message):
    file = served_idx / "t10k-labels-idx1-ubyte.gz"
    file.unlink()
    if content:
        file.write_bytes(content)
    with pytest.raises(UserError, match=f"{file.name}: .*{message}.*--src"):
        make("mnist", "--out", out)
    assert not out.exists()


def test_bad_sources_are_named(idx, out):
    file = idx / "train-labels-idx1-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-4])
    for dataset, src, message in [
        ("mnist", idx, f"{file.name}: damaged"),
        ("mnist", idx / "absent", "no such file or folder"),
        ("cifar10", idx, "has no batches.meta"),
        ("cifar10", file, "not a tar archive"),
        ("ilsvrc", idx, "has no ILSVRC2012_img_train.tar"),
    ]:
        with pytest.raises(UserError, match=message):
            make(dataset, "--src", src, "--out", out)


def test_nothing_is_overwritten(idx, out):
    before = names(idx)
    with pytest.raises(UserError, match="not empty"):
        make("mnist", "--src", idx, "--out", idx)
    assert names(idx) == before
    with new_batch_folder(out), pytest.raises(UserError, match="another command"):
        make("mnist", "--src", idx, "--out", out)


def test_an_interrupted_run_shows_nothing_and_can_be_repeated(idx, out, monkeypatch):
    def interrupt(*_):
        assert names(out) == [STAGING]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch_folders, "save_meta", interrupt)
        make("mnist", "--src", idx, "--out", out)
    assert not out.exists()
    (out / STAGING / "data_batch_9").mkdir(parents=True)  # as kill -9 leaves it
    make("mnist", "--src", idx, "--out", out)
    assert names(out) == COMPLETE


def test_a_failure_is_blamed_on_the_side_that_it_is_on(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"file/out: .* Check --out\.$"), new_batch_folder(tmp_path / "file/out"):
        pass
    with pytest.raises(UserError, match=r"gone: .* Check that it can be read"), new_batch_folder(tmp_path / "out"):
        (tmp_path / "gone").read_bytes()
