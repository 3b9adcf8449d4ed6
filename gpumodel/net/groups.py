"""Sections that give their keys to several layers: `[conv*]`, `[@batchnorm]`, `[fc1,fc2]`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from gpumodel.net import limits
from gpumodel.net.errors import LayerParsingError, quoted, suggestion
from gpumodel.net.ini import Entry, IniFile, Section
from gpumodel.net.keys import refuse_fork_key, refuse_intended_key
from gpumodel.net.layer import LAYER_TYPES, Layer

BY_TYPE = "@"
ITEM = re.compile(r"(?:\[[^][]*\]|[^,])+")  # a comma in a pattern's brackets, as in conv[1,2], ends no item


def layer_types(definition: IniFile) -> dict[str, str]:
    return {name: section.type for name, section in definition.sections.items()}


def selected_layers(selector: str, types: Mapping[str, str]) -> list[str]:
    """The layers that a group's name stands for. A layer's own name is never taken for a pattern."""
    if selector in types:
        return [selector]
    parts = [part.strip() for part in ITEM.findall(selector)]
    return [name for name, kind in types.items() if any(_selects(part, name, kind) for part in parts)]


def _selects(part: str, name: str, kind: str) -> bool:
    return fnmatchcase(kind, part[1:].lower()) if part.startswith(BY_TYPE) else fnmatchcase(name, part)


def take_groups(file: IniFile, layers: Iterable[str]) -> None:
    """Sets apart the sections that are named like a group, unless they are among the layers."""
    own, selectors = set(layers), 0
    for name in list(file.sections):
        if name not in own and (name.startswith(BY_TYPE) or any(sign in name for sign in "*?,")):
            file.groups.append(file.sections.pop(name))
            selectors += name.count(",") + 1
            if selectors > limits.SELECTORS:
                place = file.groups[-1].place
                raise LayerParsingError(f"{place}: the groups pass the limit of {limits.SELECTORS} names and patterns")


def attach_groups(file: IniFile, definition: IniFile) -> None:
    types = layer_types(definition) if file.groups else {}
    for group in file.groups:
        for name in selected_layers(group.name, types):
            file.sections.setdefault(name, file.section(name)).groups.insert(0, group)


def group_notes(file: IniFile, other_file: str, layers: Mapping[str, Layer]) -> Iterator[str]:
    """Warnings on groups and their keys that reach no layer. `other_file` is "definition" or "parameter"."""
    members: dict[str, list[Layer]] = {group.name: [] for group in file.groups}
    for name, section in file.sections.items():
        for group in section.groups:
            members[group.name].append(layers[name])
    for group in file.groups:
        if members[group.name]:
            yield from _unknown_keys(group, other_file, members[group.name])
        else:
            yield f"{group.place}: no layer matches {quoted(group.name)}"


def refuse_intended_shared_keys(
    name: str, unread: Iterable[Entry], file: IniFile, other_file: str, layers: Iterable[Layer]
) -> None:
    """Raises for a misspelt key in [DEFAULT] or a group. Variables and other types' keys may serve absent layers."""
    keys = [key for layer in {layer.type: layer for layer in layers}.values() for key in layer.keys.values()]
    harmless = file.references | {key.name.lower() for kind in LAYER_TYPES.values() for key in kind.keys.values()}
    for entry in unread:
        if entry.key.lower() in harmless:
            refuse_fork_key(name, entry)
        else:
            refuse_intended_key(name, entry, keys, other_file)


def _unknown_keys(group: Section, other_file: str, members: list[Layer]) -> Iterator[str]:
    one_of_each_type = {layer.type: layer for layer in members}.values()
    keys = [key for layer in one_of_each_type for key in layer.keys.values() if not key.hidden]
    known = {spelling.lower(): key.name for key in keys if key.file != other_file for spelling in key.spellings}
    unknown = [entry for spelling, entry in group.entries.items() if not entry.used and spelling not in known]
    refuse_intended_shared_keys(group.name, unknown, group.file, other_file, members)
    for entry in unknown:
        is_misplaced = any(entry.key.lower() == key.name.lower() for key in keys)
        cure = f"it belongs in the {other_file} file" if is_misplaced else suggestion(entry.key, known.values())
        yield f"{entry.place}: no layer of [{group.name}] reads {quoted(entry.key)}; {cure}"
