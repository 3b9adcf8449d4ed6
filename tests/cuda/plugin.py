"""A pytest plugin: the fixtures and marks with which a test runs on the emulator."""

import pytest

from tests.cuda.emulation import Emulator, emulated_environment


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on this machine's GPU")
    config.addinivalue_line("markers", "emulated: would run on a GPU, but there is none, so it runs on the emulator")


@pytest.fixture
def emulator(monkeypatch):
    """Makes the device "cuda" the emulator, in this process."""
    emulator = Emulator(monkeypatch)
    yield emulator
    emulator.clear_sticky_error()


@pytest.fixture
def emulated_machine(emulator, monkeypatch):
    """The same, and the processes that the test starts find the emulator as their machine's driver and card."""
    for name, value in emulated_environment().items():
        monkeypatch.setenv(name, value)
    return emulator


@pytest.fixture(autouse=True)
def emulator_where_marked(request):
    if request.node.get_closest_marker("emulated"):
        request.getfixturevalue("emulator")
