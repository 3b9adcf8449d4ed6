"""Writes checkpoints with the classes and layout of cuda-convnet's."""

import pickle
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np

CLASSES = ["OptionsParser", "Option", "OptionExpression", "OptionParser", "IntegerOptionParser", "RangeOptionParser"]


def old_checkpoint(version, model_state, given, defaults=None):
    """The bytes of a pickle; `given` and `defaults` map option names to values."""
    module = ModuleType("options" if version == 1 else "python_util.options")
    vars(module).update({name: type(name, (), {"__module__": module.__name__}) for name in CLASSES})

    def instance(class_name, **attributes):
        made = getattr(module, class_name)()
        vars(made).update(attributes)
        return made

    def option(name, value):
        parser = {int: module.IntegerOptionParser, list: module.RangeOptionParser}.get(type(value), module.OptionParser)
        default = instance("OptionExpression", expr="open('evaluated', 'w')")
        return instance(
            "Option", letter=name, desc=name, parser=parser, default=default, value=value, value_given=name in given
        )

    options = {name: option(name, value) for name, value in (given | (defaults or {})).items()}
    content = {"model_state": model_state, "op": instance("OptionsParser", options=options)}
    with mock.patch.dict(sys.modules, {module.__name__: module, "python_util": ModuleType("python_util")}):
        return pickle.dumps(content, protocol=2)


def write_old_checkpoint(version, side, **options):
    """A pool and an fc layer on crops of that side."""
    random, pooled = np.random.default_rng(1), 3 * ((side + 1) // 2) ** 2
    arrays = {"weights": [random.normal(0, 0.003, (pooled, 3)).astype(np.float32)], "biases": np.ones((1, 3), "f")}
    arrays |= {"weightsInc": [0 * arrays["weights"][0]], "biasesInc": 0 * arrays["biases"]}
    rates = {"epsW": [0.1], "epsB": 0.1, "momW": [0.9], "momB": 0.9}
    layers = [
        {"name": "data", "type": "data", "dataIdx": 0, "outputs": 3 * side * side},
        {"name": "labels", "type": "data", "dataIdx": 1, "outputs": 1},
        {"name": "pool", "type": "pool", "inputs": [0], "outputs": pooled, "channels": 3, "pool": "avg"},
        {"name": "out", "type": "fc", "inputs": [2], "outputs": 3, **arrays, **rates},
        {"name": "probs", "type": "softmax", "inputs": [3], "outputs": 3},
        {"name": "cost", "type": "cost.logreg", "inputs": [1, 4], "outputs": 0, "coeff": 1.0},
    ]
    layers[2] |= {"sizeX": 2, "stride": 2}
    if version == 2:
        names = [layer["name"] for layer in layers]
        for number, layer in enumerate(layers):
            layer |= {"id": number, "gpu": [0], "inputs": [names[index] for index in layer.get("inputs", [])]}
        layers = dict(zip(names, layers, strict=True))
    state = {"layers": layers, "epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": []}
    given = {"data_path": "data", "train_batch_range": [1, 2], "test_batch_range": [3, 4], **options}
    Path("old").write_bytes(old_checkpoint(version, state, given | {"layer_def": "gone", "layer_params": "gone"}))


OLD_RUNS = [
    (1, 8, {"dp_type": "cifar"}),
    (1, 6, {"dp_type": "cifar-cropped", "crop_border": 1}),
    (2, 5, {"dp_type": "cifar", "inner_size": 5, "scalar_mean": -1.0}),
]


def old_layers(version, weights):
    """Softmax regression, as that version of cuda-convnet stored it."""
    rate = 1e-5 if version == 1 else {"type": "const", "params": {"base": 1e-5}}
    arrays = {"weights": [weights], "weightsInc": [np.zeros_like(weights)]}
    arrays |= {key: np.zeros((1, 3), np.float32) for key in ("biases", "biasesInc")}
    rates = {"epsW": [rate], "epsB": rate, "momW": [0.0], "momB": 0.0, "wc": [0.0]}
    layers = [
        {"name": "data", "type": "data", "dataIdx": 0, "outputs": 192},
        {"name": "labels", "type": "data", "dataIdx": 1, "outputs": 1},
        {"name": "out", "type": "fc", "inputs": [0], "outputs": 3, **arrays, **rates},
        {"name": "probs", "type": "softmax", "inputs": [2], "outputs": 3},
        {"name": "logprob", "type": "cost.logreg", "inputs": [1, 3], "outputs": 0, "coeff": 1.0},
    ]
    if version == 1:
        return layers
    for number, layer in enumerate(layers):
        layer |= {"id": number, "inputs": [layers[source]["name"] for source in layer.get("inputs", [])]}
    return {layer["name"]: layer for layer in layers}
