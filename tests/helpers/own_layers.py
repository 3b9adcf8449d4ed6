"""Layers as a user writes them, which between them take every kind of step."""

import numpy as np

from gpumodel.custom import Cost, Layer, Weight


class Arithmetic(Layer):
    shift: float

    def forward(self, x):
        ratio = (2 - x) / (1 + x**2) + np.array([1.0, 0, -2]) * x.abs().sqrt().minimum(0.8) + 3 / (x.exp() + self.shift)
        return ratio.maximum(x.tanh()) - (x >= 0.2) * x.neuron("lrelu[0.1]") ** 3


def arithmetic(x):
    x = x.reshape(len(x), 3, -1)
    ratio = (2 - x) / (1 + x**2) + np.array([[1], [0], [-2]]) * np.minimum(abs(x) ** 0.5, 0.8) + 3 / (np.exp(x) + 2)
    return (np.maximum(ratio, np.tanh(x)) - (x >= 0.2) * x**3).reshape(len(x), -1)


class Axes(Layer):
    def forward(self, x):
        centred = x - x.mean("pixels") * x.sum("channels") + x.mean()
        return (centred[:, 1:, ::2] - x[-1, :-1, ::2]).concat(x.softmax()[0, 1:, ::2]).reshape(16, 2, 2)


def axes(x):
    x = x.reshape(-1, 3, 5, 7)
    centred = x - x.mean((2, 3), keepdims=True) * x.sum(1, keepdims=True) + x.mean((1, 2, 3), keepdims=True)
    shares = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return np.hstack([centred[:, :, 1:, ::2] - x[:, -1:, :-1, ::2], shares[:, :1, 1:, ::2]]).reshape(len(x), -1)


class Learning(Layer):
    def weights(self, x, other):
        matrices = {"squeeze": Weight(x.channels, 2, spread=0.5), "mix": Weight(x.channels, 2, spread=0.5)}
        return {**matrices, "gain": Weight(1, start=0.3), "bias": Weight(2, spread=0.5)}

    def forward(self, x, other, squeeze, mix, gain, bias):
        return (x @ mix + bias) * (other.mean("pixels") @ squeeze).logistic() * gain.exp() + other.detach().mean()


class Picked(Cost):
    def forward(self, labels, probs):
        marks = labels.one_hot(probs, ignore=3)
        return -(marks * probs.log()).sum("channels").mean(), (marks * probs).sum()
