"""What is exported, in any format: the inputs with their preprocessing, the net, and the outputs."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from gpumodel.errors import UserError
from gpumodel.inference.head import predicting_layers
from gpumodel.interop.export.builder import ExportBuilder
from gpumodel.interop.export.folding import find_folds
from gpumodel.interop.export.images import INTERLEAVED, ImageOps, Images, sides
from gpumodel.interop.export.layer_notes import KeepsLayerNotes, layer_notes
from gpumodel.interop.export.ops import Ops, Tensor
from gpumodel.interop.export.rounding import Rounding, RoundingOps
from gpumodel.net import Net, Shape
from gpumodel.net.builder import Builder
from gpumodel.net.errors import quoted
from gpumodel.net.layers.recurrent import Lstm
from gpumodel.net.state import Arrays
from gpumodel.version import VERSION

DESCRIPTION_VERSION = 1
DESCRIPTION_FILE = "gpumodel.json"
MAX_WEIGHT_BYTES = 1800 << 20  # all three formats end at 2 GiB, and the graph needs room too

InputType = Literal["uint8", "float32"]
Runner = Callable[[Mapping[str, NDArray[Any]]], dict[str, NDArray[np.float32]]]  # from inputs to outputs, by name
Units = tuple[Sequence[float], Sequence[float]]  # the factors and terms that undo the scaling of a regression's targets


class ExportError(UserError):
    """The model cannot be exported as asked."""


@dataclass(frozen=True, eq=False)
class Input:
    """Images are (cases, height, width, channels), and anything of one pixel is (cases, values)."""

    name: str
    shape: Shape
    dtype: InputType = "float32"
    mean: NDArray[Any] | None = None  # (channels, height, width): the centre of that size is cut, and this subtracted
    scale: NDArray[np.float32] | None = None  # (channels,): factors after that

    @property
    def sides(self) -> list[int]:
        return sides(self.shape, INTERLEAVED) if self.shape.pixels > 1 else [self.shape.size]

    def prepared(self, ops: Ops, tensor: Tensor) -> Images:
        images = ImageOps(ops)
        tensor = ops.to_float(tensor) if self.dtype == "uint8" else tensor
        if self.shape.pixels > 1:
            x = images.arranged(tensor, self.shape, INTERLEAVED)
        else:
            x = images.from_flat(tensor, self.shape)
        if self.mean is None:
            return x
        _, height, width = self.mean.shape
        top, left = (self.shape.height - height) // 2, (self.shape.width - width) // 2
        x = images.cut(images.cut(x, "height", range(top, top + height)), "width", range(left, left + width))
        tensor = ops.apply("Sub", x.tensor, images.constant(self.mean))
        if self.scale is not None:
            factors = np.broadcast_to(self.scale[:, None, None], self.mean.shape)
            tensor = ops.apply("Mul", tensor, images.constant(factors))
        return Images(tensor, x.shape)


@dataclass(frozen=True, eq=False)
class Exportable:
    net: Net  # with only the layers that the outputs need
    state: Arrays
    inputs: Mapping[int | str, Input]  # by matrix, and the state of each carrying layer by its name
    outputs: Mapping[str, str]  # from each output's name to its layer
    class_names: Sequence[str] = ()
    notes: Sequence[str] = field(default_factory=list)  # warnings, for the caller to print
    units: Mapping[str, Units] = field(default_factory=dict)  # by output
    photo: Mapping[str, Any] | None = None  # how to make the first input from an image file
    rounding: Rounding | None = None  # to 8 bits

    def __post_init__(self) -> None:
        size = sum(matrix.nbytes for name in self.net.trainable for matrix in self.state[name]["weights"])
        if size > MAX_WEIGHT_BYTES:
            raise ExportError(
                f"The weights take {size >> 20:,} MiB, and an export holds at most {MAX_WEIGHT_BYTES >> 20:,}. "
                "Export an earlier layer with --outputs, or train a smaller net."
            )

    @property
    def states(self) -> dict[str, str]:
        """From each further output, which the next call should get back, to its layer."""
        return {f"{given.name}_next": layer for layer, given in self.inputs.items() if isinstance(layer, str)}

    @property
    def output_names(self) -> list[str]:
        return [*self.outputs, *self.states]

    def shape_of(self, output: str) -> Shape:
        if output in self.states:
            return self.inputs[self.states[output]].shape
        return self.net.layers[self.outputs[output]].shape

    def compute(self, ops: Ops, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Builds the graph from the inputs to the outputs, which are (cases, values). Both go by name."""
        if self.rounding:
            return self.compute_rounded(RoundingOps(ops, self.rounding), tensors)
        return self._compute(ops, tensors)

    def compute_rounded(self, ops: RoundingOps, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        results = self._compute(cast(Ops, ops), {name: ops.given(tensor) for name, tensor in tensors.items()})
        return {name: result.tensor for name, result in results.items()}

    def _compute(self, ops: Ops, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        prepared = {source: given.prepared(ops, tensors[given.name]) for source, given in self.inputs.items()}
        builder = ExportBuilder(ops, self.state, prepared, find_folds(self.net, self.state, self.outputs.values()))
        values = self.net.emit(cast(Builder, builder))
        if isinstance(ops, KeepsLayerNotes):
            ops.layer_notes += layer_notes(self.net, {name: cast(Images, x).tensor for name, x in values.items()})
        results = {name: ImageOps(ops).flat(cast(Images, values[layer])) for name, layer in self.outputs.items()}
        # As Mul and Add, a quantiser would give all targets one scale.
        for name, (factors, terms) in self.units.items():
            results[name] = ops.apply("Sub", ops.apply("Div", results[name], 1 / np.array(factors)), np.negative(terms))
        return results | {name: ImageOps(ops).flat(builder.remembered[layer]) for name, layer in self.states.items()}

    def description(self) -> str:
        """JSON that travels with the export."""
        inputs = {
            given.name: {"dtype": given.dtype, "shape": [None, *given.sides], "preprocessed": given.mean is not None}
            for given in self.inputs.values()
        }
        outputs = {
            name: {"shape": [None, self.shape_of(name).size], "image": astuple(self.shape_of(name))}
            for name in self.output_names
        }
        header = {"version": DESCRIPTION_VERSION, "program": f"gpumodel {VERSION}"}
        ports = {"inputs": inputs, "outputs": outputs}
        return json.dumps(header | ports | {"class_names": list(self.class_names), "photo": self.photo})


def state_inputs(net: Net, taken: Collection[str]) -> dict[str, Input]:
    """Makes an input for each layer that carries a state. `taken` are the names of the model's outputs."""
    carrying = [layer for layer in net.layers.values() if isinstance(layer, Lstm) and layer.carries]
    inputs = {layer.name: Input(f"{layer.name}_state", Shape(2 * layer.units)) for layer in carrying}
    for layer, given in inputs.items():
        if given.name in taken or f"{given.name}_next" in taken:
            raise ExportError(
                f"The state of layer {quoted(layer)} needs the names {given.name} and {given.name}_next. "
                "Leave the layer of that name out of --outputs."
            )
    return inputs


def choose_outputs(net: Net, names: Sequence[str] = ()) -> dict[str, str]:
    """Finds each output's layer, as --write-features does. Without names, the outputs are what the costs judge."""
    if names:
        return {name: net.feature_layer(name) for name in names}
    judged = {layer.name: layer.name for cost in net.costs.values() for layer in predicting_layers(net, cost)}
    if not judged:
        raise ExportError("The net has no cost, so name the layers to export with --outputs.")
    return judged
