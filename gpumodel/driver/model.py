"""`IGPUModel`: the training loop with its options, its data providers and its log."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from numpy.typing import NDArray

from gpumodel.checkpoint import BEST_LINK, Checkpoint, Output, check_storable
from gpumodel.driver.feeds import Feed, SeedUse, seed_globals
from gpumodel.driver.loop import TrainingLoop
from gpumodel.driver.options import base_options, choose_seed, require_ranges, settle_test_one
from gpumodel.driver.signals import SignalRequests
from gpumodel.driver.startup import (
    had_finished,
    load_and_warn,
    load_for,
    names_a_file,
    refuse_stored_code,
    stored_progress,
)
from gpumodel.driver.store import CheckpointStore
from gpumodel.errors import UserError, hide_tracebacks_of_user_errors, report_error
from gpumodel.launch import survive_sigusr1
from gpumodel.observers import Observer, standard_observers
from gpumodel.observers.console import RULE_WIDTH
from gpumodel.observers.events import Notice
from gpumodel.observers.narrator import Narrator
from gpumodel.observers.options import WatchSettings
from gpumodel.options import OptionsParser
from gpumodel.ranks import parse_among_ranks
from gpumodel.runs.progress import error_rate
from providers import DataProvider, DataProviderException, dp_types
from providers.paths import expand_home

Value = TypeVar("Value")


class IGPUModel(TrainingLoop):
    """Trains whatever `start_batch` and `finish_batch` compute. See docs/guides/custom-models.md for the hooks.

    `observers(model)` stands in for `make_observers`, and `providers(feed, dp_params)` for --data-provider; a feed has
    `batch_range`, `next` and `test`. `owns_process=False` leaves signals, the exception hook and the global random
    generators alone. `has_test_data=False` saves without testing.
    """

    train_batch_range: list[int]
    # These values serve a subclass that has deleted the option.
    data_path: str = ""
    dp_type: str = ""
    seed: int = 0
    load_file: str = ""
    save_path: str = "runs"
    save_file_override: str = ""
    max_test_err: float | None = None

    resume_program: Sequence[str] | None = None  # starts the closing commands in place of `op.program`; empty for none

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
        if owns_process is not None:
            self.owns_process = owns_process
        if has_test_data is not None:
            self.has_test_data = has_test_data
        self.__providers = providers
        if self.owns_process:
            hide_tracebacks_of_user_errors()
        self.model_name = model_name
        self.op = op
        self.options = op.options
        self.watching = WatchSettings(op)
        self.load_dic = load_dic = Checkpoint.of(load_dic) if load_dic else None  # a script may give a plain dict
        self.loaded_from_checkpoint = load_dic is not None
        self.filename_options = filename_options or []
        self.dp_params = dict(dp_params or {})
        self.get_gpus()
        self.fill_excused_options()
        self.run_seed = choose_seed(op)  # the same as `seed`, unless a script has an option of that name
        require_ranges(op)
        settle_test_one(op, load_dic)
        self.__bind_options()
        given = op.builtin("dp_param")
        self.dp_params = {"seed": self.run_seed} | self.dp_params | ((given and given.value) or {})

        fresh: Any = {"train_outputs": [], "test_outputs": [], "epoch": 1, "batchnum": self.train_batch_range[0]}
        self.model_state: dict[str, Any] = load_dic.model_state if load_dic else fresh
        self.epoch, self.batchnum = self.model_state["epoch"], self.model_state["batchnum"]
        self.__init_loop()
        self.observers = observers(self) if observers else self.make_observers()
        self.rewind_feeds()
        self.init_data_providers()

        if self.owns_process:
            seed_globals(self.run_seed, SeedUse.MODEL)
        self.init_model_state()
        for name, value in self.model_state.items():
            object.__setattr__(self, name, value)  # never an option: a checkpoint must not set one this way
        self.import_model()
        self.init_model_lib()

    def __init_loop(self) -> None:
        parts = "_".join(f"{label}_{self.options[name].get_str_value()}" for name, label in self.filename_options)
        name = f"{self.model_name}_{parts}_{time.strftime('%Y-%m-%d_%H.%M.%S')}".replace("/", "_")
        new_path = expand_home(self.save_path or "runs") / name
        store = CheckpointStore(new_path, self.load_dic, lambda event: self.notify(event))
        usual_path = store.latest.parent if store.latest else new_path
        self.save_file = str(expand_home(self.save_file_override) if self.save_file_override else usual_path)
        progress = stored_progress(self.load_dic)
        store.keeps_loaded = had_finished(self.load_dic, progress)
        self.__signals = SignalRequests(lambda: self.interrupt_batch())
        feeds = self.make_feed(self.train_batch_range, test=False), self.make_feed(self.test_batch_range)
        super().__init__(*feeds, store, progress, self.__signals)

    def start(self) -> NoReturn:
        """Calls `run`, and then ends the process."""
        try:
            self.run()
        except UserError as error:
            sys.exit(report_error(error))
        sys.exit(0)

    # Options as attributes

    def __bind_options(self) -> None:
        """From now on, an option's attribute reads and assigns the option itself, so the two cannot disagree."""
        for name, option in self.options.items():
            vars(self).pop(name, None)
            option.assigned = ()
        self._bound_options = self.options

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for an option

        def __getattribute__(self, name):
            own = object.__getattribute__(self, "__dict__")
            option = None if name in own else own.get("_bound_options", {}).get(name)
            return option.value if option else object.__getattribute__(self, name)

        def __setattr__(self, name, value):
            own = vars(self)
            option = None if name in own else own.get("_bound_options", {}).get(name)
            # A script may use a newer option's name for something else, as in `self.precision = 0.9`.
            if option and (not option.yields or option.accepts(value)):
                option.assigned = (value,)
            else:
                object.__setattr__(self, name, value)

        def __delattr__(self, name):
            own = vars(self)
            if option := None if name in own else own.get("_bound_options", {}).get(name):
                option.assigned = ()
            else:
                object.__delattr__(self, name)

    # Construction

    def get_gpus(self) -> None:
        self.device_ids = list(self.options["gpu"].value or []) if "gpu" in self.options else []

    def fill_excused_options(self) -> None:
        pass

    def make_observers(self) -> list[Observer]:
        return standard_observers(self)

    @cached_property
    def train_data_provider(self) -> DataProvider:
        """The provider of the training batches. With --test-only it is built only if something asks for it."""
        return self.train_batch_feed.make_provider()

    def init_data_providers(self) -> None:
        self.test_data_provider = self.test_batch_feed.make_provider()
        if not self.test_only:
            self.train_data_provider = self.train_batch_feed.make_provider()

    def init_model_state(self) -> None:
        """Fills `model_state` in a new run, and may revise it in a resumed one. Its keys then become attributes."""

    def import_model(self) -> None:
        pass

    def init_model_lib(self) -> None:
        pass

    # Batches

    def make_feed(self, batch_range: list[int], dp_params: dict[str, Any] | None = None, test: bool = True) -> Feed:
        """Makes a feed that leaves the places of all others alone. `dp_params` stand in for the model's."""
        seed = self.run_seed if self.owns_process else None
        return Feed(batch_range, test, partial(self.__build_provider, dp_params), seed, self.__signals)

    def __build_provider(self, dp_params: dict[str, Any] | None, feed: Feed) -> DataProvider:
        dp_params = self.dp_params if dp_params is None else dp_params
        if self.__providers:
            return self.__providers(feed, dp_params)
        refuse_stored_code(self.dp_type, self.op)
        folder = self.data_path and os.path.expanduser(self.data_path)  # noqa: PTH111 (a final slash must stay)
        return DataProvider.get_instance(
            folder, feed.batch_range, *feed.next, type=self.dp_type, dp_params=dp_params, test=feed.test
        )

    def make_valid_feed(self) -> Feed | None:
        if not self.watching.valid_batch_range:
            return None
        feed = self.make_feed(self.watching.valid_batch_range)
        try:
            feed.provider = feed.make_provider()
        except DataProviderException as error:
            raise DataProviderException(f"--valid-range: {error}") from error
        return feed

    def __feed(self, train: bool) -> Feed:
        """The run's training or test feed, with the provider that a script may have put in the attribute."""
        feed = self.train_batch_feed if train else self.test_batch_feed
        if train or hasattr(self, "test_data_provider"):  # a script with its own loader may have made none
            feed.provider = self.train_data_provider if train else self.test_data_provider
        return feed

    def load_batch(self, train: bool) -> Any:
        return self.load_feed_batch(self.__feed(train))

    def load_feed_batch(self, feed: Feed) -> Any:
        """Loads the next batch of any feed, in the form that `start_batch` takes."""
        return self.get_next_batch(train=feed.trains) if self.__replaces("get_next_batch") else self.__parse_next(feed)

    def load_aside(self, feed: Feed) -> Any:
        if not (self.__replaces("load_batch") or self.__replaces("get_next_batch")):
            return self.load_feed_batch(feed)
        # A script's own loader takes no feed. It reads the test provider, so this one stands in for the call.
        usual = self.test_batch_feed, self.test_data_provider
        self.test_batch_feed, self.test_data_provider = feed, feed.provider
        try:
            return self.load_batch(train=False)
        finally:
            self.test_batch_feed, self.test_data_provider = usual

    def __replaces(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(IGPUModel, hook)

    def get_next_batch(self, train: bool = True) -> Any:
        return self.__parse_next(self.__feed(train))

    def __parse_next(self, feed: Feed) -> Any:
        with feed.serving() as provider:
            batch_data = provider.get_next_batch()
        return self.parse_batch_data(batch_data, train=feed.trains)

    def parse_batch_data(self, batch_data: Any, train: bool = True) -> Any:
        return batch_data

    def get_progress(self) -> float:
        return self.progress_before(self.get_num_batches_done())

    def progress_before(self, batch_count: int) -> float:
        """The share of the run that is done when its batch of that number, counting from 1, begins."""
        return min(max((batch_count - 1) / (self.num_epochs * len(self.train_batch_range)), 0.0), 1.0)

    # Tests and checkpoints

    def is_steered(self) -> bool:
        """Whether an option shows that the user goes by the metric."""
        settings = self.watching
        return bool(settings.valid_batch_range or settings.watched_metric or settings.stop_patience)

    def goes_by_metric(self) -> bool:
        """Whether the metric decides anything: the rates, the end, or which checkpoint is kept."""
        return self.is_steered() or bool(self.watching.keep_best)

    def rotates_tests(self) -> bool:
        """Follows --test-one, unless the tests decide something: their metrics must then be of the same cases."""
        decides = self.goes_by_metric() and not self.watching.valid_batch_range
        return bool(self.test_one) and len(self.test_batch_range) > 1 and not decides

    def conditional_save(self) -> None:
        limit = self.max_test_err if self.has_test_data else None
        if limit is not None and (error := error_rate(self.test_outputs[-1])) > limit:
            self.notify(Notice(f"The test error, {error:g}, is above --max-test-err, so no checkpoint is due."))
        else:
            self.save_state()

    def set_var(self, var_name: str, var_val: Value) -> Value:
        check_storable({var_name: var_val})
        self.model_state[var_name] = var_val
        object.__setattr__(self, var_name, var_val)
        return var_val

    def get_var(self, var_name: str) -> Any:
        return getattr(self, var_name, self.model_state[var_name])

    def has_var(self, var_name: str) -> bool:
        return var_name in self.model_state

    # The records

    def get_costs_per_case(self, output: Output) -> dict[str, list[float]]:
        """Divides the sums by the cases. Empty for a model whose outputs have a form of their own."""
        try:
            costs, cases = output
            return {str(name): [float(value) / cases for value in sums] for name, sums in costs.items()}
        except (AttributeError, TypeError, ValueError, ZeroDivisionError):
            return {}

    def get_test_scores(self, validation: bool) -> dict[str, float]:
        """Values of the latest test or validation that are no sums, such as F1. They are NaN until there is one."""
        return {}

    def get_rates(self) -> dict[str, float]:
        """The learning rates of the latest training batch."""
        return {}

    def get_images(self) -> dict[str, NDArray[Any]]:
        """Pictures for TensorBoard, at each test. In 0..1: (height, width), or (height, width, 3)."""
        return {}

    def get_hyperparameters(self) -> dict[str, str]:
        """Settings that are not options."""
        return {}

    def get_source_files(self) -> list[Path]:
        """Files to copy into the run folder, beside the modules of the model and the provider."""
        return []

    # The log, which the console observer prints through these

    @cached_property
    def narrator(self) -> Narrator:
        return Narrator(self)

    def describe_device(self) -> str:
        """What follows "Running on" in the banner."""
        return f"CUDA device(s) {', '.join(map(str, self.device_ids))}" if self.device_ids else "the CPU"

    def get_repeated_options(self) -> list[str]:
        """Names of options that are not inherited, but that the printed commands should repeat if given."""
        return ["gpu", "tensorboard_server"]

    def get_next_commands(self, checkpoint: Path, finished: bool) -> dict[str, list[str]]:
        """The commands that resume the run and evaluate its best checkpoint, if it keeps one."""
        if self.resume_program is not None and not self.resume_program:
            return {}
        load, repeated = [*(self.resume_program or self.op.program), "--load-file"], []
        for name in self.get_repeated_options() + (["dp_type"] if names_a_file(self.dp_type) else []):
            if (option := self.op.builtin(name)) and option.value_given:
                repeated += [option.prefixed_letter, option.get_str_value()]
        more_epochs = ["--epochs", str(2 * max(self.num_epochs, self.epoch))] if finished else []
        best = (checkpoint if checkpoint.is_dir() else checkpoint.parent) / BEST_LINK
        result = best if best.is_symlink() and best.exists() else checkpoint
        return {
            "resume": [*load, str(checkpoint), *repeated, *more_epochs],
            "evaluate": [*load, str(result), *repeated, "--test-only"],
        }

    def print_model_state(self) -> None:
        pass

    def print_iteration(self) -> None:
        print(f"{self.epoch}.{self.batchnum} ({100 * self.get_progress():.2f}%)...", end=" ")

    def print_costs(self, cost_outputs: Output) -> None:
        """Prints the values per case, without ending the line."""
        costs, cases = cost_outputs
        for name, values in costs.items():
            print(f"{name}:  {', '.join(f'{value / cases:.6f}' for value in values)}", end=" ")

    def print_train_results(self) -> None:
        self.print_costs(self.train_outputs[-1])

    def print_test_results(self) -> None:
        print(f"{'=' * 22}Test output".ljust(RULE_WIDTH, "="))
        self.print_costs(self.test_outputs[-1])
        print()
        if not self.test_only:
            print(f"{'-' * 22}Averages".ljust(RULE_WIDTH, "-"))
            self.print_costs(self.aggregate_test_outputs(self.test_outputs[-len(self.test_batch_range) :]))
            print()

    def print_test_status(self) -> None:
        pass

    def print_elapsed_time(self, compute_time_py: float) -> None:
        self.print_train_time(compute_time_py)

    def print_train_time(self, compute_time_py: float) -> None:
        print(f"({compute_time_py:.3f} sec)")

    @staticmethod
    def print_data_providers() -> None:
        print("Available data providers:")
        for name, description in sorted(dp_types.items()):
            print(f"    {name}: {description}")
