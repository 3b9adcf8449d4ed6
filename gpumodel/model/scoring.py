"""The scores of a run's tests that no sum of costs gives: balanced accuracy and F1."""

import math
from typing import Protocol

from gpumodel.inference.head import THRESHOLD, Head, judging_cost
from gpumodel.inference.scores import Columns, Scores, scores_for, truths_in
from gpumodel.model.session import Session
from gpumodel.net import Net
from gpumodel.net.layers.costs import WeightedCost
from gpumodel.observers import ObservedModel, Observer, events
from gpumodel.options import OptionException
from gpumodel.runs.metrics import SCORES
from providers.preprocessing import Preprocessing


class ScoredModel(ObservedModel, Protocol):
    net: Net
    session: Session
    class_names: list[str]


class Scorer(Observer):
    """Scores the answers of each test, if --metric names a score or the net's classes are balanced."""

    model: ScoredModel

    def __init__(self, model: ScoredModel) -> None:
        super().__init__(model)
        self._scores: dict[bool, Scores] = {}  # by whether they are the validation's

    @property
    def _wanted(self) -> str:
        """The score that --metric names. A cost of the same name comes first."""
        name = self.model.watching.watched_metric.removeprefix("max:")
        return name if name in SCORES and name not in self.model.net.costs else ""

    def layers(self) -> tuple[str, ...]:
        """The targets and the answers that the net's tests must hand over; none if they are not scored."""
        cost = judging_cost(self.model.net)
        if isinstance(cost, WeightedCost):
            return cost.inputs if self._wanted or cost.is_balanced else ()
        if self._wanted:
            raise OptionException(
                f"--metric {self._wanted} is for classes or labels, and no cost of this net has any. "
                "Name a cost, or leave the option out."
            )
        return ()

    def scores(self, validation: bool) -> dict[str, float]:
        if found := self._scores.get(validation):
            return found.metrics()
        return dict.fromkeys(SCORES, math.nan) if self._wanted else {}

    def notify(self, event: events.Event) -> None:
        match event:
            case events.TestStarted():
                self._scores = {}
            case events.TestBatchFinished(validation=validation):
                self._add_batch(validation)
            case events.TestFinished() if self._wanted and not self._scores and not self.model.test_only:
                raise OptionException(
                    f"--metric {self._wanted} needs the net's answers, but this model tests in a way of its own. "
                    "Name a cost."
                )

    def _add_batch(self, validation: bool) -> None:
        model = self.model
        if not (outputs := model.session.take_scored()):
            return
        targets, answers = outputs
        head = Head(model.net, model.session.test_purpose.features[-1], Preprocessing(class_names=model.class_names))
        scores = self._scores.setdefault(validation, scores_for(Columns(head, 1, THRESHOLD), ()))
        scores.add(head.read(answers), truths_in(targets, head.task, answers.shape[1]))
