"""A prediction as the cells of a table."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpumodel.api import Prediction
from gpumodel.api.head import Head
from gpumodel.spreadsheet import Cell
from providers.tasks import CLASSES, LABELS, REGRESSION

LABEL_SEPARATOR = "; "


@dataclass(frozen=True)
class Columns:
    head: Head
    top: int
    threshold: float
    with_each_label: bool = True  # whether each label's probability has a column

    def headings(self) -> list[str]:
        if self.head.task == CLASSES:
            suffixes = ["", *(f"_{place}" for place in range(2, min(self.top, len(self.head.names)) + 1))]
            return [f"{word}{suffix}" for suffix in suffixes for word in ("class", "probability")]
        if self.head.task == LABELS:
            return ["labels", *(self.head.titles if self.with_each_label else ())]
        return list(self.head.titles)

    def rows(self, prediction: Prediction) -> Iterator[list[Cell]]:
        if self.head.task == CLASSES:
            for values, best in zip(prediction.values, prediction.top(self.top), strict=True):
                yield [cell for number in best for cell in (self.head.titles[number], rounded(values[number]))]
        elif self.head.task == REGRESSION:
            for values in prediction.values:
                yield [float(f"{value:.9g}") for value in values]
        else:
            labelled = Prediction(prediction.values, self.head.titles).labels(self.threshold)
            for values, labels in zip(prediction.values, labelled, strict=True):
                yield [LABEL_SEPARATOR.join(labels), *(map(rounded, values) if self.with_each_label else ())]


def rounded(value: float) -> float:
    return float(f"{value:.6g}")
