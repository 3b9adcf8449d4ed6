"""From an ONNX file to a folder that every command takes as a run's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from gpumodel.errors import UserError
from gpumodel.interop.imported import ModelImportError, OnnxChoices, write_checkpoint, write_layer_files
from gpumodel.interop.onnx_import import checking, layer_files
from gpumodel.interop.onnx_import.graph import Graph
from gpumodel.interop.onnx_import.names import final_names
from gpumodel.interop.onnx_import.operators import needed_nodes, refuse_what_we_lack
from gpumodel.interop.onnx_import.own_exports import Ends, own_description, own_ends
from gpumodel.interop.onnx_import.own_layers import rebuild_layers
from gpumodel.interop.onnx_import.ports import ImageInput, find_answer, image_input
from gpumodel.interop.onnx_import.sketch import Draft, Inexpressible, Sketch, View
from gpumodel.interop.onnx_import.source import Unfit, choose_output, read_model
from gpumodel.interop.onnx_import.tidying import line_of, tidied
from gpumodel.interop.onnx_import.translation import Translation
from gpumodel.net.errors import LayerParsingError, quoted
from gpumodel.options import OptionsParser
from gpumodel.text import one_line
from providers.normalisation import Normalisation
from providers.preprocessing import Preprocessing
from providers.recipe import Recipe
from providers.sides import picture_size_text
from providers.tasks import CLASSES, LABELS, REGRESSION

FACTOR_FOR_PIXELS = 0.05  # a net whose first layer shrinks its input this much takes 0 to 255
_NOUNS = {CLASSES: "classes", LABELS: "labels", REGRESSION: "targets"}


def write_model(path: Path, folder: Path, op: OptionsParser, choices: OnnxChoices) -> list[str]:
    """Writes the layer files, and a checkpoint with these options. Says what the model is, and then any notes."""
    try:
        return _write_model(path, folder, op, choices)
    except Unfit as error:
        raise ModelImportError(f"{path} {error}") from error
    except Inexpressible as error:
        raise ModelImportError(f"{path} cannot be imported: a layer {error}. Export a model without it.") from error
    except LayerParsingError as error:
        problem = str(error).replace(f"{folder}/", "")
        raise ModelImportError(f"{path} cannot be imported, since its layers are not valid ({problem}).") from error
    except (UserError, OSError):
        raise
    except Exception as error:  # any field of a damaged file may have any type or value
        problem = one_line(f"{type(error).__name__}: {error}", 200)
        raise ModelImportError(f"{path} is damaged, or no valid ONNX model ({problem}). Export it again.") from error


def _write_model(path: Path, folder: Path, op: OptionsParser, choices: OnnxChoices) -> list[str]:
    model = read_model(path)
    output = choose_output(model, choices.output)
    notes = [f"Of its outputs, {quoted(output)} was taken; --output chooses."] * (len(model.graph.output) > 1)
    nodes = needed_nodes(model.graph.node, output)
    refuse_what_we_lack(nodes, {port.name for port in model.graph.input} - {t.name for t in model.graph.initializer})
    given = image_input(model, nodes, choices.size)
    graph = Graph(model, nodes, given.name, given.dtype, given.sides)
    ends = Ends(given.name, given.shape, find_answer(graph, output), Preprocessing(served_as_stored=True))
    if description := own_description(model):
        ends = own_ends(graph, given, description, ends)
    layers = _layers(model, graph, given, ends)
    task, outputs = ends.answer.task, layers[-1].shape.size
    outside = _normalisation(given, ends, choices)
    record = Preprocessing.of_pretrained(_recipe(given, choices), outside) if outside else ends.record
    class_names = _class_names(choices.class_names or ends.record.class_names, task, outputs, bool(choices.class_names))
    record = replace(record, task=task, class_names=class_names, target_mean=ends.record.target_mean)
    record = replace(record, target_std=ends.record.target_std)

    names = final_names(layers)
    texts = layer_files.definition(layers, names, task), layer_files.parameters(layers, names)
    net = write_layer_files(folder, *texts, ends.image, 1 if task == CLASSES else outputs)
    write_checkpoint(folder, net, layer_files.state(net, names), record, op)
    checking.cut_down(model, needed_nodes(nodes, ends.answer.scores), given, ends.answer.scores)
    takes_pixels = record.pixel_type == "uint8" or given.dtype == TensorProto.UINT8 or _shrinks_its_input(layers)
    difference = checking.largest_difference(model, given, folder, names[layers[-1]], takes_pixels, outside)

    if task != REGRESSION and ends.answer.last_operator in (None, "LogSoftmax"):
        notes.append(f"It predicts probabilities. The model's own scores are those of layer {names[layers[-1]]}.")
    noun = "classes" if outputs < len(class_names) else _NOUNS[task]
    shape = given.shape
    size = f"images of {picture_size_text(shape.height, shape.width)}" if given.rank > 2 else f"{shape.size:,} values"
    return [
        f"a net for {max(outputs, len(class_names)):,} {noun} and {size}",
        f"On random input, its scores differ from ONNX Runtime's by at most {difference:.1g} of the largest.",
        *notes,
    ]


def _layers(model: ModelProto, graph: Graph, given: ImageInput, ends: Ends) -> list[Draft]:
    sketch = Sketch(ends.image)
    image = View.of(sketch.layers[0])
    if ends.start == given.name:
        image = View(image.layer, given.arranged(image.places))
    translation = Translation(graph, sketch, ends.start, image)
    rebuild_layers(model, graph, sketch, translation, ends.answer.scores)
    scores = translation.view_of(ends.answer.scores)
    try:
        is_vector = scores.layer.shape.pixels == 1
        last = sketch.image(View(scores.layer, scores.places.reshape(1, -1, 1, 1))) if is_vector else None
    except Inexpressible:
        last = None
    if last is None:
        raise Unfit(
            f"is no classifier: for one image, it gives values of shape {scores.places.shape} and not a score for "
            "each class. Give a model that ends in such scores, or choose them with --output."
        )
    layers = tidied(sketch.layers, last)
    if not any(layer.arrays for layer in layers):
        raise Unfit("has no weights. Give a trained classifier.")
    if not all(np.isfinite(array).all() for layer in layers for array in layer.arrays.values()):
        raise Unfit("has weights that are NaN or infinite. Give a model whose training went well.")
    return layers


def _normalisation(given: ImageInput, ends: Ends, choices: OnnxChoices) -> Normalisation | None:
    asked, channels = choices.normalisation, given.shape.channels
    if not asked:
        return None
    if ends.record.mean is not None:
        raise Unfit("is one of gpumodel's exports, which bring their own preprocessing. Leave out --normalize.")
    if given.rank == 2 or channels not in (1, 3):
        raise Unfit("takes neither grey nor RGB images, so it cannot read photos. Leave out --normalize.")
    if len(asked.mean) not in (1, channels):
        raise Unfit(f"takes images of {channels} channels. Give --normalize a mean and a deviation for each.")
    if given.dtype == TensorProto.UINT8 and (any(asked.mean) or set(asked.std) != {1}):
        raise Unfit("takes 8-bit pixels, and normalises them itself. Give --normalize none.")
    return asked.for_channels(channels)


def _recipe(given: ImageInput, choices: OnnxChoices) -> Recipe:
    height, width = given.shape.height, given.shape.width
    if 0 < choices.shorter_side < max(height, width):
        raise Unfit(
            f"takes images of {picture_size_text(height, width)}, so --resize must be at least {max(height, width)}."
        )
    return Recipe(height, width, given.shape.channels, choices.fit, choices.filter, shorter_side=choices.shorter_side)


def _class_names(names: Sequence[str], task: str, outputs: int, are_users: bool) -> list[str]:
    """One output with a sigmoid tells two classes apart. Our own nets may have outputs to spare."""
    is_binary = task == LABELS and outputs == 1
    if are_users and len(names) != outputs and not (is_binary and len(names) == 2):
        raise Unfit(f"has {outputs:,} outputs, but --classes gives {len(names):,} names. Give one for each, in order.")
    return list(names) or [str(number) for number in range(2 if is_binary else outputs)]


def _shrinks_its_input(layers: Sequence[Draft]) -> bool:
    line = line_of(replace(layers[1], neuron=None) if layers[1].type == "scale" else layers[1])
    return line is not None and bool(np.abs(line[0]).max() < FACTOR_FOR_PIXELS)
