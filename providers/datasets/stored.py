"""Reads a batch folder of any built-in kind, case by case."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from providers import CIFARDataProvider, DataProvider, ImageDataProvider, MatricesDataProvider, dp_classes, registry
from providers.arrays import require_numbers
from providers.datasets.assembling import COUNTS_KEY, shape_entries
from providers.datasets.cases import Case, Label
from providers.datasets.splitting import HELD_OUT, TEST, TRAIN
from providers.digests import DIGESTS_KEY
from providers.errors import UserError
from providers.folder import check_batches_exist, recorded_parts
from providers.pictures import PictureProvider
from providers.recipe import Recipe
from providers.tasks import CLASSES, task_of

ALL = "all"  # the part of batches that aren't said to be for training or for testing

_CORE_KEYS = ("data", "labels", "matrices")
# How the source stores things, which a copy doesn't share.
_LAYOUT_KEYS = ("data_in_rows", "label_offset", "parts", COUNTS_KEY, DIGESTS_KEY)


class StoredFolder:
    """A batch folder, read case by case. `meta` is in the form that make-data writes, whoever wrote the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.other_keys: set[str] = set()  # of the batches read so far, that have no item for each case
        name = registry.infer_name(path)
        if not issubclass(dp_classes[name], CIFARDataProvider | ImageDataProvider | MatricesDataProvider):
            raise UserError(f"{path}: is read by the provider {name!r}. This works on cifar, image and matrices.")
        self._provider = DataProvider.get_instance(path, type=name, dp_params={"crop_border": 0})
        stored = self._provider.batch_meta
        self.meta = {key: value for key, value in stored.items() if key not in _LAYOUT_KEYS}
        self.meta |= {"dp_type": name, "label_names": [str(name) for name in stored.get("label_names", [])]}
        if isinstance(self._provider, PictureProvider):
            self.meta.pop("dims", None)
            self.meta |= shape_entries(*self._provider.stored_shape)
        self.task = task_of(self.meta)

    def parts(
        self, test_range: Sequence[int] | None = None, train_range: Sequence[int] | None = None
    ) -> dict[str, list[int]]:
        """The batch numbers of each part, by the ranges or else as recorded.

        A batch that is in neither range is held out, unless no `train_range` is given and it may be trained on.
        """
        recorded, is_outdated = self._recorded_parts(), bool(self.unmarked_batches())
        check_batches_exist(self.path, [*(test_range or ()), *(train_range or ())])
        if both := set(test_range or ()) & set(train_range or ()):
            raise UserError(f"Batch {min(both)} is in both --train-range and --test-range. Keep it to one.")
        parts: dict[str, list[int]] = {TRAIN: [], ALL: [], TEST: [], HELD_OUT: []}
        for number in self._provider.batch_range:
            part = recorded.get(number, ALL)
            if number in (test_range or ()):
                part = TEST
            elif train_range:
                part = TRAIN if number in train_range else TEST if part != HELD_OUT and not test_range else HELD_OUT
            elif test_range:
                part = TRAIN if part in (TRAIN, ALL) else HELD_OUT
            elif is_outdated and part != HELD_OUT:
                part = ALL
            parts.setdefault(part, []).append(number)
        return {name: numbers for name, numbers in parts.items() if numbers}

    def unmarked_batches(self) -> list[int]:
        """The batches whose part the meta doesn't give."""
        recorded = self._recorded_parts()
        return [number for number in self._provider.batch_range if number not in recorded]

    def _recorded_parts(self) -> dict[int, str]:
        return {number: name for name, part in recorded_parts(self._provider.batch_meta).items() for number in part}

    def recipe(self) -> Recipe | None:
        return self._provider.image_recipe() if isinstance(self._provider, PictureProvider) else None

    def cases(self, number: int) -> Iterator[Case]:
        where = self._provider.get_data_file_name(number)
        if isinstance(self._provider, MatricesDataProvider):
            batch = self._provider.whole_batch(number, "matrices")
            data, labels = self._matrix_columns(batch, where)
        else:
            batch = self._provider.whole_batch(number, "data", "labels")
            data, labels = self._images(batch, where), self._labels(batch, where)
        if len(data) != len(labels):
            raise UserError(f"{where}: has {len(data)} cases but {len(labels)} labels. Give one for each.")
        others = {key: value for key, value in batch.items() if key not in _CORE_KEYS}
        lists = {key: value for key, value in others.items() if _has_items(value, len(data))}
        self.other_keys |= others.keys() - lists.keys()
        for case, (own_data, label) in enumerate(zip(data, labels, strict=True)):
            yield Case(own_data, label, {key: items[case] for key, items in lists.items()})

    def _images(self, batch: dict[str, Any], where: str) -> Any:
        if isinstance(self._provider, CIFARDataProvider):
            return self._provider.image_columns(batch["data"], where).T
        return [jpeg.encode("latin1") if isinstance(jpeg, str) else jpeg for jpeg in batch["data"]]

    def _labels(self, batch: dict[str, Any], where: str) -> list[Label]:
        what = f"{where}: 'labels'"
        if self.task == CLASSES and isinstance(self._provider, CIFARDataProvider):
            return _plain_numbers(batch["labels"], what)
        if self.task == CLASSES:
            offset = int(self._provider.batch_meta.get("label_offset", 0))
            return [[label + offset for label in _plain_numbers(own, what)] for own in batch["labels"]]
        return [_plain_numbers(own, what) for own in batch["labels"]]

    def _matrix_columns(self, batch: dict[str, Any], where: str) -> tuple[list[Any], list[Label]]:
        dims = list(self.meta["dims"])
        matrices = [np.atleast_2d(require_numbers(matrix, f"{where}: a matrix")) for matrix in batch["matrices"]]
        rows = [matrix.T if len(matrix) == size else matrix for matrix, size in zip(matrices, dims, strict=False)]
        if len(matrices) != len(dims) or [row.shape for row in rows] != [(len(rows[0]), size) for size in dims]:
            raise UserError(
                f"{where}: has matrices of shapes {[matrix.shape for matrix in matrices]}, but the meta's dims are "
                f"{dims}. Store each as (dims, cases)."
            )
        has_classes = dims[1:2] == [1] and self.meta["label_names"]
        labels = _plain_numbers(rows[1], where) if has_classes else [None] * len(rows[0])
        return [list(columns) for columns in zip(*rows, strict=True)], labels


def _plain_numbers(values: object, what: str) -> list[Any]:
    return [int(value) if value % 1 == 0 else value for value in require_numbers(values, what).ravel().tolist()]


def _has_items(value: object, cases: int) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and len(value) == cases
    return isinstance(value, list | tuple) and len(value) == cases
