import pytest

from tests.helpers.fixtures import small_project
from tests.ranks.running import write_dropout_net

__all__ = ["small_project"]


@pytest.fixture(autouse=True)
def dropout_net(small_project):
    pytest.importorskip("mpi4py")
    write_dropout_net()
