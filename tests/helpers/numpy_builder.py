"""The float64 builder, with the training forms too."""

import numpy as np

from gpumodel.net.float64 import Float64Builder, vector


class NumpyBuilder(Float64Builder):
    """Keeps the dropout masks that it draws, and the calls that it does not compute."""

    def __init__(self, state, matrices, training=False):
        super().__init__(state, matrices)
        self.training = training
        self.masks, self.costs = {}, {}
        self.random = np.random.default_rng(1)

    def statistics(self, x, mean, variance, frozen):
        if self.training and not frozen:
            return x.array.mean((0, 2, 3), keepdims=True), x.array.var((0, 2, 3), keepdims=True)
        return super().statistics(x, mean, variance, frozen)

    def dropout(self, x, keep, scale):
        self.masks[self.layer] = self.random.random(x.flat.shape) < keep
        return self.view(vector(x.flat * self.masks[self.layer] * scale), x.shape)

    def drop_cases(self, x, keep, scale):
        self.masks[self.layer] = (np.arange(len(x.flat)) % 3 != 1)[:, None]
        return self.view(vector(x.flat * self.masks[self.layer] * scale), x.shape)

    def cost(self, kind, targets, x, coeff, topk=1, positive_weight=1.0, **target_options):
        self.costs[self.layer] = {"kind": kind, "coeff": coeff, "topk": topk, "positive_weight": positive_weight}
        self.costs[self.layer] |= {"targets": targets and targets.flat, "x": x.flat}


def forward(net, state, matrices):
    """Each layer's test output, as (cases, outputs)."""
    return {name: value.flat for name, value in net.emit(NumpyBuilder(state, matrices)).items()}
