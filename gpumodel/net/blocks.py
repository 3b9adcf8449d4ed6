"""Blocks of layers that are written once and used many times, expanded to ordinary sections."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from gpumodel.net import limits
from gpumodel.net.errors import LayerParsingError, Place, quoted, suggestion
from gpumodel.net.forms import BOOLEAN, Form, integer, matrix_name
from gpumodel.net.ini import REFERENCE, Entry, IniFile, Section
from gpumodel.net.keys import refuse_fork_key
from gpumodel.net.layer import LAYER_TYPES
from gpumodel.net.spelling import intended_keys

BLOCK = "block"
INPUT = "input"
FIRST = "first."
NAMING_KEYS = ("inputs", "weightsource", "children")
KEYS_OF_A_USE = ("type", "inputs", "repeat")


@dataclass
class Block:
    head: Section  # its keys are the defaults of each use
    members: dict[str, Section] = field(default_factory=dict)
    parameters: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Scope:
    """The names in force during one repetition of one use."""

    block: Block
    use: Section
    name: str
    inputs: list[str]
    arguments: dict[str, str]


def expand_blocks(file: IniFile) -> None:
    """Replaces each use of a block by its layers, and gives a layer without `inputs` the layer above it."""
    blocks = _take_blocks(file)
    written, file.sections = file.sections, {}
    expansion, above = _Expansion(file, blocks), list[str]()
    for section in written.values():
        above = expansion.add(section, above)
    expansion.link()


def _take_blocks(file: IniFile) -> dict[str, Block]:
    """Takes the blocks' definitions out of the file, by name in lower case, as types are."""
    heads = [s for s in file.sections.values() if "type" in s.entries and s.entries["type"].text.lower() == BLOCK]
    blocks: dict[str, Block] = {}
    for head in heads:
        name = head.name.lower()
        if "." in name or name == BLOCK or name in LAYER_TYPES or name in blocks:
            raise _block_error(head, "needs a name that has no dot, and is not that of a type or another block")
        blocks[name] = Block(file.sections.pop(head.name), parameters={key.removeprefix(FIRST) for key in head.entries})
    for name in list(file.sections):
        owner, _, member = name.partition(".")
        if member and (block := blocks.get(owner.lower())):
            section = block.members[member] = file.sections.pop(name)
            if member == INPUT:
                raise _block_error(section, f"{quoted(INPUT)} stands for what the block reads; rename this layer")
            block.parameters |= {key.lower() for e in section.entries.values() for key in REFERENCE.findall(e.text)}
    for block in blocks.values():
        if not block.members:
            raise _block_error(block.head, f"has no layers; each starts with a line [{block.head.name}.name]")
    return blocks


def _block_error(section: Section, problem: str) -> LayerParsingError:
    return LayerParsingError(f"{section.place}: Block {quoted(section.name)}: {problem}")


class _Expansion:
    def __init__(self, file: IniFile, blocks: dict[str, Block]) -> None:
        self.file, self.blocks = file, blocks
        self.places: dict[str, Place] = {}  # of every name so far
        self.stand_ins: dict[str, str] = {}  # from a use, or a layer that is left out, to the layer that is read
        self.open_blocks: list[str] = []
        self.keys = 0

    def add(self, section: Section, above: list[str], wanted: bool = True) -> list[str]:
        """Gives what the section below it reads by default."""
        self._claim(section.name, section.place)
        kind = section.type
        is_hidden = kind != "data" and not kind.startswith("cost.")
        if above and is_hidden and not section.find("inputs") and INPUT not in section.entries:
            section.entries["inputs"] = Entry("inputs", [_escaped(",".join(above))], section.place)
        if not wanted:
            self._stand_in(section.name, _inputs(section))
        elif kind in self.blocks:
            self._use(self.blocks[kind], section)
        else:
            self.file.sections[section.name] = section
        return [section.name] if is_hidden else []

    def link(self) -> None:
        for section in self.file.sections.values() if self.stand_ins else ():
            if entry := section.find("inputs"):
                names = (self.stand_ins.get(name, name) for name in _inputs(section))
                text = ",".join(self._counted(name, entry.place) for name in names)
                section.entries["inputs"] = replace(entry, lines=[_escaped(text)])
        self.file.blocks = [block.head.name for block in self.blocks.values()]

    def _claim(self, name: str, place: Place) -> None:
        if name in self.places:
            raise LayerParsingError(place.about(name, f"the name is taken at {self.places[name]}; rename one of them"))
        if len(self.places) == limits.SECTIONS:
            raise LayerParsingError(f"{place}: the blocks pass the limit of {limits.SECTIONS:,} sections; repeat less")
        self.places[name] = place

    def _stand_in(self, name: str, sources: list[str]) -> None:
        if sources:
            self.stand_ins[name] = self.stand_ins.get(sources[0], sources[0])

    def _use(self, block: Block, use: Section) -> None:
        if block.head.name in self.open_blocks or len(self.open_blocks) == limits.BLOCK_DEPTH:
            problem = f"the block {quoted(block.head.name)} uses itself, or lies inside {limits.BLOCK_DEPTH} others"
            raise LayerParsingError(use.place.about(use.name, f"{problem}; use repeat=N instead"))
        self._note_unknown_keys(block, use)
        later, first = self._arguments(block, use)
        count = _read(use, "repeat", later["repeat"], integer(0)) if "repeat" in later else None
        inputs = _inputs(use)
        self.open_blocks.append(block.head.name)
        for index in range(1 if count is None else count):
            name = use.name if count is None else f"{use.name}.{index}"
            if count is not None:
                self._claim(name, use.place)
            self._add_members(Scope(block, use, name, inputs, later if index else first))
            inputs = [name, *inputs[1:]]
        self.open_blocks.pop()
        self._stand_in(use.name, inputs)

    def _note_unknown_keys(self, block: Block, use: Section) -> None:
        known = sorted(block.parameters.union(KEYS_OF_A_USE))
        for key, entry in use.entries.items():
            if key.removeprefix(FIRST) not in known and not entry.used:
                refuse_fork_key(use.name, entry)
                if meant := intended_keys(key.removeprefix(FIRST), known):
                    problem = f"{quoted(entry.key)} is no parameter of its block; write {' or '.join(meant)}"
                    raise LayerParsingError(entry.place.about(use.name, problem))
                if len(self.file.notes) <= limits.NOTES:
                    problem = f"{quoted(entry.key)} is no parameter of its block; {suggestion(key, known)}"
                    self.file.notes.append(entry.place.about(use.name, problem))

    def _arguments(self, block: Block, use: Section) -> tuple[dict[str, str], dict[str, str]]:
        """A use's arguments: those of the later repetitions, and those of the first."""
        later, first = dict[str, str](), dict[str, str]()
        for section in block.head, use:
            self._count_keys(section, use.place)
            texts = {key: section.text(entry) for key, entry in section.entries.items()}
            common = {key: text for key, text in texts.items() if not key.startswith(FIRST)}
            later |= common
            first |= common | {key.removeprefix(FIRST): text for key, text in texts.items() if key not in common}
        return later, first

    def _add_members(self, scope: Scope) -> None:
        above, last = scope.inputs, ""
        for member, written in scope.block.members.items():
            section = self._copy(written, f"{scope.name}.{member}", scope)
            condition = section.entries.pop("if", None)
            wanted = condition is None or _read(section, "if", section.text(condition), BOOLEAN)
            above, last = self.add(section, above, wanted), section.name
        self._stand_in(scope.name, [last])

    def _copy(self, written: Section, name: str, scope: Scope) -> Section:
        place = written.place.used_at(scope.use.place)
        self._count_keys(written, place)
        section = Section(self._counted(name, place), place, self.file)
        for key, entry in written.entries.items():
            text = self._localised(entry, scope) if key in NAMING_KEYS else entry.text
            lines = self._filled(text, entry, written, scope).split("\n")
            section.entries[key] = Entry(entry.key, lines, entry.place.used_at(scope.use.place))
        return section

    def _localised(self, entry: Entry, scope: Scope) -> str:
        """A copy with the full names of the block's own layers and inputs."""
        names, members = [], scope.block.members
        for item in map(str.strip, entry.text.split(",")):
            named = matrix_name(item)
            if named.layer == INPUT:
                chosen = scope.inputs if named.index is None else scope.inputs[named.index : named.index + 1]
                if not chosen:
                    problem = f"its block reads {item} on line {entry.place.line}; list that many inputs"
                    raise LayerParsingError(scope.use.place.about(scope.use.name, problem))
                item = _escaped(",".join(chosen))
            elif any(name in members for name in (named.layer, item.partition(".")[0], item.removesuffix("_neuron"))):
                item = f"{_escaped(scope.name)}.{item}"
            names.append(self._counted(item, scope.use.place))
        return ",".join(names)

    def _filled(self, text: str, entry: Entry, written: Section, scope: Scope) -> str:
        """References to other keys of the layer, or of [DEFAULT], stay for the layer to fill in."""

        def fill(match: re.Match[str]) -> str:
            key = (match[1] or "").lower()
            if key in scope.arguments:
                return self._counted(_escaped(scope.arguments[key]), scope.use.place)
            if not key or written.find(key) not in (None, entry):
                return match[0]
            problem = f"its block needs {quoted(match[1])} on line {entry.place.line}; add {match[1]}= here"
            raise LayerParsingError(scope.use.place.about(scope.use.name, problem))

        return REFERENCE.sub(fill, self._counted(text, scope.use.place))

    def _counted(self, text: str, place: Place) -> str:
        self.file.spend(len(text) + 1, place)
        return text

    def _count_keys(self, section: Section, place: Place) -> None:
        self.keys += len(section.entries)
        if self.keys > limits.BLOCK_KEYS:
            raise LayerParsingError(f"{place}: the blocks pass the limit of {limits.BLOCK_KEYS:,} keys; repeat less")


def _inputs(section: Section) -> list[str]:
    entry = section.find("inputs")
    return [name.strip() for name in section.text(entry).split(",")] if entry else []


def _escaped(text: str) -> str:
    return text.replace("%", "%%")


def _read(section: Section, key: str, text: str, form: Form) -> Any:
    try:
        return form.parse(text)
    except ValueError:
        problem = f"{key} is {quoted(text)}; give {form.wanted}"
        raise LayerParsingError(section.place.about(section.name, problem)) from None
