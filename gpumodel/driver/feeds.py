"""Builds a run's data providers, and keeps count of the batch that each serves next."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpumodel.checkpoint import Output
from gpumodel.driver.position import BatchOrder, Position
from gpumodel.driver.seeding import Purpose, seed_globals
from gpumodel.options import OptionException
from providers import DataProvider

if TYPE_CHECKING:
    from gpumodel.driver.model import IGPUModel


def names_a_file(dp_type: str | None) -> bool:
    return ".py:" in (dp_type or "")


class Feed:
    def __init__(self, model: "IGPUModel", batch_range: list[int], test: bool) -> None:
        self._model = model
        self.batch_range = batch_range
        self.test = test
        self.order = BatchOrder(batch_range)
        self.next = self.order.first

    def make_provider(self) -> DataProvider:
        model = self._model
        self._seed(Purpose.PROVIDERS, self.test)
        if model._providers:
            return model._providers(self, model.dp_params)
        _refuse_stored_code(model)
        return DataProvider.get_instance(
            model.data_path and os.path.expanduser(model.data_path),  # noqa: PTH111 (a final slash must stay)
            self.batch_range,
            self.next.epoch,
            self.next.batchnum,
            type=model.dp_type,
            dp_params=model.dp_params,
            test=self.test,
        )

    def take_turn(self) -> None:
        """Seeds the global generators for the next batch, so that what a provider draws survives a resume."""
        self._seed(Purpose.TEST_BATCH if self.test else Purpose.TRAIN_BATCH, *self.next)
        self.next = self.order.after(self.next)

    def _seed(self, purpose: Purpose, *place: int) -> None:
        if self._model.owns_process:
            seed_globals(self._model.run_seed, purpose, *place)

    def start_at(self, position: Position) -> None:
        self.next = position if position in self.order else self.order.first


class SideFeed:
    """Serves batches in their test form from a provider of its own, so that the test rotation keeps its place."""

    def __init__(self, model: "IGPUModel", batch_range: list[int]) -> None:
        self._model = model
        self._count = len(batch_range)
        self._feed = Feed(model, batch_range, test=True)
        self._provider = self._feed.make_provider()

    def next_batch(self) -> Any:
        with self._in_place_of_the_test_feed():
            return self._model.load_batch(train=False)

    def test_all(self) -> list[Output]:
        """Every pass is a first epoch, so what the provider draws is the same whenever the run was resumed."""
        self._feed.start_at(self._feed.order.first)
        self._provider.curr_epoch = 1
        self._model._run.sync()
        with self._in_place_of_the_test_feed():
            return self._model._run.test_batches(self._count)

    @contextmanager
    def _in_place_of_the_test_feed(self) -> Iterator[None]:
        model, run = self._model, self._model._run
        usual = run.test_feed, model.test_data_provider
        run.test_feed, model.test_data_provider = self._feed, self._provider
        try:
            yield
        finally:
            run.test_feed, model.test_data_provider = usual


def _refuse_stored_code(model: "IGPUModel") -> None:
    """Loading a checkpoint must run no file that the checkpoint alone names."""
    if not names_a_file(model.dp_type):
        return
    option = model.options["dp_type"]
    trusted = option.default if option.inherited else option.value
    if model.dp_type != trusted:
        raise OptionException(
            f"This run reads its data with the code in {model.dp_type}, and no code is run on a checkpoint's word "
            f"alone. If you trust that file, add: --data-provider {shlex.quote(model.dp_type)}"
        )
