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

    def select(self, cases: slice | NDArray[np.integer]) -> "MixedLabels":
        return MixedLabels(self.rows.T[cases].T)

    def to_matrix(self) -> NDArray[np.float32]:
        return self.rows[:1]

    def as_amounts(self) -> NDArray[np.float32]:
        """The two labels in their shares, for labels that are no class numbers."""
        own, other, share = self.rows[:, None]
        amounts: NDArray[np.float32] = own + share * (other - own)
        return amounts
