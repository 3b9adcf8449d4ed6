"""One option: how it is spelt, what it accepts, its value, and how a resume inherits that."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpumodel.options.values import (
    BooleanOptionParser,
    KeyValueOptionParser,
    OptionException,
    PathOptionParser,
    ValueParser,
)


class OptionExpression:
    """A default written as Python over the other options' names. It comes from the program, never from a file."""

    def __init__(self, expr: str) -> None:
        self.expr = expr

    def evaluate(self, options: Mapping[str, "Option"]) -> Any:
        try:
            return eval(self.expr, {name: option.value for name, option in options.items()})
        except Exception as error:
            raise OptionException(f"The default {self.expr!r} cannot be worked out: {error}") from error


def prefixed(spelling: str) -> str:
    return f"-{spelling}" if len(spelling) == 1 else f"--{spelling}"


@dataclass(eq=False)
class Option:
    letter: str
    name: str
    desc: str
    parser: ValueParser
    set_once: bool = False
    default: Any = None
    excuses: Sequence[str] = ()
    requires: Sequence[str] = ()
    save: bool = True
    optional: bool = False
    group: str = ""
    choices: Sequence[Any] = ()
    minimum: float | None = None
    maximum: float | None = None
    aliases: Sequence[str] = ()
    relative_to: str = ""
    yields: bool = False

    recorded: Any = None  # the value that checkpoints and records get
    assigned: tuple[Any, ...] = ()  # holds what a script has assigned to the model's attribute, for this launch only
    value_given: bool = False  # on this command line, or on an earlier one of the same run
    inherited: bool = False  # the value is the checkpoint's
    directory: str = field(default_factory=lambda: str(Path.cwd()))  # where a relative path starts

    @property
    def value(self) -> Any:
        """The value in force. Storing a script's `self.rate /= 2` would have every resume halve the rate again."""
        return self.assigned[0] if self.assigned else self.recorded

    @value.setter
    def value(self, value: Any) -> None:
        self.recorded, self.assigned = value, ()

    @property
    def prefixed_letter(self) -> str:
        return prefixed(self.letter)

    @property
    def title(self) -> str:
        return f"Option {self.prefixed_letter} ({self.desc})"

    @property
    def required(self) -> bool:
        return self.default is None and not self.optional

    @property
    def is_on(self) -> bool:
        """Whether it was given, and not as a switched-off flag or an empty value."""
        if self.parser is BooleanOptionParser:
            return self.value_given and bool(self.value)
        return self.value_given and not (isinstance(self.value, str | list) and not self.value)

    def set_value(self, value: Any, parse: bool = True) -> None:
        if parse:
            try:
                value = self.parser.parse(value)
                self.check_limits(value)
            except (OptionException, ValueError) as error:
                raise OptionException(f"{self.title}: {error}") from None
        self.value = value
        self.value_given = True
        self.inherited = False

    def give(self, value: object) -> None:
        """Checks and sets a text or a typed value. A number or a path goes through its text, to be checked alike."""
        if isinstance(value, list | tuple | range | dict):
            items = dict(value) if isinstance(value, dict) else list(value)
            if not self.accepts(items):
                raise OptionException(f"{self.title}: {value!r} is not <{self.parser.get_type_str()}>")
            self.set_value(items, parse=False)
        elif isinstance(value, os.PathLike):
            self.set_value(os.fsdecode(value))
        else:
            self.set_value(str(int(value) if isinstance(value, bool) else value))

    def accepts(self, value: object) -> bool:
        """Whether the value has the option's type, and is within its limits."""
        if not self.parser.is_type(value):
            return value is None and self.optional
        try:
            self.check_limits(value)
        except OptionException:
            return False
        return True

    def check_limits(self, value: Any) -> None:
        if self.choices and value not in self.choices:
            raise OptionException(f"{value!r} is not one of {', '.join(map(str, self.choices))}")
        if self.minimum is not None and value < self.minimum:
            raise OptionException(f"must be at least {self.minimum}, not {value}")
        if self.maximum is not None and value > self.maximum:
            raise OptionException(f"must be at most {self.maximum}, not {value}")

    def set_default(self) -> None:
        if not self.value_given:
            self.value = None if isinstance(self.default, OptionExpression) else copy.copy(self.default)

    def eval_expr_default(self, env: Mapping[str, "Option"]) -> None:
        if self.value_given or not isinstance(self.default, OptionExpression):
            return
        value = self.default.evaluate(env)
        if not self.parser.is_type(value):
            raise OptionException(f"{self.title}: its default gave {value!r}, not <{self.parser.get_type_str()}>")
        self.value = value

    def get_str_value(self, get_default_str: bool = False) -> str:
        value = self.default if get_default_str else self.recorded
        if isinstance(value, OptionExpression):
            return value.expr
        return "" if value is None else self.parser.to_string(value)


class StoredText(str):
    """A value that JSON cannot hold, kept as the text that its own parser reads."""


def merged_option(stored: Option, fresh: Option) -> Option:
    """Combines a checkpoint's option with the command line's. Only the value can come from the checkpoint."""
    if not fresh.save or stored.value is None:
        return fresh
    if fresh.value_given and not fresh.set_once and fresh.parser is not KeyValueOptionParser:
        return fresh

    old = _inherit(stored, fresh)
    if not fresh.value_given:
        return old
    if fresh.set_once and fresh.value != old.value:
        raise OptionException(f"{fresh.title} cannot be changed: this run has {old.get_str_value()}. Leave it out.")
    if fresh.parser is KeyValueOptionParser:
        return replace(fresh, recorded=KeyValueOptionParser.joined(old.value, fresh.value))
    return fresh


def _inherit(stored: Option, fresh: Option) -> Option:
    try:
        value = fresh.parser.parse(str(stored.value)) if isinstance(stored.value, StoredText) else stored.value
        if not fresh.parser.is_type(value):
            raise OptionException(f"{value!r} is not <{fresh.parser.get_type_str()}>")
        if stored.value_given:  # a default may lie outside the limits, to mean "unset"
            fresh.check_limits(value)
    except (OptionException, ValueError) as error:
        raise OptionException(f"{fresh.title}, as stored in the checkpoint: {error}. Give it again.") from None
    return replace(fresh, recorded=value, value_given=stored.value_given, inherited=True, directory=stored.directory)


def anchor_paths(options: Mapping[str, Option]) -> None:
    """Makes inherited relative paths start where they were typed, unless the files have since moved away."""
    here = str(Path.cwd())
    for option in options.values():
        if option.parser is not PathOptionParser or not option.value or option.directory == here:
            continue
        if option.relative_to in options and options[option.relative_to].value:
            continue
        anchored = str(Path(option.directory, option.value))
        if os.path.exists(anchored):  # noqa: PTH110 (Path.exists raises where a folder may not be read)
            option.value = anchored
        option.directory = here
