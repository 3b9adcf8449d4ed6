"""Providers of random numbers, for gradient checks and timing. They read no files."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.base import Batch, DataProvider, LabeledDataProvider

_MANY_CASES = 512
_FEW_CASES = 7


class DummyDataProvider(DataProvider):
    def __init__(self, data_dim: int) -> None:
        self.data_dir = ""
        self.batch_meta = {"num_vis": data_dim, "data_in_rows": True}
        self.data_dic = None
        self.start_at([1], 1, None, None, False)

    def get_next_batch(self) -> Batch:
        turn = self._take_turn()
        return *turn, {"data": self._rows(self.batch_rng(*turn), _MANY_CASES)}

    def _rows(self, rng: np.random.Generator, cases: int) -> NDArray[np.float32]:
        return rng.random((cases, self.batch_meta["num_vis"]), np.float32)


class LabeledDummyDataProvider(DummyDataProvider, LabeledDataProvider):
    """Serves random labelled cases: in dialect 1 a dict of new rows, in dialect 2 a list of the same few columns."""

    def __init__(self, data_dim: int, num_classes: int = 10, num_cases: int | None = None) -> None:
        super().__init__(data_dim)
        self.batch_meta["label_names"] = [str(label) for label in range(num_classes)]
        self.num_classes = num_classes
        self.num_cases = num_cases

    def get_next_batch(self) -> Batch:
        if self.dp_params["dialect"] == 2:
            return self._next_columns(fixed=True)
        epoch, batchnum, (data, labels) = self._next_columns(fixed=False)
        return epoch, batchnum, {"data": data.T, "labels": labels.T}

    def _next_columns(self, fixed: bool) -> Batch:
        turn = self._take_turn()
        rng = self.batch_rng(0, 0) if fixed else self.batch_rng(*turn)
        cases = self.num_cases or (_FEW_CASES if fixed else _MANY_CASES)
        labels = rng.integers(self.num_classes, size=(1, cases)).astype(np.float32)
        return *turn, [self._rows(rng, cases).T, labels]


class DummyConvNetDataProvider(LabeledDummyDataProvider):
    def get_next_batch(self) -> Batch:
        return self._next_columns(fixed=False)


class DummyConvNetLogRegDataProvider(LabeledDummyDataProvider):
    def __init__(self, data_dim: int, *arguments: Any, **keywords: Any) -> None:
        super().__init__(data_dim, *arguments, **keywords)
        self.img_size = math.isqrt(data_dim // 3)

    def get_next_batch(self) -> Batch:
        return self._next_columns(fixed=True)
