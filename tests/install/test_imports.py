"""Imports go one way, and no name means two classes. `python -m tests.install.imports` lists what breaks this."""

import ast
import subprocess
import sys

import pytest

from tests.helpers.tiny_runs import ENVIRONMENT
from tests.install.imports import RULES, cycles, imports_among


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(rule):
    assert rule() == []


def test_a_plain_start_loads_nothing_of_transfer_learning():
    script = "import convnet, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True, text=True).stdout
    assert "gpumodel.model " in loaded and "transfer." not in loaded and "timm" not in loaded


def test_imports_for_types_and_inside_functions_count():
    texts = {"p": "import p.a", "p.a": "if TYPE_CHECKING: from p import b", "p.b": "def f(): from p.a import g"}
    graph = imports_among({name: ast.parse(text) for name, text in texts.items()})
    assert cycles(graph) == ["p.a -> p.b -> p.a"]


@pytest.mark.parametrize("file", ["providers.py", "providers/__init__.py"])
def test_a_users_own_providers_is_named(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("from providers import DataProvider")
    (script := tmp_path / "script.py").write_text("from gpumodel import ConvNet")
    done = subprocess.run([sys.executable, script], env=ENVIRONMENT, capture_output=True, text=True)
    hider = tmp_path / file.partition("/")[0]
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: {hider} hides gpumodel's own package `providers`. Rename it")
    assert "Traceback" not in done.stderr
