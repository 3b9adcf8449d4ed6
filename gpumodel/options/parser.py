"""The set of options that a program takes, read from a command line or from typed values."""

import difflib
import shlex
import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpumodel.options import usage
from gpumodel.options.option import Option, OptionExpression, anchor_paths, merged_option, prefixed
from gpumodel.options.values import (
    BooleanOptionParser,
    KeyValueOptionParser,
    OptionException,
    OptionMissingException,
    ValueParser,
)
from gpumodel.version import VERSION


class OptionsParser:
    """A model's options, and their values. `get_value(name)` reads one, and `set_value(name, value)` sets it."""

    SORT_LETTER = 1
    SORT_DESC = 2
    SORT_EXPR_LAST = 3
    EXCUSE_ALL = EXCLUDE_ALL = "all"

    def __init__(self, description: str = "", example: str = "") -> None:
        self.options: dict[str, Option] = {}
        self.description = description
        self.example = example  # options alone: the help puts the program in front
        self.epilog = ""  # ends the help
        self.program: list[str] = []  # the words before the options; `parse` works them out unless they are set
        self.arguments: list[str] = []  # the words that `parse` read
        self.fill_missing: Callable[[OptionsParser], None] | None = None  # last chance to set required options

    def add_option(
        self,
        letter: str,
        name: str,
        parser: ValueParser,
        desc: str,
        set_once: bool = False,
        default: Any = None,
        excuses: Sequence[str] = (),
        requires: Sequence[str] = (),
        save: bool = True,
        **details: Any,
    ) -> None:
        """Adds an option, spelt `letter`, whose value becomes the attribute `name`. Without a default it is required.

        A `default` may be an `OptionExpression` over other options' names. A resume cannot change an option that is
        `set_once`, and does not inherit one with `save=False`. If it is given, it makes the options in `excuses`
        optional, and needs those in `requires`. `details` are further fields of `Option`:

        - `optional`: it may be left out, and is then None
        - `group`: its heading in --help
        - `choices`: the only values accepted
        - `minimum`, `maximum`: inclusive limits
        - `aliases`: other spellings
        - `relative_to`: for a path, the option that, if it has a value, holds the folder in which the path starts
        - `yields`: if a later option takes its spelling or name, this one gets `gpumodel` in front of both
        """
        option = Option(letter, name, desc, parser, set_once, default, excuses, requires, save, **details)
        taken = spellings(self.options.values())
        clashes = [self.options.get(name), *(taken.get(flag) for flag in spellings([option]))]
        for clash in dict.fromkeys(filter(None, clashes)):
            if not clash.yields:
                cure = f"To replace it, call delete_option({clash.name!r})."
                raise OptionException(f"{clash.title} exists already. {cure}")
            self._move_aside(clash)
        self.options[name] = option

    def _move_aside(self, option: Option) -> None:
        del self.options[option.name]
        option.letter, option.name, option.yields = f"gpumodel-{option.letter}", f"gpumodel_{option.name}", False
        self.options[option.name] = option

    def builtin(self, name: str) -> Option | None:
        """The option that was added under this name, even if it has since yielded to a script's own."""
        return self.options.get(f"gpumodel_{name}") or self.options.get(name)

    def delete_option(self, name: str) -> None:
        self.options.pop(name, None)

    def get_value(self, name: str) -> Any:
        return self.options[name].value

    def set_value(self, name: str, value: Any, parse: bool = True) -> None:
        self.options[name].set_value(value, parse)

    def parse(self, eval_expr_defaults: bool = False, argv: Sequence[str] | None = None) -> dict[str, Option]:
        """Reads `argv`, by default the process's. As in argparse, --help and --version print and raise SystemExit."""
        argv = sys.argv[1:] if argv is None else argv
        self.program = self.program or launch_words(argv)
        self.arguments = list(argv)
        known = spellings(self.options.values())
        self._answer_questions([word for word in argv if word not in known])

        self.give(read_words(argv, known))
        self._complete()
        if eval_expr_defaults:
            self.eval_expr_defaults()
        return self.options

    def survey(self, argv: Sequence[str]) -> tuple[list[str], set[str], list[str]]:
        """Gives the words that belong to no option, the names of the options given, and the other words."""
        known = spellings(self.options.values())
        self._answer_questions([word for word in argv if word not in known])
        operands, names, kept, words = list[str](), set[str](), list[str](), deque(argv)
        while words:
            if not words[0].startswith("-"):
                operands.append(words.popleft())
                continue
            left = len(words)
            names.add(_read_option(words, known)[0].name)
            kept += argv[len(argv) - left : len(argv) - len(words)]
        return operands, names, kept

    def parse_values(self, values: Mapping[str, object]) -> None:
        """Like `parse`, from typed values in place of a command line. A key is an option's name or its spelling."""
        self.program = self.program or [sys.executable, sys.argv[0]]
        known = spellings(self.options.values())
        self.give((self.options.get(key) or _find(prefixed(key), known), value) for key, value in values.items())
        self._complete()

    def give(self, values: Iterable[tuple[Option, object]]) -> None:
        """Sets these options, and the others to their defaults. It does not mind if required ones are missing."""
        for option, value in values:
            earlier = option.value
            option.give(value)
            if option.parser is KeyValueOptionParser and earlier:
                option.value = KeyValueOptionParser.joined(earlier, option.value)
        for option in self.options.values():
            option.set_default()

    def _answer_questions(self, words: Sequence[str]) -> None:
        if "--help" in words or "-h" in words:
            text = usage.help_text(shlex.join(self.program), self.description, self.example, self.options.values())
            text += f"\n\n{self.epilog.rstrip()}" * bool(self.epilog)
            sys.stdout.write(f"{text}\n")  # in one piece, since `| head` closes the pipe after the first
            raise SystemExit(0)
        if "--version" in words:
            print(f"gpumodel {VERSION}")
            raise SystemExit(0)

    def _excusers(self, name: str) -> list[Option]:
        return [option for option in self.options.values() if option.excuses == "all" or name in option.excuses]

    def missing_options(self) -> list[Option]:
        """The options that are required, not given and not excused."""
        absent = [option for option in self.options.values() if option.required and not option.value_given]
        return [option for option in absent if not any(other.is_on for other in self._excusers(option.name))]

    def _complete(self) -> None:
        """Lets the program supply the required options that are missing, and refuses what is then still lacking."""
        if self.fill_missing and self.missing_options():
            self.fill_missing(self)
        if missing := self.missing_options():
            lines = [f"{option.title} not supplied" for option in missing]
            lines += [f"For example: {shlex.join(self.program)} {self.example}"] if self.example else []
            raise OptionMissingException("\n".join([*lines, "--help lists all options."]))
        for option in self.options.values():
            for name in option.requires if option.is_on else ():
                if name in self.options and not self.options[name].is_on:
                    raise OptionMissingException(f"{option.title} requires {self.options[name].prefixed_letter}")

    def merge_from(self, op2: "OptionsParser") -> None:
        """Merges the command line's parser, whose given values win, into this one, a checkpoint's."""
        merged = {
            name: merged_option(self.options[name], fresh) if name in self.options else fresh
            for name, fresh in op2.options.items()
        }
        self.options.update(merged)
        self.program, self.arguments = op2.program, op2.arguments
        anchor_paths(self.options)

    def eval_expr_defaults(self) -> None:
        for option in self.options.values():
            option.eval_expr_default(self.options)

    def all_values_given(self) -> bool:
        """Despite cuda-convnet's name for it: whether any option that has a default was given."""
        return any(option.value_given for option in self.options.values() if option.default is not None)

    def get_options_list(self, sort_order: int = SORT_LETTER) -> list[Option]:
        keys: dict[int, Callable[[Option], Any]] = {
            self.SORT_LETTER: lambda option: option.letter,
            self.SORT_DESC: lambda option: option.desc,
            self.SORT_EXPR_LAST: lambda option: isinstance(option.default, OptionExpression),
        }
        return sorted(self.options.values(), key=keys[sort_order])

    def print_usage(self, print_constraints: bool = False) -> None:
        excusers = {name: self._excusers(name) for name in self.options} if print_constraints else None
        print(f"{sys.argv[0]} usage:\n{usage.usage_table(self.get_options_list(), excusers)}")

    def print_values(self) -> None:
        print(usage.values_table(self.get_options_list(self.SORT_DESC)))


class BuiltinValues:
    """A typed, read-only view of the options that `add_options` adds, even if a script has taken or deleted them."""

    def __init__(self, op: OptionsParser, add_options: Callable[[OptionsParser], None]) -> None:
        self._op = op
        self._stock = OptionsParser()
        add_options(self._stock)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._stock.options:
            raise AttributeError(name)
        option = self._op.builtin(name)
        return self._stock.options[name].default if option is None or option.value is None else option.value

    def was_chosen(self, name: str) -> bool:
        """Whether it was set on a command line, or by a script's or the example's default."""
        option = self._op.builtin(name)
        return bool(option and option.value_given) or getattr(self, name) != self._stock.options[name].default


def spellings(options: Iterable[Option]) -> dict[str, Option]:
    return {prefixed(spelling): option for option in options for spelling in (option.letter, *option.aliases)}


def read_words(argv: Sequence[str], known: Mapping[str, Option]) -> Iterator[tuple[Option, str]]:
    words = deque(argv)
    while words:
        yield _read_option(words, known)


def _read_option(words: deque[str], known: Mapping[str, Option]) -> tuple[Option, str]:
    """Takes the next option's words, and gives it with the text of its value."""
    flag, text = _split(words.popleft(), known)
    option = _find(flag, known)
    if text is not None:
        return option, text
    if option.parser is BooleanOptionParser and (not words or words[0].startswith("-")):
        return option, "1"
    if not words or words[0].startswith("--"):
        raise OptionException(f"{option.title} needs a value: {flag} <{option.parser.get_type_str()}>")
    return option, words.popleft()


def _split(word: str, known: Mapping[str, Option]) -> tuple[str, str | None]:
    """The flag, and the value if the same word holds it."""
    if not word.startswith("-") or word in ("-", "--"):
        raise OptionException(f"Unexpected word {word!r}. Write options as --name value, and quote values with spaces.")
    flag, equals, text = word.partition("=")
    if len(flag) > 2 and flag[:2] in known and f"-{flag}" not in known:
        return word[:2], word[2:]  # as in -fruns/first
    return flag, text if equals else None


def _find(flag: str, known: Mapping[str, Option]) -> Option:
    if flag in known:
        return known[flag]
    longer = sorted(spelling for spelling in known if spelling.startswith(flag)) if len(flag) > 2 else []
    matches = {known[spelling] for spelling in longer}
    # A newer option must not spoil an abbreviation that scripts already use.
    matches = {option for option in matches if not option.yields} or matches
    if len(matches) == 1:
        return matches.pop()
    if longer:
        raise OptionException(f"Option {flag} is ambiguous: it could be {' or '.join(longer)}.")
    names = {spelling.lstrip("-"): spelling for spelling in known}
    nearest = difflib.get_close_matches(flag.lstrip("-").lower(), names, n=1)
    hint = f"Did you mean {names[nearest[0]]}?" if nearest else "--help lists them all."
    raise OptionException(f"Unknown option {flag}. {hint}")


def launch_words(argv: Sequence[str]) -> list[str]:
    """What was typed before the options `argv`, such as `python convnet.py` or `gpumodel train`."""
    start = len(sys.orig_argv) - len(argv)
    if start < 2 or sys.orig_argv[start:] != list(argv):
        return [sys.executable, sys.argv[0]]
    words = sys.orig_argv[:start]
    script = Path(words[1])
    return [script.name, *words[2:]] if shutil.which(script.name) == str(script) else words
