import pytest

from tests.helpers.running import write_data, write_net


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory has data/, layers.cfg and params.cfg."""
    monkeypatch.chdir(tmp_path)
    write_data()
    write_net()
