"""The architectures of timm's that can be imported, each with what its tensors cannot show.

They are listed by name, since others have other neurons, strides or norms with the very same tensors.
"""

import re
from dataclasses import replace

from gpumodel.interop.timm.convnext import ConvNeXt
from gpumodel.interop.timm.efficientnet import EfficientNet
from gpumodel.interop.timm.layer_files import Family
from gpumodel.interop.timm.resnet import ResNet

TENSORFLOWS_EPSILON = 1e-3

_EFFICIENTNET = EfficientNet("Tan and Le, 2019", (1, 2, 2, 2, 1, 2, 1), "silu")
_LITE = replace(_EFFICIENTNET, activation="brelu[6]")
_EDGE = EfficientNet("Gupta and Akin, 2020", (1, 2, 2, 2, 1, 2), "relu", stages_without_sums=(0,))
_V2 = replace(_EFFICIENTNET, paper="Tan and Le, 2021")
_V2_SHORT = replace(_V2, strides=_V2.strides[:-1])
_MOBILENET_V2 = replace(_LITE, paper="Sandler, Howard, Zhu, Zhmoginov and Chen, 2018")
_LARGE = EfficientNet(
    "Howard and others, 2019",
    (1, 2, 2, 2, 1, 2, 1),
    "hardswish",
    relu_stages=3,
    stages_without_sums=(6,),
    gate="hardsigmoid",
    squeeze_activation="relu",
    pools_before_head=True,
)
_SMALL = replace(_LARGE, strides=(2, 2, 2, 1, 2, 1), relu_stages=2, stages_without_sums=(5,))


def _ported(family: EfficientNet) -> EfficientNet:
    """As it is with weights from TensorFlow."""
    return replace(family, epsilon=TENSORFLOWS_EPSILON, pads_as_tensorflow=True)


_FAMILIES: dict[str, Family] = {
    "resnet(18|26|34|50|101|152)|wide_resnet(50|101)_2": ResNet(),
    "efficientnet_(b[0-8]|l2)": _EFFICIENTNET,
    "tf_efficientnet_(b[0-8]|l2)|efficientnet_b[1-3]_pruned": _ported(_EFFICIENTNET),
    "tinynet_[a-e]": replace(_EFFICIENTNET, paper="Han and others, 2020"),
    "efficientnet_lite[0-4]": _LITE,
    "tf_efficientnet_lite[0-4]": _ported(_LITE),
    "efficientnet_(em|e[sl](_pruned)?)": _EDGE,
    "tf_efficientnet_e[sml]": _ported(_EDGE),
    "efficientnetv2_(m|l|xl)": _V2,
    "tf_efficientnetv2_(m|l|xl)": _ported(_V2),
    "efficientnetv2_(s|rw_[tsm])": _V2_SHORT,
    "tf_efficientnetv2_(s|b[0-3])": _ported(_V2_SHORT),
    "mobilenetv2_(035|050|075|100|140|110d|120d)": _MOBILENET_V2,
    "mobilenetv3_large_(075|100|150d)": _LARGE,
    "mobilenetv3_small_(050|075|100)": _SMALL,
    "mobilenetv3_rw": replace(
        _LARGE,
        stages_without_sums=(0, 6),
        squeeze_activation=_EFFICIENTNET.squeeze_activation,
        epsilon=TENSORFLOWS_EPSILON,
    ),
    "tf_mobilenetv3_large_(075|100)": _ported(_LARGE),
    "tf_mobilenetv3_small_(075|100)": _ported(_SMALL),
    "tf_mobilenetv3_large_minimal_100": _ported(replace(_LARGE, activation="relu")),
    "tf_mobilenetv3_small_minimal_100": _ported(replace(_SMALL, activation="relu")),
    "convnext_((atto|femto|pico|nano)(_ols)?|tiny(_hnf)?|small|base|large(_mlp)?|xlarge)": ConvNeXt(),
    "convnext_xxlarge": ConvNeXt(epsilon=1e-5),
    "convnextv2_(atto|femto|pico|nano|tiny|small|base|large|huge)": ConvNeXt("Woo and others, 2023"),
}

IMPORTABLE = (
    "resnet18, 26, 34, 50, 101 and 152, the wide ResNets, and the plain members of the families efficientnet, "
    "efficientnetv2, tinynet, mobilenetv2, mobilenetv3, convnext and convnextv2"
)

# Words in the names of nets that have attention.
_TRANSFORMER = re.compile(
    r"(?<!rep)vit|deit|beit|swin|(?<!conv)(?<!pool)former|dinov"
    r"|^(eva|cait|xcit|pit_|coat|nest_|pvt|tnt_|twins|volo|hiera|aimv2|clip|siglip)"
)


def family_of(architecture: str) -> Family | None:
    return next((family for names, family in _FAMILIES.items() if re.fullmatch(names, architecture)), None)


def is_transformer(architecture: str) -> bool:
    return bool(_TRANSFORMER.search(architecture))
