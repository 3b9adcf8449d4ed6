"""Loads an export in its real runtime."""

import json
import shlex
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from gpumodel.commands import main
from providers import load_pickle
from tests.helpers.running import run

FILES = {"savedmodel": "model", "litert": "model.tflite", "onnx": "model.onnx"}
each_format = pytest.mark.parametrize("kind", FILES)


@dataclass
class Loaded:
    run: object  # from inputs by name to outputs by name
    description: dict


def require(kind):
    modules = {"savedmodel": ["tensorflow"], "litert": ["tensorflow", "ai_edge_litert"]}
    for module in modules.get(kind, ["onnx", "onnxruntime"]):
        pytest.importorskip(module)


def load(path):
    return {"": _savedmodel, ".tflite": _litert, ".onnx": _onnx}[path.suffix](path)


def _savedmodel(path):
    import tensorflow as tf

    model = tf.saved_model.load(str(path))

    def compute(**inputs):
        outputs = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    return Loaded(compute, json.loads((path / "assets.extra" / "gpumodel.json").read_text()))


def _litert(path):
    """This interpreter has no TensorFlow inside, so it runs built-in ops only."""
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as archive:
        return Loaded(Interpreter(str(path)).get_signature_runner(), json.loads(archive.read("gpumodel.json")))


def _onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def compute(**inputs):
        return dict(zip(names, session.run(names, inputs), strict=True))

    return Loaded(compute, json.loads(session.get_modelmeta().custom_metadata_map["gpumodel.json"]))


def export(line, capsys, status=0):
    """What `gpumodel export` printed."""
    capsys.readouterr()
    assert main(["export", *shlex.split(line)]) == status
    printed = capsys.readouterr()
    assert printed.err.count("Error: ") == status
    return printed.out + printed.err


def engine_features(line, layer="probs"):
    """What --write-features gives for the test batches of a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        run(f"{line} --precision fp32 --write-features {layer} --feature-path {folder}")
        return np.concatenate([load_pickle(path)["data"] for path in sorted(Path(folder).glob("data_batch_*"))])


def stored_images():
    """Those of the test range."""
    columns = np.hstack([load_pickle(f"data/data_batch_{number}")["data"] for number in (3, 4)])
    return np.ascontiguousarray(columns.reshape(3, 8, 8, -1).transpose(3, 1, 2, 0))


def assert_matches(got, expected):
    assert expected.std(axis=0).min() > 1e-3  # or else the preprocessing would not show
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4, strict=True)
