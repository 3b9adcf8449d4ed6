"""A small net on small images, run in this process."""

import shlex
from pathlib import Path

import numpy as np

from gpumodel import ConvNet
from gpumodel.commands.train import main
from providers import load_pickle, save_pickle

CASES = 50
INPUTS = "[data] type=data dataIdx=0 [labels] type=data dataIdx=1"
HEAD = "[out] type=fc inputs={} outputs=3 initW=0.05 [probs] type=softmax inputs=out"
COST = "[logprob] type=cost.logreg inputs=labels,probs"
CONV = "type=conv filters=4 filterSize=3 padding=1 initW=0.005"
PLAIN_NET = f"{INPUTS} [conv] {CONV} inputs=data neuron=relu {HEAD.format('conv')} {COST}"
RANDOM_NET = f"""{INPUTS} [conv] {CONV} inputs=data useBias=0 [norm] type=batchnorm inputs=conv neuron=relu
    [drop] type=dropout2 inputs=norm {HEAD.format("drop")} {COST}"""
RATES = "[DEFAULT] epsW=0.0001 epsB=0.001 momW=0.9 momB=0.9 coeff=1"

FILES = "--data-path data --layer-def layers.cfg --layer-params params.cfg"
NEW_RUN = f"{FILES} --train-range 1-2 --test-range 3-4 --mini 8 --seed 5 --epochs 1 --test-freq 50 --save-file run"
DEVICE = "--device cpu --threads 1"


def write_data():
    """Images of 8x8 in three classes, each a little brighter in one channel."""
    rng = np.random.default_rng(0)
    Path("data").mkdir()
    for number in range(1, 5):
        labels = rng.integers(3, size=CASES)
        images = rng.integers(200, size=(3, 64, CASES)) + 30 * (np.arange(3)[:, None, None] == labels)
        batch = {"data": images.reshape(-1, CASES).astype(np.uint8), "labels": labels.tolist()}
        save_pickle(f"data/data_batch_{number}", batch)
    meta = {"label_names": ["red", "green", "blue"], "data_mean": np.full((192, 1), 110, np.float32)}
    save_pickle("data/batches.meta", meta)


def edit_batch(number, **edits):
    batch = load_pickle(f"data/data_batch_{number}")
    save_pickle(f"data/data_batch_{number}", batch | {key: edit(np.array(batch[key])) for key, edit in edits.items()})


def edit_meta(folder="data", **entries):
    save_pickle(f"{folder}/batches.meta", load_pickle(f"{folder}/batches.meta") | entries)


def write_net(layers=PLAIN_NET, params=RATES):
    """Each word goes on a line of its own."""
    for name, text in ("layers.cfg", layers), ("params.cfg", params):
        Path(name).write_text("\n".join(text.split()) + "\n")


def make(line, model=ConvNet):
    return model(*model.parse_options(model.get_options_parser(), shlex.split(f"{DEVICE} {line}")))


def run(line, model=ConvNet):
    made = make(line, model)
    made.run()
    return made


def refusal(line, capsys):
    """The command's one message."""
    capsys.readouterr()
    assert main(shlex.split(f"{DEVICE} {line}")) == 1
    message = capsys.readouterr().err
    assert [line[:7] for line in message.splitlines()].count("Error: ") == 1
    return message


def saved(path="run"):
    return ConvNet.load_checkpoint(path)["model_state"]


def assert_same_run(first, second):
    np.testing.assert_equal(saved(first), saved(second))


def with_nan(data):
    data = data.astype(np.float32)
    data[5, 7] = np.nan
    return data
