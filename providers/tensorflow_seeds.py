"""Seeds for building a `tf.data.Dataset`: new draws in each epoch, but the same split between training and test."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from providers.tensorflow_import import tf

_BUILDING = threading.RLock()  # TensorFlow has one global seed for all threads


@contextmanager
def seeded(seed: int, fixes_unseeded: bool = False) -> Iterator[None]:
    """Makes `seed` TensorFlow's global seed, from which random ops follow, but for those that could split the data.

    TensorFlow mixes the global seed into an op's own, so `shuffle(seed=42).take(100)` would take other cases for each
    global seed. Here an op with a seed of its own draws as if there were no global one. With `fixes_unseeded`, those
    without get fixed seeds too. Ops in a mapped function, which augment the cases, always follow `seed`.
    """
    from tensorflow.python.framework import random_seed

    unseeded = count(1)

    def get_seed(own: Any) -> Any:
        if not tf.executing_eagerly() or (own is None and not fixes_unseeded):
            return usual(own)
        return random_seed.DEFAULT_GRAPH_SEED, usual(next(unseeded) if own is None else own)[1]

    with _BUILDING:
        tf.random.set_seed(seed)
        usual, random_seed.get_seed = random_seed.get_seed, get_seed
        try:
            yield
        finally:
            random_seed.get_seed = usual
