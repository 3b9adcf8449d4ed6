"""The command that make-data prints, and the net that it trains."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpumodel import ConvNet
from gpumodel.commands import main
from gpumodel.example.starter import starter_for
from providers import Recipe
from providers.datasets.assembling import shape_entries
from tests.helpers.image_files import save
from tests.helpers.tiny_runs import ENVIRONMENT


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bars(count, side=8):
    """Noisy images, and whether each has a bar across and a bar down."""
    rng = np.random.default_rng(0)
    images, has_bar = rng.integers(80, size=(count, side, side)), rng.integers(2, size=(count, 2))
    for image, (across, down), (row, column) in zip(images, has_bar, rng.integers(side, size=(count, 2)), strict=True):
        image[row] += 80 * across
        image[:, column] += 80 * down
    return images, has_bar


def train(capsys, line, *more):
    """Makes the data, runs the printed command, and gives the figures of the last test."""
    assert main(["make-data", *line.split(), "--out", "out"]) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert main([*command[command.index("train") :], "--device", "cpu", "--threads", "1", "--seed", "1", *more]) == 0
    return last_test(capsys.readouterr().out)


def last_test(log):
    return [float(figure) for figure in re.findall(r"Test output=+\n\w+: +(.*)", log)[-1].split(",")]


def test_the_command_works_in_a_shell_as_printed(capsys):
    images, has_bar = bars(40, side=4)
    for index, image in enumerate(images):
        save(Path("src", "ab"[has_bar[index, 0]], f"{index}.png"), image)
    assert main(["make-data", "images", "--src", "src", "--out", "it's $my data", "--size", "4", "--mirror"]) == 0
    command = capsys.readouterr().out.splitlines()[-1]
    log = subprocess.check_output(command, shell=True, text=True, env=ENVIRONMENT | {"OMP_NUM_THREADS": "1"})
    assert last_test(log)[1] <= 0.25
    state = ConvNet.load_checkpoint("it's $my data/run")["model_state"]
    assert (state["class_names"], state["preprocessing"]["recipe"]) == (["a", "b"], Recipe(4, 4, 1).describe())


@pytest.mark.parametrize(
    ("labels_from", "figure", "bound"),
    [
        (lambda has_bar: has_bar @ [1, 2], 1, 0.1),  # guessing errs in 0.75
        (lambda has_bar: has_bar, 1, 0.1),  # in 0.5
        (lambda has_bar: has_bar * [1000.5, 0.01] + 5, 0, 0.4),  # and costs 2
    ],
    ids=["classes", "labels", "regression"],
)
def test_each_task_is_learnt(capsys, labels_from, figure, bound):
    images, has_bar = bars(400)
    np.savez("a.npz", x=images, y=labels_from(has_bar))
    assert train(capsys, "arrays --src a.npz", "--epochs", "15")[figure] < bound


def test_vectors_on_any_scale_are_learnt(capsys):
    values = np.random.default_rng(0).standard_normal((400, 2))
    np.savez("a.npz", x=values * [1e4, 0.1] + 50, y=values[:, 0] * values[:, 1] > 0)
    assert train(capsys, "arrays --src a.npz", "--epochs", "15")[1] < 0.15


@pytest.mark.parametrize("size", [2, 49, 129])
def test_the_net_fits_any_size(capsys, size):
    for index in range(6):
        save(Path("src", "ab"[index % 2], f"{index}.png"), np.full((3, 3, 3), 200 * (index % 2) + index))
    cost, error = train(capsys, f"images --src src --size {size}", "--epochs", "40")  # one step each
    assert (cost < np.log(2), error) == (True, 0)


def test_a_regression_with_many_features_stays_stable(capsys):
    levels = np.linspace(0, 200, 40)
    noise = np.random.default_rng(0).integers(50, size=(40, 10, 300))
    np.savez("a.npz", x=noise + levels.round()[:, None, None], y=levels)
    assert train(capsys, "arrays --src a.npz --layout nhw", "--epochs", "30")[0] < 0.3


def test_more_data_gets_a_wider_net_and_fewer_epochs():
    def starter(*batches):
        parts = {"train": dict(enumerate(batches)), "test": {98: 1, 99: 1}}
        return starter_for({"dp_type": "cifar", "label_names": "ab", "parts": parts, **shape_entries(3, 32, 32)})

    small, large = starter(321), starter(*[9985, 9986] * 3)
    assert [re.search(r"filters=(\d+)", net.layers)[1] for net in (small, large)] == ["16", "32"]
    assert [net.options["--epochs"] for net in (small, large)] == [100, 15]
    assert [net.options["--mini"] for net in (small, large)] == [32, 64]
    assert (large.options.get("--test-freq"), large.options["--crop-border"]) == (None, 2)
    assert starter(*[100] * 60).options["--test-freq"] == 60
