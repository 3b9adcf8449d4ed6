"""The order in which a run takes its batches, and the seeding that makes each repeatable."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumodel.driver.signals import SignalRequests
from providers import DataProvider


class SeedUse(IntEnum):
    TRAIN_BATCH = 1
    TEST_BATCH = 2
    PROVIDERS = 3
    MODEL = 4


def seed_globals(seed: int, use: SeedUse, *place: int) -> None:
    """Seeds the global generators of NumPy and `random`, which users' code draws from."""
    words = np.random.SeedSequence([part % 2**64 for part in (seed, use, *place)]).generate_state(4)
    np.random.seed(words)
    random.seed(words.tobytes())


class BatchPosition(NamedTuple):
    epoch: int
    batchnum: int


class Feed:
    """A range of batches, its provider, and the batch that it serves next."""

    def __init__(
        self,
        batch_range: list[int],
        test: bool,
        build_provider: Callable[["Feed"], DataProvider],
        seed: int | None,
        signals: SignalRequests,
    ) -> None:
        """Without a `seed` it leaves the global generators alone."""
        self.batch_range = batch_range
        self.test, self.trains = test, not test
        self.first = self.next = BatchPosition(1, batch_range[0])
        self._index = {batchnum: index for index, batchnum in enumerate(batch_range)}
        self._build_provider, self._seed, self._signals = build_provider, seed, signals

    def __contains__(self, position: BatchPosition) -> bool:
        return position.batchnum in self._index

    def after(self, position: BatchPosition) -> BatchPosition:
        """The next batch. From outside the range it is the first, in an epoch that keeps checkpoint names rising."""
        epoch, batchnum = position
        if position not in self:
            return BatchPosition(epoch + (batchnum > self.first.batchnum), self.first.batchnum)
        laps, index = divmod(self._index[batchnum] + 1, len(self.batch_range))
        return BatchPosition(epoch + laps, self.batch_range[index])

    def count_through(self, position: BatchPosition) -> int:
        return len(self.batch_range) * (position.epoch - 1) + self._index.get(position.batchnum, 0) + 1

    def start_at(self, position: BatchPosition) -> None:
        self.next = position if position in self else self.first

    def restart(self) -> None:
        """Starts a first epoch again, so that what the provider draws is the same whenever the run was resumed."""
        self.next, self.provider.curr_epoch = self.first, 1

    def make_provider(self) -> DataProvider:
        """Builds a provider that starts at the next batch."""
        self._seed_globals(SeedUse.PROVIDERS, self.test)
        return self._build_provider(self)

    @cached_property
    def provider(self) -> DataProvider:
        return self.make_provider()

    def take_turn(self) -> None:
        """Seeds the global generators for the next batch, so that what a provider draws survives a resume."""
        self._seed_globals(SeedUse.TEST_BATCH if self.test else SeedUse.TRAIN_BATCH, *self.next)
        self.next = self.after(self.next)

    @contextmanager
    def serving(self) -> Iterator[DataProvider]:
        """Gives the provider, ready to be asked for one batch. A signal to stop cuts the loading short."""
        provider = self.provider
        self.take_turn()
        with self._signals.abandonable():
            yield provider

    def _seed_globals(self, use: SeedUse, *place: int) -> None:
        if self._seed is not None:
            seed_globals(self._seed, use, *place)
