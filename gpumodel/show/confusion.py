"""Which classes a net takes for which."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpumodel.show.fonts import fonts_for
from gpumodel.show.output import LITERAL
from gpumodel.text import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Confusions = Mapping[tuple[int, int], int]  # cases, by true and predicted class
MOST_CLASSES = 30
LONGEST_NAME = 24
CELL_INCHES = 0.46


def draw_confusion(figure: "Figure", counts: Confusions, names: Sequence[str]) -> None:
    """Draws the matrix. A cell is shaded by its share of the true class, so that rare classes show too."""
    totals = Counter[int]()
    for (true, _), count in counts.items():
        totals[true] += count
    shown, present = classes_to_show(counts)
    cells = np.array([[counts.get((true, guess), 0) for guess in shown] for true in shown])
    shares = cells / np.array([[max(totals[true], 1)] for true in shown])

    labels = _labels(shown, names)
    side = max(CELL_INCHES * len(shown), 3) + 0.08 * max(map(len, labels))
    figure.set_size_inches(side + 2, side + 1.2)
    figure.set_layout_engine("compressed")
    axes = figure.add_subplot()
    image = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest", origin="upper")
    figure.colorbar(image, label="% of the true class", shrink=0.8)
    for (row, column), count in np.ndenumerate(cells):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            size = 9 if count < 10_000 else 7
            axes.text(column, row, str(count), ha="center", va="center_baseline", color=colour, fontsize=size)
    axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    axes.set_yticks(range(len(shown)), labels, **LITERAL)

    right, cases = sum(counts.get((number, number), 0) for number in totals), totals.total()
    title = f"{right:,} of {cases:,} right ({right / cases:.1%})"
    if len(shown) < present:
        title += f"\nThe {len(shown)} most confused of {present:,} classes"
    axes.set(xlabel="Predicted class", ylabel="True class", title=title)


def _labels(shown: Sequence[int], names: Sequence[str]) -> list[str]:
    """A name that would be drawn as boxes gives way to the class's number."""
    labels = {number: one_line(names[number], LONGEST_NAME) for number in shown}
    _, missing = fonts_for(labels.values())
    return [label if missing.isdisjoint(label) else f"class {number}" for number, label in labels.items()]


def classes_to_show(counts: Confusions) -> tuple[list[int], int]:
    """Gives the classes that a picture has room for, and the number of all that occur."""
    present = {number for pair in counts for number in pair}
    return sorted(present if len(present) <= MOST_CLASSES else _most_confused(counts)), len(present)


def _most_confused(counts: Confusions) -> list[int]:
    """The two classes of each of the commonest mistakes."""
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair], pair))
    return list(dict.fromkeys(number for pair in pairs for number in pair))[:MOST_CLASSES]
