"""Scores a model on a labelled set: which of its cases count, their scores, and the worst of them."""

from collections.abc import Callable, Iterator

import numpy as np

from gpumodel.inference.head import Prediction
from gpumodel.inference.mistakes import WorstCases
from gpumodel.inference.model import InferenceModel, in_chunks
from gpumodel.inference.preprocessor import InputError
from gpumodel.inference.scores import Columns, scores_for
from gpumodel.inference.sources import Labelled, LabelledSet


class LeftOut:
    """Counts the files that cannot be used, and tells `report` of each."""

    def __init__(self, report: Callable[[str], object]) -> None:
        self.count = 0
        self._report = report

    def __call__(self, reason: object) -> None:
        self.count += 1
        self._report(f"Left out {reason}")

    def conclude(self, used: int) -> None:
        if not used:
            raise InputError(f"Found no usable image among {self.count:,} files. Check the paths.")
        if self.count:
            self._report(f"Left out {self.count:,} of {self.count + used:,}, as named above.")


class Examination:
    """One pass over a set. The cases that the run trained on count only `with_training`."""

    def __init__(
        self,
        model: InferenceModel,
        columns: Columns,
        source: LabelledSet,
        left_out: LeftOut,
        with_training: bool,
        worst: int,
    ) -> None:
        self.model, self.left_out = model, left_out
        self.scores = scores_for(columns, source.unannotated)
        self.worst = WorstCases(columns, source.unannotated, worst)
        self.usable = self.trained_on = 0
        self._source, self._with_training = source, with_training
        self.is_answered = source.is_answered

    def run(self, views: str, training_option: str) -> Iterator[tuple[list[Labelled], Prediction]]:
        """Yields the cases that count, as they are scored. If none does it raises, so that no file is written."""
        for chunk in in_chunks(self._counting_cases(), self.model.chunk_size):
            images = [case.image for case in chunk]
            if self.is_answered:
                prediction = Prediction(np.array(images), self.model.head.names)
            else:
                prediction = self.model.predict_stored(images, views)
            self.scores.add(prediction, [case.truth for case in chunk])
            self.worst.add(chunk, prediction)
            yield chunk, prediction
        self.left_out.conclude(self.usable)
        if not self.scores.cases:
            raise InputError(
                f"The run trained on all {self.usable:,} cases of {self._source.title}, so they say nothing of new "
                f"ones. Give other data, or score them anyway with {training_option}."
            )

    def _counting_cases(self) -> Iterator[Labelled]:
        for case in self._source.cases:
            self.usable += 1
            self.trained_on += case.is_trained_on
            if self._with_training or not case.is_trained_on:
                yield case

    @property
    def title(self) -> str:
        """Names the cases that were scored."""
        if not self.trained_on:
            return self._source.title
        which = f"the {self.trained_on:,} of {self.usable:,} cases that the run trained on"
        return f"{self._source.title}, {'INCLUDING' if self._with_training else 'without'} {which}"
