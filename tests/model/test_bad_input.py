"""Each mistake gets one message through the whole command, before any training."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from gpumodel.engine import device
from gpumodel.model import batch_guard
from providers import load_pickle, save_pickle
from tests.helpers.running import NEW_RUN, PLAIN_NET, RATES, edit_batch, refusal, run, saved, with_nan, write_net


def assert_refused(line, pattern, capsys):
    assert re.search(pattern, refusal(f"{NEW_RUN} {line}", capsys))
    assert {path.name for path in Path().iterdir()} == {"data", "layers.cfg", "params.cfg"}


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("--data-path nowhere", "nowhere"),
        ("--layer-def nowhere.cfg", r"nowhere\.cfg"),
        ("--layer-params nowhere.cfg", r"nowhere\.cfg"),
        ("--train-range 5-1", "did you mean 1-5"),
        ("--train-range 1-9", "data.*5"),
        ("--test-range 7", "data.*7"),
        ("--data-provider cifra", "No such data provider: cifra"),
        ("--inner-size 9", "doesn't fit images of 8x8"),
        ("--mini 0", "at least 1"),
        ("--precision fp8", "not one of auto, fp32"),
        ("--epoch-count 3", "Unknown option"),
        ("--load-file layers.cfg", "Not a readable checkpoint"),
        ("--save-file layers.cfg/run", "must name a run folder"),
    ],
)
def test_options(line, pattern, capsys):
    assert_refused(line, pattern, capsys)


def test_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(device, "has_nvidia_driver", lambda: False)
    assert_refused("--device cuda", "no NVIDIA driver.*--device cpu", capsys)


@pytest.mark.parametrize(
    ("right", "wrong", "pattern"),
    [
        ("filters=4", "filters=four", r"layers\.cfg:9: Layer 'conv'"),
        ("inputs=data", "inputs=out", r"layers\.cfg:13: Layer 'conv'.*cycle"),
        ("outputs=3", "outputs=2", r"layers\.cfg:\d+: .*2 outputs, but the data has 3 classes"),
    ],
)
def test_definition_file(right, wrong, pattern, capsys):
    write_net(PLAIN_NET.replace(right, wrong))
    assert_refused("", pattern, capsys)


def test_parameter_file(capsys):
    write_net(params=f"{RATES} [conv] epsW=fast")
    assert_refused("", r"params\.cfg:8: Layer 'conv'", capsys)


@pytest.mark.parametrize(
    ("edits", "pattern"),
    [
        ({"labels": lambda labels: labels + 1}, r"batch 1 of data, case \d+: the label 3 .*count from 0"),
        ({"labels": lambda labels: labels + 0.5}, "batch 1 of data, case 0: .*not a whole number"),
        ({"data": with_nan}, "batch 1 of data, matrix 0, case 7: value 5 is NaN"),
        ({"labels": lambda labels: labels[1:]}, "data_batch_1: has 50 images but 49 labels"),
        ({"data": lambda data: data[1:]}, r"data_batch_1: 'data' has shape \(191, 50\)"),
        ({"data": lambda data: data[:, :0], "labels": lambda labels: []}, "data_batch_1: the batch is empty"),
    ],
)
def test_first_batch(edits, pattern, capsys):
    edit_batch(1, **edits)
    assert_refused("", pattern, capsys)


@pytest.mark.parametrize(
    ("shapes", "pattern"),
    [([(192, 5), (1, 4)], "matrix 0 has 5 cases, but matrix 1 has 4"), ([(190, 5), (1, 5)], "reads 192 values")],
)
def test_matrices_that_do_not_fit(shapes, pattern, capsys):
    write_net(PLAIN_NET.replace("inputs=data", "inputs=data channels=3"))
    save_pickle("data/batches.meta", {"dims": [192, 1], "num_classes": 3})
    save_pickle("data/data_batch_3", {"matrices": [np.zeros(shape, np.float32) for shape in shapes]})
    assert_refused("", f"batch 3 of data.*{pattern}", capsys)


def test_a_later_batchs_mistake_costs_no_work(monkeypatch, capsys):
    monkeypatch.setattr(batch_guard, "SECONDS_BEFORE_TRAINING", 0)
    run(f"{NEW_RUN} --save-file unbroken")
    shutil.copy("data/data_batch_2", "good")
    edit_batch(2, labels=lambda labels: labels - 1)
    assert "Training batch 2 of data" in refusal(NEW_RUN, capsys)
    assert saved()["batchnum"] == 1
    shutil.copy("good", "data/data_batch_2")
    assert run(NEW_RUN).train_outputs == saved("unbroken")["train_outputs"]


def test_a_checkpoint_on_data_of_another_size(capsys):
    run(NEW_RUN)
    save_pickle("data/batches.meta", load_pickle("data/batches.meta") | {"data_mean": np.zeros((48, 1))})
    assert "trained on 192 values per case" in refusal("--load-file run --test-only", capsys)


def test_cifars_own_download_is_named(capsys):
    save_pickle("data/batches.meta", {"label_names": ["a"], "num_vis": 3072, "num_cases_per_batch": 10000})
    Path("data/test_batch").touch()
    assert_refused("", "make-data cifar10", capsys)


def test_overlapping_ranges_warn(capsys):
    run(f"{NEW_RUN} --test-range 2-3")
    assert "overlap in batch 2" in capsys.readouterr().err
