"""The provider of ready-made matrices."""

from typing import Any

from providers.arrays import as_floats
from providers.base import Batch, LabeledDataProvider
from providers.cache import Arrays, BatchCache
from providers.errors import DataProviderException


class MatricesDataProvider(LabeledDataProvider):
    """Serves batches {'matrices': [(dims, cases), ..]}. The meta is {'dims': [..], 'num_classes': n}."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._dims = [int(dims) for dims in self._meta_entry("dims", "the number of rows of each matrix")]
        self.batch_meta.setdefault("label_names", [str(n) for n in range(self.batch_meta.get("num_classes", 0))])
        self._cache = BatchCache(self.dp_params)

    def get_next_batch(self) -> Batch:
        epoch, batchnum, matrices = self._next_cached()
        return epoch, batchnum, [matrix.copy() for matrix in matrices]

    def get_next_device_batch(self) -> Batch:
        return self.get_next_batch() if self._replaces(MatricesDataProvider, "get_next_batch") else self._next_cached()

    def preview_batch(self, batchnum: int) -> list[Any]:
        return list(self._cache.get(batchnum, self._load, keep=batchnum in self.batch_range))

    def get_data_dims(self, idx: int = 0) -> int:
        if not 0 <= idx < len(self._dims):
            raise DataProviderException(
                f"{self.data_dir}: has {len(self._dims)} matrices, so dataIdx must be 0 to {len(self._dims) - 1}, "
                f"not {idx}."
            )
        return self._dims[idx]

    def get_num_classes(self) -> int:
        return int(self.batch_meta.get("num_classes", len(self.batch_meta["label_names"])))

    def _next_cached(self) -> Batch:
        matrices = self._cache.get(self.curr_batchnum, self._load)
        return *self._take_turn(), list(matrices)

    def _load(self, batchnum: int) -> Arrays:
        stored = self.whole_batch(batchnum, "matrices")["matrices"]
        path = self.get_data_file_name(batchnum)
        return [as_floats(matrix, f"{path}: matrix {index}") for index, matrix in enumerate(stored)]
