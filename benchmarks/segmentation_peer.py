"""The default U-Net for masks in PyTorch, in bf16 where the processor has it.

benchmarks/segmentation.py runs this in the peers' environment, and sends it pickled requests.
"""

import math
import pickle
import sys
import time
from collections.abc import Iterator
from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional

IGNORED, WARMUP = 255, 0.05
STRIDES = 8, 4, 2, 1
HAS_BF16 = torch.cpu._is_avx512_bf16_supported()


def convs(channels: int, filters: int, twice: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for number in range(1, 2 + twice):
        layers.add_module(f"conv{number}", nn.Conv2d(channels, channels := filters, 3, padding=1, bias=False))
        layers.add_module(f"norm{number}", nn.BatchNorm2d(filters))
        layers.add_module(f"relu{number}", nn.ReLU(inplace=True))
    return layers


class Rise(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, skip_channels: int, filters: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(channels, filters, 1, bias=False)
        self.mix = convs(filters + skip_channels, filters, twice=filters > 16)

    def forward(self, x: Any, skip: Any) -> Any:
        return self.mix(torch.cat([functional.interpolate(self.narrow(x), skip.shape[2:], mode="bilinear"), skip], 1))


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18", features_only=True, out_indices=(0, 1, 2, 3))
        widths = [256, 128, 64, 32, 16 if classes <= 8 else 32]
        rises = map(Rise, widths, (128, 64, 64, 16), widths[1:])
        ends = {"detail": convs(channels, 16, twice=False), "scores": nn.Conv2d(widths[-1], classes, 1)}
        self.decoder = nn.ModuleDict(dict(zip(map(str, STRIDES), rises, strict=True)) | ends)

    def forward(self, pixels: Any, layout: Any) -> Any:
        colours = pixels.expand(-1, 3, -1, -1).contiguous(memory_format=layout)
        skips = [self.decoder["detail"](pixels), *self.encoder(colours)]
        x = skips.pop()
        for stride in STRIDES:
            x = self.decoder[str(stride)](x, skips.pop())
        return self.decoder["scores"](x)

    def weighted_layers(self) -> Iterator[tuple[str, Any]]:
        """Under gpumodel's names."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                yield (
                    name.removeprefix("encoder.")
                    .replace("downsample.0", "projection")
                    .replace("downsample.1", "shortcut"),
                    layer,
                )


def objective(scores: Any, masks: Any) -> Any:
    """`cost.pixels` and `cost.dice`."""
    counts = (masks != IGNORED)[:, None]
    marks = masks[:, None] == torch.arange(scores.shape[1]).view(-1, 1, 1)
    logs = scores.log_softmax(dim=1)
    entropy = -(logs * marks).sum((1, 2, 3)) / counts.sum((1, 2, 3)).clamp(min=1)
    chances, actual = logs.exp(), marks.sum((2, 3))
    dice = (2 * (chances * marks).sum((2, 3)) + 1) / ((chances * counts).sum((2, 3)) + actual + 1)
    return (entropy + ((1 - dice) * (actual > 0)).sum(1) / (actual > 0).sum(1).clamp(min=1)).mean()


def rate_share(progress: float) -> float:
    return progress / WARMUP if progress < WARMUP else (1 + math.cos(math.pi * (progress - WARMUP) / (1 - WARMUP))) / 2


class Trainer:
    def build(
        self, form: str, arrays: dict[str, Any], rates: dict[str, float], channels: int, classes: int, minibatch: int
    ) -> None:
        self.net, self.minibatch = UNet(channels, classes), minibatch
        layers = dict(self.net.weighted_layers())
        assert layers.keys() == arrays.keys(), "This is not the default net."
        for name, layer in layers.items():
            for key, tensor in self._tensors(layer).items():
                values = arrays[name][key][0] if key == "weights" else arrays[name][key]
                tensor.data.copy_(torch.tensor(values.T).reshape(tensor.shape))
        self.layout = torch.contiguous_format if form == "channels first" else torch.channels_last
        self.net.to(memory_format=self.layout)
        self.step_loss = torch.compile(self._loss) if form == "compiled" else self._loss
        groups = [
            {"params": [p for name in layers if rates[name] == rate for p in layers[name].parameters()], "base": rate}
            for rate in set(rates.values())
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=0, fused=True)

    @staticmethod
    def _tensors(layer: Any) -> dict[str, Any]:
        names = {"weights": "weight", "biases": "bias", "mean": "running_mean", "variance": "running_var"}
        return {key: tensor for key, name in names.items() if (tensor := getattr(layer, name, None)) is not None}

    def _loss(self, pixels: Any, masks: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
            scores = self.net(pixels, self.layout)
        return objective(scores.to(torch.float32, memory_format=torch.contiguous_format), masks)

    def train(self, images: Any, masks: Any, progress: float, span: float) -> float:
        """Gives the seconds that the steps took."""
        patches = torch.tensor(images).contiguous(memory_format=self.layout).split(self.minibatch)
        labels, started = torch.tensor(masks).split(self.minibatch), time.perf_counter()
        for step, (x, y) in enumerate(zip(patches, labels, strict=True)):
            for group in self.optimiser.param_groups:
                group["lr"] = group["base"] * rate_share(progress + span * step / len(patches))
            self.optimiser.zero_grad()
            self.step_loss(x, y).backward()
            self.optimiser.step()
        return time.perf_counter() - started

    def weights(self) -> dict[str, Any]:
        arrays = {}
        for name, layer in self.net.weighted_layers():
            own = {
                key: tensor.detach().reshape(len(tensor), -1).numpy() for key, tensor in self._tensors(layer).items()
            }
            arrays[name] = own | {
                "weights": [own["weights"].T.copy() if isinstance(layer, nn.Conv2d) else own["weights"]]
            }
        return arrays


def main() -> None:
    trainer = Trainer()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        method, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(trainer, method)(*arguments), sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
