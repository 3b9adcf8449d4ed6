"""Nets for several ranks: those of every update rule, and some whose layers lie on different ones."""

from tests.helpers.trainings import CONV, FC, RULES, TRAININGS, classifier, stack

HALF = "type=fc outputs=9 initW=0.2 neuron=tanh[1,1]"
# Convolutions on all four, then two fc layers that are each split in two.
SPLIT = f"""
    [a] inputs=data {CONV} gpu=0,1,2,3
    [a0] inputs=a {HALF} gpu=0 [a1] inputs=a {HALF} gpu=1
    [b0] inputs=a0,a1 {HALF} gpu=2 [b1] inputs=a0,a1 {HALF} gpu=3
    [c] type=concat inputs=b0,b1 gpu=1 [b] type=dropout2 inputs=c
"""
TOWERS = f"""
    [a0] inputs=data {CONV} gpu=0,1 [n0] type=batchnorm inputs=a0
    [a1] inputs=data {CONV} gpu=2,3 [b] inputs=n0,a1 {FC} gpu=0,1
"""
RECURRENT = "[a] type=lstm inputs=data steps=4 outputs=6 initW=0.2"
FLAG = "[flag] type=fc inputs=data outputs=1 initW=0 initB=1"

PLACED = {
    "split": (SPLIT, "[b] keep=0.8 enable=true"),
    "split-clipped": (SPLIT, "[b] keep=0.8 enable=true [DEFAULT] clipNorm=0.05 average=0.9"),
    "towers": (TOWERS, ""),
    "shared-across": (stack(f"{CONV} gpu=1", f"{CONV} gpu=0 weightSource=a"), ""),
    "idle-rank": (stack(f"{CONV} gpu=0", f"{FC} gpu=2"), ""),
    "groupnorm": (stack(CONV, "type=groupnorm groups=3"), ""),
    "recurrent": (f"{RECURRENT} [b] inputs=a {FC}", ""),
    "carrying": (f"{FLAG} {RECURRENT} inputs=data,flag [b] inputs=a {FC}", "[flag] epsW=0 epsB=0"),
}

NETS = {name: classifier(*texts) for name, texts in (TRAININGS | RULES | PLACED).items()}
