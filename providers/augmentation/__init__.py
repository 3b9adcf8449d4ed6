"""Augmentation. The host only draws the numbers; the device applies them as it loads a `PixelBatch`."""

from providers.augmentation.training import FLIPS, Augmentation
from providers.augmentation.views import TEST_VIEWS, Averaging, with_views

__all__ = ["FLIPS", "TEST_VIEWS", "Augmentation", "Averaging", "with_views"]
