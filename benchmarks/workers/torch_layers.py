"""A net of benchmarks/nets as a module of PyTorch's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workers.layers import Layer


class Local(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.weight = nn.Parameter(torch.randn(layer.side**2, layer.fan_in, layer.channels) * layer.fan_in**-0.5)
        self.bias = nn.Parameter(torch.zeros(layer.side**2, 1, layer.channels))

    def forward(self, x: Tensor) -> Tensor:
        size, side = self.layer.size, self.layer.side
        x = functional.pad(x, self.layer.padding * 2).permute(2, 3, 0, 1)
        patches = torch.cat([x[i : i + side, j : j + side] for i in range(size) for j in range(size)], dim=3)
        y = torch.baddbmm(self.bias, patches.flatten(0, 1), self.weight)
        return y.unflatten(0, (side, side)).permute(2, 3, 0, 1)


class Net(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers = layers
        self.parts = nn.ModuleDict()
        for layer in layers:
            if layer.type == "conv":
                window = layer.size, layer.stride, layer.padding[0]
                self.parts[layer.name] = nn.Conv2d(layer.in_channels, layer.channels, *window, bias=layer.has_bias)
            elif layer.type == "local":
                self.parts[layer.name] = Local(layer)
            elif layer.type == "fc":
                self.parts[layer.name] = nn.Linear(layer.fan_in, layer.channels)
            elif layer.type == "batchnorm":
                self.parts[layer.name] = nn.BatchNorm2d(layer.channels)

    def forward(self, images: Tensor) -> Tensor:
        outputs = {"data": images}
        for layer in self.layers:
            y = self.apply_layer(layer, [outputs[name] for name in layer.inputs])
            outputs[layer.name] = functional.relu(y) if layer.relu else y
        return outputs[self.layers[-1].name]

    def apply_layer(self, layer: Layer, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        if layer.type == "pool":
            pool = functional.max_pool2d if layer.keys["pool"] == "max" else functional.avg_pool2d
            return pool(x, layer.size, layer.stride, ceil_mode=True)
        if layer.type == "cmrnorm":
            k, a, p = layer.norm
            squares = functional.pad(x * x, (0, 0, 0, 0, layer.size // 2, layer.size // 2))
            total = sum(squares[:, i : i + layer.channels] for i in range(layer.size))
            return (x * (k + a * total) ** -p).to(x.dtype)
        if layer.type == "eltsum":
            return x + inputs[1]
        if layer.type == "dropout2":
            return functional.dropout(x)
        if layer.type == "fc" and x.dim() == 4:
            x = x.permute(0, 2, 3, 1).flatten(1)
        if layer.type == "conv" and (overhang := layer.padding[1] - layer.padding[0]):
            x = functional.pad(x, (0, overhang, 0, overhang))
        return self.parts[layer.name](x)
