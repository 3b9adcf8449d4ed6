import re
from importlib import import_module

from gpumodel import ConvNet
from gpumodel.options.parser import spellings
from tests.model.manual import PAGE


def test_the_page_names_every_option_and_no_other():
    named = set(re.findall(r"`(--?[a-z][a-z-]*)", PAGE.read_text()))
    assert named == {*spellings(ConvNet.get_options_parser().options.values()), "--help", "--version"}


def test_the_import_lines_for_old_scripts_work():
    page = (PAGE.parents[1] / "migrating.md").read_text()
    imports = re.findall(r"\| `from (\S+) import ([\w, ]+)` \|$", page, re.MULTILINE)
    missing = [
        name for module, names in imports for name in names.split(", ") if not hasattr(import_module(module), name)
    ]
    assert (len(imports), missing) == (7, [])
