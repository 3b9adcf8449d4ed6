"""The brief log: a few lines on the run, a row for each test, and a summary, all within 80 columns."""

import shlex
import textwrap
from pathlib import Path
from typing import Protocol

from gpumodel.checkpoint import Output
from gpumodel.errors import warn
from gpumodel.observers import events
from gpumodel.observers.base import ObservedModel
from gpumodel.observers.files import LOG_FILE, cost_values
from gpumodel.observers.log_stream import LogStream
from gpumodel.observers.narrator import Command, Figures, Narrator, counted
from gpumodel.text import one_line

WIDTH = 79
LABEL_WIDTH, COMMAND_LABEL_WIDTH = 9, 13
EPOCH_WIDTH, LOSS_WIDTH, SCORE_WIDTH, PACE_WIDTH = 6, 9, 9, 10
MOST_COSTS = 12
SHORT_TITLES = {"validation": "valid.", "test": "test", "test batch": "1 batch"}  # above a single column
ENDINGS = {"interrupted": "Interrupted.", "failed": "The run failed: see the error below."}


class NarratedModel(ObservedModel, Protocol):
    num_epochs: int
    run_seed: int

    @property
    def narrator(self) -> Narrator: ...
    def describe_device(self) -> str: ...
    def get_next_commands(self, checkpoint: Path, finished: bool) -> dict[str, Command]: ...


class BriefLog:
    def __init__(self, model: NarratedModel, stream: LogStream) -> None:
        self._model, self._stream = model, stream
        self._first_weights = ""
        self._heading = ""
        self._held: list[events.Notice] | None = None  # during a test, since they belong below its row
        self._doubts_told: set[str] = set()
        self._has_diverged = False
        self._start_row()

    def _start_row(self) -> None:
        self._cases, self._seconds, self._loss_sum = 0, 0.0, 0.0
        self._rate: float | None = None

    def notify(self, event: events.Event) -> None:
        match event:
            case events.FirstWeights(gist=gist):
                self._first_weights = gist
            case events.Detail(gist=gist):
                if gist:
                    self.notify(events.Notice(gist))
            case events.NotHeldOut(text) if self._model.test_only or text in self._doubts_told:
                pass
            case events.Notice() if self._held is not None:
                self._held.append(event)
            case events.Notice():
                self._tell(event)
            case events.TrainingStarted(folder):
                self._show_setup(folder)
            case events.BatchFinished(output=output, seconds=seconds):
                self._add_batch(output, seconds)
            case events.TestFinished():
                self._held = []
            case events.TestSummed() if self._model.test_only:
                self.release_notices()
                self._show_test(event)
            case events.TestSummed():
                self._show_row(event)
                self.release_notices()
            case events.CostNotFinite():
                self._has_diverged = True
            case events.TrainingEnded():
                self.release_notices()
            case events.Concluded():
                self._show_summary(event)

    def release_notices(self) -> None:
        held, self._held = self._held or [], None
        for notice in held:
            self._tell(notice)

    def _tell(self, notice: events.Notice) -> None:
        if isinstance(notice, events.NotHeldOut):
            self._doubts_told.add(notice.text)
        if notice.warning:
            with self._stream.bar_aside():
                warn(wrapped(notice.text, margin=len("Warning: ")))
        else:
            self._stream.show(f"{wrapped(notice.text)}\n")

    def _show_setup(self, folder: Path) -> None:
        model, loaded = self._model, self._model.load_dic
        weights = self._first_weights or f"new, with seed {model.run_seed}"
        facts = {
            "Data": model.narrator.describe_data(),
            "Net": model.narrator.describe_net(),
            "Weights": f"resumed from {loaded.source}" if loaded else weights,
            "Device": model.describe_device(),
            "Run": f"{counted(model.num_epochs, 'epoch')}, in {folder}; its {LOG_FILE} has the full log",
        }
        for label, text in facts.items():
            if text:
                self._stream.show(f"{label:{LABEL_WIDTH}}{wrapped(text, LABEL_WIDTH, LABEL_WIDTH)}\n")

    def _add_batch(self, output: Output, seconds: float) -> None:
        self._rate = self._model.narrator.learning_rate()
        if (loss := self._model.narrator.loss(output)) is not None:  # else the output may have a form of its own
            self._cases += output[1]
            self._seconds += seconds
            self._loss_sum += loss * output[1]

    def _show_row(self, test: events.TestSummed) -> None:
        model = self._model
        ranges = {"validation": model.narrator.figures(test.validation, True)} if test.validation else {}
        ranges["test" if test.whole_range else "test batch"] = model.narrator.figures(test.output, False)
        if (heading := _heading(ranges)) != self._heading:
            self._heading = heading
            self._stream.show(f"\n{heading}")
        if test.of_fitted_head:
            row = "fitted head".rjust(EPOCH_WIDTH + LOSS_WIDTH)
        else:
            epochs = round(model.get_num_batches_done() / len(model.train_batch_range), 2)
            loss = self._loss_sum / self._cases if self._cases else None
            row = f"{epochs:{EPOCH_WIDTH}g}{_number(loss):>{LOSS_WIDTH}}"
        row += "".join(map(_cells, ranges.values()))
        row += ("-" if self._rate is None else f"{self._rate:.2g}").rjust(PACE_WIDTH)
        row += (f"{self._cases / self._seconds:,.0f}" if self._seconds else "-").rjust(PACE_WIDTH)
        self._stream.show(f"{row}{'  best' * test.is_best}\n")
        self._start_row()

    def _show_test(self, test: events.TestSummed) -> None:
        """Lists the costs too, since a launch that only tests has no log file."""
        costs = [f"{one_line(name)}={value:.6g}" for name, value in cost_values(self._model, test.output).items()]
        more = f" and {len(costs) - MOST_COSTS:,} more, which --log full prints" * (len(costs) > MOST_COSTS)
        listing = f"Costs per case: {', '.join(costs[:MOST_COSTS])}{more}" * bool(costs)
        for text in filter(None, [listing, test.verdict]):
            self._stream.show(f"{wrapped(text)}\n")

    def _show_summary(self, result: events.Concluded) -> None:
        opening = " ".join(filter(None, [ENDINGS.get(result.end.status), result.kept]))
        lines = [wrapped(opening), wrapped(result.verdict or "It has no test result.")]
        self._stream.show("".join(f"{line}\n" for line in ["", *lines]))
        if commands := self._next_commands(result):
            text = "".join(command_lines(f"To {aim}:", words) for aim, words in commands.items())
            self._stream.show(f"\n{text}")
            self._stream.repeat_if_unread(text)

    def _next_commands(self, result: events.Concluded) -> dict[str, Command]:
        end, narrator = result.end, self._model.narrator
        own = self._model.get_next_commands(result.checkpoint, end.finished)
        if not own:
            return {}
        commands = narrator.uses(result.checkpoint)
        commands.setdefault("evaluate", narrator.shorten(own["evaluate"]))
        if not self._has_diverged:  # a resume would only diverge again
            patience = ["--patience", "0"] * (end.status == "stopped early")
            commands["train on" if end.finished or patience else "resume"] = narrator.shorten(own["resume"]) + patience
        return commands


def wrapped(text: str, margin: int = 0, indent: int = 0) -> str:
    """Breaks long lines between words, so a path stays whole. The caller fills the first `margin` columns."""
    wrapper = textwrap.TextWrapper(WIDTH, " " * margin, " " * indent, break_long_words=False, break_on_hyphens=False)
    first, *rest = text.split("\n")
    lines = [wrapper.fill(first)[margin:]]
    wrapper.initial_indent = wrapper.subsequent_indent
    return "\n".join([*lines, *map(wrapper.fill, rest)])


def command_lines(label: str, words: Command) -> str:
    """Quotes a command for a shell, and continues a long one with backslashes."""
    first, *rest = map(shlex.quote, words)
    lines = [f"{label:{COMMAND_LABEL_WIDTH}}{first}"]
    for place, word in enumerate(rest, start=1):
        if len(f"{lines[-1]} {word}") + 2 * (place < len(rest)) <= WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(" " * min(COMMAND_LABEL_WIDTH + 2, max(WIDTH - len(word) - 2, 0)) + word)
    return " \\\n".join(lines) + "\n"


def _heading(ranges: dict[str, Figures]) -> str:
    upper, lower = f"{'train':>{EPOCH_WIDTH + LOSS_WIDTH}}", f"{'epoch':>{EPOCH_WIDTH}}{'loss':>{LOSS_WIDTH}}"
    for title, figures in ranges.items():
        columns = "loss".rjust(LOSS_WIDTH) + (figures.score_name and figures.score_name.rjust(SCORE_WIDTH))
        title = f" {title} ".center(len(columns) - 2, "-") if figures.score_name else SHORT_TITLES[title]
        upper, lower = upper + title.rjust(len(columns)), lower + columns
    return f"{upper}{'learning':>{PACE_WIDTH}}\n{lower}{'rate':>{PACE_WIDTH}}{'images/s':>{PACE_WIDTH}}\n"


def _cells(figures: Figures) -> str:
    score = f"{figures.score:.1%}" if figures.is_share and figures.score is not None else _number(figures.score)
    return _number(figures.loss).rjust(LOSS_WIDTH) + (figures.score_name and score.rjust(SCORE_WIDTH))


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 100:
        return f"{value:.0f}" if abs(value) < 1e6 else f"{value:.0e}"
    return f"{value:.0e}" if 0 < abs(value) < 1e-4 else f"{value:.4f}"
