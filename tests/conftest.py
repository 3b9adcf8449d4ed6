import os

import pytest

pytest_plugins = ["tests.cuda.plugin", "tests.slow"]

# A run without --seed would draw one, and a test of what it learns could then fail by chance.
os.environ.setdefault("CONVNET_RANDOM_SEED", "1")


@pytest.fixture(autouse=True, scope="session")
def receipts_stay_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
