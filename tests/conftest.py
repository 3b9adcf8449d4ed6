import os

import pytest

pytest_plugins = ["tests.cuda.plugin", "tests.slow"]

# A run without --seed would draw one, and a test of what it learns could then fail by chance.
os.environ.setdefault("CONVNET_RANDOM_SEED", "1")
# TensorFlow takes oneDNN only on some processors, and its own kernels refuse more.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


@pytest.fixture(autouse=True, scope="session")
def receipts_stay_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
