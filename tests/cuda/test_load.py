"""The augmented feeds, through the GPU's upload and its load kernels."""

import pytest

from tests.engine.backends import Backend
from tests.engine.test_augmented_feeds import SHAPES, assert_device_matches


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("plain", [False, True])
def test_augmented_feeds(emulator, shape, plain):
    assert_device_matches(Backend("cuda", plain=plain), shape)
