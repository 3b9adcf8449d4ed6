"""Fixtures that a folder's conftest.py imports, to have them in all its tests."""

import pytest

from tests.helpers.running import write_data, write_net


@pytest.fixture(autouse=True)
def small_project(tmp_path, monkeypatch):
    """The working directory has data/, layers.cfg and params.cfg."""
    monkeypatch.chdir(tmp_path)
    write_data()
    write_net()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
