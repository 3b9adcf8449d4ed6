"""A mistake in any batch shows before training, or soon after if the data is large."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpumodel.model import batch_guard
from providers import CIFARDataProvider, load_pickle, registry, save_pickle
from tests.helpers.batch_folders import encode
from tests.helpers.running import NEW_RUN, edit_batch, refusal, run, saved, with_nan

FROM_ONE = {"labels": lambda labels: labels + 1}


@pytest.fixture(autouse=True)
def time_enough(monkeypatch):
    monkeypatch.setattr(batch_guard, "SECONDS_BEFORE_TRAINING", 60)


@pytest.mark.parametrize(
    ("number", "edits", "line", "pattern"),
    [
        (4, FROM_ONE, "", r"Test batch 4 of data, case \d+: the label 3 .*count from 0"),
        (4, FROM_ONE, "--test-range 3 --valid-range 4", "batch 4 of data"),
        (2, FROM_ONE, "", "Training batch 2 of data"),
        (4, {"data": with_nan}, "", "Test batch 4 of data, matrix 0, case 7: value 5 is NaN"),
        (4, {"data": lambda data: data[1:]}, "", "data_batch_4: 'data' has shape"),
    ],
)
def test_before_the_first_batch(number, edits, line, pattern, capsys):
    edit_batch(number, **edits)
    assert re.search(pattern, refusal(f"{NEW_RUN} {line}", capsys))
    assert not Path("run").exists()


def test_the_labels_of_jpeg_batches(capsys):
    save_pickle("data/batches.meta", load_pickle("data/batches.meta") | {"num_vis": 192})
    for number, labels in enumerate([[0], [1], [2], []], start=1):
        save_pickle(f"data/data_batch_{number}", {"data": [encode(np.zeros((8, 8, 3), np.uint8))], "labels": [labels]})
    assert "Test batch 4 of data, case 0: the label -1" in refusal(f"{NEW_RUN} --data-provider image", capsys)
    assert not Path("run").exists()


def test_test_batches_that_miss_the_start_follow_the_first_training_batches(monkeypatch, capsys):
    monkeypatch.setattr(batch_guard, "SECONDS_BEFORE_TRAINING", 0)
    edit_batch(4, **FROM_ONE)
    assert "Test batch 4" in refusal(f"{NEW_RUN} --epochs 50 --test-freq 100", capsys)
    assert len(saved()["train_outputs"]) == 2


def test_a_users_provider_is_asked_only_in_turn(monkeypatch):
    asked = []

    class Counting(CIFARDataProvider):
        def get_batch(self, number):
            asked.append(number)
            return super().get_batch(number)

    monkeypatch.setitem(registry.dp_classes, "cifar", Counting)
    run(f"{NEW_RUN} --data-provider cifar --precision fp32")
    assert asked == [1, 2, 3, 4]
