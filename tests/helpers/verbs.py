"""The verbs, run in this process on the small project."""

import shlex

import numpy as np

from gpumodel.commands import main
from tests.helpers.running import DEVICE, FILES, saved

TRAINING = f"{FILES} --train-range 1-2 --test-range 3-4 --mini 8 --seed 5"


def verb(line, status=0):
    assert main(shlex.split(f"{line} {DEVICE}")) == status


def printed(line, capsys, status=0):
    capsys.readouterr()
    verb(line, status)
    return capsys.readouterr().out


def refusal(line, capsys):
    """The one message, whether argparse or the command gives it."""
    capsys.readouterr()
    try:
        verb(line, status=1)
    except SystemExit as stop:
        assert stop.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def weights(path, names=("conv", "out")):
    """Of those layers, end to end."""
    layers = saved(path)["layers"]
    return np.concatenate([layers[name]["weights"][0].ravel() for name in names])


def assert_same_training(first, second):
    states = saved(first), saved(second)
    for key in "layers", "train_outputs", "engine_position":
        np.testing.assert_equal(*(state[key] for state in states))
