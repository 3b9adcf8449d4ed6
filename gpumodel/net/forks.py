"""Spellings of cuda-convnet's forks and of other trainers, each with its nearest form here."""

DROPOUT = "add a layer of type=dropout2, with keep=<the share to keep> in the parameter file"
DROPPING_FC = f"use type=fc, and {DROPOUT}"

TYPES = {
    "fcdrop": DROPPING_FC,
    "fcdropo": DROPPING_FC,
    "fcdropc": f"DropConnect has no equal here; {DROPPING_FC}",
    "fcdropcf": f"DropConnect has no equal here; {DROPPING_FC}",
    "maxout": "use type=cmpool with pool=max, and size and stride both the number of pieces",
    "cmrpool": "use type=cmpool",
    "eltmul": "use type=eltprod",
    "slice": "cut a data layer with start and end, or an image with type=crop",
    "lrn": "use type=cmrnorm",
    "bn": "use type=batchnorm",
    "cost.l2": "subtract with type=eltsum and coeffs=1,-1, then use type=cost.sum2",
    "cost.mse": "subtract with type=eltsum and coeffs=1,-1, then use type=cost.sum2",
    "cost.eltl2diff": "subtract with type=eltsum and coeffs=1,-1, then use type=cost.sum2",
    "cost.eltlogreg": "use neuron=logistic, then type=cost.bce",
    "cost.binxent": "use neuron=logistic, then type=cost.bce",
}
NEURONS = {"dropout": DROPOUT}


def spells_dropout(key: str) -> bool:
    """Forks write dropoutProb, dropRate, drop_prob and more. To ignore any of them would train another net."""
    return "drop" in key.lower()
