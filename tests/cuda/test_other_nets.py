"""Nets that are no classifier of square pictures, trained and used on a card, against the CPU."""

import numpy as np
import pytest

import gpumodel
from tests.cuda.building import ROOT
from tests.helpers.running import saved
from tests.helpers.shapes import boxes

pytestmark = pytest.mark.usefixtures("small_project")

PICTURES, MASKS = boxes(8, size=(16, 24), box=6)
OWN_FILES = {name: ROOT / f"examples/custom-layers/{name}.cfg" for name in ("layers", "params")}
JOBS = {
    "masks": (PICTURES, {"masks": MASKS, "model": "scratch"}, {"size": (16, 24)}),
    "denoising": (PICTURES, {"task": "denoise"}, {"size": (16, 24)}),
    "signals": (np.random.default_rng(0).normal(size=(16, 32, 2)), {"y": np.arange(16) % 2}, {}),
    "own layers": (boxes(20, size=(12, 12), box=4)[0], {"y": np.arange(20) % 10, **OWN_FILES}, {}),
}


def after_three_steps(job, device):
    """Gives the predictions, and the running means of the gradients. More steps of Adam would magnify rounding."""
    x, arguments, options = JOBS[job]
    how = {"epochs": 3, "minibatch": 64, "precision": "fp32", "device": device, "run_folder": device}
    model = gpumodel.train(x, **arguments, **how, options=options | {"self_check": 0, "time_kernels": 0})
    layers = saved(device)["layers"]
    means = {name: own.get("weightsMean", own["weightsInc"])[0] for name, own in layers.items() if "weightsInc" in own}
    return {"predictions": model.predict(x).values, **means}


@pytest.mark.parametrize("job", JOBS)
def test_a_card_learns_what_the_cpu_learns(job):
    on_card, on_cpu = after_three_steps(job, "cuda"), after_three_steps(job, "cpu")
    assert len(on_cpu) > 3
    for name, expected in on_cpu.items():  # one ReLU that rounds the other way moves a gradient by a hundredth
        assert np.linalg.norm(on_card[name] - expected) < 0.05 * np.linalg.norm(expected), name
