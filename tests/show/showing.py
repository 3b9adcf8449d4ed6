"""Small runs, and shownet.py's work done in this process."""

import shlex

import numpy as np

from gpumodel.commands import main
from shownet import ShowConvNet
from tests.helpers.batch_folders import dump
from tests.helpers.net_files import write_files

CASES = 20
SHAPE = (3, 6, 6)
NAMES = ["tench, Tinca tinca", r"$\nosuch$ ../a"]
HEAD = "[out] type=fc inputs=conv outputs=2 initW=0.01 [probs] type=softmax inputs=out"
BODY = "[data] type=data dataIdx=0 [conv] type=conv inputs=data filters=4 filterSize=3 initW=0.05"
NET = f"{BODY} [labels] type=data dataIdx=1 {HEAD} [logprob] type=cost.logreg inputs=labels,probs"
RATES = "[DEFAULT] epsW=0.0000001 epsB=0.001 momW=0.9 momB=0.9 coeff=1"
DEVICE = "--device cpu --threads 1"


def batch(number):
    """Images as (cases, channels, height, width), and labels that nothing could learn."""
    rng = np.random.default_rng(number)
    return rng.integers(256, size=(CASES, *SHAPE), dtype=np.uint8), rng.integers(2, size=CASES)


def write_data(folder, relabel=lambda labels: labels):
    for number in range(1, 5):
        images, labels = batch(number)
        dump(folder / f"data_batch_{number}", {"data": images.reshape(CASES, -1).T, "labels": relabel(labels).tolist()})
    dump(folder / "batches.meta", {"label_names": NAMES, "data_mean": np.full((np.prod(SHAPE), 1), 110, np.float32)})


def train_run(folder, net=NET, line="", name="run"):
    """On the data in the folder, which is written if there is none."""
    if not (folder / "data").exists():
        write_data(folder / "data")
    definition, parameters = write_files(folder, net, RATES)
    files = ["--data-path", folder / "data", "--layer-def", definition, "--layer-params", parameters]
    usual = f"{DEVICE} --precision fp32 --train-range 1-2 --test-range 3-4 --epochs 3 --test-freq 2 --seed 1 {line}"
    assert main(["train", *map(str, files), "--save-file", str(folder / name), *usual.split()]) == 0
    return folder / name


def words(run, line):
    return ["--load-file", str(run), *shlex.split(f"{DEVICE} {line}")]


def model(run, line):
    return ShowConvNet(*ShowConvNet.parse_options(ShowConvNet.get_options_parser(), words(run, f"--out a.png {line}")))


def show(run, line):
    assert main(["show", *words(run, line)]) == 0


def refusal(run, line, capsys):
    capsys.readouterr()
    assert main(["show", *words(run, line)]) == 1
    message = capsys.readouterr().err
    assert message.count("Error: ") == 1
    return message
