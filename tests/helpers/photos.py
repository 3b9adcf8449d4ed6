"""A folder of small image files, and a net trained on it, by the commands."""

import csv
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from gpumodel.commands import main
from providers import load_pickle
from tests.helpers.running import DEVICE, FILES
from tests.helpers.small_nets import linear_net, rates

CLASSES = ["=1+1", "007", 'grün, "hell"']


def command(line):
    assert main(shlex.split(line)) == 0


def refusal(line, capsys):
    capsys.readouterr()
    assert main(shlex.split(line)) == 1
    return capsys.readouterr().err


def write_photos(each=12):
    """Noise of several sizes and formats, a little brighter in the class's channel. Gives each file's class."""
    rng, files = np.random.default_rng(0), {}
    for number, name in enumerate(CLASSES):
        Path("photos", name).mkdir(parents=True)
        for index in range(each):
            pixels = rng.integers(200, size=(*rng.integers(12, 20, size=2), 3)) + 4 * index * np.eye(3)[number]
            file = Path("photos", name, f"{index}.{'png' if index % 2 else 'jpg'}")
            Image.fromarray(pixels.astype(np.uint8)).save(file)
            files[str(file)] = number
    return files


def train(making="--src photos", options="", task="classes", outputs=3, size=10, rate=1e-6):
    command(f"make-data images {making} --out data --size {size} --test-share 0.5")
    Path("layers.cfg").write_text(linear_net(task, outputs))
    Path("params.cfg").write_text(rates(rate))
    command(
        f"train {FILES} --train-range 1 --test-range 2 --mini 4 --epochs 3 --seed 1 --save-file run {DEVICE} {options}"
    )


def held_batch():
    return load_pickle("data/data_batch_2")


def read_rows(path, **dialect):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
