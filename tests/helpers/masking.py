"""A net with masks, and the check that training keeps them."""

import numpy as np

from gpumodel.engine import TEST
from gpumodel.experiments.pruning import impose, magnitude_masks, prunable
from tests.helpers.backends import run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.trainings import MINI, batch


def pruned_state(net, sparsity=0.6):
    state = busy_state(net)
    masks = magnitude_masks(state, prunable(net), sparsity, "layer")
    impose(state, masks)
    return state, masks


def assert_masks_hold(backend, net):
    state, masks = pruned_state(net)
    engine = backend.engine(net, state, MINI)
    run(engine, batch(5 * MINI + 1))
    trained = state_of(engine, net)
    for slot, mask in masks.items():
        np.testing.assert_array_equal(trained[slot.layer]["weights"][slot.index] != 0, mask)
        assert not trained[slot.layer]["weightsInc"][slot.index][~mask].any()
    # An engine that knows no mask makes its bf16 copy from these zeros, so the two agree only if ours has them too.
    unmasked = backend.engine(net, trained, MINI)
    assert run(engine, batch(MINI), TEST).costs == run(unmasked, batch(MINI), TEST).costs
    return engine
