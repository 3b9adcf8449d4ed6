"""The base of all layer types, and their registry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gpumodel.net import limits
from gpumodel.net.builder import Builder, Shape, Value
from gpumodel.net.data_spec import DataSpec
from gpumodel.net.errors import LayerParsingError, quoted
from gpumodel.net.forms import NAMES, Form, integer, number, several
from gpumodel.net.keys import REQUIRED, Key, Sections, default_value, key, parameter, value_text
from gpumodel.net.neurons import NEURON, Neuron

LAYER_TYPES: dict[str, type["Layer"]] = {}
TYPE = Key("type", Form("a type's name, such as conv or fc", str), "What the layer computes")
INPUTS = Key("inputs", NAMES, "Layers that stand earlier in the file")


@dataclass
class Context:
    """What a layer can see while the net is assembled."""

    dialect: int
    data: DataSpec
    layers: dict[str, "Layer"] = field(default_factory=dict)  # those before it
    notes: list[str] = field(default_factory=list)


class Layer:
    """A subclass with `name=` is a type: it declares keys as attributes, and defines `resolve` and `emit`.

    Its docstring is its entry in the manual.
    """

    type: ClassVar[str]
    kind: ClassVar[str]  # its name in the log
    keys: ClassVar[dict[str, Key]]  # by attribute
    fewest_inputs: ClassVar[int] = 1
    most_inputs: ClassVar[int | None] = 1

    gpu: tuple[int, ...] | None = key(
        "gpu", several(integer(-1), "whole numbers, with commas between them"), "One entry per replica", None
    )
    dropout: float = parameter(
        "dropout", number(0, 1), "The share of outputs dropped in training, before `neuron`", 0.0, v1_only=True
    )

    def __init_subclass__(cls, name: str | None = None, kind: str | None = None) -> None:
        declared = (item for base in reversed(cls.__mro__) for item in vars(base).items())
        cls.keys = {attribute: value for attribute, value in declared if isinstance(value, Key)}
        if name is not None:
            cls.type, cls.kind = name, kind or name
            LAYER_TYPES[name] = cls

    def __init__(self, sections: Sections, sources: Sequence["Layer"], context: Context) -> None:
        self.name = sections.definition.name
        self.sections = sections
        self.dialect = context.dialect
        self.sources = tuple(sources)
        self.inputs = tuple(source.name for source in sources)
        self._check_input_count()
        # The definition first: it decides which parameters are needed.
        for attribute, declared in sorted(self.keys.items(), key=lambda item: item[1].file != "definition"):
            setattr(self, attribute, self._read(declared, context))
        self.fallbacks = sections.fallbacks(self.keys.values())
        self.replicas: int = self._count_replicas()
        # False where a vector may be an image whose shape nobody has stated.
        self.shape_known: bool = all(source.shape_known for source in sources)
        self.shape: Shape = self.resolve(context)
        if self.shape.size > limits.VALUES_PER_CASE:
            raise self.error(f"has {self.shape.size:,} outputs; the limit is {limits.VALUES_PER_CASE:,}")
        self.needs_gradient: bool = self.learns or any(source.needs_gradient for source in sources)

    def resolve(self, context: Context) -> Shape:
        """Checks the keys against the inputs, and gives the shape of the output."""
        raise NotImplementedError

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value | None:
        raise NotImplementedError

    def check_passes(self, passes: int) -> None:
        """Raises if the layer cannot take a minibatch in that many parts."""

    def geometry(self) -> dict[str, Any]:
        """The sizes that cuda-convnet keeps in the layer's dict of `model_state`, under its names."""
        return {}

    @property
    def learns(self) -> bool:
        return False

    @property
    def outputs(self) -> int:
        return self.shape.size

    @property
    def log_line(self) -> str:
        shape = self.shape
        image = f"{shape.height_by_width} {shape.channels}-channel output"
        produced = image if shape.pixels > 1 else f"{shape.size} outputs"
        return f"Initialized {self.kind} layer '{self.name}', producing {produced}"

    def about(self, text: str, attribute: str | None = None) -> str:
        """The text, at the line of that attribute's key or else of the section."""
        place = self.sections.place(self.keys[attribute]) if attribute else self.sections.definition.place
        return place.about(self.name, text)

    def error(self, text: str, attribute: str | None = None) -> LayerParsingError:
        return LayerParsingError(self.about(text, attribute))

    def input_error(self, text: str) -> LayerParsingError:
        return LayerParsingError(self.sections.place(INPUTS).about(self.name, text))

    def image_of(self, source: "Layer", channels: int | None) -> Shape:
        """The source's output as an image with that many channels."""
        shape, attribute = source.shape, "channels" if "channels" in self.keys else None
        if source.shape_known and channels in (None, shape.channels):
            return shape
        if channels is None:
            raise self.error(f"the shape of {quoted(source.name)} ({shape.size} values) is not known; set channels")
        side = math.isqrt(shape.size // channels)
        if channels * side * side != shape.size:
            cure = f"it has {shape.channels}" if shape.pixels > 1 else "values / channels must be a square number"
            problem = f"the {shape.size} values of {quoted(source.name)} are no square image of {channels} channels"
            raise self.error(f"{problem}; {cure}", attribute)
        return Shape(channels, side, side)

    def _read(self, declared: Key, context: Context) -> Any:
        inputs = len(self.sources)
        if declared.default is REQUIRED and declared.needs and not getattr(self, declared.needs):
            return self.sections.read(declared, inputs) if self.sections.find(declared) else None
        value = self.sections.read(declared, inputs)
        if declared.v1_only and self.dialect == 2 and value != default_value(declared, inputs):
            problem = f"{declared.name}={value_text(value)} is ignored in a net with gpu=, as cuda-convnet2 ignores it"
            context.notes.append(self.sections.place(declared).about(self.name, problem))
            return default_value(declared, inputs)
        return value

    def _check_input_count(self) -> None:
        count, most = len(self.sources), self.most_inputs
        if count < self.fewest_inputs or (most is not None and count > most):
            wanted = f"{self.fewest_inputs}" + f" or {most or 'more'}" * (most != self.fewest_inputs)
            raise self.input_error(f"has {count} input{'s' * (count != 1)}; type {self.type} takes {wanted}")

    def _count_replicas(self) -> int:
        """How many copies of the layer run; 0 for data, which follows its consumers."""
        if not self.sources:
            return 0
        counts = [source.replicas for source in self.sources if source.replicas]
        if self.gpu is not None and len(set(self.gpu)) < len(self.gpu):
            raise self.error(f"gpu={value_text(self.gpu)} names a GPU twice; list each once", "gpu")
        replicas = len(self.gpu) if self.gpu else next(iter(counts), 1)
        for count in counts:
            if count % replicas:
                problem = f"has {replicas} replicas, but an input has {count}; list a number of GPUs that divides that"
                raise self.error(problem, "gpu")
        return replicas


class HiddenLayer(Layer):
    """A layer that is neither data nor a cost."""

    neuron: Neuron | None = key("neuron", NEURON, "Adds the layer `<name>_neuron`, which consumers then read", None)

    @property
    def features_follow_neuron(self) -> bool:
        """Whether features named after this layer are taken after its neuron, if the neuron allows it too."""
        return False


class ImageLayer(HiddenLayer):
    """Reads one input as an image."""

    channels: int | None = key("channels", integer(1), "Of the input; optional where its shape is known", None)

    def resolve(self, context: Context) -> Shape:
        self.image = self.input_image()
        self.shape_known = True
        return self.output_shape(self.image)

    def input_image(self) -> Shape:
        return self.image_of(self.sources[0], self.channels)

    def output_shape(self, image: Shape) -> Shape:
        return image

    def emit(self, builder: Builder, inputs: Sequence[Value]) -> Value:
        return self.transform(builder, builder.view(inputs[0], self.image))

    def transform(self, builder: Builder, x: Value) -> Value:
        raise NotImplementedError

    def geometry(self) -> dict[str, Any]:
        return {"channels": self.image.channels, "imgSize": self.image.width, "imgPixels": self.image.pixels}
