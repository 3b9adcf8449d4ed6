"""The verbs on a checkpoint of cuda-convnet."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.verbs import printed, verb, weights


@pytest.mark.parametrize("version", [1, 2])
def test_it_is_summed_up_and_pruned(version, capsys):
    matrix = np.random.default_rng(0).standard_normal((192, 3), np.float32) / 1000
    state = {"epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": [], "layers": old_layers(version, matrix)}
    given = {"data_path": "data", "dp_type": "cifar", "train_batch_range": [1, 2], "test_batch_range": [3]}
    given |= {"layer_def": "gone.cfg", "layer_params": "gone.cfg", "num_epochs": 1, "minibatch_size": 10}
    Path("old").write_bytes(old_checkpoint(version, state, given))

    assert "Parameters: 579\nFLOPs for each case: 1,152 forward, 2,304 in training\nMemory (--mini 10," in printed(
        "summary old", capsys
    )
    verb("prune old --sparsity 0.5 --epochs 2 --out cut")
    np.testing.assert_array_equal(weights("cut", ["out"]) != 0, abs(matrix.ravel()) > np.median(abs(matrix)))
