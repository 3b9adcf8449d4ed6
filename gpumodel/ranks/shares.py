"""Each rank loads its own share of a batch, from a copy of rank 0's provider."""

import io
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine import TEST, TRAIN, Engine
from gpumodel.inference.batches import BatchChecker, Checked
from gpumodel.ranks.team import Handle
from providers import CIFARDataProvider, CroppedCIFARDataProvider, DataProvider
from providers.cache import BatchCache, RecycledBuffer
from providers.image import ImageDataProvider
from providers.matrices import MatricesDataProvider

Cases = NDArray[np.integer]
Chooser = Callable[[int, int, int], Cases]  # from a batch's epoch, number and case count
Memory = dict[str, Any]  # what a rank keeps for a provider from one batch to the next

IMAGES = 0  # the one matrix that a provider may load in part

# What these serve follows from their attributes. A subclass might draw on anything.
REPEATING = (CIFARDataProvider, CroppedCIFARDataProvider, ImageDataProvider, MatricesDataProvider)


def can_be_shared(provider: DataProvider) -> bool:
    """Whether a copy of the provider serves the same batches, and each rank can load its own cases.

    That is not so if a script has replaced a method or filled `data_dic`, nor with views, which a test takes apart.
    """
    return (
        type(provider) in REPEATING
        and not any(hasattr(type(provider), name) and callable(value) for name, value in vars(provider).items())
        and getattr(provider, "_data_dic", None) is None
        and getattr(provider, "data_mult", 1) == 1
    )


@dataclass(frozen=True)
class BatchSource:
    """All that it takes to load one batch, any number of times."""

    provider: bytes
    check: BatchChecker
    name: str  # of the batch
    case_order: Chooser | None  # None in a test

    def own_cases(self, engine: Engine) -> Chooser:
        if case_order := self.case_order:
            return lambda epoch, batchnum, cases: engine.own_cases(case_order(epoch, batchnum, cases), TRAIN, IMAGES)
        return lambda epoch, batchnum, cases: engine.own_cases(np.arange(cases), TEST, IMAGES)


class Share:
    """A batch in which only some cases are sure to have their real images."""

    def __init__(self, source: BatchSource, provider: DataProvider, wanted: Chooser) -> None:
        self._source = source
        self.epoch, self.batchnum, self.matrices = self._load(provider, wanted)

    def holding(self, cases: Cases) -> Checked:
        if self._held is not None and not np.isin(cases, self._held).all():
            wanted = np.union1d(self._held, cases)
            self.matrices = self._load(thaw(self._source.provider, new_memory(0)), lambda *_: wanted)[2]
        return self.matrices

    def _load(self, provider: DataProvider, wanted: Chooser) -> tuple[int, int, Checked]:
        self._held: Cases | None = None  # all, unless the provider asks

        def hold(epoch: int, batchnum: int, cases: int) -> Cases:
            self._held = wanted(epoch, batchnum, cases)
            return self._held

        provider.wanted_cases = hold
        try:
            epoch, batchnum, matrices = provider.get_next_device_batch()
        finally:
            del provider.wanted_cases
        return epoch, batchnum, self._source.check(matrices, self._source.name)


class SharedBatch(Checked):
    """Rank 0's share, with the handle of the others'."""

    def __init__(self, share: Share, handle: Handle) -> None:
        super().__init__(share.matrices)
        self.share, self.handle = share, handle

    def select(self, cases: slice | Cases) -> Checked:
        return self.share.holding(np.arange(self.cases)[cases]).select(cases)


def load_share(source: BatchSource, memory: Future[Memory], engine: Future[Engine]) -> Share:
    """Loads a follower's share."""
    return Share(source, thaw(source.provider, memory.result()), source.own_cases(engine.result()))


def freeze(provider: DataProvider) -> bytes:
    """Pickles a provider, without its model and without the batches that it keeps."""
    model = provider.dp_params.get("convnet")

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            stays = isinstance(value, BatchCache | RecycledBuffer) or (value is model and model is not None)
            return type(value).__name__ if stays else None

    Pickler(frozen := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(provider)
    return frozen.getvalue()


def thaw(frozen: bytes, memory: Memory) -> DataProvider:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> object:
            return memory.get(name)

    provider: DataProvider = Unpickler(io.BytesIO(frozen)).load()
    return provider


def new_memory(cache_mb: int | None) -> Memory:
    return {"BatchCache": BatchCache({"cache_mb": cache_mb}), "RecycledBuffer": RecycledBuffer()}
