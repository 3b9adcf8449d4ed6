"""Describes each verb of the `gpumodel` command from its own parser."""

import argparse

from gpumodel.commands import VERBS, verb_module
from gpumodel.model import ConvNet
from gpumodel.model.shownet import ShowConvNet
from tests.model.manual import row
from tests.net.manual import table


def generate(_request):
    overview = [(f"[`{verb}`](#gpumodel-{verb})", sentence(summary)) for verb, summary in VERBS.items()]
    return "\n".join([table(("Command", "What it does"), overview), *(part for verb in VERBS for part in parts(verb))])


def parts(verb):
    module, parser = verb_module(verb), argparse.ArgumentParser(prog=f"gpumodel {verb}")
    yield f"## gpumodel {verb}\n\n{module.__doc__}\n"
    if verb == "show":
        yield show_table()
        yield "It also takes the [options](options.md) that name a checkpoint, its data and a device.\n"
        return
    module.add_arguments(parser)
    yield from described(parser)
    if verb == "train" or hasattr(module, "split_words"):
        yield "It also takes the [training options](options.md).\n"


def show_table():
    training = ConvNet.get_options_parser().options
    own = [option for name, option in ShowConvNet.get_options_parser().options.items() if name not in training]
    return table(("Option", "Value", "Default", "Meaning"), [row(option)[:4] for option in own])


def described(parser):
    branching = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if rows := argument_rows(parser):
        yield table(("Argument", "Meaning"), rows)
    for action in branching:
        alike = {}
        for choice in action._choices_actions:
            alike.setdefault(tuple(described(action.choices[choice.dest])), []).append(choice)
        for tables, choices in alike.items():
            yield f"### {parser.prog} {', '.join(choice.dest for choice in choices)}\n"
            several = [f"- `{choice.dest}`: {choice.help}\n" for choice in choices]
            yield "".join(several) if len(choices) > 1 else f"{sentence(choices[0].help)}\n"
            yield from tables


def argument_rows(parser):
    formatter, left_out, rows = parser._get_formatter(), (argparse._HelpAction, argparse._SubParsersAction), []
    for group in parser._action_groups:
        if group not in (parser._positionals, parser._optionals):
            rows.append((f"**{group.title}**", ""))
        shown = [each for each in group._group_actions if not isinstance(each, left_out)]
        rows += [(usage(each, formatter), meaning(each)) for each in shown if each.help != argparse.SUPPRESS]
    return rows


def usage(action, formatter):
    value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
    # A bar would end the table's cell.
    return f"`{' '.join(filter(None, [', '.join(action.option_strings), value]))}`".replace("|", "` or `")


def meaning(action):
    is_required = action.required and action.option_strings
    return ((action.help or "") % vars(action) + " (required)" * bool(is_required)).strip().replace("|", "\\|")


def sentence(text):
    return f"{text[0].upper()}{text[1:]}."
