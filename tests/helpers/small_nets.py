"""Small nets, and arrays that they can learn."""

import numpy as np

import gpumodel
from tests.helpers.running import INPUTS, PLAIN_NET, RATES

DEVICE = {"device": "cpu", "threads": 1}
LINEAR = f"{INPUTS} [out] type=fc inputs=data outputs={{}} initW=0.001"
TAILS = {
    "classes": "[probs] type=softmax inputs=out [cost] type=cost.logreg inputs=labels,probs",
    "labels": "[probs] type=neuron neuron=logistic inputs=out [cost] type=cost.bce inputs=labels,probs",
    "regression": "[diff] type=eltsum inputs=out,labels coeffs=1,-1 [cost] type=cost.sum2 inputs=diff",
}


def cfg(words):
    return "\n".join(words.split()) + "\n"


def linear_net(task, outputs):
    return cfg(f"{LINEAR.format(outputs)} {TAILS[task]}")


def rates(rate):
    return cfg(f"[DEFAULT] epsW={rate} epsB={rate} momW=0.9 momB=0.9 coeff=1")


def images(cases, seed=0):
    """8x8, each a little brighter in its class's channel."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=cases)
    x = rng.integers(200, size=(cases, 8, 8, 3)) + 50 * np.eye(3, dtype=int)[y][:, None, None]
    return x.astype(np.uint8), y


def train_on_images(**more):
    settings = {"epochs": 3, "minibatch": 16, "precision": "fp32", **DEVICE} | more
    return gpumodel.train(*images(200), cfg(PLAIN_NET), cfg(RATES), **settings)
