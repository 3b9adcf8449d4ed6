"""From the sections of the two files to a checked net."""

from collections import deque
from itertools import islice

from gpumodel.net import limits
from gpumodel.net.data_spec import DataSpec
from gpumodel.net.errors import LayerParsingError, listed, nearest, quoted, suggestion
from gpumodel.net.graph import Net
from gpumodel.net.groups import group_notes, refuse_intended_shared_keys
from gpumodel.net.ini import Entry, IniFile, Section
from gpumodel.net.keys import Sections
from gpumodel.net.layer import INPUTS, LAYER_TYPES, TYPE, Context, HiddenLayer, Layer
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.elementwise import NeuronLayer
from gpumodel.net.layers.trainable import count_values
from gpumodel.net.neurons import NEURONS, neuron_syntax
from gpumodel.net.spelling import NEURON_WORDS, OTHER_TYPES, intended_type, plain
from gpumodel.net.user_types import UserTypes

COST_PREFIX = "cost."


def assemble(definition: IniFile, parameters: IniFile, dialect: int, data: DataSpec, own_types: UserTypes) -> Net:
    if not definition.sections:
        raise LayerParsingError(f"{definition.name}: defines no layers; each starts with a line [name]")
    assembly = _Assembly(definition, parameters, Context(dialect, data, notes=definition.notes + parameters.notes))
    for section in definition.sections.values():
        assembly.add(section, own_types.get(section.name))
    assembly.note_leftovers()
    net = Net(assembly.context.layers, assembly.inline_neurons, dialect, data, assembly.context.notes)
    _check_consumers(net)
    _check_size(net)
    _check_classes(net)
    _set_periods(net)
    passes = net.passes
    for layer in net.layers.values():
        layer.check_passes(passes)
    if len(net.notes) > limits.NOTES:
        net.notes[limits.NOTES :] = ["Further notes on the net's files are not shown"]
    return net


class _Assembly:
    def __init__(self, definition: IniFile, parameters: IniFile, context: Context) -> None:
        self.definition, self.parameters, self.context = definition, parameters, context
        self.inline_neurons: dict[str, str] = {}
        self.connections = 0

    def add(self, section: Section, own_type: type[Layer] | None) -> None:
        sections = Sections(section, self.parameters.section(section.name))
        layer_type = own_type or _layer_type(sections)
        sources = self._sources(sections) if layer_type.fewest_inputs else []
        layer = self._make(layer_type, sections, sources)
        if isinstance(layer, HiddenLayer) and layer.neuron is not None:
            self._add_neuron(layer)

    def _make(self, layer_type: type[Layer], sections: Sections, sources: list[Layer]) -> Layer:
        layer = layer_type(sections, sources, self.context)
        self.context.layers[layer.name] = layer
        sections.note_unknown_keys([*layer.keys.values(), *[INPUTS] * bool(sources)], self.context.notes)
        return layer

    def _add_neuron(self, layer: HiddenLayer) -> None:
        name, number = f"{layer.name}_neuron", 0
        while name in self.definition.sections or name in self.context.layers:
            number += 1
            name = f"{layer.name}_neuron.{number}"
        place = layer.sections.place(layer.keys["neuron"])
        without_defaults = IniFile(self.definition.name, interpolates=False)
        section = Section(name, place, without_defaults, {"neuron": Entry("neuron", [str(layer.neuron)], place)})
        self._make(NeuronLayer, Sections(section, self.parameters.section(name)), [layer])
        self.inline_neurons[layer.name] = name

    def _sources(self, sections: Sections) -> list[Layer]:
        names: tuple[str, ...] = sections.read(INPUTS)
        self.connections += len(names)
        if self.connections > limits.CONNECTIONS:
            problem = f"the net passes the limit of {limits.CONNECTIONS:,} inputs over all layers"
            raise LayerParsingError(sections.place(INPUTS).about(sections.definition.name, problem))
        return [self._source(name, sections) for name in names]

    def _source(self, name: str, sections: Sections) -> Layer:
        reader = sections.definition.name
        source = self.context.layers.get(self.inline_neurons.get(name, name))
        if source is not None and not isinstance(source, Cost):
            return source
        if source is not None:
            problem = "is a cost, which has no output; read the cost's own input"
        elif name not in self.definition.sections:
            problem = f"is no layer; {suggestion(name, self.context.layers)}"
        elif cycle := self._path(name, reader):
            problem = (
                f"closes a cycle ({listed([reader, *cycle], 12)}: each reads the next); remove one of these inputs"
            )
        else:
            problem = f"is defined later, at {self.definition.sections[name].place}; move it above this layer"
        raise LayerParsingError(sections.place(INPUTS).about(reader, f"its input {quoted(name)} {problem}"))

    def _path(self, start: str, goal: str) -> list[str]:
        """Layers from start to goal, each of which reads the next; empty if there are none."""
        read_by, queue = {start: start}, deque([start])
        while queue and goal not in read_by:
            section = self.definition.section(queue.popleft())
            entry = section.find(INPUTS.name)
            for name in map(str.strip, section.text(entry).split(",") if entry else ()):
                if name in self.definition.sections and name not in read_by:
                    read_by[name] = section.name
                    queue.append(name)
        if goal not in read_by:
            return []
        path = [goal]
        while path[-1] != start:
            path.append(read_by[path[-1]])
        return path[::-1]

    def note_leftovers(self) -> None:
        for layer in self.context.layers.values():
            layer.sections.refuse_misplaced_keys(layer.keys.values())
        for file, other_file in (self.definition, "parameter"), (self.parameters, "definition"):
            self.context.notes += islice(group_notes(file, other_file, self.context.layers), limits.NOTES + 1)
            unread = [entry for entry in file.defaults.values() if not entry.used]
            refuse_intended_shared_keys("DEFAULT", unread, file, other_file, self.context.layers.values())
            for entry in unread:
                if entry.place.line is None:  # it is from --set, and so is meant for this very net
                    raise LayerParsingError(f"{entry.place}: every layer has its own value; set *.{entry.key}")
                self.context.notes.append(f"{entry.place}: no layer reads {quoted(entry.key)} of [DEFAULT]")
        if spare := [name for name in self.parameters.sections if name not in self.context.layers]:
            self._refuse_misspelt_sections(spare)
            note = f"{self.parameters.name}: this net has no layers for {listed([f'[{name}]' for name in spare], 4)}"
            uses = {name.partition(".")[0] for name in self.context.layers}
            if use := next((name for name in spare if name in uses), None):
                note += f"; the layers of a block are [{use}.*]"
            self.context.notes.append(note)

    def _refuse_misspelt_sections(self, spare: list[str]) -> None:
        """Raises for a layer's name in other case or separators. [conv3] beside a layer conv2 is for a deeper net."""
        written = {name for name, section in self.parameters.sections.items() if section.place.line}
        wanted = {plain(name): name for name in ["DEFAULT", *self.context.layers] if name not in written}
        for name in spare:
            if meant := wanted.get(plain(name)):
                place = self.parameters.sections[name].place
                raise LayerParsingError(f"{place}: the net has no layer {quoted(name)}; write [{meant}]")


def _layer_type(sections: Sections) -> type[Layer]:
    given: str = sections.read(TYPE)
    name = given.lower()
    if name in LAYER_TYPES:
        return LAYER_TYPES[name]
    if name in OTHER_TYPES:
        problem = f"is not one of cuda-convnet's own; {OTHER_TYPES[name]}"
    elif ".py" in name and not name.startswith(("'", '"')):
        problem = "names no class; write it as file.py:Class"
    elif name.startswith(("'", '"')):
        problem = "is unknown; write it without quotes"
    elif meant := intended_type(name):
        problem = f"is another trainer's word; use {meant}"
    elif (word := plain(name.rpartition(".")[2])) in NEURONS | NEURON_WORDS:
        problem = f"is a neuron; use type=neuron with neuron={NEURON_WORDS.get(word) or neuron_syntax(word)}"
    elif "\n" in name:
        problem = "is unknown; an indented line continues the value above it"
    elif block := nearest(name, sections.definition.file.blocks, 0.75):
        problem = f"is unknown; did you mean the block {quoted(block)}?"
    else:
        problem = f"is unknown; {_stock_types(name)}"
    raise LayerParsingError(sections.place(TYPE).about(sections.definition.name, f"type {quoted(given)} {problem}"))


def _stock_types(name: str) -> str:
    """A fork's type can look like one that does something else, so only a close match counts as a misspelling."""
    is_cost = name.startswith(COST_PREFIX)
    family = [stock for stock in sorted(LAYER_TYPES) if stock.startswith(COST_PREFIX) == is_cost]
    by_word = {stock.removeprefix(COST_PREFIX): stock for stock in (family if is_cost else LAYER_TYPES)}
    if match := nearest(name.removeprefix(COST_PREFIX), by_word, 0.75):
        return f"did you mean {quoted(by_word[match])}?"
    return f"if it is a fork's own, choose the nearest of {', '.join(family)}, or write it as file.py:Class"


def _check_consumers(net: Net) -> None:
    consumed = {name for layer in net.layers.values() for name in layer.inputs}
    for name, layer in net.layers.items():
        if net.inline_neurons.get(name, name) not in consumed and not isinstance(layer, Cost):
            raise layer.error("nothing reads it; list it in another layer's inputs, or remove it")


def _check_size(net: Net) -> None:
    total = 0
    for layer in net.trainable.values():
        total += count_values(layer)
        if total > limits.NET_VALUES:
            raise layer.error(f"brings the net to {total:,} weights; the limit is {limits.NET_VALUES:,}")


def _check_classes(net: Net) -> None:
    labels, classes = net.labels, net.data.classes
    if not classes or len({(item.matrix, item.row) for item in labels}) != 1:
        return  # with several kinds of label, the data's one count cannot speak for all
    for item in labels:
        cost = net.layers[item.layer]
        problem = f"{quoted(cost.inputs[1])} has {item.classes} outputs, but the data has {classes} classes"
        if item.classes < classes:
            raise cost.input_error(f"{problem}; give it {classes}")
        if item.classes > classes:
            net.notes.append(cost.about(problem))


def _set_periods(net: Net) -> None:
    counts = [layer.replicas for layer in net.layers.values() if layer.replicas]
    fewest, most = min(counts), max(counts)
    for layer in net.layers.values():
        if layer.replicas and (layer.replicas % fewest or most % layer.replicas):
            problem = f"has {layer.replicas} replicas in a net with {fewest} to {most}"
            raise layer.error(f"{problem}; each count must be a multiple of the least and divide the greatest", "gpu")
    for layer in net.trainable.values():
        natural = layer.replicas // fewest
        layer.period = max(layer.update_period, natural)
        if layer.period % natural:
            problem = f"updatePeriod={layer.update_period} does not fit its {layer.replicas} replicas"
            raise layer.error(f"{problem}; use a multiple of {natural}", "update_period")
