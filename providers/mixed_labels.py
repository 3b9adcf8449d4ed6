"""The labels of cases that are each made of two images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class MixedLabels:
    """Stands for a (1, cases) matrix of labels. cost.logreg reads all three rows, and any other layer the first."""

    rows: NDArray[np.float32]  # (3, cases): the label, the other image's label, and the other image's share

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.rows.shape[1]
