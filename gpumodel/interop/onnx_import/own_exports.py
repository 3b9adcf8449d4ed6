"""What one of our own exports knows besides its net: class names, preprocessing and the units of its targets."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from gpumodel.interop.export.model import DESCRIPTION_FILE, DESCRIPTION_VERSION
from gpumodel.interop.export.photos import TILES, recipe_of_photo
from gpumodel.interop.onnx_import.graph import Graph
from gpumodel.interop.onnx_import.ports import Answer, ImageInput
from gpumodel.interop.onnx_import.source import Unfit
from gpumodel.net import Shape
from providers.normalisation import Normalisation
from providers.preprocessing import Preprocessing
from providers.tasks import REGRESSION


@dataclass(frozen=True)
class Ends:
    """Where the net begins and ends in a graph, and the record of what lies outside it."""

    start: str
    image: Shape
    answer: Answer
    record: Preprocessing


def own_description(model: ModelProto) -> dict[str, Any] | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == DESCRIPTION_FILE), None)
    description = None if text is None else dict(json.loads(text))
    if description is not None and description.get("version") != DESCRIPTION_VERSION:
        raise Unfit(f"has a {DESCRIPTION_FILE} of a format that this release does not read. Upgrade gpumodel.")
    if description and (description.get("photo") or {}).get("fit") == TILES:
        raise Unfit("predicts each pixel, and only a net with one answer is imported. Use its run's checkpoint.")
    return description


def own_ends(graph: Graph, given: ImageInput, description: dict[str, Any], ends: Ends) -> Ends:
    """Moves the steps that an export has built in back into the record."""
    ends = replace(ends, record=replace(ends.record, class_names=list(map(str, description["class_names"]))))
    if given.rank == 4 and description["inputs"][given.name]["preprocessed"]:
        ends = _with_preprocessing(graph, given, description.get("photo"), ends)
    # A classifier's export ends in its probabilities.
    return ends if ends.answer.last_operator else _as_regression(graph, ends)


def _with_preprocessing(graph: Graph, given: ImageInput, photo: dict[str, Any] | None, ends: Ends) -> Ends:
    """Follows the crop to the mean, and to the factors that a normalisation adds."""
    tensor = given.name
    while step := graph.only_reader(tensor, "Cast", "Transpose", "Slice"):
        tensor = step.output
    [centring] = graph.readers[tensor]
    tensor, mean, normalisation = centring.output, graph.operand(centring, 1), None
    scaling = graph.only_reader(tensor, "Mul")
    if scaling and (factors := graph.constants.get(scaling.inputs[1])) is not None and factors.shape == mean.shape:
        tensor, deviations = scaling.output, 1 / factors[:, 0, 0].astype(float)
        normalisation = Normalisation.from_description({"mean": mean[:, 0, 0], "std": deviations})
    record = replace(
        ends.record,
        stored_shape=[given.shape.channels, given.shape.height, given.shape.width],
        crop_shape=list(mean.shape),
        mean=np.array(mean),
        offset=0.0,
        normalisation=normalisation,
        pixel_type="uint8" if photo or given.dtype == TensorProto.UINT8 else "float32",
        recipe=recipe_of_photo(photo) if photo else None,
        views=0,
        served_as_stored=None,
    )
    return Ends(tensor, Shape(*mean.shape), ends.answer, record)


def _as_regression(graph: Graph, ends: Ends) -> Ends:
    """Scaled targets are scaled back by a division and a subtraction, after the last reshape."""
    scores, record = ends.answer.scores, ends.record
    shift = graph.writers[graph.writers[scores].inputs[0]]
    if shift.operator == "Sub" and (scaling := graph.writers[shift.inputs[0]]).operator == "Div":
        scores = scaling.inputs[0]
        mean, std = -graph.operand(shift, 1).astype(float), 1 / graph.operand(scaling, 1).astype(float)
        record = replace(record, target_mean=mean.tolist(), target_std=std.tolist())
    return replace(ends, answer=Answer(scores, REGRESSION, None), record=record)
