import os
import sys

import pytest

from providers.user_files import run_user_file


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_imports_its_neighbours_and_hides_no_module(tmp_path):
    (tmp_path / "neighbour_of_json.py").write_text("WIDTH = 3")
    source = "import dataclasses, json, neighbour_of_json\n@dataclasses.dataclass\nclass Box: width: 'int'\n"
    (tmp_path / "json.py").write_text(source + "TEXT = json.dumps(vars(Box(neighbour_of_json.WIDTH)))")
    assert run_user_file(tmp_path / "json.py").TEXT == '{"width": 3}'


def test_an_edit_counts_even_within_the_second(tmp_path):
    for value in 1, 2:
        (path := tmp_path / "mine.py").write_text(f"VALUE = {value}")
        os.utime(path, (0, 0))
        assert value == run_user_file(path).VALUE
