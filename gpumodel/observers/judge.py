"""Gives each test one figure, from the validation batches if there are any."""

import re
from dataclasses import dataclass

from gpumodel.checkpoint import Output
from gpumodel.driver import IGPUModel, events
from gpumodel.driver.feeds import SideFeed
from gpumodel.observers.measures import cost_values
from gpumodel.options import OptionException, RangeOptionParser
from providers import DataProviderException
from providers.folder import batch_path
from providers.paths import expand_home

METRIC = re.compile(r"(max:)?(.*?)(?:\[(\d{1,9})\])?", re.DOTALL)


@dataclass(frozen=True)
class Judged(events.Event):
    """Follows a test in training, ahead of its checkpoint."""

    title: str  # such as valid/logprob[1], or test/max:hits[0]
    basis: str  # figures are comparable if this is equal
    value: float
    loss: float  # the same, signed so that lower is better
    scheduled: bool


class Judge(events.Observer):
    def __init__(self, model: IGPUModel) -> None:
        super().__init__(model)
        self._batches = model.watching.valid_batch_range
        self._feed: SideFeed | None = None
        self._validated: Output | None = None
        stored = (model.load_dic or {}).get("stored_values", {})
        # Release 0.1.0 judged by one batch in turn. The figures that it stored must not compete with whole ones.
        self.state.setdefault("began_in_turn", bool(stored.get("test_one")) and len(model.test_batch_range) > 1)

    def __enter__(self) -> None:
        if self.model.test_only:
            return
        self._check_held_out()
        if self._batches:
            try:
                self._feed = SideFeed(self.model, self._batches)
            except DataProviderException as error:
                raise DataProviderException(f"--valid-range: {error}") from error

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.TrainingStarted():
                self._warn_of_overlap()
                if model.test_one and len(model.test_batch_range) > 1 and not model._run.tests_rotate:
                    text = "The tests decide this run's course or its best, so each takes the whole test range."
                    model.notify(events.Notice(text))
            case events.BatchFinished(output=output) if model.watching.watched_metric:
                self._figure(output)  # so that a wrong name shows after one batch
            case events.TestStarted() if self._feed:
                # Ahead of the test: a signal in either then leaves both owed.
                self._validated = model.aggregate_test_outputs(self._feed.test_all())
            case events.TestFinished(output, scheduled, whole_range) if not model.test_only:
                if self._validated:
                    model.notify(events.ValidationFinished(self._validated))
                    model.measure("valid", cost_values(model, self._validated))
                if self._validated or whole_range:
                    self._judge(self._validated or output, scheduled)

    def _judge(self, output: Output, scheduled: bool) -> None:
        if figure := self._figure(output):
            metric, value = figure
            title = f"{'valid' if self._batches else 'test'}/{metric}"
            basis = f"{title} on {RangeOptionParser.to_string(self._batches or self.model.test_batch_range)}"
            basis += " as a whole" * (bool(self.state["began_in_turn"]) and not self._batches)
            self.model.notify(Judged(title, basis, value, -value if metric.startswith("max:") else value, scheduled))

    def _figure(self, output: Output) -> tuple[str, float] | None:
        """The metric's full name and its value. None if the model reports no costs, and none was asked for."""
        wanted, costs = self.model.watching.watched_metric, self.model.get_costs_per_case(output)
        match = METRIC.fullmatch(wanted)
        assert match
        direction, name = match[1] or "", match[2] or next(iter(costs), "")
        values = costs.get(name, [])
        index = int(match[3]) if match[3] else int(len(values) > 1)
        if index < len(values):
            return f"{direction}{name}[{index}]", values[index]
        if wanted:
            known = ", ".join(list(cost_values(self.model, output))[:20])
            raise OptionException(f"--metric {wanted}: the model reports no such value. Give one of: {known}")
        return None

    def _overlaps(self) -> dict[str, list[int]]:
        """By the option of each held-out range, its batches that are trained on."""
        model = self.model
        ranges = {"--valid-range": self._batches or (), "--test-range": model.test_batch_range * model.has_test_data}
        shared = {option: sorted(set(batches) & set(model.train_batch_range)) for option, batches in ranges.items()}
        return {option: batches for option, batches in shared.items() if batches}

    def _check_held_out(self) -> None:
        """A resume may fold held-out batches into training. Without batch files, one number can mean two batches."""
        model, option = self.model, "--valid-range" if self._batches else "--test-range"
        shared = self._overlaps().get(option)
        if not shared or model.load_dic or not model.goes_by_metric():
            return
        if batch_path(expand_home(model.data_path or ""), shared[0]).exists():
            raise OptionException(
                f"--train-range and {option} overlap in {_named(shared)}, so the run would be judged by cases "
                "that it has trained on. Give ranges that share no batch."
            )

    def _warn_of_overlap(self) -> None:
        for option, shared in self._overlaps().items():
            kind = "test" if option == "--test-range" else "validation"
            text = f"--train-range and {option} overlap in {_named(shared)}, so the {kind} error will be too low."
            self.model.notify(events.Notice(text, warning=True))


def _named(batches: list[int]) -> str:
    return f"batch {batches[0]}" if len(batches) == 1 else f"batches {batches[0]}-{batches[-1]}"
