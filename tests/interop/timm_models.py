"""Small ResNets saved as timm saves them, and their forward pass in NumPy."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
NAMES = ["ant", "bee", "cat", "dog", "eel"]
DEPTHS = (2, 1, 3, 1)


def random_tensors(bottlenecks, classes=5):
    rng, tensors = np.random.default_rng(0), {}

    def add(conv, norm, filters, channels, size):
        tensors[f"{conv}.weight"] = rng.normal(0, 1 / (channels**0.5 * size), (filters, channels, size, size))
        for key, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{key}"] = centre + rng.uniform(-0.3, 0.3, filters)
        tensors[f"{norm}.num_batches_tracked"] = np.array(7)

    channels = 4
    add("conv1", "bn1", channels, 3, 7)
    for stage, depth in enumerate(DEPTHS, 1):
        width = 2 + 2 * stage
        convs = [(width, 1), (width, 3), (4 * width, 1)] if bottlenecks else [(width, 3), (width, 3)]
        for unit in (f"layer{stage}.{number}" for number in range(depth)):
            if channels != convs[-1][0]:
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", convs[-1][0], channels, 1)
            for number, (filters, size) in enumerate(convs, 1):
                add(f"{unit}.conv{number}", f"{unit}.bn{number}", filters, channels, size)
                channels = filters
    tensors |= {"fc.weight": rng.normal(0, 0.3, (classes, channels)), "fc.bias": rng.normal(0, 0.3, classes)}
    return {name: array.astype(np.float32) if array.ndim else array for name, array in tensors.items()}


def save_model(folder, tensors, preprocessing=(), **entries):
    settings = {"input_size": [3, 40, 40], "crop_pct": 0.9, "interpolation": "bicubic", "mean": MEAN, "std": STD}
    config = {"architecture": "resnet18", "label_names": NAMES, "pretrained_cfg": settings | dict(preprocessing)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | entries))
    save_file(tensors, folder / "model.safetensors")


def logits(tensors, pixels):
    """Of (cases, height, width, 3) values from 0 to 255."""

    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
        return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]

    def conv_norm(x, conv, norm, stride):
        filters = tensors[f"{conv}.weight"]
        y = np.einsum("nyxcij,fcij->nyxf", windows(x, filters.shape[-1], stride), filters)
        y = (y - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return y * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]

    x = windows(conv_norm((pixels / 255 - MEAN) / STD, "conv1", "bn1", 2).clip(0), 3, 2).max(axis=(4, 5))
    for stage, depth in enumerate(DEPTHS, 1):
        for number in range(depth):
            unit, stride = f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1
            strides = [1, stride, 1] if f"{unit}.conv3.weight" in tensors else [stride, 1]
            y = x
            for place, step in enumerate(strides, 1):
                y = conv_norm(y.clip(0), f"{unit}.conv{place}", f"{unit}.bn{place}", step)
            if f"{unit}.downsample.0.weight" in tensors:
                x = conv_norm(x, f"{unit}.downsample.0", f"{unit}.downsample.1", stride)
            x = (x + y).clip(0)
    return x.mean(axis=(1, 2)) @ tensors["fc.weight"].T + tensors["fc.bias"]


def pattern(height, width):
    """An image from whole numbers alone, so that it is the same everywhere."""
    y, x = np.mgrid[:height, :width]
    channels = [x * y // 40, (x // 23 + y // 17) % 2 * 150 + x // 3, ((x - 170) ** 2 + (y - 120) ** 2) // 30]
    return (np.dstack(channels) % 256).astype(np.uint8)
