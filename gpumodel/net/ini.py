"""The INI syntax of cuda-convnet's files, with the line of every entry. `configparser` keeps no lines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from gpumodel.net import limits
from gpumodel.net.errors import LayerParsingError, Place, quoted
from gpumodel.net.pinning import pinned

HEADER = re.compile(r"\[([^\]]+)\]")
ENTRY = re.compile(r"([^:=]+)[:=](.*)")
COMMENT_LINE = re.compile(r"\s*[#;]|rem(\s|$)", re.IGNORECASE)
TRAILING_COMMENT = re.compile(r"\s[#;].*")
REFERENCE = re.compile(r"%%|%\(([^()]+)\)s")


@dataclass
class Entry:
    key: str  # as it was spelt
    lines: list[str]
    place: Place
    used: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass
class Section:
    name: str
    place: Place
    file: "IniFile"
    entries: dict[str, Entry] = field(default_factory=dict)  # by key in lower case
    groups: list["Section"] = field(default_factory=list)  # that it takes keys from; the first wins

    def find(self, key: str) -> Entry | None:
        key = key.lower()
        for section in self, *self.groups:
            if key in section.entries:
                return section.entries[key]
        return self.file.defaults.get(key)

    @property
    def type(self) -> str:
        entry = self.find("type")
        return self.text(entry).lower() if entry else ""

    def text(self, entry: Entry, depth: int = 0) -> str:
        """The entry's value, with references to other keys filled in."""
        entry.used = True
        text = entry.text
        self.file.spend(len(text) + 1, entry.place)
        if not self.file.interpolates:
            return text
        if text == '""':
            return ""
        return REFERENCE.sub(lambda match: self._referenced(match[1], entry, depth) if match[1] else "%", text)

    def _referenced(self, key: str, entry: Entry, depth: int) -> str:
        target = self.find(key)
        if target is None:
            problem = f"{entry.key} refers to the key {quoted(key)}; set that here or under [DEFAULT]"
        elif depth >= limits.INTERPOLATION_DEPTH:
            problem = f"{entry.key} refers to itself, or through over {depth} other keys; write the value out"
        else:
            return self.text(target, depth + 1)
        raise LayerParsingError(entry.place.about(self.name, problem))


@dataclass
class IniFile:
    name: str
    interpolates: bool = True
    sections: dict[str, Section] = field(default_factory=dict)
    defaults: dict[str, Entry] = field(default_factory=dict)
    groups: list[Section] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)  # their names, for messages
    notes: list[str] = field(default_factory=list)
    references: set[str] = field(default_factory=set)  # the keys that any value names as %(key)s, in lower case
    spent: int = 0

    def section(self, name: str) -> Section:
        """The section, or an empty one that still sees [DEFAULT]."""
        return self.sections.get(name) or Section(name, Place(self.name), self)

    def spend(self, characters: int, place: Place) -> None:
        self.spent += characters
        if self.interpolates and self.spent > limits.EXPANDED_CHARACTERS:
            raise LayerParsingError(
                f"{place}: with blocks, [DEFAULT] and %(key)s filled in, the values pass the limit of "
                f"{limits.EXPANDED_CHARACTERS:,} characters; shorten them"
            )


def stored_ini(name: str, sections: Mapping[str, Mapping[str, str]]) -> IniFile:
    """A file made of values that were read before, and are taken literally."""
    file, place = IniFile(name, interpolates=False), Place(name)
    for layer, values in sections.items():
        entries = {key.lower(): Entry(key, [text], place) for key, text in values.items()}
        file.sections[layer] = Section(layer, place, file, entries)
    return file


def read_ini(path: str | PathLike[str]) -> IniFile:
    try:
        with pinned(Path(path)).open(encoding="utf-8-sig", errors="backslashreplace") as stream:
            text = stream.read(limits.FILE_CHARACTERS + 1)
    except OSError as error:
        raise LayerParsingError(f"{path}: cannot be read ({error.strerror}); give the path of a .cfg file") from error
    if "\0" in text:
        raise LayerParsingError(f"{path}: is UTF-16 or not text at all; save it as UTF-8")
    if len(text) > limits.FILE_CHARACTERS:
        raise LayerParsingError(f"{path}: is longer than the limit of {limits.FILE_CHARACTERS:,} characters")
    return _parse(str(path), text)


def _parse(name: str, text: str) -> IniFile:
    file = IniFile(name)
    entries: dict[str, Entry] | None = None
    entry: Entry | None = None
    entry_indent = 0
    for number, whole in enumerate(text.split("\n"), start=1):
        line = whole.strip()
        if not line or COMMENT_LINE.match(whole):
            continue
        file.references.update(map(str.lower, REFERENCE.findall(line)))
        place, indent = Place(name, number), len(whole) - len(whole.lstrip())
        if header := HEADER.match(line):
            entries, entry = _open_section(file, header[1], place), None
        elif entry is not None and indent > entry_indent:
            entry.lines.append(TRAILING_COMMENT.sub("", line).strip())
        elif entries is None:
            raise LayerParsingError(f"{place}: {quoted(line)} stands before any [layer]; a comment starts with #")
        else:
            entry, entry_indent = _add_entry(file, entries, line, place), indent
    return file


def _open_section(file: IniFile, name: str, place: Place) -> dict[str, Entry]:
    if name == "DEFAULT":
        return file.defaults
    if name in file.sections:
        first = file.sections[name].place.line
        file.notes.append(place.about(name, f"the section repeats that of line {first}; the two are merged"))
    elif len(file.sections) == limits.SECTIONS:
        raise LayerParsingError(f"{place}: the file passes the limit of {limits.SECTIONS:,} sections")
    return file.sections.setdefault(name, Section(name, place, file)).entries


def _add_entry(file: IniFile, entries: dict[str, Entry], line: str, place: Place) -> Entry:
    match = ENTRY.match(TRAILING_COMMENT.sub("", line))
    if not match:
        raise LayerParsingError(f"{place}: {quoted(line)} is neither [layer] nor key=value; a comment starts with #")
    entry = Entry(match[1].strip(), [match[2].strip()], place)
    if earlier := entries.get(entry.key.lower()):
        file.notes.append(f"{place}: {quoted(entry.key)} is also set on line {earlier.place.line}; the last one counts")
    entries[entry.key.lower()] = entry
    return entry
