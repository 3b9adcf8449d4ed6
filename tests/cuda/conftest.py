import pytest

from tests.helpers.backends import HAS_GPU


@pytest.fixture(params=["emulator", *[pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU])
def card(request):
    """Runs a test on the emulator, and on the GPU too where there is one."""
    if request.param == "emulator":
        request.getfixturevalue("emulator")
