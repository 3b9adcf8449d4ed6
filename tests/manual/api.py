"""Describes Python's names from their signatures, their docstrings and the comments on their fields."""

import dataclasses
import inspect
import re
from functools import cached_property
from pkgutil import resolve_name

from gpumodel.observers import events
from tests.net.manual import table


def generate(request):
    """A request lists dotted names. One that starts with a dot is a member of the class before it."""
    if request == "events":
        kinds = [kind for kind in vars(events).values() if inspect.isclass(kind) and issubclass(kind, events.Event)]
        rows = [
            (f"`{kind.__name__}`", field_names(kind), docstring(kind)) for kind in kinds if kind is not events.Event
        ]
        return table(("Event", "Fields", "Meaning"), rows)
    entries, owner = [], None
    for name in request.split():
        if name.startswith("."):
            entries.append(entry("####", f"{owner.__name__}{name}", inspect.getattr_static(owner, name[1:])))
        else:
            owner = resolve_name(name)
            entries.append(entry("###", name, owner))
    return "\n".join(entries)


def entry(heading, name, thing):
    parts = [f"{heading} `{name}`\n"]
    thing = getattr(thing, "__func__", thing)
    if not isinstance(thing, property | cached_property) and (inspect.isfunction(thing) or takes_keywords(thing)):
        parts.append(f"```text\n{call(name.rpartition('.')[2], thing)}\n```\n")
    if not docstring(thing):
        raise ValueError(f"{name} is in the manual, so it needs a docstring")
    parts.append(f"{docstring(thing)}\n")
    if rows := field_rows(thing):
        parts.append(table(("Field", "Type", "Note"), rows))
    return "\n".join(parts)


def takes_keywords(kind):
    """Whether it is a class that users construct with options."""
    if dataclasses.is_dataclass(kind) or "__init__" not in vars(kind):
        return False
    return any(each.default is not each.empty for each in inspect.signature(kind).parameters.values())


def call(name, function):
    signature = inspect.signature(function)
    shown = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    line = f"{name}{signature.replace(parameters=shown, return_annotation=signature.empty)}"
    return "\n    ".join(part.strip() for part in re.findall(r".{1,84}(?:, |$)", line))


def docstring(thing):
    text = inspect.cleandoc(thing.__doc__) if thing.__doc__ else inspect.getdoc(thing) or ""
    return "" if re.fullmatch(r"\w+\(.*\)", text) else text  # a dataclass makes one up from its fields


def field_names(kind):
    return ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind))


def field_rows(kind):
    if not dataclasses.is_dataclass(kind):
        return []
    source = "".join(inspect.getsource(base) for base in reversed(kind.__mro__) if dataclasses.is_dataclass(base))
    fields = re.findall(r"^    ([a-z]\w*): (.*?)(?: = .*?)?(?:  # (.*))?$", source, re.MULTILINE)
    return [(f"`{name}`", f"`{written.replace(' | ', ' or ')}`", note) for name, written, note in fields]
