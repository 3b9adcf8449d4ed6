"""Layers as each version of cuda-convnet stored them."""

import numpy as np


def layer(kind, inputs, outputs, **keys):
    return {"type": kind, "inputs": inputs, "outputs": outputs, "neuron": "", "usesActs": True} | keys


def trained(weights, biases, rate, source=""):
    random = np.random.default_rng(weights)
    keys = {key: [random.standard_normal(weights, np.float32)] for key in ("weights", "weightsInc")}
    keys |= {key: random.standard_normal(biases, np.float32) for key in ("biases", "biasesInc")}
    keys |= {"weightSourceLayers": [source], "weightSourceMatrixIndices": [0 if source else -1]}
    return keys | {"epsW": [rate], "epsB": rate, "momW": [0.9], "momB": 0.5, "wc": [0.0], "initWFunc": "evil.run"}


def conv(rate, source="", **keys):
    sizes = {"channels": [4], "filters": 6, "groups": [2], "filterSize": [3], "padding": [-1], "stride": [1]}
    sizes |= {"modulesX": 4, "filterChannels": [2], "sharedBiases": True}
    return layer("conv", ["data"], 96, **sizes, **trained((18, 6), (6, 1), rate, source), **keys)


def version_1():
    conns = [list(np.array([3, 0, 2, 1]))]
    return {
        "data": {"type": "data", "dataIdx": 0, "outputs": 64, "dropout": 0.0},
        "c": conv(1e-5, randSparse=[True], filterConns=conns, neuron="tanh[2,3]", partialSum=0),
        "c_neuron": layer("neuron", ["c"], 96, neuron={"type": "tanh", "params": {"b": 3.0, "a": 2.0}}, dropout=0.25),
        "n": layer("rnorm", ["c_neuron"], 96, channels=6, size=3, scale=0.3 / 9, pow=0.5),
        "e": layer("eltsum", ["n", "c_neuron"], 96, coeffs=[1.0, -2.0]),
        "cost": layer("cost.sum2", ["e"], 0, coeff=1.0),
    }


def version_2():
    rate = {"type": "dexp", "params": {"numSteps": 3.0, "base": 0.1, "tgtFactor": 10.0}}
    layers = {
        "data": {"type": "data", "dataIdx": 0, "outputs": 64, "start": 0, "end": 64, "gpu": [-1]},
        "labels": {"type": "data", "dataIdx": 1, "outputs": 1, "start": 0, "end": 1, "gpu": [-1]},
        "z": conv(rate, neuron="relu", gpu=[0, 1]),
        "a": conv(rate, "z", gpu=[0, 1]),
        "j": layer("concat", ["z_neuron", "a"], 192, gpu=[0, 1]),
        "m": layer("cmpool", ["j"], 96, channels=12, pool="max", size=2, stride=2, start=0, outputChannels=6),
        "s": layer("sfc", ["m"], 6, parts=2, gpu=[1], **trained((96, 3), (1, 6), rate)),
        "p": layer("softmax", ["s"], 6),
        "child": layer("cost.logreg", ["labels", "p"], 0, coeff=1.0, topk=1, children=[]),
        "cost": layer("cost.logreg", ["labels", "p"], 0, coeff=2.0, topk=3, children=["child"]),
        "z_neuron": layer("neuron", ["z"], 96, neuron={"type": "relu", "params": {}}, src_layer="z"),
    }
    return dict(sorted((name, keys | {"id": number}) for number, (name, keys) in enumerate(layers.items())))
