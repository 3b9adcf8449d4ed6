"""A `tf.data.Dataset` is normalised and augmented like any other images."""

import numpy as np
import pytest

from providers.augmentation import Augmentation


def test_normalisation_flips_and_mixed_labels():
    pytest.importorskip("tensorflow")
    from tests.helpers.tensorflow_data import IMAGES, LABELS, pairs, planar, serving

    made = serving(pairs, [1], test=False, normalisation="data", augmentation=Augmentation("alternate"))
    values = (IMAGES - IMAGES.mean(axis=(0, 1, 2))) / IMAGES.std(axis=(0, 1, 2))
    two_epochs = sum(made.get_next_batch()[2][0] for _ in range(2))
    np.testing.assert_allclose(two_epochs.T, planar(values + values[:, :, ::-1]), atol=1e-5)

    images, labels = serving(pairs, [1], test=False, augmentation=Augmentation(mixup=1)).get_next_device_batch()[2]
    np.testing.assert_array_equal(labels.rows, [LABELS, LABELS[images.blends[:, 1]], images.opacities])
