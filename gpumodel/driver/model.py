"""`IGPUModel`: what a subclass overrides, and what a script calls."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from gpumodel.checkpoint import Checkpoint, CheckpointWriter, Output, check_storable
from gpumodel.driver.base_options import base_options
from gpumodel.driver.events import Event, Measured, Notice, Observer
from gpumodel.driver.feeds import Feed
from gpumodel.driver.log_hooks import LogHooks
from gpumodel.driver.loop import TrainingLoop
from gpumodel.driver.record_hooks import RecordHooks
from gpumodel.driver.run import Run
from gpumodel.driver.seeding import Purpose, choose_seed, seed_globals
from gpumodel.driver.startup import load_and_warn, load_for
from gpumodel.driver.watch_options import WatchSettings
from gpumodel.errors import UserError, hide_tracebacks_of_user_errors, report_error
from gpumodel.launch import survive_sigusr1
from gpumodel.options import OptionMissingException, OptionsParser
from gpumodel.ranks import parse_among_ranks
from gpumodel.runs import Histogram, Measurement, Status
from gpumodel.runs.progress import add_outputs, error_rate
from providers import DataProvider

Value = TypeVar("Value")


class IGPUModel(LogHooks, RecordHooks):
    """Trains whatever `start_batch` and `finish_batch` compute. docs/custom-models.md lists the hooks in order."""

    skip_steps = 0  # in `start_batch`: how many steps of this training batch were done before an interruption
    owns_process = True  # if not, it leaves signals, the exception hook and the global random generators alone
    has_test_data = True  # if not, a round that is due a test only saves

    # Scripts

    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        op = base_options()
        op.fill_missing = cls.fill_missing_options
        return op

    @classmethod
    def fill_missing_options(cls, op: OptionsParser) -> None:
        """Called if the command line lacks a required option; may supply it with `op.set_value`."""

    @staticmethod
    def parse_options(op: OptionsParser, argv: Sequence[str] | None = None) -> tuple[OptionsParser, Checkpoint | None]:
        """The options of this run, merged with those of the checkpoint that it resumes, and that checkpoint.

        Of several ranks only the first returns. In the others, and in their launcher, it raises SystemExit at the end.
        """
        hide_tracebacks_of_user_errors()
        survive_sigusr1()
        parse_among_ranks(op, argv)
        return load_for(op)

    @staticmethod
    def load_checkpoint(load_dir: str | os.PathLike[str]) -> Checkpoint:
        return load_and_warn(load_dir)

    def __init__(
        self,
        model_name: str,
        op: OptionsParser,
        load_dic: Checkpoint | None,
        filename_options: Sequence[tuple[str, str]] | None = None,
        dp_params: Mapping[str, Any] | None = None,
        *,
        observers: Callable[[Any], list[Observer]] | None = None,
        providers: Callable[[Feed, dict[str, Any]], DataProvider] | None = None,
        owns_process: bool | None = None,
        has_test_data: bool | None = None,
    ) -> None:
        """`observers(model)` stands in for `make_observers`, and `providers(feed, dp_params)` for --data-provider."""
        if owns_process is not None:
            self.owns_process = owns_process
        if has_test_data is not None:
            self.has_test_data = has_test_data
        self._providers = providers
        if self.owns_process:
            hide_tracebacks_of_user_errors()
        self.model_name = model_name
        self.op = op
        self.options = op.options
        self.watching = WatchSettings(op)
        self.load_dic = load_dic
        self.loaded_from_checkpoint = load_dic is not None
        self.filename_options = filename_options or []
        self.dp_params = dict(dp_params or {})
        self.get_gpus()
        self.fill_excused_options()
        self._take_options()

        fresh: Any = {"train_outputs": [], "test_outputs": [], "epoch": 1, "batchnum": self.train_batch_range[0]}
        self.model_state: dict[str, Any] = load_dic["model_state"] if load_dic else fresh
        self.epoch, self.batchnum = self.model_state["epoch"], self.model_state["batchnum"]
        self._run = Run(self)
        self.observers = observers(self) if observers else self.make_observers()
        self.save_file = str(self._run.store.intended_path())
        self._run.rewind_feeds()
        self.init_data_providers()

        if self.owns_process:
            seed_globals(self.run_seed, Purpose.MODEL)
        self.init_model_state()
        for name, value in self.model_state.items():
            setattr(self, name, value)
        self.import_model()
        self.init_model_lib()

    def _take_options(self) -> None:
        self.run_seed = choose_seed(self.op)
        for name in ("train_batch_range", "test_batch_range"):
            if not self.options[name].value:
                raise OptionMissingException(f"{self.options[name].title} not supplied")
        self._settle_test_one()
        for name, option in self.options.items():
            setattr(self, name, option.value)
        given = self.op.builtin("dp_param")
        self.dp_params = {"seed": self.run_seed} | self.dp_params | ((given and given.value) or {})

    def _settle_test_one(self) -> None:
        """A run from cuda-convnet keeps its rotation, as if it had been asked for. Our own earlier default lapses."""
        option = self.options.get("test_one")
        if option and option.inherited and not option.value_given:
            if (self.load_dic or {}).get("written_by", "gpumodel") == "gpumodel":
                option.set_default()
            else:
                option.value_given = True

    def start(self) -> NoReturn:
        """`run`, and then the end of the process."""
        try:
            self.run()
        except UserError as error:
            sys.exit(report_error(error))
        sys.exit(0)

    def run(self) -> None:
        """Trains or tests, as the options say. A failure or a signal raises, once what can be saved is saved."""
        with self._run.active():
            try:
                if self.test_only:
                    self._run.test(scheduled=False)
                else:
                    self.train()
                if self.force_save and (self._run.unsaved or not self._run.store.last_saved):
                    self.save_state()
            finally:
                self.cleanup()

    def train(self) -> None:
        with self._run.active():
            TrainingLoop(self._run).train()

    def cleanup(self) -> None:
        self._run.store.wait()

    # Construction

    def get_gpus(self) -> None:
        self.device_ids = list(self.options["gpu"].value or []) if "gpu" in self.options else []

    def fill_excused_options(self) -> None:
        pass

    def make_observers(self) -> list[Observer]:
        from gpumodel.observers import standard_observers  # observers import this package

        return standard_observers(self)

    def init_data_providers(self) -> None:
        self.test_data_provider = self._run.test_feed.make_provider()
        if not self.test_only:
            self.train_data_provider = self._run.train_feed.make_provider()

    @cached_property
    def train_data_provider(self) -> DataProvider:
        """With --test-only it is built only if something asks for it."""
        return self._run.train_feed.make_provider()

    def init_model_state(self) -> None:
        """Fills `model_state` in a new run, and may revise it in a resumed one. Its keys then become attributes."""

    def import_model(self) -> None:
        pass

    def init_model_lib(self) -> None:
        pass

    # Batches

    def load_batch(self, train: bool) -> Any:
        """What the loop calls, while the batch before computes. It hands the result to `start_batch`."""
        return self.get_next_batch(train=train)

    def get_next_batch(self, train: bool = True) -> Any:
        with self._run.serving(train) as provider:
            batch_data = provider.get_next_batch()
        return self.parse_batch_data(batch_data, train=train)

    def parse_batch_data(self, batch_data: Any, train: bool = True) -> Any:
        return batch_data

    def start_batch(self, batch_data: Any, train: bool = True) -> None:
        """Starts on `(epoch, batchnum, data)`. A DataProviderException from here promises that nothing changed."""
        raise NotImplementedError(f"{type(self).__name__} must define start_batch")

    def finish_batch(self) -> Output:
        """Waits, and returns the cost sums and the case count of the steps that ran since `start_batch`."""
        raise NotImplementedError(f"{type(self).__name__} must define finish_batch")

    def interrupt_batch(self) -> None:
        """Asks the running batch, and no later one, to end after its current step. Called from a signal handler."""

    def get_interrupted_step(self) -> int | None:
        """After `finish_batch`: None if the batch is complete, else its steps so far, `skip_steps` included."""
        return None

    def sync_with_host(self) -> None:
        """Brings the attributes that `model_state` names up to date, before a test or a checkpoint."""

    def find_non_finite_layer(self) -> str | None:
        """After a NaN or an infinity, and after `sync_with_host`: the name of the first layer affected."""
        return None

    def get_num_batches_done(self) -> int:
        """The batch under way counts."""
        return self._run.train_feed.order.count_through(self._run.position)

    def get_progress(self) -> float:
        total = self.num_epochs * len(self.train_batch_range)
        return min(max((self.get_num_batches_done() - 1) / total, 0.0), 1.0)

    # Tests and checkpoints

    def get_test_error(self) -> Output:
        count = 1 if self.test_one and not self.test_only else len(self.test_batch_range)
        return self.aggregate_test_outputs(self._run.test_batches(count))

    def aggregate_test_outputs(self, test_outputs: list[Output]) -> Output:
        return add_outputs(test_outputs)

    def conditional_save(self) -> None:
        """Called after each test. The end of a run, a signal and a provider's error save regardless."""
        limit = self.max_test_err if self.has_test_data else None
        if limit is not None and (error := error_rate(self.test_outputs[-1])) > limit:
            self.notify(Notice(f"The test error, {error:g}, is above --max-test-err, so no checkpoint is due."))
        else:
            self.save_state()

    def save_state(self) -> CheckpointWriter:
        """Takes a snapshot of the attributes that `model_state` names, and returns the thread that writes it."""
        return self._run.save()

    def set_var(self, var_name: str, var_val: Value) -> Value:
        check_storable({var_name: var_val})
        self.model_state[var_name] = var_val
        setattr(self, var_name, var_val)
        return var_val

    def get_var(self, var_name: str) -> Any:
        return getattr(self, var_name, self.model_state[var_name])

    def has_var(self, var_name: str) -> bool:
        return var_name in self.model_state

    # For observers

    @property
    def has_unsaved_work(self) -> bool:
        return self._run.unsaved

    def end_training(self, status: Status, reason: str) -> None:
        """No further batch is started. The run is tested and saved as at the end of its last epoch."""
        self._run.early_end = status, reason

    def measure(
        self,
        kind: str,
        values: dict[str, float],
        histograms: dict[str, Histogram] | None = None,
        whole_range: bool | None = None,
    ) -> None:
        """Adds a line to the run's metrics."""
        place = self.get_num_batches_done(), self.epoch, self.batchnum, round(self._run.seconds, 3)
        self.notify(Measured(Measurement(kind, *place, values, histograms or {}, whole_range)))

    def notify(self, event: Event) -> None:
        for observer in self.observers:
            observer.notify(event)
