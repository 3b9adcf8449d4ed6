"""Several runs' curves in one picture."""

import warnings
from collections.abc import Sequence
from typing import BinaryIO

from gpumodel.compare.figures import Figures
from gpumodel.compare.sheet import labels
from gpumodel.show.curves import MOST_MARKED
from gpumodel.show.output import file_figure
from gpumodel.show.text import LITERAL
from gpumodel.text import one_line

COLOURS = 10  # matplotlib's cycle; later runs are grey
LABEL_WIDTH = 36
SETS = {"valid": "Validation", "test": "Test"}


def write_plot(figures: Sequence[Figures], file: BinaryIO, file_format: str) -> None:
    figure = file_figure()
    figure.set_size_inches(12, 4.8)
    figure.set_layout_engine("constrained")
    training, judging = figure.subplots(1, 2, sharex=True, sharey=True)
    handles = []
    for rank, one in enumerate(figures):
        colour, order = (f"C{rank}", 3 - rank / COLOURS) if rank < COLOURS else ("0.8", 2)
        for axes, curve in (training, one.train), (judging, one.judged):
            epochs, values = [point[0] for point in curve], [point[1] for point in curve]
            marker = "." if len(curve) <= MOST_MARKED else ""
            (line,) = axes.plot(epochs, values, color=colour, zorder=order, marker=marker, linewidth=1.3)
        handles.append(line)
        if one.best is not None and one.best_epoch is not None:
            judging.plot(one.best_epoch, one.best, "o", color=colour, zorder=order, fillstyle="none", markersize=9)

    tested = [one for one in figures if one.metric]
    training.set_title("Training")
    judging.set_title(" or ".join(sorted({SETS.get(one.judged_on, "Test") for one in tested})) or "No tests yet")
    training.set_ylabel(one_line(", ".join(dict.fromkeys(one.metric for one in tested))), **LITERAL)
    for axes in training, judging:
        axes.set_xlabel("Epoch")
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)

    names = labels(figures)[:COLOURS] + [f"{len(figures) - COLOURS} more"] * (len(figures) > COLOURS)
    # The names go in afterwards, since a legend would drop those that start with an underscore.
    legend = figure.legend(handles[: len(names)], ["run"] * len(names), loc="outside right upper", frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=one_line(name[::-1], LABEL_WIDTH)[::-1], **LITERAL)  # folders differ at their ends
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=file_format)
