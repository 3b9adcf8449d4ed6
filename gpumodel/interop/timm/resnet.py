"""The layers of a ResNet."""

from gpumodel.interop.timm.layer_files import DATA, MOMENTUM_RATES, Tensors, count_modules, filters_of, section

STAGES = ("layer1", "layer2", "layer3", "layer4")

_HEAD = """\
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

{data}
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
"""


class ResNet:
    paper = "He, Zhang, Ren and Sun, 2015"
    classifier = "fc"
    early_layers = "conv1,bn1,layer1.*,layer2.*"
    rates = MOMENTUM_RATES

    def body(self, tensors: Tensors) -> str:
        has_bottlenecks = "layer1.0.conv3.weight" in tensors
        rest = _REST.format(
            last_norm="bn3" if has_bottlenecks else "bn2",
            data=DATA,
            stem=filters_of(tensors, "conv1"),
            stages="".join(_stage(name, tensors, has_bottlenecks) for name in STAGES),
        )
        return _HEAD + (_BOTTLENECK if has_bottlenecks else _TWO_CONVOLUTIONS) + rest


def _stage(name: str, tensors: Tensors, has_bottlenecks: bool) -> str:
    keys: dict[str, object] = {"type": "stage", "repeat": count_modules(tensors, name)}
    if has_bottlenecks:
        keys["width"] = filters_of(tensors, f"{name}.0.conv1")
    keys["filters"] = filters_of(tensors, f"{name}.0.conv{3 if has_bottlenecks else 2}")
    if name != STAGES[0]:
        keys["first.stride"] = 2
    if f"{name}.0.downsample.0.weight" in tensors:
        keys["first.project"] = True
    return section(name, keys)
