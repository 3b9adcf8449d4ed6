"""A few images, each above the classes that the net finds likeliest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpumodel.show.text import LITERAL
from gpumodel.text import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = 4
CASES_SHOWN = 2 * COLUMNS
CLASSES_SHOWN = 5
LONGEST_NAME = 22
TRUE_COLOUR = "#f4857d"  # pale enough for black text on top
OTHER_COLOUR = "#8ab8ee"


@dataclass(frozen=True)
class Predictions:
    title: str
    images: NDArray[np.float32]  # in 0..1: (cases, height, width, 3), or (cases, height, width) for grey
    probs: NDArray[np.float32]  # (cases, classes)
    targets: NDArray[np.float32]  # (cases, classes): above 0 at the true classes
    class_names: Sequence[str]


def draw_predictions(figure: "Figure", shown: Predictions) -> None:
    rows = math.ceil(len(shown.images) / COLUMNS)
    figure.set_size_inches(11, 0.6 + 4.2 * rows)
    figure.set_layout_engine("constrained", wspace=0.06)
    figure.suptitle(shown.title, fontsize="large", **LITERAL)
    if not rows:
        return
    grid = figure.add_gridspec(2 * rows, COLUMNS, height_ratios=[2, 1.1] * rows)
    names = [one_line(name.split(",")[0], LONGEST_NAME) for name in shown.class_names]
    for case, (image, probs, targets) in enumerate(zip(shown.images, shown.probs, shown.targets, strict=True)):
        row, column = divmod(case, COLUMNS)
        axes = figure.add_subplot(grid[2 * row, column], anchor="S")  # a wide image stays next to its bars
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest", origin="upper")
        axes.set_title(names[targets.argmax()] if targets.max() > 0 else "", fontweight="bold", **LITERAL)
        axes.set_axis_off()
        _draw_bars(figure.add_subplot(grid[2 * row + 1, column]), probs, targets, names)


def _draw_bars(axes: "Axes", probs: NDArray[np.float32], targets: NDArray[np.float32], names: Sequence[str]) -> None:
    likeliest = np.argsort(-probs, kind="stable")[:CLASSES_SHOWN]
    for place, label in enumerate(likeliest):
        is_true = targets[label] > 0
        axes.axhspan(place - 0.42, place + 0.42, color="0.94", linewidth=0, zorder=0)
        axes.barh(place, probs[label], height=0.84, color=TRUE_COLOUR if is_true else OTHER_COLOUR)
        style = {"va": "center_baseline", "fontweight": "bold" if is_true else "normal", **LITERAL}
        axes.text(0.02, place, names[label], **style)
        axes.text(0.98, place, f"{probs[label]:.0%}", ha="right", **style)
    axes.set(xlim=(0, 1), ylim=(CLASSES_SHOWN + 0.1, -0.5))
    axes.set_axis_off()
