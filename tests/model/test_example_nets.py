import shlex
from pathlib import Path

import numpy as np
import pytest

from providers import save_pickle
from tests.helpers.running import run

FOLDER = Path(__file__).parents[2] / "examples" / "nets"
# The side, the channels and the classes.
DATA = {"28": (28, 1, 10), "32": (32, 3, 10), "64": (64, 3, 200), "224": (224, 3, 1000), "resnet18": (224, 3, 1000)}


def test_every_example_net_is_tried():
    assert {path.name for path in FOLDER.glob("*-layers.cfg")} == {f"{name}-layers.cfg" for name in DATA}


@pytest.mark.parametrize("name", DATA)
def test_an_example_net_trains_on_data_of_its_size(name, capsys):
    side, channels, classes = DATA[name]
    dims, rng = channels * side * side, np.random.default_rng(0)
    meta = {"label_names": list(map(str, range(classes))), "data_mean": np.full((dims, 1), 128, np.float32)}
    save_pickle("data/batches.meta", meta)
    for number in 1, 2:
        images = rng.integers(256, size=(dims, 2), dtype=np.uint8)
        save_pickle(f"data/data_batch_{number}", {"data": images, "labels": [0, classes - 1]})
    params = "params.cfg" if name.isdigit() else f"{name}-params.cfg"
    files = f"--layer-path {shlex.quote(str(FOLDER))} --layer-def {name}-layers.cfg --layer-params {params}"
    model = run(f"{files} --data-path data --train-range 1 --test-range 2 --mini 2 --epochs 2 --seed 1")

    first, second = (costs["logprob"][0] / cases for costs, cases in model.train_outputs)
    assert (first, second < first) == (pytest.approx(np.log(classes), rel=0.3), True)
    assert np.isfinite(model.test_outputs[-1][0]["logprob"]).all()
    assert "Warning" not in capsys.readouterr().err
