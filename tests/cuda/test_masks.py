"""Pruning masks on the CUDA library."""

import pytest

from tests.helpers.backends import Backend
from tests.helpers.masking import assert_masks_hold
from tests.helpers.trainings import training_net

pytestmark = pytest.mark.usefixtures("card")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("rule", ["version-1", "shared-fc-v1", "wball", "periods"])
def test_masks_hold(rule, precision):
    assert_masks_hold(Backend("cuda", precision=precision), training_net(rule))
