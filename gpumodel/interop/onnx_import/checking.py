"""Holds an imported folder against the model that it came from, as ONNX Runtime runs that."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from gpumodel.checkpoint import load_for_use
from gpumodel.inference.model import InferenceModel
from gpumodel.inference.trained import TrainedNet
from gpumodel.interop.onnx_import.graph import Values, run_model
from gpumodel.interop.onnx_import.ports import ImageInput
from gpumodel.interop.onnx_import.source import Unfit
from providers.normalisation import Normalisation

TOLERANCE = 1e-3  # of the largest score
CASES = 2  # one would not show a model that mixes its cases
BRIGHTNESSES = 1, 1 / 8, 1 / 64
NUDGE = 1e-6  # a few times the rounding of float32


def cut_down(model: ModelProto, nodes: Sequence[NodeProto], given: ImageInput, scores: str) -> None:
    """Leaves the model only what leads to the scores, which show differences that probabilities hide."""
    graph = model.graph
    kept, [image] = list(nodes), [port for port in graph.input if port.name == given.name]
    for field, items in ("node", kept), ("input", [image]), ("output", [helper.make_empty_tensor_value_info(scores)]):
        graph.ClearField(field)
        getattr(graph, field).extend(items)
    graph.ClearField("value_info")
    model.ir_version = min(max(model.ir_version, 4), 10)  # before 4, weights were inputs too; no operator needs 11


def largest_difference(
    model: ModelProto, given: ImageInput, folder: Path, layer: str, takes_pixels: bool, outside: Normalisation | None
) -> float:
    """Gives it as a share of the largest score, and refuses too large a one. The model expects `outside` done."""
    shape, random = given.shape, np.random.default_rng(0)
    sides = given.batch or CASES, shape.channels, shape.height, shape.width
    ours = InferenceModel(TrainedNet(load_for_use(folder)), {"device": "cpu", "precision": "fp32"})
    for brightness in BRIGHTNESSES:
        if takes_pixels:
            images: Values = random.integers(int(256 * brightness), size=sides, dtype=np.uint8)
        else:
            images = brightness * random.standard_normal(sides, np.float32)
        values = images
        if outside:
            values = (images - outside.mean_image(shape.height, shape.width)) * outside.scale[:, None, None]
        wanted = _their_scores(model, given, values)
        found = ours.features(images[:CASES].transpose(0, 2, 3, 1), ours.net.inline_neurons.get(layer, layer))
        if (difference := _difference(found, wanted)) <= TOLERANCE:
            return difference
        # Noise can drive a net so far from its range that rounding decides its scores. That proves nothing.
        nudged = values * (1 + NUDGE * random.standard_normal(sides))
        if (
            given.dtype == TensorProto.UINT8
            or _difference(_their_scores(model, given, nudged), wanted) < TOLERANCE / 10
        ):
            break
    raise Unfit(
        f"was not imported: on random images, our layers' scores differ from ONNX Runtime's by {difference:.1e} of "
        f"the largest, and {TOLERANCE:g} is allowed. Export it in evaluation mode, or with another opset."
    )


def _their_scores(model: ModelProto, given: ImageInput, images: Values) -> Values:
    feed = np.ascontiguousarray(given.arranged(images), helper.tensor_dtype_to_np_dtype(given.dtype))
    [scores] = run_model(model, {given.name: feed}, [model.graph.output[0].name])
    if scores.size % len(images):
        raise Unfit("does not give scores for each image of a batch. Give a classifier.")
    return scores.reshape(len(images), -1)[:CASES]


def _difference(found: Values, wanted: Values) -> float:
    if found.shape != wanted.shape:
        return math.inf
    with np.errstate(all="ignore"):
        return float(np.abs(found - wanted).max() / np.maximum(np.abs(wanted).max(), np.finfo(np.float32).tiny))
