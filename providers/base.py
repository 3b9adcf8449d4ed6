"""The base classes of all data providers."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from providers import folder, registry
from providers.arrays import as_floats
from providers.errors import DataProviderException
from providers.folder import Meta, append_sub_batch
from providers.params import Params, complete_params
from providers.pickles import StrPath
from providers.preprocessing import RENUMBER, TRAINED_ON, Preprocessing

Batch = tuple[int, int, Any]  # epoch, batch number, content
Shape = tuple[int, int, int]  # channels, height, width


class DataProvider:
    """Serves the batches of a range in turn, for ever. To feed a net, a subclass returns a list of matrices."""

    BATCH_REGEX = folder.BATCH_REGEX

    dp_type = ""  # the name under which `get_instance` found the class
    keeps_order = False  # whether a batch's cases must be taken as they are served, unshuffled
    # From the epoch, the batch's number and its case count, the cases that will be read. Others may go undecoded.
    wanted_cases: Callable[[int, int, int], ArrayLike] | None = None
    batch_meta: Meta
    data_dic: Any
    _renumbers_classes = False  # whether its labels follow the PLACES of its meta

    def __init__(
        self,
        data_dir: StrPath,
        batch_range: Iterable[int] | None = None,
        init_epoch: int = 1,
        init_batchnum: int | None = None,
        dp_params: Params | None = None,
        test: bool = False,
    ) -> None:
        self.data_dir = str(data_dir)
        self.batch_meta = self.get_batch_meta(self.data_dir)
        self.data_dic = None
        if batch_range is None:
            batch_range = self.get_batch_nums(self.data_dir)
        self.start_at(batch_range, init_epoch, init_batchnum, dp_params, test)
        if record := self.dp_params.get(TRAINED_ON):
            # A user's subclass may read the stored labels for itself.
            can_renumber = self._renumbers_classes and _is_built_in(type(self))
            self.batch_meta = record.impose_on(self.batch_meta, can_renumber and bool(self.dp_params.get(RENUMBER)))

    def start_at(
        self, batch_range: Iterable[int], epoch: int, batchnum: int | None, dp_params: Params | None, test: bool
    ) -> None:
        self.batch_range = list(batch_range)
        if not self.batch_range:
            raise DataProviderException(
                f"{self.data_dir}: no batches to serve. The folder needs data_batch_N files, and the range a number."
            )
        self.batch_idx = self.batch_range.index(batchnum) if batchnum in self.batch_range else 0
        self.curr_batchnum = self.batch_range[self.batch_idx]
        self.curr_epoch = epoch
        self.dp_params = complete_params(dp_params)
        self.test = test

    @property
    def has_8bit_images(self) -> bool:
        """Whether `get_next_device_batch` serves matrix 0 as a `PixelBatch`."""
        return False

    @property
    def label_task(self) -> str | None:
        """What matrix 1 holds, if that is known: one of `tasks.TASKS`."""
        return None

    def get_next_batch(self) -> Batch:
        if self.data_dic is None or len(self.batch_range) > 1:
            self.data_dic = self.get_batch(self.curr_batchnum)
        return *self._take_turn(), self.data_dic

    def get_next_device_batch(self) -> Batch:
        """What the trainer calls: `get_next_batch`, except that a matrix may be a `PixelBatch`."""
        return self.get_next_batch()

    def preview_batch(self, batchnum: int) -> list[Any]:
        """Any batch's matrices, to be checked ahead of their turn. One that is slow to make is None."""
        return []

    def get_batch(self, batch_num: int) -> Any:
        """A batch as it is stored; for a folder of sub-batches, the list of them."""
        path = Path(self.get_data_file_name(batch_num))
        if parts := folder.numbered_parts(path):
            return self._merged(map(folder.read_batch_file, parts), batch_num)
        if path.is_dir():
            return [folder.read_batch_file(part) for part in folder.folder_parts(path)]
        return folder.read_batch_file(path)

    def get_data_dims(self, idx: int = 0) -> int:
        return int(self._meta_entry("num_vis", "the number of values in a case")) if idx == 0 else 1

    def get_data_shape(self, idx: int = 0) -> Shape | None:
        """(channels, height, width) of matrix `idx`, if it is known to hold images."""
        return None

    def describe_preprocessing(self) -> dict[str, Any]:
        """What a checkpoint keeps, so that the model can be used without the data."""
        return Preprocessing.of_meta(getattr(self, "batch_meta", {})).describe()

    def advance_batch(self) -> None:
        self.batch_idx = self.get_next_batch_idx()
        self.curr_batchnum = self.batch_range[self.batch_idx]
        if self.batch_idx == 0:
            self.curr_epoch += 1

    def get_next_batch_idx(self) -> int:
        return (self.batch_idx + 1) % len(self.batch_range)

    def get_next_batch_num(self) -> int:
        return self.batch_range[self.get_next_batch_idx()]

    def get_data_file_name(self, batchnum: int | None = None) -> str:
        return str(folder.batch_path(self.data_dir, self.curr_batchnum if batchnum is None else batchnum))

    def batch_rng(self, epoch: int, batchnum: int) -> np.random.Generator:
        """Random numbers that depend on the seed and the batch's place alone, so a resumed run repeats them."""
        key = [self.dp_params["seed"], epoch, batchnum, bool(self.test)]
        return np.random.default_rng([int(part) % 2**64 for part in key])

    def _take_turn(self) -> tuple[int, int]:
        """The current epoch and batch number, after which the provider moves on."""
        turn = self.curr_epoch, self.curr_batchnum
        self.advance_batch()
        return turn

    def _join_batches(self, main_batch: dict[str, Any], sub_batch: dict[str, Any]) -> None:
        append_sub_batch(main_batch, sub_batch, self.batch_meta)

    def _merged(self, parts: Iterable[Any], batchnum: int) -> Any:
        main, *rest = parts
        try:
            for part in rest:
                self._join_batches(main, part)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataProviderException(
                f"{self.get_data_file_name(batchnum)}: the sub-batches cannot be joined ({error!r}). "
                "Each must be a dict whose 'data' has the same width."
            ) from error
        return main

    def whole_batch(self, batchnum: int, *keys: str) -> dict[str, Any]:
        """One dict that has `keys`, whichever form the batch has on disk."""
        batch = self.get_batch(batchnum)
        if isinstance(batch, list) and batch and isinstance(batch[0], dict):
            batch = self._merged(batch, batchnum)
        if not isinstance(batch, dict) or not all(key in batch for key in keys):
            found = f"the keys {list(batch)}" if isinstance(batch, dict) else f"a {type(batch).__name__}"
            raise DataProviderException(
                f"{self.get_data_file_name(batchnum)}: holds {found}, but {type(self).__name__} reads a dict "
                f"with {list(keys)}. Check --data-provider."
            )
        return batch

    def _meta_entry(self, key: str, meaning: str) -> Any:
        return folder.meta_entry(self.data_dir, self.batch_meta, key, meaning)

    def _replaces(self, owner: type, method: str) -> bool:
        """Whether a subclass, or the instance, has its own version of a method of `owner`."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(owner, method)

    @staticmethod
    def get_batch_meta(data_dir: StrPath) -> Meta:
        return folder.read_meta(data_dir)

    @staticmethod
    def get_batch_filenames(srcdir: StrPath) -> list[str]:
        return folder.batch_names(srcdir)

    @staticmethod
    def get_batch_nums(srcdir: StrPath) -> list[int]:
        return folder.batch_numbers(srcdir)

    @staticmethod
    def get_num_batches(srcdir: StrPath) -> int:
        return len(folder.batch_numbers(srcdir))

    @classmethod
    def register_data_provider(cls, name: str, desc: str, _class: type["DataProvider"]) -> None:
        """A later registration of a name replaces the earlier one."""
        if not (isinstance(_class, type) and issubclass(_class, DataProvider)):
            raise DataProviderException(f"Data provider {name}: derive its class from providers.DataProvider.")
        registry.dp_types[name] = desc
        registry.dp_classes[name] = _class

    @classmethod
    def get_instance(
        cls,
        data_dir: StrPath,
        batch_range: Iterable[int] | None = None,
        init_epoch: int = 1,
        init_batchnum: int | None = None,
        type: str | None = "default",
        dp_params: Params | None = None,
        test: bool = False,
    ) -> "DataProvider":
        """Builds the provider that `type` names: a registered one, `file.py:Class`, or if empty the folder's own."""
        batches = None if batch_range is None else list(batch_range)
        params = complete_params(dp_params)
        found = registry.find_provider(type or registry.infer_name(data_dir, batches))
        if found.dummy_dims is not None:
            provider: DataProvider = found.factory(found.dummy_dims)
            provider.start_at(batches or [1], init_epoch, init_batchnum, params, test)
        else:
            if batches and _reads_batch_files(found.factory, data_dir):
                folder.check_batches_exist(data_dir, batches)
            provider = found.factory(str(data_dir), batches, init_epoch, init_batchnum, params, test)
        provider.dp_type = found.name
        return provider


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("providers.")


def _reads_batch_files(cls: Any, data_dir: StrPath) -> bool:
    """Whether a provider reads data_batch_N files. A user's class counts only if it and the folder keep to that."""
    if _is_built_in(cls):
        return True
    keeps_names = all(getattr(cls, name) is getattr(DataProvider, name) for name in ("get_batch", "get_data_file_name"))
    return keeps_names and Path(data_dir).is_dir() and bool(folder.batch_numbers(data_dir))


class LabeledDataProvider(DataProvider):
    def get_num_classes(self) -> int:
        return len(self._meta_entry("label_names", "the list of class names"))


class MemoryDataProvider(DataProvider):
    """Holds its whole range in the list `data_dic`, which is loaded when it is first read."""

    _data_dic: Any = None

    @property
    def data_dic(self) -> Any:
        if self._data_dic is None:
            self._data_dic = [self._load_entry(batchnum) for batchnum in self.batch_range]
        return self._data_dic

    @data_dic.setter
    def data_dic(self, batches: Any) -> None:
        self._data_dic = batches

    def get_next_batch(self) -> Batch:
        entry = self.data_dic[self.batch_idx]
        return *self._take_turn(), entry

    def _load_entry(self, batchnum: int) -> Any:
        return self.get_batch(batchnum)


class LabeledMemoryDataProvider(MemoryDataProvider, LabeledDataProvider):
    """Holds labelled batches in memory. Labels become float32, and a flat list of them becomes a column."""

    def _load_entry(self, batchnum: int) -> Any:
        batch = self.whole_batch(batchnum, "labels")
        labels = as_floats(batch["labels"], f"{self.get_data_file_name(batchnum)}: 'labels'")
        batch["labels"] = labels[:, None] if labels.ndim == 1 else labels
        return batch
