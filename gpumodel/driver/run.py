"""The driver's own state for one model, and the steps that training and testing share."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from gpumodel.checkpoint import CheckpointWriter, Output, take_snapshot
from gpumodel.checkpoint.contents import MALFORMED
from gpumodel.driver import events
from gpumodel.driver.errors import NonFiniteError, OutOfMemory
from gpumodel.driver.feeds import Feed
from gpumodel.driver.position import Position
from gpumodel.driver.signals import SignalRequests, StopRequested
from gpumodel.driver.store import CheckpointStore
from gpumodel.errors import ModelStateException, RunStopped
from gpumodel.runs import Status
from gpumodel.runs.progress import RunProgress, is_finite
from providers import DataProvider, DataProviderException

if TYPE_CHECKING:
    from gpumodel.driver.model import IGPUModel


@dataclass
class Computed:
    output: Output
    next_batch: Any = None
    failure: BaseException | None = None  # from the work beside the batch; to be raised once `output` is recorded


class Run:
    def __init__(self, model: "IGPUModel") -> None:
        self.model = model
        self.signals = SignalRequests(lambda: model.interrupt_batch())
        self.store = CheckpointStore(model)
        self.train_feed = Feed(model, model.train_batch_range, test=False)
        self.test_feed = Feed(model, model.test_batch_range, test=True)
        try:
            self.progress = (
                RunProgress(**model.load_dic.get("progress", {})) if model.load_dic else RunProgress(steps_done=0)
            )
        except MALFORMED as error:
            raise ModelStateException(f"The checkpoint's record of its progress is not valid: {error}") from error
        self.store.loaded_is_result = self._had_finished()
        self.state_is_sound = True  # the weights are finite, and match the position and the progress
        self.unsaved = False
        self.early_end: tuple[Status, str] | None = None  # as an observer has asked, and why
        self.waited = 0.0  # seconds in which nothing computed while a batch was loaded
        self._clock_zero = time.perf_counter() - self.progress.seconds
        self._host_is_stale = False
        self._active = False
        self._providers_used = False

    def _had_finished(self) -> bool:
        """Whether the loaded checkpoint closed the last epoch that its own options asked for."""
        stored = (self.model.load_dic or {}).get("stored_values", {})
        epochs, batches = stored.get("num_epochs"), stored.get("train_batch_range")
        if not (isinstance(epochs, int) and isinstance(batches, list) and batches):
            return False
        is_closed = self.progress.steps_done is None and not self.progress.test_pending
        return is_closed and self.model.epoch >= epochs and self.model.batchnum == batches[-1]

    @property
    def position(self) -> Position:
        return Position(self.model.epoch, self.model.batchnum)

    @property
    def next_position(self) -> Position:
        order = self.train_feed.order
        unfinished = self.progress.steps_done is not None and self.position in order
        return self.position if unfinished else order.after(self.position)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._clock_zero

    def rewind_feeds(self) -> None:
        self.train_feed.start_at(self.next_position)
        rotation = None if self.model.test_only else self.progress.next_test
        self.test_feed.start_at(Position(*rotation) if rotation else self.test_feed.order.first)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Signals are heard, observers are entered, and the folder is let go afterwards. It may be nested."""
        if self._active:
            yield
            return
        if self._providers_used:  # they have read ahead of where the last run stopped
            self.rewind_feeds()
            self.model.init_data_providers()
        self._active = self._providers_used = True
        self.early_end = None
        try:
            with ExitStack() as stack:
                if self.model.owns_process:
                    stack.enter_context(self.signals.listening())
                for observer in self.model.observers:
                    stack.enter_context(observer)
                stack.callback(self.store.close)
                yield
        except StopRequested as stop:
            raise RunStopped(stop.signal) from None
        except MemoryError as error:
            raise OutOfMemory(
                f"Out of memory{f' ({error})' if str(error) else ''}. Earlier checkpoints are intact. "
                "Use smaller batch files, a lower --dp-param cache_mb, or a smaller net."
            ) from error
        finally:
            self._active = False

    @contextmanager
    def serving(self, train: bool) -> Iterator[DataProvider]:
        """The provider, ready to be asked for one batch."""
        provider = self.model.train_data_provider if train else self.model.test_data_provider
        (self.train_feed if train else self.test_feed).take_turn()
        with self.signals.abandonable():
            yield provider

    def compute(self, batch: Any, train: bool, load_next: bool) -> Computed:
        """Runs a batch and loads the next meanwhile. After training, the caller declares the state sound again."""
        model = self.model
        next_batch = failure = None
        with self.signals.batch_running(train):
            if train:
                self.state_is_sound, self._host_is_stale = False, True
            try:
                model.start_batch(batch, train=train)
            except DataProviderException:  # the batch was turned away untouched
                self.state_is_sound = True
                raise
            self.signals.interrupt_if_requested()
            started = time.perf_counter()
            try:
                next_batch = model.load_batch(train) if load_next else None
                self.store.poll()
            except BaseException as error:
                failure = error
            loaded = time.perf_counter()
            output = model.finish_batch()
            self.waited += max(loaded - max(model.get_finish_time() or loaded, started), 0.0)
            return Computed(output, next_batch, failure)

    def test_batches(self, count: int) -> list[Output]:
        outputs = []
        batch = self.model.load_batch(train=False)
        for left in reversed(range(count)):
            started = time.perf_counter()
            computed = self.compute(batch, train=False, load_next=left > 0)
            self.signals.raise_if_stopped()
            if computed.failure:
                raise computed.failure
            self.model.notify(events.TestBatchFinished(batch[1], computed.output, time.perf_counter() - started))
            outputs.append(computed.output)
            batch = computed.next_batch
        return outputs

    @property
    def tests_rotate(self) -> bool:
        """Whether a scheduled test takes only the next batch. Figures that decide must be of the same cases."""
        model = self.model
        decides = model.goes_by_metric() and not model.watching.valid_batch_range
        return bool(model.test_one) and len(model.test_batch_range) > 1 and not decides

    def test(self, scheduled: bool) -> None:
        """A test off the schedule leaves no trace once training goes on, so that a resume matches an unbroken run."""
        self.model.notify(events.TestStarted())
        self.sync()
        rotates, chosen = scheduled and self.tests_rotate, self.model.test_one
        self.model.test_one = int(rotates)  # a script's own `get_test_error` reads it too
        try:
            output = self.model.get_test_error()
        finally:
            self.model.test_one = chosen
        self.store.wait()  # the report may fetch the weights, and one copy at a time is enough
        self.model.test_outputs.append(output)
        self.progress.tested_after.append(len(self.model.train_outputs))
        if scheduled:
            self.progress.next_test = tuple(self.test_feed.next)
        else:
            self.progress.extra_tests += 1
        if not self.model.test_only:
            self.progress.test_pending = False
        self.unsaved = True
        self.model.notify(events.TestFinished(output, scheduled, whole_range=not rotates))
        self.check_cost(output, "The test cost after")

    def drop_extra_tests(self) -> None:
        if self.progress.extra_tests:
            del self.model.test_outputs[-self.progress.extra_tests :]
            del self.progress.tested_after[-self.progress.extra_tests :]
            self.progress.extra_tests = 0

    def sync(self) -> None:
        if self._host_is_stale:
            self.model.sync_with_host()
            self._host_is_stale = False

    def save(self) -> CheckpointWriter:
        model = self.model
        self.store.wait()  # so that only one snapshot is ever in memory
        self.sync()
        model.model_state.update({key: getattr(model, key, value) for key, value in model.model_state.items()})
        self.progress.seconds = self.seconds
        snapshot = take_snapshot(model.model_state, model.op, asdict(self.progress))
        if place := snapshot.first_non_finite():
            self._diverged(f"A value of {place} after")
        writer = self.store.write(snapshot)
        self.unsaved = False
        return writer

    def check_cost(self, output: Output, subject: str) -> None:
        if not is_finite(output):
            self.model.notify(events.CostNotFinite())
            self._diverged(subject)

    def _diverged(self, subject: str) -> NoReturn:
        self.state_is_sound = False
        self.sync()
        self.store.wait()
        layer, kept = self.model.find_non_finite_layer(), self.store.latest
        sentences = [
            f"{subject} batch {self.model.epoch}.{self.model.batchnum} is NaN or infinite.",
            f"The first layer affected is '{layer}'." if layer else "",
            f"The last finite checkpoint is {kept}." if kept else "No checkpoint was saved.",
            "Lower the learning rate, or check the data.",
        ]
        raise NonFiniteError(" ".join(filter(None, sentences)))
