"""The pictures that every contestant predicts, and the check that it gives PyTorch's scores for them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.job import Job

PICTURES = 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Of the scores' spread. bf16 stays well below it, and another picture's scores are above it.
TOLERANCE = 0.25


def normalised(pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """As timm's nets take them."""
    return np.ascontiguousarray(((pictures / 255 - MEAN) / STD).transpose(0, 3, 1, 2), np.float32)


class Sample:
    def __init__(self, job: Job) -> None:
        cases = np.arange(job.minibatch) % PICTURES
        with np.load(job.file("sample.npz")) as stored:
            self.pictures, self._scores = stored["pictures"][cases], stored["scores"][cases]

    def check(self, scores: NDArray[Any]) -> None:
        """Scores may differ by a constant for each picture, as log probabilities do."""
        deviation = float((scores - self._scores).std(axis=1).mean() / self._scores.std(axis=1).mean())
        if not deviation < TOLERANCE:
            sys.exit(f"The scores differ from PyTorch's by {deviation:.0%} of their spread.")


def piece_sizes(minibatch: int, streams: int) -> list[int]:
    """A minibatch may go faster in pieces, which stay in the cache, or of which each stream takes its own."""
    sizes = dict.fromkeys([minibatch // streams, 4, 1])
    return [size for size in sizes if size and minibatch % size == 0 and size * streams <= minibatch]
