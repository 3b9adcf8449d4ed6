"""The layers of a ConvNeXt, of either version."""

from dataclasses import dataclass

from gpumodel.interop.timm.layer_files import (
    ADAMW_RATES,
    DATA,
    Tensors,
    count_modules,
    filter_size,
    filters_of,
    section,
)

STAGES = 4

_BLOCKS = """\
[@conv]
rounding=floor
initWFunc=he()
[@layernorm]
perPixel=true
epsilon={epsilon}

# A residual unit: filter each channel alone, then pass each pixel through two layers.
[unit]
type=block
[unit.conv_dw]
type=conv
depthwise=true
filterSize=7
padding=3
[unit.norm]
type=layernorm
[unit.mlp.{product}1]
type=conv
filters=%(width)s
filterSize=1
neuron=gelu
{response_norm}\
[unit.mlp.{product}2]
type=conv
filters=%(filters)s
filterSize=1
{layer_scale}\
[unit.sum]
type=eltsum
inputs={last},input

[stage]
type=block
halve=true
[stage.downsample.0]
if=%(halve)s
type=layernorm
[stage.downsample.1]
if=%(halve)s
type=conv
filters=%(filters)s
filterSize=2
stride=2
[stage.blocks]
type=unit
repeat=%(units)s
width=%(width)s
filters=%(filters)s
"""

_NORM = {"type": "layernorm"}


@dataclass(frozen=True)
class ConvNeXt:
    paper: str = "Liu, Mao, Wu, Feichtenhofer, Darrell and Xie, 2022"
    epsilon: float = 1e-6

    classifier = "head.fc"
    early_layers = "stem.*,stages.0.*,stages.1.*"
    rates = ADAMW_RATES

    def body(self, tensors: Tensors) -> str:
        stages = "".join(_stage(number, tensors) for number in range(STAGES))
        return "\n".join([self._blocks(tensors), DATA, _stem(tensors), stages, _head(tensors)])

    def _blocks(self, tensors: Tensors) -> str:
        """The names of a unit's two products record whether timm holds them as convolutions or as matrices."""
        unit = "stages.0.blocks.0"
        product = "conv" if tensors[f"{unit}.mlp.fc1.weight"].ndim == 4 else "fc"
        has_scale, has_norm = f"{unit}.gamma" in tensors, f"{unit}.mlp.grn.weight" in tensors
        return _BLOCKS.format(
            epsilon=self.epsilon,
            product=product,
            response_norm=section("unit.mlp.grn", {"type": "grn"}) * has_norm,
            layer_scale=section("unit.gamma", {"type": "scale", "useBias": False, "initScale": 1e-6}) * has_scale,
            last="gamma" if has_scale else f"mlp.{product}2",
        )


def _stem(tensors: Tensors) -> str:
    """Patches that do not overlap, or two convolutions of stride 2."""
    first = {"type": "conv", "inputs": "images", "filters": filters_of(tensors, "stem.0")}
    if "stem.2.weight" not in tensors:
        size = filter_size(tensors, "stem.0")
        return section("stem.0", first | {"filterSize": size, "stride": size}) + section("stem.1", _NORM)
    window, second = {"filterSize": 3, "padding": 1, "stride": 2}, {"filters": filters_of(tensors, "stem.1")}
    text = section("stem.0", first | window) + section("stem.1", {"type": "conv", **second, **window})
    return text + section("stem.2", _NORM)


def _stage(number: int, tensors: Tensors) -> str:
    units = f"stages.{number}.blocks"
    keys = {
        "type": "stage",
        "units": count_modules(tensors, units),
        "filters": filters_of(tensors, f"{units}.0.mlp.fc2"),
        "width": filters_of(tensors, f"{units}.0.mlp.fc1"),
    }
    return section(f"stages.{number}", keys if number else keys | {"halve": False})


def _head(tensors: Tensors) -> str:
    pool = section("head.global_pool", {"type": "pool", "pool": "avg", "global": True})
    text = section("norm_pre", _NORM) + pool if "norm_pre.weight" in tensors else pool + section("head.norm", _NORM)
    if f"{(hidden := 'head.pre_logits.fc')}.weight" in tensors:
        text += section(hidden, {"type": "fc", "outputs": filters_of(tensors, hidden), "neuron": "gelu"})
    return text
