"""Puts a model and its results into the words and figures of the brief log."""

from dataclasses import dataclass
from pathlib import Path

from gpumodel.checkpoint import Output
from gpumodel.observers.files import MeasuredModel
from gpumodel.text import one_line

Command = list[str]


@dataclass(frozen=True)
class Figures:
    """What a row shows of one range. What the model does not report is None."""

    loss: float | None
    score: float | None = None
    score_name: str = ""
    is_share: bool = True  # the score is shown as a percentage


class Narrator:
    """Serves any model, since it knows only the costs. One that knows more has a subclass."""

    def __init__(self, model: MeasuredModel) -> None:
        self.model = model

    def describe_data(self) -> str:
        return self.model.data_path or ""

    def describe_net(self) -> str:
        return ""

    def share_of_batch(self) -> float:
        """How much of the batch under way is done. The progress bar asks from a thread of its own."""
        return 0.0

    def learning_rate(self) -> float | None:
        """The largest of the latest training batch."""
        return max(self.model.get_rates().values(), default=None)

    def loss(self, output: Output) -> float | None:
        return next((values[0] for values in self.model.get_costs_per_case(output).values() if values), None)

    def figures(self, output: Output, validation: bool) -> Figures:
        """Of the test or validation that has just ended."""
        return Figures(self.loss(output))

    def verdict(self, output: Output) -> str:
        """The result of the test that has just ended, in sentences. Empty if there is none to tell."""
        costs = self.model.get_costs_per_case(output)
        told = [f"{one_line(name)} is {values[0]:.4g}" for name, values in costs.items() if values]
        return f"On {counted(output[1], 'test case')}, the mean of {' and of '.join(told)}." if told else ""

    def shorten(self, command: Command) -> Command:
        return command

    def uses(self, checkpoint: Path) -> dict[str, Command]:
        """The commands that take this checkpoint or run folder, by what they do."""
        return {}


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
