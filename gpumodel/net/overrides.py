"""Values that replace those of the two files: `layer.key=value`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from gpumodel.net.errors import LayerParsingError, Place, quoted, suggestion
from gpumodel.net.groups import BY_TYPE, layer_types, selected_layers
from gpumodel.net.ini import REFERENCE, Entry, IniFile, Section
from gpumodel.net.keys import Key, value_text
from gpumodel.net.layer import LAYER_TYPES, Layer
from gpumodel.net.spelling import intended_keys

DEFAULT = "DEFAULT"


@dataclass(frozen=True)
class Override:
    target: str  # `layer.key`, where the layer may be a group
    text: str
    place: Place
    is_default: bool = False  # it goes into [DEFAULT], so layers keep values of their own
    is_stored: bool = False  # the checkpoint's net has it already


def overrides_from(values: Mapping[str, Any]) -> list[Override]:
    """Reads the overrides from the value of --set."""
    return [
        Override(target, value_text(value), Place(f"--set {target}"), target.rpartition(".")[0] == DEFAULT)
        for target, value in values.items()
    ]


def matching_layers(pattern: str, names: Iterable[str]) -> list[str]:
    """The layers that an override's pattern stands for. A layer's own name is never taken for a pattern."""
    known = list(names)
    return [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]


def apply_overrides(
    definition: IniFile, parameters: IniFile, overrides: Iterable[Override], own_types: Mapping[str, type[Layer]]
) -> None:
    """Each goes into the file to which its key belongs. A later one wins."""
    for override in overrides:
        for layer, key in _targets(definition, override, own_types).items():
            file = definition if key.file == "definition" else parameters
            if not override.is_default:
                section = file.sections.setdefault(layer, file.section(layer))
                _excuse_variables(section, key)
                _replace(section.entries, key, override, file)
            elif file.interpolates:
                _excuse_variables(file.section(layer), key)
                _replace(file.defaults, key, override, file)
            elif not override.is_stored:
                cure = f"to change them, set *.{key.name}"
                raise LayerParsingError(f"{override.place}: the layers keep their values from {file.name}; {cure}")


def _excuse_variables(section: Section, key: Key) -> None:
    """Marks as used the variables of a value that is replaced, such as `lr` in epsW=%(lr)s."""
    waiting = list(key.spellings)
    while waiting:
        entry = section.find(waiting.pop())
        for name in REFERENCE.findall(entry.text if entry else ""):
            if (variable := section.find(name)) and not variable.used:
                variable.used = True
                waiting.append(name)


def _replace(entries: dict[str, Entry], key: Key, override: Override, file: IniFile) -> None:
    for spelling in key.spellings:
        entries.pop(spelling.lower(), None)
        if default := file.defaults.get(spelling.lower()):
            default.used = True  # it is replaced, not misspelt
    entries[key.name.lower()] = Entry(key.name, [override.text], override.place, used=override.is_stored)


def _targets(definition: IniFile, override: Override, own_types: Mapping[str, type[Layer]]) -> dict[str, Key]:
    pattern, _, wanted = override.target.rpartition(".")
    types = layer_types(definition)
    if not pattern:
        name = our_spelling(wanted)
        raise LayerParsingError(f"{override.place}: name the layer too, as in conv1.{name} or *.{name}")
    layers = list(types) if override.is_default else selected_layers(pattern, types)
    if not layers:
        cure = suggestion(pattern, [*types, *sorted({BY_TYPE + kind for kind in types.values()})])
        if selected_layers(f"{pattern}.*", types):
            cure = f"the layers of a block are {pattern}.*"
        raise LayerParsingError(f"{override.place}: no layer matches {quoted(pattern)}; {cure}")
    keys = [(layer, key) for layer in layers for key in _keys(own_types.get(layer) or LAYER_TYPES.get(types[layer]))]
    found = {layer: key for layer, key in keys if wanted.lower() in map(str.lower, key.spellings)}
    if keys and not found:
        names = sorted({key.name for _, key in keys})
        meant = intended_keys(wanted, names)
        cure = f"did you mean {' or '.join(map(quoted, meant))}?" if meant else suggestion(wanted, names)
        raise LayerParsingError(f"{override.place}: {quoted(pattern)} has no key {quoted(wanted)}; {cure}")
    return found


def our_spelling(word: str) -> str:
    """The key of any type of layer that the word stands for, or else the word."""
    meant = intended_keys(word, (key.name for kind in LAYER_TYPES.values() for key in _keys(kind)))
    return meant[0] if meant else word


def _keys(layer_type: type[Layer] | None) -> list[Key]:
    """The keys of a layer's type. An unknown one has none, and the assembly will report it."""
    return [key for key in layer_type.keys.values() if not key.hidden] if layer_type else []
