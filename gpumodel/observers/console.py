"""The log on standard output, with a progress bar on a terminal."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TextIO

from gpumodel.checkpoint import Output
from gpumodel.errors import warn, write_through
from gpumodel.observers import events
from gpumodel.observers.base import ObservedModel, Observer
from gpumodel.ranks import current_team

if TYPE_CHECKING:
    from tqdm import tqdm


RULE_WIDTH = 55
BANNER_RULE = "=" * 25
BAR_FORMAT = "{percentage:3.0f}%|{bar:30}| {remaining} left{postfix}"  # short, so that an echoed ^C does not wrap


class LoggedModel(ObservedModel, Protocol):
    model_name: str
    num_epochs: int
    train_outputs: list[Output]

    def describe_device(self) -> str: ...
    def describe_next_commands(self, checkpoint: Path, finished: bool) -> str: ...
    def print_model_state(self) -> None: ...
    def print_iteration(self) -> None: ...
    def print_costs(self, cost_outputs: Output) -> None: ...
    def print_train_results(self) -> None: ...
    def print_test_results(self) -> None: ...
    def print_test_status(self) -> None: ...
    def print_elapsed_time(self, compute_time_py: float) -> None: ...


class LogStream:
    """Stands in for `sys.stdout`: it flushes whole lines above the progress bar, and outlives a closed pipe."""

    def __init__(self, target: TextIO, copy: Callable[[str], None]) -> None:
        self.target = target
        self._copy = copy
        self.closed_early = False
        self.bar: tqdm[NoReturn] | None = None
        self._unfinished = ""
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            if lines:
                self.send("".join(f"{line.rstrip(' ')}\n" for line in lines))
        return len(text)

    def flush(self) -> None:
        if unfinished := self.take_unfinished():
            self.send(unfinished)

    def take_unfinished(self) -> str:
        with self._lock:
            unfinished, self._unfinished = self._unfinished, ""
        return unfinished

    def end_line(self) -> None:
        if self._unfinished:
            self.write("\n")

    def send(self, text: str) -> None:
        """Writes at once, ahead of a line that is still being put together."""
        with self._lock:
            if self.bar is not None:
                self.bar.clear()
            self._copy(text)
            if not write_through(self.target, text):
                self.closed_early = True
            if self.bar is not None and text.endswith("\n"):
                self.bar.refresh()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)


class Console(Observer):
    model: LoggedModel

    def __init__(self, model: ObservedModel, copy: Callable[[str], None] = lambda text: None) -> None:
        """`copy` gets all that is printed, warnings included."""
        super().__init__(model)
        self._copy = copy
        self._stream = LogStream(sys.stdout, copy)
        self._undo = ExitStack()
        self._line_start = ""

    def __enter__(self) -> None:
        self._stream.target = sys.stdout  # the stream stays, as it may have found the pipe closed already
        self._undo.callback(self._end_output)
        if threading.current_thread() is threading.main_thread():  # there is one sys.stdout for all threads
            self._undo.enter_context(redirect_stdout(self._stream))

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.TrainingStarted(folder):
                self._print_banner(folder)
                self._open_bar()
            case events.BatchStarted():
                model.print_iteration()
                self._line_start = self._stream.take_unfinished()  # so that nothing else lands inside the line
            case events.BatchFinished(output=output, seconds=seconds):
                print(self._line_start, end="")
                model.print_train_results()
                if self._stream.bar is not None:
                    self._stream.bar.set_postfix_str(f"{output[1] / seconds:,.0f} images/s", refresh=False)
                    self._stream.bar.update()
            case events.TestStarted():
                self._stream.end_line()
            case events.TestBatchFinished(batchnum, output, seconds) if model.test_only:
                print(f"batch {batchnum}: {output} ({seconds:.3f} sec)")
            case events.TestFinished():
                model.print_test_results()
                if not model.test_only:
                    model.print_test_status()
                self._stream.end_line()
            case events.ValidationFinished(output):
                print("Validation:", end=" ")
                model.print_costs(output)
                self._stream.end_line()
            case events.RoundFinished(seconds, tested):
                print("=" * RULE_WIDTH + " " if tested else "", end="")
                model.print_elapsed_time(seconds)
                self._stream.end_line()
            case events.CostNotFinite():
                print("<- error nan or inf!")
            case events.CheckpointSaved(path):
                self._stream.send(f"Saved checkpoint to {path.parent}\n")
            case events.Notice(text, warning=False):
                self._stream.send(f"{text}\n")
            case events.Notice(text):
                if self._stream.bar is not None:
                    self._stream.bar.clear()
                warn(text)
                self._copy(f"Warning: {text}\n")
            case events.TrainingEnded(finished, resume_from):
                self._end_output()
                if resume_from:
                    self._print_commands(model.describe_next_commands(resume_from, finished))

    def _print_banner(self, folder: Path) -> None:
        model = self.model
        print(f"{BANNER_RULE}\nTraining {model.model_name}")
        model.op.print_values()
        print(BANNER_RULE)
        model.print_model_state()
        print(f"Running on {model.describe_device()}\nCurrent time: {time.asctime()}")
        if model.load_dic and model.load_dic.path:
            print(f"Resuming from {model.load_dic.path}")
        print(f"Saving checkpoints to {folder}\n{BANNER_RULE}")

    def _open_bar(self) -> None:
        team = current_team()
        if not (self._stream.target and self._stream.target.isatty()) or (team and not team.has_real_output):
            return
        from tqdm import tqdm

        model = self.model
        self._stream.bar = tqdm(
            total=model.num_epochs * len(model.train_batch_range),
            initial=model.get_num_batches_done() - (not model.train_outputs),
            file=self._stream.target,
            bar_format=BAR_FORMAT,
            dynamic_ncols=True,
            leave=False,
        )

    def _end_output(self) -> None:
        bar, self._stream.bar = self._stream.bar, None
        if bar is not None:
            bar.close()
        self._stream.end_line()

    def _print_commands(self, commands: str) -> None:
        self._stream.send(commands)
        if self._stream.closed_early:  # as when Ctrl-C has also ended the `tee` that read the log
            write_through(sys.stderr, commands)
