import pytest

from tests.cuda.building import ROOT
from tests.helpers.backends import HAS_GPU
from tests.helpers.running import write_data, write_net


@pytest.fixture(params=["emulator", *[pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU])
def card(request):
    """Runs a test on the emulator, and on the GPU too where there is one."""
    if request.param == "emulator":
        request.getfixturevalue("emulator")


@pytest.fixture
def small_project(emulated_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("gpumodel.engine.device.has_nvidia_driver", lambda: True)
    monkeypatch.chdir(tmp_path)
    write_data()
    write_net()
