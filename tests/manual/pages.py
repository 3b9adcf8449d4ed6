"""The pages that have generated parts, and what fills them."""

from pathlib import Path

from tests.manual import api, commands, constants
from tests.model import manual as options
from tests.net import manual as layers

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = DOCS / "reference"


def filling(generate):
    return lambda page: layers.GENERATED.sub(lambda match: f"{match[1]}\n{generate(match[2])}\n{match[3]}", page)


GENERATORS = {
    layers.PAGE: layers.regenerated,
    options.PAGE: options.regenerated,
    REFERENCE / "commands.md": filling(commands.generate),
    REFERENCE / "python.md": filling(api.generate),
    REFERENCE / "limits.md": filling(constants.generate),
    REFERENCE / "formats.md": filling(constants.generate),
}
