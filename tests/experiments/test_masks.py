"""Pruned weights stay zero under every part of the update rule, and the others learn as they should."""

import numpy as np
import pytest

from gpumodel.engine import TRAIN
from gpumodel.experiments.pruning import current_masks, impose, magnitude_masks, prunable
from gpumodel.net import LayerParsingError, check_state, conv_to_local, unshare_weights
from gpumodel.net.builder import Slot
from gpumodel.net.masks import get_mask, masked_slots
from gpumodel.plan import slicing
from tests.helpers.backends import PLAIN, Backend, arrays_of, each, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.masking import assert_masks_hold, pruned_state
from tests.helpers.trainings import CONV, MINI, SMOOTH, batch, classifier, stack, training_net

RULES = (
    "version-1",
    "two-inputs",
    "no-gradient",
    "shared-fc-v1",
    "shared-conv-other-cut",
    "wball",
    "contrast",
    "periods",
)


@each(PLAIN, Backend(threads=1, precision="bf16"))
@pytest.mark.parametrize("rule", RULES)
def test_masks_hold(backend, rule):
    assert_masks_hold(backend, training_net(rule))


def test_masks_hold_in_a_matrix_that_is_updated_in_slices(monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_VALUES", 1000)
    engine = assert_masks_hold(Backend(), classifier(stack(CONV, f"type=fc outputs=301 {SMOOTH}")))
    assert sum(op.kind == "update" and op.layer == "b" for op in engine.plan(TRAIN).ops) > 2


@pytest.mark.parametrize("rule", ["version-1", "shared-fc-v1"])
def test_kept_weights_take_the_step_of_an_unmasked_net(rule):
    net = training_net(rule)
    state, masks = pruned_state(net)
    bare = {name: {key: value for key, value in entry.items() if key != "weightsMask"} for name, entry in state.items()}
    engines = [PLAIN.engine(net, layers, MINI) for layers in (state, bare)]
    for engine in engines:
        run(engine, batch(MINI))
    masked, free = (arrays_of(state_of(engine, net)) for engine in engines)
    for slot, mask in masks.items():
        name = f"{slot.layer}.weights[{slot.index}]"
        assert free[name][~mask].any()
        np.testing.assert_array_equal(masked[name], free[name] * mask)
    assert len(engines[0].plan(TRAIN).ops) == len(engines[1].plan(TRAIN).ops) + 3  # a product for each gradient


def test_weights_that_a_script_sets_are_masked_too():
    net = training_net("version-1")
    state, masks = pruned_state(net)
    state["a"]["weights"][0][...] = 1
    weights = state_of(PLAIN.engine(net, state, MINI), net)["a"]["weights"][0]
    np.testing.assert_array_equal(weights, masks[Slot("a", "weights", 0)])


def test_a_local_layer_gets_the_mask_at_every_place():
    net = training_net("shared-conv-v1")
    state, masks = pruned_state(net)
    local, converted = conv_to_local(net, state, ["b"])
    check_state(local, converted)
    np.testing.assert_array_equal(get_mask(converted["a"], 0), np.tile(masks[Slot("a", "weights", 0)], (16, 1)))
    np.testing.assert_array_equal(get_mask(converted["a"], 0), converted["a"]["weights"][0] != 0)


@pytest.mark.parametrize("leaver", ["a", "b"])
def test_both_parts_of_an_unshared_matrix_keep_the_mask(leaver):
    net = training_net("shared-conv-v1")
    state, masks = pruned_state(net)
    assert [slot.layer for slot in masked_slots(state)] == ["a", "out"]
    apart, arrays = unshare_weights(net, state, [leaver])
    check_state(apart, arrays)
    for name in "ab":
        np.testing.assert_array_equal(get_mask(arrays[name], 0), masks[Slot("a", "weights", 0)])


@pytest.mark.parametrize("masks", [[], [np.zeros(3, np.uint8)], [np.zeros(11, np.int8)], ["text"], 7])
def test_a_mask_that_does_not_fit_is_refused(masks):
    net = training_net("version-1")
    state = busy_state(net)
    state["a"]["weightsMask"] = masks
    with pytest.raises(LayerParsingError, match="weightsMask does not have one bit for each weight"):
        check_state(net, state)


def matrices(**weights):
    layers = {
        name: {"weights": [np.float32([row])], "weightsInc": [np.ones((1, len(row)))]} for name, row in weights.items()
    }
    return layers, [Slot(name, "weights", 0) for name in weights]


def bits(masks):
    return ["".join(str(int(bit)) for bit in mask.ravel()) for mask in masks.values()]


@pytest.mark.parametrize(
    ("sparsity", "scope", "expected"),
    [
        (0.5, "global", ["0001", "1110"]),
        (0.5, "layer", ["0101", "1100"]),
        (0.125, "global", ["0111", "1111"]),  # of equal weights, just as many go as must
        (0, "global", ["1111", "1111"]),
    ],
)
def test_the_smallest_go(sparsity, scope, expected):
    layers, slots = matrices(a=[1, -2, 1, 9], b=[-8, 7, 6, 3])
    assert bits(magnitude_masks(layers, slots, sparsity, scope)) == expected


def test_what_is_pruned_counts_and_stays_pruned():
    layers, slots = matrices(a=[0, 5, 2, 3])
    impose(layers, {slots[0]: np.array([[True, False, True, True]])})
    assert bits(magnitude_masks(layers, slots, 0.25, "global")) == bits(current_masks(layers, slots)) == ["1011"]
    assert bits(magnitude_masks(layers, slots, 0, "global")) == ["1011"]
    assert bits(magnitude_masks(layers, slots, 0.75, "global")) == ["0001"]


def test_a_shared_matrix_counts_once_and_batch_norm_not_at_all():
    assert [slot.layer for slot in prunable(training_net("shared-conv-v1"), ["b"])] == ["a"]
    assert [slot.layer for slot in prunable(training_net("batchnorm"))] == ["a", "out"]
