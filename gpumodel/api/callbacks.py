"""What a caller of `train` hears of the run: warnings, a record of each epoch, and a progress bar."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from gpumodel.checkpoint import Output
from gpumodel.inference import InputError
from gpumodel.inference.head import judging_cost
from gpumodel.model import ConvNet
from gpumodel.observers import Observer, events
from gpumodel.observers.console import Console
from gpumodel.observers.events import Event
from gpumodel.observers.files import LogFile
from gpumodel.runs.progress import add_outputs


@dataclass(frozen=True)
class Epoch:
    """An epoch that has just ended. The loss and the error rate are the main cost's, for each case."""

    number: int  # from 1
    epochs: int  # that the run is to have
    train_loss: float
    train_error: float | None  # None for a regression
    test_loss: float | None  # None if the epoch ended without a test
    test_error: float | None
    train: dict[str, list[float]] = field(repr=False)  # every cost's values, by its layer
    test: dict[str, list[float]] = field(repr=False)
    validation: dict[str, list[float]] = field(repr=False)
    stop: Callable[[], None] = field(repr=False, compare=False)  # makes this epoch the last


Callback = Callable[[Epoch], object] | type[Observer]


@dataclass(frozen=True)
class Listeners:
    """Makes a run's observers, from `train`'s arguments of these names."""

    callbacks: Sequence[Callback]
    progress: bool | None
    verbose: bool

    def __post_init__(self) -> None:
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise InputError("callbacks must be a list of functions of an Epoch, or of subclasses of Observer.")

    @property
    def _has_bar(self) -> bool:
        return in_notebook() and not self.verbose if self.progress is None else self.progress

    def say(self, text: str) -> None:
        """Passes on what happens before the run, such as a download, unless the run is to be silent."""
        if self.verbose or self._has_bar:
            print(text, flush=True)

    def __call__(self, model: ConvNet) -> list[Observer]:
        """Gives those of any run without its log, and the caller's."""
        silent = [observer for observer in model.make_observers() if not isinstance(observer, Console | LogFile)]
        kinds = [each for each in self.callbacks if isinstance(each, type) and issubclass(each, Observer)]
        functions: list[Any] = [each for each in self.callbacks if each not in kinds]
        reporters = [*([EpochLog] if self.verbose else []), *([EpochBar] if self._has_bar else [])]
        return [
            PythonWarnings(model),
            *(reporter(model) for reporter in reporters),
            *silent,
            *(kind(model) for kind in kinds),
            EpochCallbacks(model, functions),
        ]


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class PythonWarnings(Observer):
    """Passes a run's warnings to Python's, where the caller can filter them."""

    def notify(self, event: Event) -> None:
        if isinstance(event, events.Notice) and event.warning:
            warnings.warn(event.text, stacklevel=1)


class EpochWatcher(Observer):
    """Calls `epoch_ended` after an epoch's last batch, and the test that follows it if one does."""

    model: ConvNet
    _test: events.TestFinished | None = None

    def notify(self, event: Event) -> None:
        model = self.model
        if isinstance(event, events.TestFinished):
            self._test = event
        elif (
            isinstance(event, events.RoundFinished) and model.train_outputs and model.next_position.epoch > model.epoch
        ):
            train = add_outputs(model.train_outputs[-len(model.train_batch_range) :])
            self.epoch_ended(train, self._test.output if self._test and event.tested else None)

    def epoch_ended(self, train: Output, test: Output | None) -> None:
        raise NotImplementedError

    def record(self, train: Output, test: Output | None) -> Epoch:
        model, judge = self.model, judging_cost(self.model.net)
        outputs = train, test, self._test.validation if test and self._test else None
        trained, tested, validated = (model.get_costs_per_case(output) if output else {} for output in outputs)
        reported = [name for name in model.net.costs if name in trained]
        main = judge.name if judge and judge.name in reported else reported[-1]

        def value(costs: dict[str, list[float]], place: int) -> float | None:
            return costs[main][place] if place < len(costs.get(main, ())) else None

        return Epoch(
            number=model.epoch,
            epochs=model.num_epochs,
            train_loss=trained[main][0],
            train_error=value(trained, 1),
            test_loss=value(tested, 0),
            test_error=value(tested, 1),
            train=trained,
            test=tested,
            validation=validated,
            stop=self._stop,
        )

    def _stop(self) -> None:
        self.model.end_training("stopped early", f"A callback stopped the run after epoch {self.model.epoch}.")


class EpochCallbacks(EpochWatcher):
    def __init__(self, model: ConvNet, functions: Sequence[Callable[[Epoch], object]]) -> None:
        super().__init__(model)
        self._functions = functions

    def epoch_ended(self, train: Output, test: Output | None) -> None:
        for function in self._functions:
            function(self.record(train, test))


class EpochLog(EpochWatcher):
    """Prints a line for each epoch. The console's log would offer commands, which cannot reach the arrays."""

    def notify(self, event: Event) -> None:
        if isinstance(event, events.TrainingStarted):
            print(f"Training on {self.model.describe_device()}", flush=True)
        super().notify(event)

    def epoch_ended(self, train: Output, test: Output | None) -> None:
        model = self.model
        print(f"Epoch {model.epoch} of {model.num_epochs}  train ", end="")
        model.print_costs(train)
        if test:
            print(" test ", end="")
            model.print_costs(test)
        print(flush=True)


class EpochBar(EpochWatcher):
    """Counts the run's batches, and shows the figures of the last epoch."""

    _bar: Any = None

    def notify(self, event: Event) -> None:
        model = self.model
        if isinstance(event, events.BatchStarted) and self._bar is None:
            self._bar = _new_bar(model.get_num_batches_done() - 1, model.num_epochs * len(model.train_batch_range))
        if isinstance(event, events.BatchStarted):
            self._bar.set_description(f"Epoch {model.epoch} of {model.num_epochs}", refresh=False)
        elif isinstance(event, events.BatchFinished):
            self._bar.update()
        super().notify(event)

    def epoch_ended(self, train: Output, test: Output | None) -> None:
        epoch = self.record(train, test)
        figures = {"loss": epoch.train_loss, "test loss": epoch.test_loss, "test error": epoch.test_error}
        if self._bar is not None:
            self._bar.set_postfix_str(
                ", ".join(f"{name} {value:.3g}" for name, value in figures.items() if value is not None)
            )

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _new_bar(done: int, total: int) -> Any:
    """Makes a widget where there are such. A notebook shows standard error as it does a failure, so text avoids it."""
    settings: dict[str, Any] = {"initial": done, "total": total, "unit": "batch"}
    if in_notebook() and find_spec("ipywidgets"):
        from tqdm import notebook

        return notebook.tqdm(**settings)
    from tqdm import tqdm

    return tqdm(file=sys.stdout if in_notebook() else sys.stderr, **settings)
