"""timm's names for the tensors of an imported net. The layers' own names tell them, so they outlast fine-tuning."""

import re
from dataclasses import dataclass, field

from gpumodel.interop.timm.convnext import ConvNeXt
from gpumodel.interop.timm.efficientnet import EfficientNet
from gpumodel.interop.timm.resnet import ResNet
from gpumodel.interop.torch_layouts import TensorPlace, tensor_places
from gpumodel.net import Net
from gpumodel.net.layers.dense import FullyConnected


@dataclass(frozen=True)
class _Naming:
    landmarks: str  # the layers that mark a net as one of these
    classifier: str
    renamed: dict[str, str] = field(default_factory=dict)  # from a pattern in our tensor's name to theirs
    matrices: str = "(?!)"  # 1x1 convolutions that are linear layers there

    def fits(self, net: Net) -> bool:
        return all(any(re.fullmatch(mark, name) for name in net.trainable) for mark in self.landmarks.split())


_NAMINGS = (
    _Naming(
        r"conv1 bn1 layer1\.0\.conv1 layer4\.0\.conv1",
        ResNet.classifier,
        {r"\.projection\.": ".downsample.0.", r"\.shortcut\.": ".downsample.1."},
    ),
    _Naming(r"conv_stem bn1 blocks\.0\.0\.bn1", EfficientNet.classifier),
    _Naming(
        r"stem\.0 stages\.0\.blocks\.0\.conv_dw",
        ConvNeXt.classifier,
        {r"\.gamma\.weight$": ".gamma", r"\.mlp\.conv": ".mlp.fc"},
        matrices=r"\.mlp\.fc[12]\.weight$",
    ),
)


def timm_places(net: Net) -> dict[str, TensorPlace] | None:
    """Where each of timm's tensors lies in the net; None if it is not one of timm's."""
    naming = next((naming for naming in _NAMINGS if naming.fits(net)), None)
    if naming is None:
        return None
    ours, places, classifier = tensor_places(net), {}, _classifier(net)
    for name, place in ours.items():
        if re.search(naming.matrices, name) and place.shape[2:] == (1, 1):
            place = place.as_matrix()
        if place.layer.name == classifier:
            name = naming.classifier + name.removeprefix(place.layer.name)
        for pattern, theirs in naming.renamed.items():
            name = re.sub(pattern, theirs, name)
        places[name] = place
    return places if len(places) == len(ours) else None  # an added layer may have taken one of their names


def _classifier(net: Net) -> str | None:
    """`fc`, or whatever took its place."""
    last = [*net.trainable.values()][-1]
    return "fc" if "fc" in net.trainable else last.name if isinstance(last, FullyConnected) else None
