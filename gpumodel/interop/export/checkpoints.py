"""From a checkpoint, ours or cuda-convnet's, to a model that can be exported."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpumodel.checkpoint import Checkpoint
from gpumodel.inference import TrainedNet
from gpumodel.inference.head import needed_for
from gpumodel.inference.pixelwise.answers import Answers
from gpumodel.inference.preprocessor import Preprocessor, served_shape
from gpumodel.interop.export.model import Exportable, ExportError, Input, InputType, Units, choose_outputs, state_inputs
from gpumodel.interop.export.photos import describe_photo, describe_tiles
from gpumodel.net import Net, Shape, for_testing
from providers.preprocessing import Preprocessing


def exportable_from(
    checkpoint: Checkpoint,
    outputs: Sequence[str] = (),
    input_type: InputType | None = None,
    data_path: Path | None = None,
    data_provider: str | None = None,
) -> Exportable:
    """Prepares a checkpoint for export. `data_path` and `data_provider` stand in for the stored options."""
    trained = TrainedNet(checkpoint, data_path, data_provider)
    whole = trained.net
    chosen = choose_outputs(whole, outputs)
    net = needed_for(whole, chosen.values())
    preprocessor, record, notes = Preprocessor(trained), trained.preprocessing, trained.notes

    inputs: dict[int | str, Input] = {
        matrix: Input(f"matrix{matrix}", served_shape(net, matrix)) for matrix in sorted(net.matrices)
    }
    if 0 in inputs and trained.lacks_mean and input_type != "float32":
        raise ExportError(f"{notes[0]} To export it as it is, give --input-type float32.")
    if 0 in inputs:
        inputs[0] = _first_input(preprocessor, input_type)
    for matrix, given in inputs.items():
        if given.name in chosen:  # in ONNX, inputs and outputs share their names
            inputs[matrix] = replace(given, name=f"{given.name}_input")
    inputs.update(state_inputs(net, chosen).items())
    units = _target_units(whole, chosen, record)
    arrays = for_testing(whole, trained.layers)
    recipe, mean = preprocessor.recipe, preprocessor.mean
    photo = describe_photo(recipe, Shape(*mean.shape)) if 0 in inputs and recipe and mean is not None else None
    if 0 in inputs and record.pixelwise:
        photo = describe_tiles(record.pixelwise, inputs[0].shape)
    if (views := trained.test_views) != "off":
        notes.append(
            f"The run's tests and `gpumodel predict` average over views (--tta {views}), and an export takes one. "
            "`gpumodel evaluate --tta off` gives its figures."
        )
    return Exportable(net, arrays, inputs, chosen, record.class_names, notes, units, photo)


def _target_units(net: Net, outputs: dict[str, str], record: Preprocessing) -> dict[str, Units]:
    """Gives the targets' scaling to each output that predicts them."""
    if (answers := Answers.of(net, record)) and not answers.task.reading:
        # The values that stand for 0 and for 1 give the terms and the factors.
        zero, one = answers.planes(np.repeat([[0], [1]], net.layers[answers.layer].outputs, axis=1).astype(np.float32))
        units = (one - zero).ravel().tolist(), zero.ravel().tolist()
        return {name: units for name, layer in outputs.items() if layer == answers.layer}
    squares = [name for name, cost in net.costs.items() if cost.function == "sum2"]
    if not (record.target_std and record.target_mean and squares):
        return {}
    predictions = choose_outputs(needed_for(net, squares))
    fitting = [layer for layer in predictions if net.layers[layer].outputs == len(record.target_std)]
    return {name: (record.target_std, record.target_mean) for name, layer in outputs.items() if layer in fitting}


def _first_input(preprocessor: Preprocessor, dtype: InputType | None) -> Input:
    """Describes matrix 0 in the shape that its batches give it, with all that is known of its preprocessing."""
    shape, mean = preprocessor.shape, preprocessor.mean
    dtype = dtype or ("uint8" if preprocessor.takes_pixels else "float32")
    if mean is None:
        return Input("images" if shape.pixels > 1 else "matrix0", shape, dtype)
    if preprocessor.takes_vectors:
        return Input("matrix0", Shape(shape.size), dtype, mean.reshape(-1, 1, 1), preprocessor.scale)
    return Input("images", shape, dtype, mean, preprocessor.scale)
