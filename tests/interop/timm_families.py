"""Tiny members of timm's other families. A forward pass in NumPy draws each tensor when it first needs it."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.interop.timm_models import MEAN, NAMES, STD


def logistic(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * logistic(x)


def relu(x):
    return x.clip(0)


def hard_sigmoid(x):
    return (x + 3).clip(0, 6) / 6


def hard_swish(x):
    return x * hard_sigmoid(x)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def pooled(x):
    return x.mean((1, 2), keepdims=True)


class Modules:
    """PyTorch's modules, on (cases, height, width, channels)."""

    def __init__(self, tensors=None, same=False):
        self.tensors, self.same = {} if tensors is None else tensors, same
        self.random = np.random.default_rng(0)

    def tensor(self, name, shape, centre=0.0, spread=0.3):
        drawn = centre + self.random.uniform(-spread, spread, shape)
        return self.tensors.setdefault(name, drawn.astype(np.float32))

    def conv(self, x, name, filters=None, size=1, stride=1, bias=False, padded=True):
        """It is depthwise unless `filters` is given."""
        depth = x.shape[-1] if filters else 1
        weights = self.tensor(f"{name}.weight", (filters or x.shape[-1], depth, size, size), 0, 2.8 / size / depth**0.5)
        margins = [(size // 2 * padded,) * 2] * 2
        if self.same:
            totals = [max(0, size - (side % stride or stride)) for side in x.shape[1:3]]
            margins = [(total // 2, total - total // 2) for total in totals]
        windows = sliding_window_view(np.pad(x, [(0, 0), *margins, (0, 0)]), (size, size), axis=(1, 2))
        y = np.einsum("nyxcij,fcij->nyxf" if filters else "nyxcij,cdij->nyxc", windows[:, ::stride, ::stride], weights)
        return y + self.tensor(f"{name}.bias", len(weights)) if bias else y

    def linear(self, x, name, outputs):
        weights = self.tensor(f"{name}.weight", (outputs, x.shape[-1]), 0, 2 / x.shape[-1] ** 0.5)
        return x @ weights.T + self.tensor(f"{name}.bias", outputs)

    def affine(self, x, name):
        return x * self.tensor(f"{name}.weight", x.shape[-1], 1) + self.tensor(f"{name}.bias", x.shape[-1])

    def batch_norm(self, x, name):
        self.tensors.setdefault(f"{name}.num_batches_tracked", np.array(0))
        variance = self.tensor(f"{name}.running_var", x.shape[-1], 1) + (1e-3 if self.same else 1e-5)
        return self.affine((x - self.tensor(f"{name}.running_mean", x.shape[-1])) / np.sqrt(variance), name)

    def layer_norm(self, x, name):
        return self.affine((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6), name)


def _unit(m, x, name, kind, filters, size, stride, width, act, excite):
    def normed(y, number):
        return m.batch_norm(y, f"{name}.bn{number}")

    if kind == "plain":
        y = act(normed(m.conv(x, f"{name}.conv", filters, size, stride), 1))
    elif kind == "fused":
        y = act(normed(m.conv(x, f"{name}.conv_exp", width, size, stride), 1))
        y = normed(m.conv(y, f"{name}.conv_pwl", filters), 2)
    elif kind == "separable":
        y = excite(act(normed(m.conv(x, f"{name}.conv_dw", None, size, stride), 1)))
        y = normed(m.conv(y, f"{name}.conv_pw", filters), 2)
    else:
        y = act(normed(m.conv(x, f"{name}.conv_pw", width), 1))
        y = excite(act(normed(m.conv(y, f"{name}.conv_dw", None, size, stride), 2)))
        y = normed(m.conv(y, f"{name}.conv_pwl", filters), 3)
    ends_a_mobilenet = kind == "plain" and size == 1
    return x + y if y.shape == x.shape and stride == 1 and not ends_a_mobilenet else y


def _excited(m, name, act, gate, x):
    squeezed = act(m.conv(pooled(x), f"{name}.conv_reduce", 3, bias=True))
    return x * gate(m.conv(squeezed, f"{name}.conv_expand", x.shape[-1], bias=True))


def mobile(m, x, stages, is_v3=False, relu_stages=0):
    """A stage is its kind, filters, filter size, stride, each unit's width, and whether it has squeeze-and-excite."""
    act = hard_swish if is_v3 else silu
    x = act(m.batch_norm(m.conv(x, "conv_stem", 4, 3, 2), "bn1"))
    for stage, (kind, filters, size, stride, widths, excites) in enumerate(stages):
        for number, width in enumerate(widths):
            name, own = f"blocks.{stage}.{number}", relu if stage < relu_stages else act
            excite = partial(_excited, m, f"{name}.se", *((relu, hard_sigmoid) if is_v3 else (silu, logistic)))
            x = _unit(
                m, x, name, kind, filters, size, 1 if number else stride, width, own, excite if excites else np.copy
            )
    if is_v3:
        x = act(m.conv(pooled(x), "conv_head", 11, bias=True))
    else:
        x = pooled(act(m.batch_norm(m.conv(x, "conv_head", 11), "bn2")))
    return m.linear(x, "classifier", len(NAMES))


def convnext(m, x, as_matrices=False, is_v2=False, overlaps=False, norms_first=False):
    if overlaps:
        x = m.layer_norm(m.conv(m.conv(x, "stem.0", 3, 3, 2, True), "stem.1", 6, 3, 2, True), "stem.2")
    else:
        x = m.layer_norm(m.conv(x, "stem.0", 6, 4, 4, True, padded=False), "stem.1")
    product = m.linear if as_matrices else partial(m.conv, bias=True)
    for stage, (filters, depth) in enumerate([(6, 1), (7, 2), (8, 3), (9, 1)]):
        if stage:
            name = f"stages.{stage}.downsample"
            x = m.conv(m.layer_norm(x, f"{name}.0"), f"{name}.1", filters, 2, 2, True, padded=False)
        for name in (f"stages.{stage}.blocks.{number}" for number in range(depth)):
            y = m.layer_norm(m.conv(x, f"{name}.conv_dw", None, 7, bias=True), f"{name}.norm")
            y = gelu(product(y, f"{name}.mlp.fc1", 4 * filters))
            if is_v2:
                norms = np.sqrt((y * y).sum((1, 2), keepdims=True))
                y = y + m.affine(y * norms / (norms.mean(-1, keepdims=True) + 1e-6), f"{name}.mlp.grn")
            x = x + product(y, f"{name}.mlp.fc2", filters) * (1 if is_v2 else m.tensor(f"{name}.gamma", filters, 0.5))
    x = pooled(m.layer_norm(x, "norm_pre")) if norms_first else m.layer_norm(pooled(x), "head.norm")
    return m.linear(x, "head.fc", len(NAMES))


_LAST = [("inverted", 7, 3, 2, [9], True), ("inverted", 8, 5, 1, [9, 9], True), ("inverted", 9, 5, 2, [12], True)]
_B0 = [("separable", 4, 3, 1, [0, 0], True), ("inverted", 5, 3, 2, [8, 9, 9], True), ("inverted", 6, 5, 2, [8], True)]
_V2 = [("plain", 4, 3, 1, [0], False), ("fused", 5, 3, 2, [8, 9], False), ("fused", 6, 3, 2, [8], False), *_LAST]
_SMALL = [
    ("separable", 4, 3, 2, [0], True),
    ("inverted", 5, 3, 2, [8, 9, 10], False),
    *_LAST,
    ("plain", 12, 1, 1, [0, 0], False),
]
_LARGE = [("separable", 4, 3, 1, [0], False), _SMALL[1], _B0[2], *_SMALL[2:]]

FORWARDS = {
    "efficientnet_b0": partial(mobile, stages=[*_B0, *_LAST, ("inverted", 10, 3, 1, [12], True)]),
    "tf_efficientnetv2_s": partial(mobile, stages=_V2),
    "mobilenetv3_small_100": partial(mobile, stages=_SMALL, is_v3=True, relu_stages=2),
    "mobilenetv3_large_100": partial(mobile, stages=_LARGE, is_v3=True, relu_stages=3),
    "convnext_atto_ols": partial(convnext, overlaps=True),
    "convnext_tiny_hnf": partial(convnext, norms_first=True),
    "convnextv2_tiny": partial(convnext, as_matrices=True, is_v2=True),
}


def tensors_and_logits(architecture, pixels, tensors=None):
    modules = Modules(tensors, same=architecture.startswith("tf_"))
    logits = FORWARDS[architecture](modules, (pixels / 255 - MEAN) / STD)
    return modules.tensors, logits[:, 0, 0]
