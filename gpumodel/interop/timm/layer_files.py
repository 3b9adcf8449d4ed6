"""The two layer files of a ResNet. Its depths and widths are read off its tensors."""

from itertools import count, takewhile

from gpumodel.interop.timm.source import Tensors

STAGES = ("layer1", "layer2", "layer3", "layer4")

_HEAD = """\
# timm's {architecture} (He, Zhang, Ren and Sun, 2015). It takes images of any size.
# --init-from matches layers by name, so keep the names of those that you want the weights for.

[@conv]
rounding=floor
useBias=false
initWFunc=he()

# A stage of residual units. Where its first unit changes the shape, that unit's shortcut is a projection.
[stage]
type=block
stride=1
project=false
"""

_TWO_CONVOLUTIONS = """\
[stage.conv1]
type=conv
filters=%(filters)s
filterSize=3
padding=1
stride=%(stride)s
[stage.bn1]
type=batchnorm
neuron=relu
[stage.conv2]
type=conv
filters=%(filters)s
filterSize=3
padding=1
[stage.bn2]
type=batchnorm
"""

_BOTTLENECK = """\
[stage.conv1]
type=conv
filters=%(width)s
filterSize=1
[stage.bn1]
type=batchnorm
neuron=relu
[stage.conv2]
type=conv
filters=%(width)s
filterSize=3
padding=1
stride=%(stride)s
[stage.bn2]
type=batchnorm
neuron=relu
[stage.conv3]
type=conv
filters=%(filters)s
filterSize=1
[stage.bn3]
type=batchnorm
"""

_REST = """\
[stage.projection]
if=%(project)s
type=conv
inputs=input
filters=%(filters)s
filterSize=1
stride=%(stride)s
[stage.shortcut]
if=%(project)s
type=batchnorm
[stage.sum]
type=eltsum
inputs={last_norm},shortcut
neuron=relu

[images]
type=data
dataIdx=0
[labels]
type=data
dataIdx=1

[conv1]
type=conv
inputs=images
filters={stem}
filterSize=7
padding=3
stride=2
[bn1]
type=batchnorm
neuron=relu
[maxpool]
type=pool
pool=max
sizeX=3
stride=2
padding=1
rounding=floor

{stages}

[avgpool]
type=pool
pool=avg
global=true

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

PARAMETERS = """\
# For fine-tuning. The rates fall to a hundredth over the run.

[DEFAULT]
epsW=linear[base=0.01;tgtFactor=100]
epsB=linear[base=0.01;tgtFactor=100]
momW=0.9
momB=0.9
coeff=1

[@conv,@fc]
wc=0.0001

# These keep the weights that they start with, and cost no backward work. With much data, let them learn too.
[conv1,bn1,layer1.*,layer2.*]
frozen=true
"""


def definition(architecture: str, tensors: Tensors) -> str:
    """Raises KeyError for a tensor that is missing."""
    has_bottlenecks = "layer1.0.conv3.weight" in tensors
    rest = _REST.format(
        last_norm="bn3" if has_bottlenecks else "bn2",
        stem=_filters(tensors, "conv1"),
        stages="\n".join(_stage(name, tensors, has_bottlenecks) for name in STAGES),
        classes=_filters(tensors, "fc"),
    )
    return _HEAD.format(architecture=architecture) + (_BOTTLENECK if has_bottlenecks else _TWO_CONVOLUTIONS) + rest


def _stage(name: str, tensors: Tensors, has_bottlenecks: bool) -> str:
    units = list(takewhile(lambda unit: f"{name}.{unit}.conv1.weight" in tensors, count()))
    lines = [f"[{name}]", "type=stage", f"repeat={len(units)}"]
    if has_bottlenecks:
        lines.append(f"width={_filters(tensors, f'{name}.0.conv1')}")
    lines.append(f"filters={_filters(tensors, f'{name}.0.conv{3 if has_bottlenecks else 2}')}")
    if name != STAGES[0]:
        lines.append("first.stride=2")
    if f"{name}.0.downsample.0.weight" in tensors:
        lines.append("first.project=true")
    return "\n".join(lines)


def _filters(tensors: Tensors, module: str) -> int:
    return len(tensors[f"{module}.weight"])
