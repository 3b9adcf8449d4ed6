"""A small `tf.data` data set, and a provider of it."""

import numpy as np
import tensorflow as tf

from providers.tensorflow_dataset import TFDatasetProvider

Dataset = tf.data.Dataset
NOTHING = Dataset.range(0)
LABELS = np.arange(23) % 3
IMAGES = np.random.default_rng(0).integers(256, size=(23, 8, 8, 3), dtype=np.uint8)


def serving(make, batches=(1, 2, 3), test=True, **params):
    """A provider of the data set that `make()` returns. The other side of the split is empty."""
    made = type("Own", (TFDatasetProvider,), {"make_dataset": lambda self, _: make() if self.test == test else NOTHING})
    return made(".", batches, 1, None, params, test)


def pairs():
    return Dataset.from_tensor_slices((IMAGES, LABELS))


def planar(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1).astype(np.float32)
