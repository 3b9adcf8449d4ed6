"""Small smooth nets, one for each part of the update rule."""

import numpy as np

from gpumodel.net import DataSpec, Shape
from tests.helpers.net_files import RATES, net_from

IMAGE, CLASSES, MINI = Shape(3, 4, 4), 5, 12
DATA = DataSpec({0: IMAGE.size, 1: 1}, {0: IMAGE})
SMOOTH = "initW=0.2 neuron=tanh[1,1]"
CONV = f"type=conv filters=3 filterSize=3 padding=1 {SMOOTH}"
LOCAL = f"type=local filters=3 filterSize=3 padding=1 {SMOOTH}"
FC = f"type=fc outputs=48 {SMOOTH}"
SFC = f"type=sfc parts=3 outputs=16 {SMOOTH}"
V2 = "gpu=0"


def stack(lower, upper):
    return f"[a] inputs=data {lower} [b] inputs=a {upper}"


def shared(kind, dialect=""):
    return stack(f"{kind} {dialect}", f"{kind} weightSource=a"), "[a] wc=0.1 [b] epsW=0.03 momW=0.1 wc=5"


def frozen(parameters):
    return stack(CONV, f"{CONV} {V2} weightSource=a"), f"[DEFAULT] wc=0.1 wball=1 {parameters}"


SCHEDULES = "[a] epsW=exp[base=0.2;tgtFactor=9] epsB=linear[base=0.1;tgtFactor=5] wc=0.1"
SCHEDULES += " [b] epsW=dexp[base=0.2;tgtFactor=20;numSteps=3] wc=0.2"

# The layers from `data` to `b`, and their parameters.
TRAININGS = {
    "version-1": (stack(CONV, LOCAL), "[a] wc=0.1 [b] wc=0.3 momW=0.5 epsB=0.05"),
    "version-2": (stack(f"{CONV} {V2}", SFC), "[a] wc=0.1 [b] wc=-1 momB=0"),
    "schedules": (stack(f"{CONV} {V2}", FC), SCHEDULES),
    "two-inputs": (f"[a] inputs=data {CONV} [b] inputs=a,data {FC}", "[b] epsW=0.1,0 momW=0.5,0.9 wc=0.2,0.2"),
    "frozen-owner": frozen("[a] epsW=0"),
    "frozen-borrower": frozen("[b] epsW=0 epsB=0"),
    "frozen-bottom": (stack(CONV, FC), "[a] epsW=0 epsB=0 wc=1 wball=1"),
    "no-gradient": (
        f"{stack(CONV, FC)} [idle] inputs=a {FC} [z] type=cost.sum2 inputs=idle",
        "[z] coeff=0 [idle] wc=1",
    ),
    "shared-conv-v1": shared(CONV),
    "shared-conv-v2": shared(CONV, V2),
    "shared-local-v1": shared(LOCAL),
    "shared-fc-v1": shared(FC),  # the owner reads an image and the borrower a vector, so their layouts differ
    "shared-fc-v2": shared(FC, V2),
    "shared-fc-replicated": shared(FC, "gpu=0,1"),
    "shared-sfc": shared(SFC, V2),
    "shared-conv-other-cut": (
        stack(f"{CONV} filterSize=2 modulesX=4 filters=12", f"{CONV} filterSize=1 padding=0 filters=12 weightSource=a"),
        "[a] wball=0.7",
    ),
    "wball": (stack(f"{LOCAL} {V2}", SFC), "[a] wball=1 [b] wball=0.8 [out] wball=2"),
    "contrast": (stack(f"{CONV} {V2}", CONV), "[a] wcNormMin=0.036 wcNormMax=0.04 [b] wcNormMax=0.03 wball=1"),
    "periods": (stack(f"{CONV} {V2}", FC), f"{SCHEDULES} updatePeriod=3 wball=1 [out] updatePeriod=4"),
    "period-of-conv": (stack(f"{CONV} {V2}", FC), f"{SCHEDULES} [a] updatePeriod=3"),
    "data-parallel": (stack(f"{CONV} gpu=0,1,2,3,4", FC), "[a] wc=0.1"),
    "hybrid": (stack(f"{CONV} gpu=0,1,2,3", f"{FC} gpu=0"), "[a] wc=0.1 [b] wc=0.1 [out] updatePeriod=2"),
    "hybrid-three-levels": (
        f"[c] inputs=data {CONV} gpu=0,1,2,3 [a] inputs=c {LOCAL} gpu=0,1 [b] inputs=a {FC} gpu=0",
        "[c] updatePeriod=8 [a] wc=0.1",
    ),
    "batchnorm": (stack(f"{CONV} gpu=0", "type=batchnorm"), "[b] keep=0.6 wc=0.1"),
    "batchnorm-frozen": (stack(CONV, "type=batchnorm"), "[b] epsW=0 epsB=0"),
}

# A large epsilon, since AdamW takes a whole step along a gradient that is only rounding noise.
ADAMW = "[DEFAULT] optimizer=adamw epsW=0.02 epsB=0.03 wc=0.3 beta2=0.95 adamEps=0.01"
MUON = "[DEFAULT] optimizer=muon epsW=0.05 wc=0.2 muonSteps=3"
NESTEROV = "[DEFAULT] optimizer=nesterov wc=0.1"
SMOOTH_RATES = "[a] epsW=cosine[base=0.2;warmup=0.25] epsB=linear[base=0.2;until=0.6] [b] epsW=onecycle[base=0.1]"
SMOOTH_RATES += " epsB=exp[base=0.2;tgtFactor=9]"
NORMED = stack(CONV, "type=batchnorm")
TIED = stack(FC, f"{FC} weightSource=a")

# The same for today's rules. Those named `pruned` get masks.
RULES = {
    "nesterov": (stack(CONV, FC), f"{NESTEROV} [b] wball=1"),
    "nesterov-shared": (TIED, f"{NESTEROV} [b] epsW=0.03"),
    "adamw": (stack(f"{CONV} {V2}", LOCAL), f"{ADAMW} [b] momW=0 wball=1"),
    "adamw-shared": (TIED, f"{ADAMW} [b] epsW=0.01 optimizer=momentum"),
    "adamw-periods": (NORMED, f"{ADAMW} updatePeriod=2 average=0.9 [out] updatePeriod=4"),
    "adamw-hybrid": (stack(f"{CONV} gpu=0,1,2,3", f"{FC} gpu=0"), f"{ADAMW} average=0.9"),
    "adamw-pruned": (stack(CONV, FC), f"{ADAMW} average=0.9 clipNorm=0.5"),
    "muon": (NORMED, f"{MUON} [a] muonSteps=5"),
    "muon-tall": (stack(f"{CONV} filterSize=1 padding=0 filters=8", f"{FC} outputs=7"), f"{MUON} [a] wball=1"),
    "muon-parts": (stack(LOCAL, SFC), MUON),
    "muon-shared-periods": (stack(f"{CONV} {V2}", f"{CONV} weightSource=a"), f"{MUON} updatePeriod=2 clipNorm=0.4"),
    "muon-pruned": (stack(CONV, FC), f"{MUON} average=0.9"),
    "clip": (stack(CONV, FC), "[DEFAULT] wc=0.1 clipNorm=0.5 [out] clipNorm=0.2"),
    "clip-idle": (stack(CONV, FC), "[DEFAULT] clipNorm=1000 [a] frozen=true"),
    "clip-shared-pruned": (TIED, "[DEFAULT] clipNorm=0.5 updatePeriod=2 [b] epsW=0.03"),
    "clip-periods": (stack(f"{CONV} gpu=0,1", f"{FC} gpu=0"), "[DEFAULT] clipNorm=0.5"),
    "accumulation": (stack(CONV, FC), f"[DEFAULT] updatePeriod=4 wc=0.1 {SMOOTH_RATES}"),
    "average": (NORMED, "[DEFAULT] average=0.3 [out] average=0"),
    "average-frozen-owner": (TIED, "[DEFAULT] average=0.9 [a] epsW=0"),
    "frozen-norm": (NORMED, "[b] frozen=true"),
    "smooth": (stack(CONV, FC), f"{SMOOTH_RATES} [cost] smoothing=0.2 classWeights=1,2,0.5,0,1"),
}


def classifier(layers, parameters=""):
    head = f"[out] type=fc inputs=b outputs={CLASSES} initW=0.2 [p] type=softmax inputs=out"
    data = "[data] type=data dataIdx=0 [labels] type=data dataIdx=1"
    cost = "[cost] type=cost.logreg inputs=labels,p"
    return net_from(f"{data} {layers} {head} {cost}", f"{RATES} {parameters}", DATA)


def training_net(name):
    return classifier(*TRAININGS[name])


def batch(cases, seed=0):
    random = np.random.default_rng(seed)
    images, labels = random.standard_normal((IMAGE.size, cases)), random.integers(CLASSES, size=(1, cases))
    return [images.astype(np.float32), labels.astype(np.float32)]
