"""The scores of a run's tests that no sum of costs gives: balanced accuracy and F1, or IoU and PSNR."""

import math
from typing import Any, Protocol

import numpy as np

from gpumodel.inference.head import THRESHOLD, Head, judging_cost, plainly_compared
from gpumodel.inference.pixelwise.answers import Answers
from gpumodel.inference.pixelwise.scores import PixelScores, pixel_scores
from gpumodel.inference.scores import Columns, Scores, scores_for, truths_in
from gpumodel.model.session import Session
from gpumodel.net import Net
from gpumodel.net.layers.costs import WeightedCost
from gpumodel.observers import ObservedModel, Observer, events
from gpumodel.options import OptionException
from gpumodel.runs.metrics import SCORES
from providers.preprocessing import Preprocessing
from providers.tasks import REGRESSION

MOST_OUTPUTS_FOR_LOG = 1000  # more, such as one for each pixel, would take a test much time and memory


class ScoredModel(ObservedModel, Protocol):
    net: Net
    session: Session
    class_names: list[str]
    model_state: dict[str, Any]


class Scorer(Observer):
    """Scores each test's answers, if --metric names a score or the net's classes are balanced, or for the brief log."""

    model: ScoredModel

    def __init__(self, model: ScoredModel) -> None:
        super().__init__(model)
        self._scores: dict[bool, Scores] = {}  # by whether they are the validation's
        self._pixel_scores: dict[bool, PixelScores] = {}
        self._answers: Answers | None = None  # of a net that learns masks or pictures

    @property
    def _wanted(self) -> str:
        """The score that --metric names. A cost of the same name comes first."""
        name = self.model.watching.watched_metric.removeprefix("max:")
        return name if name in SCORES and name not in self.model.net.costs else ""

    @property
    def _is_recorded(self) -> bool:
        """Whether the scores go into the full log and the metrics, which are the same with either form of the log."""
        cost = judging_cost(self.model.net)
        return isinstance(cost, WeightedCost) and bool(self._wanted or cost.is_balanced)

    def layers(self, for_log: bool) -> tuple[str, ...]:
        """The targets and the answers that the net's tests must hand over; none if they are not scored."""
        net, cost = self.model.net, judging_cost(self.model.net)
        self._answers = Answers.of(net, Preprocessing.from_description(self.model.model_state.get("preprocessing", {})))
        if self._answers and self._answers.targets:
            return self._answers.targets, self._answers.layer
        if isinstance(cost, WeightedCost):
            is_cheap = cost.classes <= MOST_OUTPUTS_FOR_LOG and not cost.children
            return cost.inputs if self._is_recorded or (for_log and is_cheap) else ()
        if self._wanted:
            raise OptionException(
                f"--metric {self._wanted} is for classes or labels, and no cost of this net has any. "
                "Name a cost, or leave the option out."
            )
        return _regression_layers(net) if for_log else ()

    def gathered(self, validation: bool) -> Scores | None:
        return self._scores.get(validation)

    def of_pixels(self, validation: bool) -> PixelScores | None:
        return self._pixel_scores.get(validation)

    def scores(self, validation: bool) -> dict[str, float]:
        if self._answers:
            return (self.of_pixels(validation) or pixel_scores(self._answers.task, self.model.class_names)).metrics()
        if self._is_recorded and (found := self.gathered(validation)):
            return found.metrics()
        return dict.fromkeys(SCORES, math.nan) if self._wanted else {}

    def notify(self, event: events.Event) -> None:
        match event:
            case events.TestStarted():
                self._scores, self._pixel_scores = {}, {}
            case events.TestBatchFinished(validation=validation):
                self._add_batch(validation)
            case events.TestFinished() if (
                self._wanted and not (self._scores or self._pixel_scores) and not self.model.test_only
            ):
                raise OptionException(
                    f"--metric {self._wanted} needs the net's answers, but this model tests in a way of its own. "
                    "Name a cost."
                )

    def _add_batch(self, validation: bool) -> None:
        model = self.model
        if not (outputs := model.session.take_scored()):
            return
        targets, answers = outputs
        if self._answers:
            found = self._pixel_scores.setdefault(validation, pixel_scores(self._answers.task, model.class_names))
            if np.isfinite(answers.sum()):  # or else the scores are NaN, like the cost
                found.add(self._answers.decided(self._answers.planes(answers)), self._answers.truths(targets))
            else:
                found.spoil()
            return
        stored = model.model_state.get("preprocessing", {})
        record = Preprocessing(model.class_names, None, stored.get("target_mean"), stored.get("target_std"))
        head = Head(model.net, model.session.test_purpose.features[-1], record)
        if head.task == REGRESSION:
            targets = head.read(targets).values  # in their own units, like the answers
        scores = self._scores.setdefault(validation, scores_for(Columns(head, 1, THRESHOLD), ()))
        scores.add(head.read(answers), truths_in(targets, head.task, answers.shape[1]))


def _regression_layers(net: Net) -> tuple[str, ...]:
    """The targets and the answers, if the net's first cost is of their plain difference."""
    cost = next(iter(net.costs.values()), None)
    if not (cost and (targets := cost.targets) and (answers := plainly_compared(net, cost))):
        return ()
    return (targets.name, answers.name) if targets.matrix != 0 and answers.outputs <= MOST_OUTPUTS_FOR_LOG else ()
