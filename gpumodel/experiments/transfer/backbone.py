"""A trained net as the start of another: its layers up to the features, and their text with a new head."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpumodel.errors import UserError
from gpumodel.example.starter import LAYERS_FILE, PARAMS_FILE
from gpumodel.inference import TrainedNet
from gpumodel.inference.head import Head, needed_for
from gpumodel.inference.preprocessor import served_shape
from gpumodel.net import LayerParsingError, Net, Shape, for_testing, read_net, restore_net
from gpumodel.net.errors import quoted
from gpumodel.net.ini import read_ini
from gpumodel.net.keys import default_value, value_text
from gpumodel.net.layers.convolution import Convolution
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.trainable import Trainable, WeightLayer
from providers.tasks import LABELS, REGRESSION

Keys = Mapping[str, object]

_OWN_FILES = "Give the new net with --layer-def and --layer-params."
_PROBE_SIDE = 256
_FORWARD_KEYS = ("epsilon", "dropout")  # a trainable layer's other parameters say only how the old run trained
_FUNCTION_KEYS = ("initWFunc", "initBFunc")  # they may name a file to run, which a checkpoint must never cause


@dataclass(frozen=True)
class Encoder:
    """The first part of a backbone."""

    text: str  # of a definition file
    pixels: str  # the data layer
    stages: dict[int, str]  # by what the image's sides are divided there, the last section of each size
    layers: Collection[str]


class Backbone:
    def __init__(self, trained: TrainedNet, title: str) -> None:
        """`title` is what the user calls the net."""
        self.trained, self.title = trained, title
        net = trained.net
        last = net.layers[Head(net, None, trained.recorded).layer]
        while not isinstance(last, WeightLayer) and len(last.sources) == 1:
            [last] = last.sources
        if not isinstance(last, WeightLayer) or len(last.sources) != 1:
            raise UserError(f"{title} does not end in one layer with weights, which could be replaced. {_OWN_FILES}")
        self._old_head, [self._features] = last, last.sources
        self.body = needed_for(net, [self._features.name])
        inputs = [layer for layer in self.body.layers.values() if isinstance(layer, Data)]
        if [(layer.matrix, layer.outputs) for layer in inputs] != [(0, net.matrices.get(0))]:
            raise UserError(f"{title} reads more than one input, or only a part of one. {_OWN_FILES}")
        [self._input] = inputs
        self.image = served_shape(net, 0)

    # What it takes and costs

    def _net_for(self, image: Shape) -> Net:
        description = self.trained.net.describe()
        description["data"]["dims"]["0"] = image.size
        description["data"]["shapes"]["0"] = [image.channels, image.height, image.width]
        return restore_net(description)

    def takes(self, height: int, width: int) -> bool:
        """Whether its weights serve images of this size too."""
        try:
            resized = self._net_for(Shape(self.image.channels, height, width)).trainable
        except LayerParsingError:
            return False
        trainable = self.trained.net.trainable
        return all(resized[name].weight_shapes == layer.weight_shapes for name, layer in trainable.items())

    def flops(self, height: int, width: int) -> int:
        return forward_flops(self._net_for(Shape(self.image.channels, height, width)))

    @cached_property
    def weight_scale(self) -> float:
        """The root mean square of the weights, in the median layer."""
        arrays = for_testing(self.trained.net, self.trained.layers)
        layers = (name for name, layer in self.body.trainable.items() if isinstance(layer, WeightLayer))
        scales = sorted(math.sqrt(float((arrays[name]["weights"][0] ** 2).mean())) for name in layers)
        return scales[len(scales) // 2] if scales else 0.0

    # The text of a new net

    @cached_property
    def head_name(self) -> str:
        """An `fc` keeps its name, so that its weights are taken if the classes are the same."""
        return self._old_head.name if self._old_head.type == "fc" else self._unused("scores")

    def cost_name(self, task: str) -> str:
        return self._unused({LABELS: "bce", REGRESSION: "sqerr"}.get(task, "logprob"))

    def definition(self, served: Shape, enlargement: float, task: str, outputs: int) -> str:
        """The definition file for data of the shape `served`, whose sides the net first multiplies by a factor."""
        sections = []
        for name, text in self._sections.items():
            if name == self._input.name:
                sections += [section(self._unused("labels"), {"type": "data", "dataIdx": 1})]
                sections += self._input_sections(served, enlargement)
            elif name in self.body.layers or name not in self.trained.net.layers:  # the others are blocks and groups
                sections.append(text)
        head = (section(name, keys) for name, keys in self._head(task, outputs))
        return "".join([*sections, "\n# The head, which is made for the data.\n", *head]).rstrip() + "\n"

    def encoder(self, served: Shape, halvings: int) -> Encoder:
        """The sections until an image has been halved so often."""
        side, inline = _PROBE_SIDE, self.body.inline_neurons
        sized = self._net_for(Shape(self.image.channels, side, side)).layers
        ends = {}  # of each section that is a layer or the use of a block, its last layer
        for name in self.body.layers:
            owners = [name.rsplit(".", cuts)[0] for cuts in range(name.count(".") + 1)]
            if owner := next(filter(self._sections.__contains__, owners), None):
                ends[owner] = inline.get(name, name)
        strides = {side // 2**count: 2**count for count in range(1, halvings + 1)}
        stages = {strides[width]: name for name, end in ends.items() if (width := sized[end].shape.width) in strides}
        if len(stages) < 2:
            raise UserError(
                f"{self.title} does not halve its images step by step, as the encoder of a U-Net must. "
                "Give another --model, or --model scratch."
            )
        layers = needed_for(self.body, [ends[name] for name in stages.values()]).layers
        dropped = {name for name, end in ends.items() if end not in layers} | (sized.keys() - layers.keys())
        inputs = list(self._input_sections(served, 1))
        texts = (
            "".join(inputs) if name == self._input.name else text
            for name, text in self._sections.items()
            if name not in dropped
        )
        pixels = self._unused("pixels") if len(inputs) > 1 else self._input.name
        return Encoder("".join(texts).rstrip() + "\n\n", pixels, dict(sorted(stages.items())), layers.keys())

    def _input_sections(self, served: Shape, enlargement: float) -> Iterator[str]:
        """The layers from the data to the name that the backbone reads."""
        steps: list[tuple[str, Keys, int]] = [("pixels", {"type": "data", "dataIdx": 0}, 0)]  # with counts of inputs
        if enlargement != 1:  # the scale is rounded down, since the layer rounds the new side down too
            steps.append(("resized", {"type": "resize", "scale": math.floor(1e6 / enlargement) / 1e6}, 1))
        if served.channels != self.image.channels:
            steps.append(("", {"type": "concat"}, self.image.channels))
        names = [self._unused(name) for name, _, _ in steps[:-1]] + [self._input.name]
        for before, name, (_, keys, inputs) in zip(["", *names], names, steps, strict=False):
            yield section(name, {**keys, "inputs": ",".join([before] * inputs)} if inputs else keys)

    def _head(self, task: str, outputs: int) -> Iterator[tuple[str, Keys]]:
        declared_as = {neuron: source for source, neuron in self.body.inline_neurons.items()}
        features, head, labels = declared_as.get(self._features.name, self._features.name), self.head_name, "labels"
        if self._old_head.type != "fc":  # a convolution, whose outputs were pooled
            yield (
                (pooled := self._unused("pooled")),
                {"type": "pool", "inputs": features, "pool": "avg", "global": "true"},
            )
            features = pooled
        yield head, {"type": "fc", "inputs": features, "outputs": outputs, "initW": 0}
        labels, probs, cost = self._unused(labels), self._unused("probs"), self.cost_name(task)
        if task == REGRESSION:
            difference = self._unused("difference")
            yield difference, {"type": "eltsum", "inputs": f"{head},{labels}", "coeffs": "1,-1"}
            yield cost, {"type": "cost.sum2", "inputs": difference}
        else:
            yield probs, {"type": "neuron", "neuron": "logistic"} if task == LABELS else {"type": "softmax"}
            yield cost, {"type": "cost.bce" if task == LABELS else "cost.logreg", "inputs": f"{labels},{probs}"}

    def _unused(self, name: str) -> str:
        while name in self.body.layers or name in self._sections.keys() - self.trained.net.layers.keys():
            name += "_"
        return name

    @cached_property
    def _sections(self) -> dict[str, str]:
        """The text of each section: that of the file beside the checkpoint, with its blocks, if that is this net."""
        return _split_sections(self._own_file[0]) if self._own_file else described_sections(self.trained.net)

    @cached_property
    def _own_file(self) -> tuple[Path, Net] | None:
        net, checkpoint = self.trained.net, self.trained.checkpoint.path
        layers = (layer for layer in net.trainable.values() if isinstance(layer, WeightLayer))
        calls = (call for layer in layers for call in (layer.weight_function, layer.bias_function))
        with suppress(LayerParsingError):
            if checkpoint and not any(call and call.module for call in calls):
                path = checkpoint.with_name(LAYERS_FILE)
                written = read_net(path, checkpoint.with_name(PARAMS_FILE), net.data, runs_files=False)
                replaced = net.layers.keys() - self.body.layers.keys() - set(net.inline_neurons.values())
                can_cut = replaced | {self._input.name} <= read_ini(path).sections.keys()
                if can_cut and written.describe()["definition"] == net.describe()["definition"]:
                    return path, written
        return None

    def fixed_parameters(self, names: Collection[str]) -> str:
        """Sections of a parameter file, for the values that shape what these layers compute."""
        sections = []
        for name in names:
            layer, keys = self.body.layers[name], {}
            for attribute, key in layer.keys.items():
                unsaid = default_value(key, len(layer.sources))
                if self._own_file and (written := self._own_file[1].layers[name]).sections.definition.find(key.name):
                    unsaid = getattr(written, attribute)
                counts = key.file != "definition" and (attribute in _FORWARD_KEYS or not isinstance(layer, Trainable))
                if counts and getattr(layer, attribute) != unsaid:
                    keys[key.name] = value_text(getattr(layer, attribute))
            sections += [section(name, keys)] if keys else []
        return "".join(sections)

    def require_channels(self, channels: int) -> None:
        if channels not in (1, self.image.channels):
            raise UserError(
                f"The data has {channels} channels, and layer {quoted(self._input.name)} of {self.title} takes "
                f"{self.image.channels}. Give another --model, or --model scratch."
            )


def forward_flops(net: Net) -> int:
    """Of the products in one case's forward pass."""
    return 2 * sum(
        rows * columns * (layer.shape.pixels if isinstance(layer, Convolution) else 1)
        for layer in net.trainable.values()
        for rows, columns in layer.weight_shapes
    )


def described_sections(net: Net) -> dict[str, str]:
    return {
        name: section(name, {key: text for key, text in keys.items() if key not in _FUNCTION_KEYS})
        for name, keys in net.describe()["definition"]
    }


def section(name: str, keys: Keys) -> str:
    return f"[{name}]\n" + "".join(f"{key}={str(value).replace('%', '%%')}\n" for key, value in keys.items()) + "\n"


def _split_sections(path: Path) -> dict[str, str]:
    """Cuts a file before each section's comments. What stands before the first goes under an empty name."""
    lines = [f"{line}\n" for line in path.read_text("utf-8-sig", "backslashreplace").split("\n")]
    starts = {"": 0}
    for name, section in read_ini(path).sections.items():
        start = (section.place.line or 1) - 1
        while start and lines[start - 1].startswith(("#", ";")):
            start -= 1
        starts[name] = start
    ends = [*list(starts.values())[1:], len(lines)]
    return {name: "".join(lines[start:end]) for (name, start), end in zip(starts.items(), ends, strict=True)}
