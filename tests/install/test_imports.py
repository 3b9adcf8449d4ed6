"""The packages import one another as docs/architecture.md says."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {path.parent.name for path in ROOT.glob("gpumodel/*/__init__.py")}


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(files):
    """What they take from gpumodel, by its first name there."""
    paths = (name.split(".") for file in files for name in imported_names(file))
    return {path[1] if path[1:] else "" for path in paths if path[0] == "gpumodel"}


@pytest.mark.parametrize("package", sorted(PACKAGES - {"commands"}))
def test_a_package_imports_those_in_its_row(package):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    [cell] = re.findall(rf"^\| `gpumodel/{package}/` \|.*\|(.*)\|$", page, re.MULTILINE)
    imported = imports_of((ROOT / "gpumodel" / package).rglob("*.py"))
    assert (imported & PACKAGES) - {package} == set(re.findall(r"`(\w+)`", cell)) & PACKAGES


def test_what_all_may_import_imports_no_package():
    assert imports_of((ROOT / "providers").rglob("*.py")) == set()
    assert imports_of(ROOT.glob("gpumodel/[a-z]*.py")) & PACKAGES == set()
