"""The two layer files of a model: what all families share. Depths and widths are read off the tensors."""

from collections.abc import Mapping
from itertools import count
from typing import Any, Protocol

from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

DATA = """\
[images]
type=data
dataIdx=0
[labels]
type=data
dataIdx=1
"""

_DEFINITION = """\
# timm's {architecture} ({family.paper}). It takes images of any size.
# --init-from matches layers by name, so keep the names of those that you want the weights for.

{body}
# One output for each class: change it here, or with --set fc.outputs=N.
[fc]
type=fc
outputs={classes}
[probs]
type=softmax
[logprob]
type=cost.logreg
inputs=labels,probs
"""

MOMENTUM_RATES = """\
[DEFAULT]
epsW=linear[base=0.01;tgtFactor=100]
epsB=linear[base=0.01;tgtFactor=100]
momW=0.9
momB=0.9
coeff=1

[@conv,@fc]
wc=0.0001
"""

ADAMW_RATES = """\
[DEFAULT]
optimizer=adamw
epsW=linear[base=0.0002;tgtFactor=100]
epsB=linear[base=0.0002;tgtFactor=100]
coeff=1

[@conv,@fc]
wc=0.01

[fc]
epsW=linear[base=0.002;tgtFactor=100]
epsB=linear[base=0.002;tgtFactor=100]
"""

_PARAMETERS = """\
# For fine-tuning. The rates fall to a hundredth over the run.

{family.rates}
# These keep the weights that they start with, and cost no backward work. With much data, let them learn too.
[{family.early_layers}]
frozen=true
"""


class Family(Protocol):
    """Architectures that differ only in what their tensors show."""

    @property
    def paper(self) -> str: ...

    @property
    def classifier(self) -> str:
        """timm's name for the layer that is `fc` here."""

    @property
    def early_layers(self) -> str:
        """The group that fine-tuning leaves frozen."""

    @property
    def rates(self) -> str:
        """The sections of the parameter file that give them."""

    def body(self, tensors: Tensors) -> str:
        """The sections below the classifier. Raises KeyError for a tensor that is missing."""


def definition(architecture: str, family: Family, tensors: Tensors) -> str:
    body, classes = family.body(tensors), filters_of(tensors, family.classifier)
    return _DEFINITION.format(architecture=architecture, family=family, body=body, classes=classes)


def parameters(family: Family) -> str:
    return _PARAMETERS.format(family=family)


def section(name: str, keys: Mapping[str, object]) -> str:
    return f"[{name}]\n" + "".join(f"{key}={str(value).lower()}\n" for key, value in keys.items())


def filters_of(tensors: Tensors, module: str) -> int:
    return len(tensors[f"{module}.weight"])


def filter_size(tensors: Tensors, module: str) -> int:
    return int(tensors[f"{module}.weight"].shape[-1])


def count_modules(tensors: Tensors, sequence: str) -> int:
    """Counts the modules `sequence.0`, `sequence.1` and so on."""
    prefix = f"{sequence}."
    numbers = {name.removeprefix(prefix).partition(".")[0] for name in tensors if name.startswith(prefix)}
    return next(number for number in count() if str(number) not in numbers)
