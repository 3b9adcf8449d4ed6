"""The training loop."""

import time
from pathlib import Path
from typing import Any

from gpumodel.checkpoint import CheckpointError, check_storable
from gpumodel.driver import events
from gpumodel.driver.position import Position
from gpumodel.driver.run import Computed, Run
from gpumodel.driver.signals import StopRequested
from gpumodel.errors import ModelStateException, UserError
from gpumodel.runs.progress import add_outputs


class TrainingLoop:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._model = run.model
        self._progress = run.progress
        self._notify = run.model.notify
        self._work_began = False

    def train(self) -> None:
        run = self._run
        if not run.state_is_sound:
            raise ModelStateException("This model's last batch failed. Make a new one from its last checkpoint.")
        if self._is_past_end(run.next_position) and not self._progress.test_pending:
            self._report_finished()
            return
        check_storable(self._model.model_state)
        self._notify(events.TrainingStarted(run.store.open().path))
        try:
            self._train_to_end()
        except BaseException as error:
            self._rescue(error)
            self._report_failure(error)
            raise
        self._report_end(self._saved_folder())

    def _train_to_end(self) -> None:
        run = self._run
        self._finish_round(time.perf_counter(), resumed=True)
        batch = None
        while not self._is_past_end(run.next_position):
            self._attend_to_signals()
            started = time.perf_counter()
            computed = self._train_batch(self._model.load_batch(train=True) if batch is None else batch)
            if computed.failure:
                self._notify(events.RoundFinished(time.perf_counter() - started, tested=False))
                raise computed.failure
            batch = computed.next_batch
            self._finish_round(started)
        self._save_now()

    def _train_batch(self, batch: Any) -> Computed:
        model, run, progress = self._model, self._run, self._progress
        before = run.position, progress.steps_done, progress.partial_output, progress.test_pending
        if run.next_position != run.position:
            model.epoch, model.batchnum = run.next_position
            progress.steps_done, progress.partial_output, progress.test_pending = 0, None, False
        run.drop_extra_tests()
        self._begin_work()
        started, run.waited = time.perf_counter(), 0.0
        try:
            self._notify(events.BatchStarted(*run.position))
            computed = self._compute_all_steps(batch)
        except BaseException:
            if not progress.steps_done:  # a checkpoint is named after the last batch that changed the weights
                (model.epoch, model.batchnum), progress.steps_done, progress.partial_output, progress.test_pending = (
                    before
                )
            raise
        model.train_outputs.append(computed.output)
        progress.steps_done, progress.partial_output, progress.test_pending = None, None, True
        run.state_is_sound = run.unsaved = True
        self._notify(events.BatchFinished(*run.position, computed.output, time.perf_counter() - started, run.waited))
        run.check_cost(computed.output, "The cost of")
        return computed

    def _compute_all_steps(self, batch: Any) -> Computed:
        """Goes round more than once only if a request to save cuts the batch short."""
        model, run, progress = self._model, self._run, self._progress
        has_next = not self._is_past_end(run.train_feed.order.after(run.position))
        next_batch = None
        while True:
            model.skip_steps = progress.steps_done or 0
            try:
                computed = run.compute(batch, train=True, load_next=has_next and next_batch is None)
            finally:
                model.skip_steps = 0
            next_batch = computed.next_batch if next_batch is None else next_batch
            output = computed.output
            if progress.partial_output:
                output = add_outputs([progress.partial_output, output])
            steps_done = model.get_interrupted_step()
            if steps_done is None:
                return Computed(output, next_batch, computed.failure)

            run.unsaved |= steps_done != progress.steps_done
            progress.steps_done, progress.partial_output = steps_done, output
            run.state_is_sound = True
            run.check_cost(output, "The cost of")
            if computed.failure:
                raise computed.failure
            self._attend_to_signals()

    def _finish_round(self, started: float, resumed: bool = False) -> None:
        """Tests and saves if it is time. A resumed run may still owe the test that it was stopped in."""
        model, run = self._model, self._run
        scheduled = model.get_num_batches_done() % model.testing_freq == 0
        testing = self._progress.test_pending and (scheduled or self._is_past_end(run.next_position))
        if testing:
            self._begin_work()
            run.drop_extra_tests()
            if model.has_test_data:
                run.test(scheduled)
                if scheduled and run.tests_rotate and self._is_past_end(run.next_position):
                    run.test(scheduled=False)  # the run's last figure is of the whole range
            else:
                self._progress.test_pending, run.unsaved = False, True
            model.conditional_save()
        if testing or not resumed:
            self._notify(events.RoundFinished(time.perf_counter() - started, testing and model.has_test_data))
        run.store.poll()

    def _begin_work(self) -> None:
        if not self._work_began:
            self._work_began = True
            self._notify(events.WorkBegan(self._run.store.open().path.resolve(), self._run.store.is_branch))

    def _attend_to_signals(self) -> None:
        self._run.signals.raise_if_stopped()
        if self._run.signals.take_save_request():
            self._save_now()
            self._run.signals.raise_if_stopped()

    def _save_now(self) -> None:
        if self._run.unsaved:
            self._model.save_state()
        self._run.store.wait()

    def _rescue(self, error: BaseException) -> None:
        """Saves what can be saved, without hiding the error that ends the run."""
        try:
            self._run.store.wait()
            if self._run.state_is_sound and not isinstance(error, CheckpointError):
                self._save_now()
        except UserError as failure:
            self._notify(events.Notice(str(failure), warning=True))

    def _is_past_end(self, position: Position) -> bool:
        return position.epoch > self._model.num_epochs or self._run.early_end is not None

    def _saved_folder(self) -> Path | None:
        saved = self._run.store.last_saved
        return saved.parent if saved else None

    def _report_finished(self) -> None:
        model = self._model
        if self._run.next_position.epoch > model.num_epochs:
            self._notify(
                events.Notice(
                    f"This run is finished: it is at batch {model.epoch}.{model.batchnum}, and --epochs is "
                    f"{model.num_epochs}. To train on, give a larger --epochs."
                )
            )
        self._report_end(self._run.store.latest)

    def _report_end(self, resume_from: Path | None) -> None:
        if self._run.early_end and self._run.next_position.epoch <= self._model.num_epochs:
            status, reason = self._run.early_end
            self._notify(events.Notice(reason))
            self._notify(events.TrainingEnded(False, resume_from, status))
        else:
            self._notify(events.TrainingEnded(True, resume_from))

    def _report_failure(self, error: BaseException) -> None:
        if isinstance(error, StopRequested | KeyboardInterrupt):
            self._notify(events.TrainingEnded(False, self._saved_folder(), "interrupted"))
        else:
            text = str(error) if isinstance(error, UserError) else repr(error)
            self._notify(events.TrainingEnded(False, self._saved_folder(), "failed", text))
