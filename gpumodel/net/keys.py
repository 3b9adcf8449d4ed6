"""The keys of a layer type, and how their values are taken from the two files."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from gpumodel.net import limits
from gpumodel.net.errors import LayerParsingError, Place, nearest, quoted
from gpumodel.net.forms import AS_SIDES, Form, ParseError
from gpumodel.net.ini import Entry, Section
from gpumodel.net.spelling import DROPOUT_CURE, intended_keys, spells_dropout

File = Literal["definition", "parameter", "either"]
REQUIRED: Any = object()


@dataclass(frozen=True)
class Key:
    name: str
    form: Form
    doc: str
    default: Any = REQUIRED  # of one item, where there is one per input
    file: File = "definition"  # with "either", the parameter file wins
    per_input: bool = False
    repeats: bool = True  # one item may stand for all inputs
    alias: str | None = None
    needs: str | None = None  # a required key may be left out where this attribute is false
    v1_only: bool = False
    hidden: bool = False  # written by us into stored nets, not by people

    @property
    def spellings(self) -> tuple[str, ...]:
        return (self.name,) if self.alias is None else (self.name, self.alias)


def key(name: str, form: Form, doc: str, default: Any = REQUIRED, **options: Any) -> Any:
    """Declares a key as a class attribute. On a layer, the attribute holds the value."""
    return Key(name, form, doc, default, **options)


def parameter(name: str, form: Form, doc: str, default: Any = REQUIRED, **options: Any) -> Any:
    return Key(name, form, doc, default, file="parameter", **options)


def value_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(value_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Sections:
    """What the two files say about one layer."""

    definition: Section
    parameters: Section

    def find(self, key: Key) -> tuple[Section, Entry] | None:
        for section in self._homes(key):
            for spelling in key.spellings:
                if entry := section.find(spelling):
                    return section, entry
        return None

    def place(self, key: Key) -> Place:
        found = self.find(key)
        return found[1].place if found else self.definition.place

    def read(self, key: Key, inputs: int = 1) -> Any:
        found = self.find(key)
        if found is None:
            if key.default is REQUIRED:
                raise self._missing(key)
            return default_value(key, inputs)
        section, entry = found
        text = section.text(entry)
        if not text and key.default is None:
            return default_value(key, inputs)
        try:
            return _items(key, text, inputs) if key.per_input else key.form.parse(text)
        except ValueError as error:
            cure = str(error) if isinstance(error, ParseError) else f"give {key.form.wanted}"
            if text.startswith(("'", '"')):
                cure = "write it without quotes"
            elif len(entry.lines) > 1:
                cure += " (an indented line continues the value above it)"
            raise LayerParsingError(entry.place.about(section.name, f"{key.name} is {quoted(text)}; {cure}")) from None

    def _homes(self, key: Key) -> tuple[Section, ...]:
        if key.file == "either":
            return (self.parameters, self.definition)
        return (self.definition,) if key.file == "definition" else (self.parameters,)

    def _missing(self, key: Key) -> LayerParsingError:
        home = self._homes(key)[0]
        other = self.parameters if home is self.definition else self.definition
        cure = f"add it, as {key.form.wanted}"
        if misplaced := other.find(key.name):
            cure = f"move it here from {misplaced.place}"
        elif home.name not in home.file.sections:
            cure = f"add a section [{home.name}] that sets it"
            if similar := nearest(home.name, set(home.file.sections) - set(other.file.sections)):
                cure += f", or rename [{similar}]"
        elif similar := _misspelling_of(key, home):
            cure += f", or respell {quoted(similar)}"
        return LayerParsingError(home.place.about(home.name, f"{key.name} is missing; {cure}"))

    def fallbacks(self, keys: Iterable[Key]) -> dict[str, str]:
        """Hyper-parameters that the definition file gives. They serve whenever a parameter file is silent."""
        entries = {key.name: self.definition.find(key.name) for key in keys if key.file == "either"}
        return {name: self.definition.text(entry) for name, entry in entries.items() if entry}

    def refuse_misplaced_keys(self, keys: Iterable[Key]) -> None:
        """Raises for a key that nothing has read in the wrong file, unless the right file gives it too."""
        for key in keys:
            wrong = self.parameters if key.file == "definition" else self.definition
            if (entry := wrong.find(key.name)) and not entry.used and not self.find(key):
                problem = f"{quoted(entry.key)} has no effect here; move it to the {key.file} file"
                raise LayerParsingError(entry.place.about(wrong.name, problem))

    def note_unknown_keys(self, keys: Collection[Key], notes: list[str]) -> None:
        for section, other in ((self.definition, "parameter"), (self.parameters, "definition")):
            own = [key for key in keys if key.file != other]
            known = {spelling.lower() for key in own for spelling in key.spellings}
            elsewhere = {key.name.lower() for key in keys} - known
            for spelling, entry in section.entries.items():
                if entry.used or spelling in known:
                    continue
                refuse_intended_key(section.name, entry, keys, other)
                if len(notes) > limits.NOTES:
                    continue  # looking for the nearest key is slow
                if spelling in elsewhere:
                    advice = f"it belongs in the {other} file"
                elif similar := nearest(spelling, (key.name for key in own if not key.hidden)):
                    advice = f"did you mean {quoted(similar)}?"
                else:
                    advice = "this type has no such key"
                notes.append(entry.place.about(section.name, f"{quoted(entry.key)} is ignored; {advice}"))


def _misspelling_of(key: Key, section: Section) -> str | None:
    unread = [entry.key for entry in section.entries.values() if not entry.used]
    return next((word for word in unread if intended_keys(word, [key.name])), None) or nearest(key.name, unread, 0.8)


def refuse_fork_key(layer: str, entry: Entry) -> None:
    if spells_dropout(entry.key):
        problem = f"{quoted(entry.key)} here is a fork's spelling of dropout; {DROPOUT_CURE}"
        raise LayerParsingError(entry.place.about(layer, problem))


def refuse_intended_key(layer: str, entry: Entry, keys: Collection[Key], other_file: str) -> None:
    """Raises if an unread entry was meant as one of `keys`. `other_file` is the file in which it does not stand."""
    refuse_fork_key(layer, entry)
    files = {spelling: key.file for key in keys if not key.hidden for spelling in key.spellings}
    if entry.key.lower() not in map(str.lower, files) and (meant := intended_keys(entry.key, files)):
        place = f", in the {other_file} file" if files[meant[0]] == other_file else ""
        problem = f"{quoted(entry.key)} is no key here; write {' or '.join(meant)}{place}, or remove the line"
        raise LayerParsingError(entry.place.about(layer, problem))


def default_value(key: Key, inputs: int) -> Any:
    value = None if key.default is REQUIRED else key.default
    return (value,) * inputs if key.per_input else value


def _items(key: Key, text: str, inputs: int) -> tuple[Any, ...]:
    parts = text.split(",")
    if len(parts) != inputs and not (key.repeats and len(parts) == 1):
        if text.count("[") == 1 and "," in text.partition("[")[2].partition("]")[0]:
            key.form.parse(parts[0])  # commas inside brackets: the form has the better message
        pair = f"two sides as {AS_SIDES}, such as 1x15" if AS_SIDES in key.form.wanted else "decimals with a point"
        decimal = f", and write {pair}" if len(parts) == 2 * inputs else ""
        raise ParseError(f"give one item for each input ({inputs}), not {len(parts)}{decimal}")
    items = tuple(None if key.default is None and not part.strip() else key.form.parse(part.strip()) for part in parts)
    return items * (inputs // len(items))
