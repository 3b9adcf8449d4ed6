"""The training loop: one state machine, and the hooks that it calls."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from gpumodel.checkpoint import CheckpointError, CheckpointWriter, Output, check_storable, take_snapshot
from gpumodel.driver.feeds import BatchPosition, Feed
from gpumodel.driver.signals import SignalRequests, StopRequested
from gpumodel.driver.store import CheckpointStore
from gpumodel.errors import ModelStateException, RunStopped, UserError
from gpumodel.observers import Observer, events
from gpumodel.observers.options import WatchSettings
from gpumodel.options import OptionsParser
from gpumodel.runs import Histogram, Measurement, Status
from gpumodel.runs.progress import RunProgress, add_outputs, is_finite
from providers import DataProviderException


class NonFiniteError(UserError):
    """A cost or a weight turned NaN or infinite."""


@dataclass
class Computed:
    output: Output
    next_batch: Any = None
    failure: BaseException | None = None  # from the work beside the batch; to be raised once `output` is recorded


class TrainingLoop:
    """Trains, tests and saves. Its private names are mangled, so that no script's subclass replaces one by chance."""

    op: OptionsParser
    watching: WatchSettings
    observers: list[Observer]
    model_state: dict[str, Any]
    save_file: str
    epoch: int
    batchnum: int
    train_outputs: list[Output]
    test_outputs: list[Output]
    test_batch_range: list[int]
    num_epochs: int
    testing_freq: int
    # These values serve a subclass that has deleted the option.
    test_one: int = 0
    test_only: int = 0
    force_save: int = 0
    max_filesize_mb: int = 0

    skip_steps = 0  # in `start_batch`: how many steps of this training batch were done before an interruption
    owns_process = True  # if not, it leaves signals, the exception hook and the global random generators alone
    has_test_data = True  # if not, a round that is due a test only saves

    def __init__(
        self, train_feed: Feed, test_feed: Feed, store: CheckpointStore, progress: RunProgress, signals: SignalRequests
    ) -> None:
        self.train_batch_feed, self.test_batch_feed, self.run_progress = train_feed, test_feed, progress
        self.has_unsaved_work = False
        self.__store, self.__signals = store, signals
        self.__valid_feed: Feed | None = None
        self.__is_sound = True  # the weights are finite, and match the position and the progress
        self.__early_end: tuple[Status, str] | None = None  # as an observer has asked, and why
        self.__waited = 0.0  # seconds in which nothing computed while a batch was loaded
        self.__batch_end = 0.0  # when `finish_batch` last returned
        self.__next_batch: Any = None  # for training, once it is loaded
        self.__clock_zero = time.perf_counter() - progress.seconds
        self.__host_is_stale = self.__is_running = self.__has_run = self.__work_began = False

    # The hooks

    def init_data_providers(self) -> None:
        raise NotImplementedError

    def make_valid_feed(self) -> Feed | None:
        raise NotImplementedError

    def load_batch(self, train: bool) -> Any:
        """Loads the next batch for `start_batch`, while the one before computes."""
        raise NotImplementedError

    def load_aside(self, feed: Feed) -> Any:
        """Like `load_batch`, from a feed other than the run's two."""
        raise NotImplementedError

    def start_batch(self, batch_data: Any, train: bool = True) -> None:
        """Starts on `(epoch, batchnum, data)`. A DataProviderException from here promises that nothing changed."""
        raise NotImplementedError(f"{type(self).__name__} must define start_batch")

    def foresee_batch(self, batch_data: Any, position: BatchPosition | None) -> None:
        """Hears, while a batch computes, which is likely to be started next. A test batch has no `position`.

        That batch may never come, or come after other work, so nothing that can be seen may change.
        """

    def finish_batch(self) -> Output:
        """Waits, and returns the cost sums and the case count of the steps that ran since `start_batch`."""
        raise NotImplementedError(f"{type(self).__name__} must define finish_batch")

    def interrupt_batch(self) -> None:
        """Asks the running batch, and no later one, to end after its current step. Called from a signal handler."""

    def get_interrupted_step(self) -> int | None:
        """After `finish_batch`: None if the batch is complete, else its steps so far, `skip_steps` included."""
        return None

    def get_queue_time(self) -> float | None:
        """After `finish_batch`: the `time.perf_counter()` at which the batch was queued, if `foresee_batch` did so."""
        return None

    def get_finish_time(self) -> float | None:
        """After `finish_batch`: the `time.perf_counter()` at which the computing ended, if that is known."""
        return None

    def sync_with_host(self) -> None:
        """Brings the attributes that `model_state` names up to date, before a test or a checkpoint."""

    def find_non_finite_layer(self) -> str | None:
        """After a NaN or an infinity, and after `sync_with_host`: the name of the first layer affected."""
        return None

    def fit_before_training(self) -> bool:
        """Called before a new run's first batch. If it returns True, the model is tested and saved as epoch 0."""
        return False

    def rotates_tests(self) -> bool:
        """Whether a scheduled test takes only the next batch of the test range."""
        raise NotImplementedError

    def conditional_save(self) -> None:
        """Decides after each test whether to save. The end of a run, a signal and a provider's error always do."""
        raise NotImplementedError

    # Where the run stands

    @property
    def __position(self) -> BatchPosition:
        return BatchPosition(self.epoch, self.batchnum)

    @property
    def next_position(self) -> BatchPosition:
        """The batch to train on next, which is the present one if it was cut short."""
        unfinished = self.run_progress.steps_done is not None and self.__position in self.train_batch_feed
        return self.__position if unfinished else self.train_batch_feed.after(self.__position)

    def get_num_batches_done(self) -> int:
        """Counts the training batches of the run so far, the one under way included."""
        return self.train_batch_feed.count_through(self.__position)

    def __is_past_end(self, position: BatchPosition) -> bool:
        return position.epoch > self.num_epochs or self.__early_end is not None

    def rewind_feeds(self) -> None:
        """Sets the feeds to where the run stands, for new providers to start from."""
        self.train_batch_feed.start_at(self.next_position)
        rotation = None if self.test_only else self.run_progress.next_test
        self.test_batch_feed.start_at(BatchPosition(*rotation) if rotation else self.test_batch_feed.first)

    # For observers

    def notify(self, event: events.Event) -> None:
        for observer in self.observers:
            observer.notify(event)

    def measure(
        self, kind: str, values: dict[str, float], histograms: dict[str, Histogram] | None = None, **marks: bool
    ) -> None:
        """Adds a line to the run's metrics. `marks` are further fields of `Measurement`."""
        place = self.get_num_batches_done(), *self.__position, round(time.perf_counter() - self.__clock_zero, 3)
        self.notify(events.Measured(Measurement(kind, *place, values, histograms or {}, **marks)))

    def end_training(self, status: Status, reason: str) -> None:
        """Starts no further batch. The run is tested and saved as at the end of its last epoch."""
        self.__early_end = status, reason

    def keep_loaded_checkpoint(self) -> None:
        """Spares the loaded checkpoint from pruning, because it is the result of an earlier launch."""
        self.__store.keeps_loaded = True

    # Running

    @contextmanager
    def run_context(self) -> Iterator[None]:
        """Listens for signals and enters the observers; afterwards it unlocks the run folder. It may be nested."""
        if self.__is_running:
            yield
            return
        if self.__has_run:  # the providers have read ahead of where the last run stopped
            self.rewind_feeds()
            self.init_data_providers()
        self.__is_running = self.__has_run = True
        self.__early_end = None
        try:
            with ExitStack() as stack:
                if self.owns_process:
                    stack.enter_context(self.__signals.listening())
                for observer in self.observers:
                    stack.enter_context(observer)
                stack.callback(self.__store.close)
                self.__valid_feed = None if self.test_only else self.make_valid_feed()
                yield
        except StopRequested as stop:
            raise RunStopped(stop.signal) from None
        except MemoryError as error:
            raise UserError(
                f"Out of memory{f' ({error})' if str(error) else ''}. Earlier checkpoints are intact. "
                "Use smaller batch files, a lower --dp-param cache_mb, or a smaller net."
            ) from error
        finally:
            self.__is_running = False

    def run(self) -> None:
        """Trains or tests, as the options say. A failure or a signal raises, once what can be saved is saved."""
        with self.run_context():
            try:
                if self.test_only:
                    self.__test(scheduled=False)
                else:
                    self.train()
                if self.force_save and (self.has_unsaved_work or not self.__store.last_saved):
                    self.save_state()
            finally:
                self.cleanup()

    def cleanup(self) -> None:
        self.__store.wait()

    def train(self) -> None:
        with self.run_context():
            if not self.__is_sound:
                raise ModelStateException("This model's last batch failed. Make a new one from its last checkpoint.")
            if self.__is_past_end(self.next_position) and not self.run_progress.test_pending:
                self.__report_nothing_to_do()
                return
            check_storable(self.model_state)
            self.__work_began = False
            self.notify(events.TrainingStarted(self.__open_folder()))
            try:
                self.__train_to_end()
            except BaseException as error:
                self.__rescue(error)
                self.__report_failure(error)
                raise
            self.__report_end(self.__store.saved_folder)

    def test_and_save(self) -> None:
        """Ends the run where it stands, with a test and a checkpoint but no training."""
        with self.run_context():
            self.__begin_work()
            self.__drop_extra_tests()
            self.__test(scheduled=False)
            self.__save_now()
            self.notify(events.TrainingEnded(True, self.__open_folder()))

    def __train_to_end(self) -> None:
        if not (self.__store.latest or self.train_outputs) and self.fit_before_training():
            self.epoch, self.batchnum = 0, self.train_batch_feed.batch_range[-1]
            self.run_progress.steps_done, self.run_progress.test_pending = None, True
        self.__next_batch = None
        self.__finish_round(time.perf_counter(), resumed=True)
        while not self.__is_past_end(self.next_position):
            self.__attend_to_signals()
            started = time.perf_counter()
            computed = self.__train_batch(
                self.load_batch(train=True) if self.__next_batch is None else self.__next_batch
            )
            if computed.failure:
                self.notify(events.RoundFinished(time.perf_counter() - started, tested=False))
                raise computed.failure
            self.__next_batch = computed.next_batch
            self.__finish_round(started)
        if self.__early_end:
            if self.run_progress.test_pending and self.has_test_data:  # it was asked for when the round was over
                self.__test(scheduled=False)
            self.notify(events.EndingEarly())
        self.__save_now()

    def __train_batch(self, batch: Any) -> Computed:
        progress, position = self.run_progress, self.__position
        before = progress.steps_done, progress.partial_output, progress.test_pending
        if self.next_position != position:
            self.epoch, self.batchnum = self.next_position
            progress.steps_done, progress.partial_output, progress.test_pending = 0, None, False
        self.__drop_extra_tests()
        self.__begin_work()
        started, last_end, self.__waited = time.perf_counter(), self.__batch_end, 0.0
        try:
            self.notify(events.BatchStarted(*self.__position))
            computed = self.__compute_all_steps(batch)
        except BaseException:
            if not progress.steps_done:  # a checkpoint is named after the last batch that changed the weights
                self.epoch, self.batchnum = position
                progress.steps_done, progress.partial_output, progress.test_pending = before
            raise
        self.train_outputs.append(computed.output)
        progress.steps_done, progress.partial_output, progress.test_pending = None, None, True
        self.__is_sound = self.has_unsaved_work = True
        if queued := self.get_queue_time():  # it began when the one before ended
            started = max(queued, last_end)
        seconds = time.perf_counter() - started
        self.notify(events.BatchFinished(*self.__position, computed.output, seconds, self.__waited))
        self.__check_cost(computed.output, "The cost of")
        return computed

    def __compute_all_steps(self, batch: Any) -> Computed:
        """Trains on the whole batch. It goes round more than once only if a request to save cuts the batch short."""
        progress = self.run_progress
        has_next = not self.__is_past_end(self.train_batch_feed.after(self.__position))
        next_batch = None
        while True:
            self.skip_steps = progress.steps_done or 0
            try:
                computed = self.__compute(batch, self.train_batch_feed, load_next=has_next and next_batch is None)
            finally:
                self.skip_steps = 0
            next_batch = computed.next_batch if next_batch is None else next_batch
            output = computed.output
            if progress.partial_output:
                output = add_outputs([progress.partial_output, output])
            steps_done = self.get_interrupted_step()
            if steps_done is None:
                return Computed(output, next_batch, computed.failure)

            self.has_unsaved_work |= steps_done != progress.steps_done
            progress.steps_done, progress.partial_output = steps_done, output
            self.__is_sound = True
            self.__check_cost(output, "The cost of")
            if computed.failure:
                raise computed.failure
            self.__attend_to_signals()

    def __compute(self, batch: Any, feed: Feed, load_next: bool) -> Computed:
        """Runs a batch and loads the next meanwhile. After training, the caller declares the state sound again."""
        next_batch = failure = None
        with self.__signals.batch_running(feed.trains):
            if feed.trains:
                self.__is_sound, self.__host_is_stale = False, True
            try:
                self.start_batch(batch, train=feed.trains)
            except DataProviderException:  # the batch was turned away untouched
                self.__is_sound = True
                raise
            self.__signals.interrupt_if_requested()
            started = time.perf_counter()
            try:
                next_batch = self.__load(feed) if load_next else None
                self.__foresee(feed, next_batch)
                self.__store.poll()
            except BaseException as error:
                failure = error
            loaded = time.perf_counter()
            output = self.finish_batch()
            self.__batch_end = time.perf_counter()
            self.__waited += max(loaded - max(self.get_finish_time() or loaded, started), 0.0)
            return Computed(output, next_batch, failure)

    def __foresee(self, feed: Feed, next_batch: Any) -> None:
        """Names the batch that follows the running one, unless a signal or an observer decides otherwise."""
        if next_batch is not None and not feed.trains:
            self.foresee_batch(next_batch, None)
        elif next_batch is not None and not (self.__test_is_scheduled and self.has_test_data):
            self.foresee_batch(next_batch, feed.after(self.__position))
        elif feed is self.test_batch_feed and self.__next_batch is not None and not self.__early_end:
            self.foresee_batch(self.__next_batch, self.next_position)  # it runs while the checkpoint is taken

    @property
    def __test_is_scheduled(self) -> bool:
        return self.get_num_batches_done() % self.testing_freq == 0

    def __load(self, feed: Feed) -> Any:
        return self.load_aside(feed) if feed is self.__valid_feed else self.load_batch(train=feed.trains)

    def __finish_round(self, started: float, resumed: bool = False) -> None:
        """Tests and saves if it is time. A resumed run first repeats the test that it was stopped in."""
        scheduled = self.__test_is_scheduled
        testing = self.run_progress.test_pending and (scheduled or self.__is_past_end(self.next_position))
        if testing:
            self.__begin_work()
            self.__drop_extra_tests()
            if self.has_test_data:
                self.__test(scheduled)
                if scheduled and self.rotates_tests() and self.__is_past_end(self.next_position):
                    self.__test(scheduled=False)  # so that the run's last test is of the whole range
            else:
                self.run_progress.test_pending, self.has_unsaved_work = False, True
            self.conditional_save()
        if testing or not resumed:
            self.notify(events.RoundFinished(time.perf_counter() - started, testing and self.has_test_data))
        self.__store.poll()

    def __begin_work(self) -> None:
        if not self.__work_began:
            self.__work_began = True
            self.notify(events.WorkBegan(self.__open_folder().resolve(), self.starts_a_branch()))

    def __attend_to_signals(self) -> None:
        self.__signals.raise_if_stopped()
        if self.__signals.take_save_request():
            self.__save_now()
            self.__signals.raise_if_stopped()

    # Tests

    def get_test_error(self) -> Output:
        count = 1 if self.test_one and not self.test_only else len(self.test_batch_range)
        return self.__test_batches(self.test_batch_feed, count)

    def aggregate_test_outputs(self, test_outputs: list[Output]) -> Output:
        return add_outputs(test_outputs)

    def __test(self, scheduled: bool) -> None:
        """Validates and tests. A test off the schedule is dropped if training goes on, to match an unbroken run."""
        progress = self.run_progress
        self.notify(events.TestStarted())
        self.sync_if_stale()
        validation = None
        if feed := self.__valid_feed:  # first, so that a resume after a signal in either one repeats both
            feed.restart()
            validation = self.__test_batches(feed, len(feed.batch_range))
        rotates, chosen = scheduled and self.rotates_tests(), self.test_one
        self.test_one = int(rotates)  # cuda-convnet's hook takes no argument: a script's version reads this
        try:
            output = self.get_test_error()
        finally:
            self.test_one = chosen
        self.__store.wait()  # the report may fetch the weights, and one copy at a time is enough
        self.test_outputs.append(output)
        progress.tested_after.append(len(self.train_outputs))
        if scheduled:
            progress.next_test = tuple(self.test_batch_feed.next)
        else:
            progress.extra_tests += 1
        if not self.test_only:
            progress.test_pending = False
        self.has_unsaved_work = True
        self.notify(events.TestFinished(output, scheduled, whole_range=not rotates, validation=validation))
        self.__check_cost(output, "The test cost after")

    def __test_batches(self, feed: Feed, count: int) -> Output:
        outputs = []
        batch = self.__load(feed)
        for left in reversed(range(count)):
            started = time.perf_counter()
            computed = self.__compute(batch, feed, load_next=left > 0)
            self.__signals.raise_if_stopped()
            if computed.failure:
                raise computed.failure
            seconds = time.perf_counter() - started
            self.notify(events.TestBatchFinished(batch[1], computed.output, seconds, feed is self.__valid_feed))
            outputs.append(computed.output)
            batch = computed.next_batch
        return self.aggregate_test_outputs(outputs)

    def __drop_extra_tests(self) -> None:
        if extra := self.run_progress.extra_tests:
            del self.test_outputs[-extra:], self.run_progress.tested_after[-extra:]
            self.run_progress.extra_tests = 0

    # Checkpoints

    def sync_if_stale(self) -> None:
        if self.__host_is_stale:
            self.sync_with_host()
            self.__host_is_stale = False

    def save_state(self) -> CheckpointWriter:
        """Takes a snapshot of the attributes that `model_state` names, and returns the thread that writes it."""
        self.__store.wait()  # so that only one snapshot is ever in memory
        self.sync_if_stale()
        self.model_state.update({key: getattr(self, key, value) for key, value in self.model_state.items()})
        self.run_progress.seconds = time.perf_counter() - self.__clock_zero
        self.run_progress.folder = str(Path(self.save_file).absolute())
        snapshot = take_snapshot(self.model_state, self.op, asdict(self.run_progress))
        if place := snapshot.first_non_finite():
            self.__diverged(f"A value of {place} after")
        self.__open_folder()
        writer = self.__store.write(snapshot, self.max_filesize_mb << 20, self.watching.keep_last)
        self.has_unsaved_work = False
        return writer

    def starts_a_branch(self) -> bool:
        """Whether the latest checkpoint is in another folder than the one that this run writes to."""
        return self.__store.is_branch(self.__open_folder())

    def __open_folder(self) -> Path:
        path = self.__store.open(Path(self.save_file), not self.test_only, bool(self.watching.force_replace))
        self.save_file = str(path)
        return path

    def __save_now(self) -> None:
        if self.has_unsaved_work:
            self.save_state()
        self.__store.wait()

    # The end

    def __check_cost(self, output: Output, subject: str) -> None:
        if not is_finite(output):
            self.notify(events.CostNotFinite())
            self.__diverged(subject)

    def __diverged(self, subject: str) -> NoReturn:
        self.__is_sound = False
        self.sync_if_stale()
        self.__store.wait()
        layer, kept = self.find_non_finite_layer(), self.__store.latest
        sentences = [
            f"{subject} batch {self.epoch}.{self.batchnum} is NaN or infinite.",
            f"The first layer affected is '{layer}'." if layer else "",
            f"The last finite checkpoint is {kept}." if kept else "No checkpoint was saved.",
            "Lower the learning rate, or check the data.",
        ]
        raise NonFiniteError(" ".join(filter(None, sentences)))

    def __rescue(self, error: BaseException) -> None:
        """Saves what can be saved, without hiding the error that ends the run."""
        try:
            self.__store.wait()
            if self.__is_sound and not isinstance(error, CheckpointError):
                self.__save_now()
        except UserError as failure:
            self.notify(events.Notice(str(failure), warning=True))

    def __report_nothing_to_do(self) -> None:
        if self.next_position.epoch > self.num_epochs:
            state = f"it is at batch {self.epoch}.{self.batchnum}, and --epochs is {self.num_epochs}"
            self.notify(events.Notice(f"This run is finished: {state}. To train on, give a larger --epochs."))
        self.__report_end(self.__store.latest)

    def __report_end(self, resume_from: Path | None) -> None:
        if self.__early_end and self.next_position.epoch <= self.num_epochs:
            status, reason = self.__early_end
            self.notify(events.Notice(reason))
            self.notify(events.TrainingEnded(False, resume_from, status))
        else:
            self.notify(events.TrainingEnded(True, resume_from))

    def __report_failure(self, error: BaseException) -> None:
        if isinstance(error, StopRequested | KeyboardInterrupt):
            self.notify(events.TrainingEnded(False, self.__store.saved_folder, "interrupted"))
        else:
            text = str(error) if isinstance(error, UserError) else repr(error)
            self.notify(events.TrainingEnded(False, self.__store.saved_folder, "failed", text))
