import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from providers import DataProvider, DataProviderException, LabeledDataProvider, conform, dp_classes, dp_types
from tests.helpers.batch_folders import dump, image_folder, provider

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("meta", "data", "expected"),
    [
        ({}, None, "cifar"),
        ({"dp_type": b"labeled"}, None, "labeled"),
        ({"dims": [192, 1]}, None, "matrices"),
        ({"batch_size": 5}, np.zeros((192, 5), np.uint8), "cifar"),
        ({"batch_size": 5, "num_vis": 192}, [b"\xff\xd8"], "image"),
    ],
)
def test_an_empty_type_is_inferred(tmp_path, meta, data, expected):
    image_folder(tmp_path, **meta)
    dump(tmp_path / "data_batch_1", {"data": data})
    assert provider(tmp_path, "").dp_type == expected


def test_a_meta_cannot_name_a_file_to_run(tmp_path):
    (tmp_path / "code.py").write_text("raise SystemExit")
    image_folder(tmp_path, dp_type=f"{tmp_path}/code.py:Provider")
    with pytest.raises(DataProviderException, match="not registered"):
        provider(tmp_path, None)


@pytest.mark.parametrize(
    ("place", "name", "batches", "message"),
    [
        ("data", "cifar", [1, 2, 3, 4, 7], "has no batch 3-4, 7; it holds batches 1-2"),
        ("absent", "cifar", [1], "absent: cannot read the data folder"),
        ("", "", [1], r"has no batches.meta \(it holds data\)"),
        ("data", "cifra", [1], "No such data provider: cifra.*cifar-cropped"),
        ("data", "dummy-cn-n", [1], "as in dummy-cn-192"),
        ("data", "matrices", [1], "batches.meta: has no 'dims'"),
        ("data", "absent.py:Provider", [1], "absent.py: no such file"),
    ],
)
def test_mistakes_are_named(tmp_path, place, name, batches, message):
    image_folder(tmp_path / "data")
    with pytest.raises(DataProviderException, match=message):
        provider(tmp_path / place, name, batches)


def test_a_newer_folder_format_is_refused(tmp_path):
    image_folder(tmp_path, gpumodel_version=2)
    with pytest.raises(DataProviderException, match="Upgrade gpumodel"):
        provider(tmp_path, "")


@pytest.mark.parametrize(("name", "batch"), [("", 1), ("cifar", 1), ("cifar", 6)])
def test_cifars_own_download_is_named_with_the_command(tmp_path, name, batch):
    folder = tmp_path / "my data"
    for file in ("batches.meta", "data_batch_1", "test_batch"):
        dump(folder / file, {b"num_vis": 3072})
    with pytest.raises(DataProviderException, match=f"gpumodel make-data cifar10 --src '{folder}'"):
        provider(folder, name, [batch])


def test_a_registration_may_replace_a_built_in_and_keep_its_data_elsewhere(tmp_path, monkeypatch):
    class Mine(LabeledDataProvider):
        def get_next_batch(self):
            return 1, 1, ["mine"]

    for table in (dp_types, dp_classes):
        monkeypatch.setitem(table, "cifar", table["cifar"])
    for _ in range(2):
        DataProvider.register_data_provider("cifar", "Mine", Mine)
    dump(tmp_path / "batches.meta", {})
    assert provider(tmp_path, "cifar").get_next_device_batch() == (1, 1, ["mine"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nprint 'hello'", r"mine.py:2: .*Python 2"),
        ("from convdata import *", "convdata.*now `providers`"),
        ("import providers\nclass Other(providers.DataProvider): pass", "named 'Mine'; it defines Other"),
    ],
)
def test_mistakes_in_a_users_file(tmp_path, monkeypatch, source, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(DataProviderException, match=message):
        provider(tmp_path, f"{tmp_path}/mine.py:Mine")


def test_the_example_provider_on_the_example_data(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(ROOT)
    noisy = provider("gpumodel/example/data", "examples/custom_provider.py:NoisyProvider", noise="20")
    clean = provider("gpumodel/example/data", "").get_next_batch()[2]
    images, labels = conform(noisy.get_next_device_batch()[2], {0: 784, 1: 1}, "batch 1")
    assert noisy.dp_type == f"{ROOT.resolve()}/examples/custom_provider.py:NoisyProvider"
    assert np.std(images - clean[0]) == pytest.approx(20, rel=0.01)
    assert labels[0, :8].tolist() == [9, 0, 0, 3, 0, 2, 7, 2]


def test_importing_loads_nothing_heavy():
    code = "import providers, sys; print({'PIL', 'gpumodel', 'tqdm', 'urllib.request'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
