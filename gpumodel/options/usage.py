"""The texts that list options: help, the usage table and the values of a run."""

import textwrap
from collections.abc import Iterable, Sequence

from gpumodel.options.option import Option, prefixed
from gpumodel.text import table

HELP_WIDTH = 100
SYNTAX_WIDTH = 32


def help_text(program: str, description: str, example: str, options: Iterable[Option]) -> str:
    lines = [f"Usage: {program} [options]"]
    if description:
        lines += ["", textwrap.fill(description, HELP_WIDTH)]
    if example:
        lines += ["", "Example:", f"  {program} {example}"]
    groups: dict[str, list[str]] = {}
    for option in options:
        groups.setdefault(option.group or "Other options", []).append(_help_row(_syntax(option), _summary(option)))
    groups["Help"] = [_help_row("--help, -h", "Show this text"), _help_row("--version", "Show the version")]
    for group, rows in groups.items():
        lines += ["", f"{group}:", *rows]
    return "\n".join(lines)


def _help_row(syntax: str, summary: str) -> str:
    first = f"  {syntax:<{SYNTAX_WIDTH}} "
    return textwrap.fill(summary, HELP_WIDTH, initial_indent=first, subsequent_indent=" " * (SYNTAX_WIDTH + 3))


def _syntax(option: Option) -> str:
    accepted = "|".join(map(str, option.choices)) or option.parser.get_type_str()
    return f"{', '.join(map(prefixed, (option.letter, *option.aliases)))} <{accepted}>"


def _summary(option: Option) -> str:
    if option.required:
        return f"{option.desc} (required)"
    default = option.get_str_value(get_default_str=True)
    return f"{option.desc} (default: {default})" if default else option.desc


def usage_table(options: Sequence[Option], excusers: dict[str, list[Option]] | None) -> str:
    """Lists the options. With `excusers`, which maps each name to those that excuse it, also the constraints."""
    flags = {option.name: option.prefixed_letter for option in options}
    rows = [["Option", "Description", "Default"] + (["Excused by", "Requires"] if excusers else [])]
    for option in sorted(options, key=lambda option: option.required):
        syntax = _syntax(option) if option.required else f"[{_syntax(option)}]"
        rows.append([syntax, option.desc, option.get_str_value(get_default_str=True)])
        if excusers:
            rows[-1].append(", ".join(other.prefixed_letter for other in excusers[option.name] if option.required))
            rows[-1].append(", ".join(flags[name] for name in option.requires if name in flags))
    return table(rows, text_columns=len(rows[0]))


def values_table(options: Sequence[Option]) -> str:
    width = max((len(option.desc) for option in options), default=0)
    lines = []
    for option in options:
        shown = [option.get_str_value(), "" if option.value_given else "[DEFAULT]"]
        lines.append(f"{option.desc:<{width}}: {' '.join(filter(None, shown))}")
    return "\n".join(lines)
