"""From a checkpoint, ours or cuda-convnet's, to a model that can be exported."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpumodel.checkpoint import Checkpoint
from gpumodel.interop.export.errors import ExportError
from gpumodel.interop.export.model import Exportable, Input, InputType, Units, choose_outputs, needed_for, state_inputs
from gpumodel.interop.export.photos import describe_photo
from gpumodel.interop.export.preprocessing import Preprocessing
from gpumodel.model.stored import stored_net
from gpumodel.net import Net, Shape, for_testing


def exportable_from(
    checkpoint: Checkpoint,
    outputs: Sequence[str] = (),
    input_type: InputType | None = None,
    data_path: Path | None = None,
    data_provider: str | None = None,
) -> Exportable:
    """`data_path` and `data_provider` stand in for the stored options. cuda-convnet's checkpoints need the data."""
    whole, state = stored_net(checkpoint)
    chosen = choose_outputs(whole, outputs)
    net = needed_for(whole, chosen.values())
    preprocessing = Preprocessing(checkpoint, whole, data_path, data_provider)

    inputs: dict[int | str, Input] = {matrix: _as_served(net, matrix) for matrix in sorted(net.matrices)}
    if 0 in inputs and preprocessing.lacks_mean and input_type != "float32":
        raise ExportError(f"{preprocessing.notes[0]} To export it as it is, give --input-type float32.")
    if 0 in inputs:
        inputs[0] = preprocessing.first_input(inputs[0], input_type)
    for matrix, given in inputs.items():
        if given.name in chosen:  # in ONNX, inputs and outputs share their names
            inputs[matrix] = replace(given, name=f"{given.name}_input")
    inputs.update(state_inputs(net, chosen).items())
    units = _target_units(whole, chosen, preprocessing.target_units)
    arrays = for_testing(whole, state)
    recipe = preprocessing.recipe if 0 in inputs else None
    photo = describe_photo(recipe, Shape(*preprocessing.record["crop_shape"])) if recipe else None
    notes = list(preprocessing.notes)
    if (views := preprocessing.test_views) != "off":
        notes.append(
            f"The run's tests and `gpumodel predict` average over views (--tta {views}), and an export takes one. "
            "`gpumodel evaluate --tta off` gives its figures."
        )
    return Exportable(net, arrays, inputs, chosen, preprocessing.class_names, notes, units, photo)


def _target_units(net: Net, outputs: dict[str, str], units: Units | None) -> dict[str, Units]:
    """For each output that predicts the targets."""
    squares = [name for name, cost in net.costs.items() if cost.function == "sum2"]
    if not units or not squares:
        return {}
    predictions = choose_outputs(needed_for(net, squares))
    fitting = [layer for layer in predictions if net.layers[layer].outputs == len(units[0])]
    return {name: units for name, layer in outputs.items() if layer in fitting}


def _as_served(net: Net, matrix: int) -> Input:
    width, shape = net.matrices[matrix], net.data.shapes.get(matrix)
    if shape is None or shape.size != width:
        shape = Shape(width)
    return Input("images" if matrix == 0 and shape.pixels > 1 else f"matrix{matrix}", shape)
