"""Memory that a provider keeps from batch to batch: loaded batches, and a buffer to decode into."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.cores import usable_memory
from providers.params import Params, int_param

DEFAULT_BUDGET_MB = 4096

Arrays = list[NDArray[Any]]


class BatchCache:
    """Keeps batches while a memory budget lasts. They come round in a cycle, so evicting any would gain nothing."""

    def __init__(self, params: Params) -> None:
        self._bytes_left = int_param(params, "cache_mb", min(DEFAULT_BUDGET_MB, (usable_memory() >> 20) // 4)) << 20
        self._kept: dict[int, Arrays] = {}

    def __contains__(self, batchnum: int) -> bool:
        return batchnum in self._kept

    def get(self, batchnum: int, load: Callable[[int], Arrays], keep: bool = True) -> Arrays:
        """A batch, kept or loaded now. The arrays are read-only."""
        if batchnum in self._kept:
            return self._kept[batchnum]
        arrays = load(batchnum)
        for array in arrays:
            array.flags.writeable = False
        size = sum(array.nbytes for array in arrays)
        if keep and size <= self._bytes_left:
            self._bytes_left -= size
            self._kept[batchnum] = arrays
        return arrays


class RecycledBuffer:
    """Lends one large buffer again once nothing refers to it, which saves the page faults of fresh memory."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=1)

    def take(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        size = math.prod(shape)
        memory = self._spare.pop() if self._spare else None
        if memory is None or memory.size < size:
            memory = np.empty(size, np.uint8)
        lent = np.frombuffer(memory.data, np.uint8, size)  # through a memoryview, so that its views keep it alive
        weakref.finalize(lent, self._spare.append, memory)
        return lent.reshape(shape)
