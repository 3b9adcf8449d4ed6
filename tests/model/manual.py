"""Writes the tables of docs/reference/options.md from the parser."""

from pathlib import Path

from gpumodel import ConvNet
from gpumodel.options.option import prefixed
from tests.net.manual import GENERATED, table

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "options.md"


def row(option):
    spellings = ", ".join(f"`{prefixed(spelling)}`" for spelling in (option.letter, *option.aliases))
    accepted = ", ".join(option.choices) or option.parser.get_type_str()
    default = "required" if option.required else option.get_str_value(get_default_str=True)
    on_resume = "fixed" if option.set_once else "kept" if option.save else "not kept"
    return spellings, accepted, default, option.desc, on_resume, f"`{option.name}`"


def group_table(group):
    options = ConvNet.get_options_parser().options.values()
    header = "Option", "Value", "Default", "Meaning", "On resume", "Attribute"
    return table(header, [row(option) for option in options if option.group == group])


def regenerated(page):
    return GENERATED.sub(lambda match: f"{match[1]}\n{group_table(match[2])}\n{match[3]}", page)
