"""The log on standard output: cuda-convnet's lines or the brief form, with a progress bar on a terminal."""

import shlex
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, redirect_stdout
from pathlib import Path
from typing import Protocol

from gpumodel.checkpoint import Output
from gpumodel.errors import warn
from gpumodel.observers import events
from gpumodel.observers.base import ObservedModel, Observer
from gpumodel.observers.brief import COMMAND_LABEL_WIDTH, BriefLog, NarratedModel
from gpumodel.observers.log_stream import LogStream, TrainingBar
from gpumodel.ranks import current_team

RULE_WIDTH = 55
BANNER_RULE = "=" * 25
PRINT_HOOKS = (
    "print_model_state",
    "print_iteration",
    "print_costs",
    "print_train_results",
    "print_test_results",
    "print_test_status",
    "print_elapsed_time",
    "print_train_time",
)


class LoggedModel(NarratedModel, Protocol):
    model_name: str
    train_outputs: list[Output]

    def print_model_state(self) -> None: ...
    def print_iteration(self) -> None: ...
    def print_costs(self, cost_outputs: Output) -> None: ...
    def print_train_results(self) -> None: ...
    def print_test_results(self) -> None: ...
    def print_test_status(self) -> None: ...
    def print_elapsed_time(self, compute_time_py: float) -> None: ...


class Console(Observer):
    model: LoggedModel

    def __init__(self, model: ObservedModel, copy: Callable[[str], None] = lambda text: None) -> None:
        """`copy` gets the full log in either form, with the warnings and whatever else is printed."""
        super().__init__(model)
        self._copy = copy
        self._stream = LogStream(sys.stdout, copy)
        self._brief = BriefLog(self.model, self._stream)
        self._undo = ExitStack()
        self._line_start = ""
        self.is_brief = self._wants_brief()

    def __enter__(self) -> None:
        self._stream.target = sys.stdout  # the stream stays, as it may have found the pipe closed already
        self.is_brief = self._wants_brief()
        self._undo.callback(self._end_output)
        self._undo.callback(self._brief.release_notices)
        if _can_redirect():
            self._undo.enter_context(redirect_stdout(self._stream))

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _wants_brief(self) -> bool:
        form = self.model.watching.log_form
        if form == "auto":
            return _can_redirect() and self._is_on_terminal and not self._has_own_hooks
        return _can_redirect() and form == "brief"

    @property
    def _is_on_terminal(self) -> bool:
        team, target = current_team(), self._stream.target
        return bool(target and target.isatty() and (not team or team.has_real_output))

    @property
    def _has_own_hooks(self) -> bool:
        modules = (getattr(getattr(self.model, hook), "__module__", None) or "" for hook in PRINT_HOOKS)
        return not all(module.startswith("gpumodel.") for module in modules)

    def notify(self, event: events.Event) -> None:
        self._move_bar(event)
        with self._stream.muted() if self.is_brief else nullcontext():
            self._print_in_full(event)
        if self.is_brief:
            self._brief.notify(event)
        if isinstance(event, events.TrainingStarted) and self._is_on_terminal:
            self._open_bar()

    def _print_in_full(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.TrainingStarted(folder):
                self._print_banner(folder)
            case events.BatchStarted():
                model.print_iteration()
                self._line_start = self._stream.take_unfinished()  # so that nothing else lands inside the line
            case events.BatchFinished():
                print(self._line_start, end="")
                model.print_train_results()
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
                if not self.is_brief:
                    with self._stream.bar_aside():
                        warn(text)
                self._copy(f"Warning: {text}\n")
            case events.TrainingEnded(finished, resume_from):
                self._end_output()
                if resume_from:
                    self._print_commands(model.get_next_commands(resume_from, finished))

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

    def _print_commands(self, commands: dict[str, list[str]]) -> None:
        text = "".join(f"{f'To {aim}:':{COMMAND_LABEL_WIDTH}}{shlex.join(words)}\n" for aim, words in commands.items())
        self._stream.send(text)
        if not self.is_brief:
            self._stream.repeat_if_unread(text)

    def _open_bar(self) -> None:
        model = self.model
        total, done = model.num_epochs * len(model.train_batch_range), model.get_num_batches_done()
        done -= model.run_progress.steps_done is not None
        self._stream.open_bar(TrainingBar(self._stream.target, total, done, model.narrator.share_of_batch))

    def _move_bar(self, event: events.Event) -> None:
        model = self.model
        with self._stream.held_bar() as bar:
            match event:
                case events.BatchStarted(epoch) if bar:
                    bar.start_batch(f"epoch {epoch}/{model.num_epochs}", model.get_num_batches_done() - 1)
                case events.BatchFinished(output=output, seconds=seconds) if bar:
                    loss = model.narrator.loss(output)
                    bar.finish_batch("" if loss is None else f"{output[1] / seconds:,.0f} images/s, loss {loss:.3g}")
                case events.TestStarted() if bar:
                    bar.pause("testing")

    def _end_output(self) -> None:
        self._stream.close_bar()
        self._stream.end_line()


def _can_redirect() -> bool:
    """There is one sys.stdout for all threads."""
    return threading.current_thread() is threading.main_thread()
